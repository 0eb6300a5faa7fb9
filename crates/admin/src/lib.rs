//! The administration service and its HTTP API.

//! The access decision: scopes, ownership, grants and permits.

//! The built-in login modules.

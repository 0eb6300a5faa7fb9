//! The real binary, driven from Rust.

mod first_steps;
mod server;

//! The `wardmq` command.

fn main() {}

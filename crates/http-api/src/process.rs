//! What this process says of itself, in the metrics and in RabbitMQ's routes.

use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

/// The release whose API and metrics WardMQ follows. Tools choose their requests by it.
pub const RABBITMQ_VERSION: &str = "4.2.0";

/// `wardmq@` and the machine's name.
pub fn node_name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| format!("wardmq@{}", rustix::system::uname().nodename().to_string_lossy()));
    &NAME
}

/// Open files and sockets, without the one that it takes to count them.
pub fn open_descriptors() -> Option<usize> {
    std::fs::read_dir("/dev/fd").ok()?.count().checked_sub(1)
}

/// How many there may be.
pub fn max_descriptors() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

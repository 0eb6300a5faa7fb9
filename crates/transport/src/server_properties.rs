//! What the server says about itself in `connection.start`.

use std::sync::LazyLock;

use wardmq_protocol::{Table, Value};

/// The extensions that the broker implements. Clients switch features on by these, so list nothing else.
const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut capabilities = Table::default();
    for name in CAPABILITIES {
        capabilities.push(name, Value::Bool(true));
    }
    let mut properties = Table::default();
    properties.push("capabilities", Value::Table(capabilities.view()));
    properties.push("platform", Value::Str(b"Rust"));
    properties.push("product", Value::Str(b"WardMQ"));
    properties.push("version", Value::Str(env!("CARGO_PKG_VERSION").as_bytes()));
    properties
});

pub(crate) fn with_name(cluster_name: Option<String>) -> Table {
    let mut properties = TABLE.clone();
    cluster_name.inspect(|name| properties.push("cluster_name", Value::Str(name.as_bytes())));
    properties
}

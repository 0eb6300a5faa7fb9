//! Listeners with TLS and the PROXY protocol, and the AMQP login over them.

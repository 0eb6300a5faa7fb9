//! Listeners on loopback, with real sockets.

mod amqp;
mod proxy_protocol;
mod tls;

//! Listeners with TLS and the PROXY protocol, and the AMQP login over them.

/// A client's byte stream.
pub type Stream = tokio::net::TcpStream;

/// A client that has logged in and asked for a namespace.
#[allow(missing_docs)]
#[non_exhaustive]
pub struct Greeted {
    pub stream: Stream,
    pub peer: wardmq_sasl::Peer,
    pub unread: Vec<u8>,
    pub login: wardmq_sasl::Login,
    pub tuning: wardmq_protocol::Tuning,
    pub namespace: String,
    pub wants_cancel_notify: bool,
    pub wants_blocked_notify: bool,
}

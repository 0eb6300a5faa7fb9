//! The load generator behind `wardmq perf`, for any AMQP 0-9-1 broker.
//!
//! It must be cheap enough to share two cores with the broker, so it speaks just enough of the protocol by itself,
//! over blocking sockets, and sends batches of frames that it built once. Every message carries a sequence number, and
//! one that is lost, repeated or out of order ends the run with an error.

mod batch;
mod client;
mod confirms;
mod latency;
mod options;
mod queues;
mod receiver;
mod relay;
mod scenarios;
mod stream;
mod target;
mod wire;

use std::io;

pub use options::Options;
pub use queues::Queues;
pub use scenarios::run;

/// The figures of one run, by name.
pub type Figures = serde_json::Map<String, serde_json::Value>;

/// Why a run gave no figures.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options make no sense. The text never holds the URL, which holds a password.
    #[error("{0}")]
    Usage(String),
    /// The broker could not be reached, or stopped answering.
    #[error("the connection to the broker failed")]
    Io(#[from] io::Error),
    /// The first answer was no AMQP frame.
    #[error("the server did not answer in AMQP; check the port, and use amqps:// for TLS")]
    NotAmqp,
    /// The broker closed a channel or the connection, or refused a publish.
    #[error("the broker refused: {0:?}")]
    Refused(String),
    /// The run's queues were deleted before its end.
    #[error("the run was interrupted")]
    Interrupted,
    /// What came back is not what was sent.
    #[error("the check failed: {0}")]
    Check(String),
}

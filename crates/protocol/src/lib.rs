//! AMQP 0-9-1 frames, handshake and content assembly, with no I/O.
//!
//! Bytes go in; events and bytes come out. A [`Handshake`] runs from the protocol header to `connection.open`, and a
//! [`Connection`] from there on. Publishing, delivering and acknowledging are coded by hand over borrowed bytes. All
//! other methods go through the `amq-protocol` crate, after their tables have passed our limits.

mod assembly;
pub mod client;
mod connection;
mod event;
mod filler;
mod frame;
mod handshake;
mod heartbeats;
pub mod limits;
mod method;
mod properties;
mod reader;
mod refusal;
mod table;
mod tuning;
mod value;
mod whole;
pub mod write;

pub use amq_protocol::{protocol as methods, types};

pub use connection::Connection;
pub use event::{Event, Publish, Secret};
pub use filler::Filler;
pub use handshake::{Handshake, HandshakeError, HandshakeEvent, Opening};
pub use heartbeats::{Heartbeats, Silent};
pub use method::MethodId;
pub use properties::{Properties, PropertyFields};
pub use refusal::{Refusal, ReplyCode, short};
pub use table::{Array, ArrayRef, Table, TableRef};
pub use tuning::Tuning;
pub use value::Value;
pub use whole::{Likeness, WholeMessages, is_same};

/// The number of a channel. Channel 0 is the connection itself.
pub type ChannelId = u16;

//! AMQP connections, channels and sessions: frames in, operations of the broker out.
//!
//! Each connection is one task around a session, which does no network I/O and never waits. Work is paid for once a
//! socket read rather than once a message.

#![forbid(unsafe_code)]

mod connection;
mod link;
mod outgoing;
mod registry;
mod server;
mod session;
mod socket;

pub use link::{ChannelInfo, ConnectionDetails, ConnectionRef, Handshake};
pub use server::Server;

//! The protocol core through its public API, with `amq-protocol` as the second opinion.

mod bursts;
mod client;
mod codec;
mod connection;
mod handshake;
mod heartbeats;
mod strategies;

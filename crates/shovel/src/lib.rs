//! Shovels and federation links: each consumes at one end, publishes at the other, and acks what has been confirmed.
//!
//! Both ends are AMQP connections. One to this broker runs through memory and acts as the link's author, so it meets
//! the very checks that a client meets: rights, revocation, quotas and backpressure.

mod address;
mod connection;
mod counting;
mod definition;
mod dial;
mod failure;
mod headers;
mod links;
mod message;
mod plans;
mod pump;
mod socket;
mod status;
mod window;

pub use address::{hide_password, is_remote};
pub use counting::{Counter, Depth};
pub use definition::{COMPONENTS, Invalid, SHOVEL, UPSTREAM, read_parameter, shown_value};
pub use failure::Failure;
pub use links::{LinkInfo, LinkName, Links};
pub use status::{State, Status};

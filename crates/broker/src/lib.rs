//! Namespaces, exchanges, queues, channels and connections.
//!
//! A message goes one way: socket, protocol, permit, route, queue and log, the consumer's mailbox, socket. Work is
//! paid for once a socket read rather than once a message. `docs/architecture.md` follows that path.

#![forbid(unsafe_code)]

mod arguments;
mod batch;
mod binding;
mod broker;
mod catalog;
mod client;
mod clock;
mod connection;
mod core;
mod dead_letter;
mod delay;
mod error;
mod exchange;
mod inspect;
mod mailbox;
mod memory;
mod message;
mod namespace;
mod observer;
mod policy;
mod publish;
mod queue;
mod quota;
mod refuse;
mod rehearsal;
mod reply;
mod resource;
mod route;
mod router;
mod session;
mod settings;
mod timers;
mod topology;

pub use broker::Broker;
pub use catalog::mend_topology;
pub use client::{BindingSpec, Client, Declaration, ExchangeOptions, Fate, Message, QueueOptions};
pub use error::{AclError, Error};
pub use inspect::{
    Alarms, ChannelInfo, ConnectionDetails, ConnectionRef, ConsumerInfo, ExchangeInfo, Flow, Handshake, QueueInfo,
    Totals, Traffic,
};
pub use observer::Observer;
pub use policy::{ApplyTo, PolicyInfo, PolicySpec};
pub use queue::Wait;
pub use resource::ResourceRef;
pub use route::{Departure, Reach, RightsChange, RouteInfo, RouteKind};
pub use settings::Settings;

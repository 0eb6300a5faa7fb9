//! Listeners with TLS and the PROXY protocol, and the AMQP login over them.
//!
//! A [`Listener`] turns sockets into a [`Stream`] and a [`Peer`](wardmq_sasl::Peer), for any protocol. [`serve_amqp`]
//! takes each AMQP client of a listener from there to `connection.open`.

mod certificate;
mod greet;
mod limit;
mod listener;
mod log_throttle;
mod login_queue;
mod proxy_protocol;
mod revocation;
mod serve;
mod server_properties;
mod slots;
mod socket;
mod stream;
mod tls;

pub use certificate::describe as describe_certificate;
pub use greet::{Greeted, Greeting};
pub use limit::ConnectionLimit;
pub use listener::{BindError, EstablishError, Feed, Incoming, Listener, ListenerSettings};
pub use log_throttle::LogThrottle;
pub use revocation::RevocationLists;
pub use serve::serve_amqp;
pub use slots::{ConnectionSlots, Slot, SlotHold};
pub use socket::prepare_socket;
pub use stream::{Socket, Stream};
pub use tls::{ClientCert, Tls, TlsError, TlsSettings};

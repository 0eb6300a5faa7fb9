//! Listeners with TLS and the PROXY protocol, and the AMQP login over them.
//!
//! A [`Listener`] turns sockets into a [`Stream`] and a [`Peer`](wardmq_sasl::Peer), for any protocol. [`greet`] takes
//! an AMQP client from there to `connection.open`, and [`serve_amqp`] does so for all the clients of a listener.

mod certificate;
mod greet;
mod limit;
mod listener;
mod lobby;
mod proxy_protocol;
mod seldom;
mod serve;
mod server_properties;
mod socket;
mod stream;
mod tls;

pub use greet::{GreetError, Greeted, Greeting, greet};
pub use limit::ConnectionLimit;
pub use listener::{BindError, EstablishError, Incoming, Listener, ListenerSettings};
pub use lobby::{Hold, Lobby, Place};
pub use seldom::Seldom;
pub use serve::serve_amqp;
pub use socket::prepare_socket;
pub use stream::Stream;
pub use tls::{ClientCert, Tls, TlsError, TlsSettings};

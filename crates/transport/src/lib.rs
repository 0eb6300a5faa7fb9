//! Listeners with TLS and the PROXY protocol, and the AMQP login over them.
//!
//! A [`Listener`] turns sockets into a [`Stream`] and a [`Peer`](wardmq_sasl::Peer), for any protocol. [`serve_amqp`]
//! takes each AMQP client of a listener from there to `connection.open`.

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

pub use greet::{Greeted, Greeting};
pub use limit::ConnectionLimit;
pub use listener::{BindError, EstablishError, Incoming, Listener, ListenerSettings};
pub use lobby::{Hold, Lobby, Place};
pub use seldom::Seldom;
pub use serve::serve_amqp;
pub use socket::prepare_socket;
pub use stream::Stream;
pub use tls::{ClientCert, Tls, TlsError, TlsSettings};

//! The edge proxy. It has no store and decides nothing about resources: it logs a client in, names the client to the
//! broker while logging in as itself, and from then on relays whole frames.
//!
//! `docs/proxy.md` says what someone who takes it over can and cannot do.

mod admission;
mod credential;
mod inbox;
mod metrics;
mod monitor;
mod proxy;
mod relay;
mod settings;
mod status;
mod token;
mod upstream;
mod wire;

pub use proxy::Proxy;
pub use settings::{Limits, SettingError, UpstreamSettings};
pub use token::pass_tokens_on;

//! WardMQ's built-in login modules. They use nothing of the broker but `wardmq-sasl`, like anyone else's.
//!
//! Their options are described in `docs/login.md`.

mod anonymous;
mod backend;
mod certificate;
mod failover;
mod http;
mod jwt;
mod ldap;
mod network;
mod password;
mod text;
mod token;

use wardmq_sasl::{Registry, Setup};

pub use self::backend::MAX_KEPT_CONNECTIONS;

/// Registers every built-in module under its name.
pub fn register(registry: &mut Registry) {
    registry
        .module("anonymous", anonymous::Anonymous::new)
        .module("certificate", Setup::options::<certificate::Certificate>)
        .module("http", http::Http::new)
        .module("jwt", jwt::Jwt::new)
        .module("ldap", ldap::Ldap::new)
        .module("network", network::Network::new)
        .module("password", |setup| setup.directory().map(password::Password))
        .module("token", |setup| setup.directory().map(token::Token));
}

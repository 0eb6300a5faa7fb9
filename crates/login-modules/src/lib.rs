//! WardMQ's built-in login modules. They use nothing of the broker but `wardmq-sasl`, like anyone else's.
//!
//! Their options are described in `docs/login.md`.

mod password;
mod token;

use wardmq_sasl::Registry;

/// Registers every built-in module under its name.
pub fn register(registry: &mut Registry) {
    registry.module("password", password::Password::new);
    registry.module("token", token::Token::new);
}

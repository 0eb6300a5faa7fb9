//! The web console: static files that are part of the binary, and the sessions that they call the API with.

mod assets;
mod provider;
mod sign_in;

pub(crate) use self::sign_in::{describe, omit_basic_challenge, router};

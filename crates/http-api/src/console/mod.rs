//! The web console: static files that are part of the binary, and the sessions that they call the API with.

mod assets;
mod sign_in;

use std::sync::Arc;

use axum::Router;
use wardmq_sasl::Authenticator;

use crate::sessions::Sessions;

pub(crate) use self::sign_in::{describe, omit_basic_challenge};

/// What a browser needs before it has logged in.
pub(crate) fn router<S: Clone + Send + Sync + 'static>(
    authenticator: Authenticator,
    sessions: Arc<Sessions>,
) -> Router<S> {
    assets::router().merge(sign_in::router(authenticator, sessions))
}

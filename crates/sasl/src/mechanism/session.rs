//! The bridge to rsasl. Its callbacks cannot await, so they only capture, and the chain runs afterwards.

use std::sync::Arc;

use rsasl::callback::{Context, Request, SessionCallback, SessionData};
use rsasl::mechanisms::scram::properties::ScramStoredPassword;
use rsasl::prelude::{Property, SASLConfig, SASLServer, SessionError, Validation};
use rsasl::registry::{Mechanism, Registry};
use rsasl::validate::{Validate, ValidationError};

use crate::{Credentials, MechanismError, ScramVerifier};

/// What our own rsasl mechanisms pass to the validation callback.
pub(super) struct Decoded;

impl Property<'_> for Decoded {
    type Value = Credentials;
}

/// rsasl ends a failed exchange as happily as a good one: only this value means success.
pub(super) struct Validated {
    pub(super) decoded: Option<Credentials>,
}

impl Validation for Validated {
    type Value = Self;
}

struct Capture {
    verifier: Option<ScramVerifier>,
}

impl SessionCallback for Capture {
    fn callback(&self, _: &SessionData, _: &Context, request: &mut Request) -> Result<(), SessionError> {
        if let Some(ScramVerifier { iterations, salt, stored_key, server_key }) = &self.verifier {
            let stored = ScramStoredPassword::new(*iterations, salt, stored_key, server_key);
            request.satisfy::<ScramStoredPassword>(&stored)?;
        }
        Ok(())
    }

    fn validate(&self, _: &SessionData, context: &Context, validate: &mut Validate) -> Result<(), ValidationError> {
        validate.finalize::<Validated>(Validated { decoded: context.get_ref::<Decoded>().cloned() });
        Ok(())
    }
}

/// A server session of one mechanism.
pub(super) struct Session(rsasl::prelude::Session<Validated>);

impl Session {
    pub(super) fn start(
        mechanism: &'static Mechanism,
        verifier: Option<ScramVerifier>,
    ) -> Result<Self, MechanismError> {
        let registry = Registry::with_mechanisms(std::slice::from_ref(mechanism));
        let config: Result<Arc<SASLConfig>, _> =
            SASLConfig::builder().with_registry(registry).with_callback(Capture { verifier });
        let server = SASLServer::<Validated>::new(config.map_err(MechanismError::new)?);
        server.start_suggested(mechanism.mechanism).map(Self).map_err(MechanismError::new)
    }

    /// Returns what the mechanism wrote, and the validation if this step has passed it.
    pub(super) fn step(&mut self, response: &[u8]) -> Result<(Vec<u8>, Option<Validated>), MechanismError> {
        let mut output = Vec::new();
        let state = self.0.step(Some(response), &mut output).map_err(MechanismError::new)?;
        Ok((output, if state.is_finished() { self.0.validation() } else { None }))
    }
}

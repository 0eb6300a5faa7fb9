//! `anonymous`: names one user for every client of the ANONYMOUS mechanism.

use serde::Deserialize;
use wardmq_sasl::{Attempt, Claims, LoginModule, Outage, Proof, Setup, SetupError, Verdict, async_trait};

#[derive(Deserialize)]
pub(crate) struct Anonymous {
    user: String,
}

impl Anonymous {
    pub(crate) fn new(setup: &Setup) -> Result<Self, SetupError> {
        let this: Self = setup.options()?;
        if this.user.is_empty() { Err(SetupError::option("user", "must not be empty")) } else { Ok(this) }
    }
}

#[async_trait]
impl LoginModule for Anonymous {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        // A mistyped password must be refused, and not quietly become someone else.
        Ok(match attempt.proof() {
            Proof::Anonymous => Verdict::Accept(Claims::user(&self.user).ambient()),
            _ => attempt.missing("anonymous login"),
        })
    }
}

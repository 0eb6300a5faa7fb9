//! `password`: a stored user's password, sent as it is or proved by SCRAM.

use std::sync::Arc;

use wardmq_sasl::{Attempt, Check, Claims, LoginModule, Outage, Proof, UserDirectory, Verdict, async_trait};

pub(crate) struct Password(pub(crate) Arc<dyn UserDirectory>);

#[async_trait]
impl LoginModule for Password {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let check = match (attempt.proof(), attempt.password()) {
            (Proof::Scram(Check::Unknown), _) => {
                return Ok(Verdict::reject("no such user, or the user has no SCRAM verifier yet"));
            }
            (Proof::Scram(check), _) => check.clone(),
            (_, Some(password)) => self.0.check_password(attempt.name(), password.expose()).await?,
            _ => return Ok(attempt.missing("password")),
        };
        Ok(match check {
            Check::Valid(credential) => Verdict::Accept(Claims::stored(credential)),
            Check::Unknown => Verdict::reject("no such user"),
            _ => Verdict::reject("wrong password"),
        })
    }
}

//! Trying a login chain without logging in.

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::Actor;
use wardmq_sasl::{Answer, Credentials, Identity, Logins, ModuleAnswer, Peer};

use crate::error::{Error, Problem, Result};
use crate::service::{Admin, timestamp};

#[derive(Serialize, ToSchema)]
pub struct TrialView {
    modules: Vec<AnswerView>,
    /// Who would be logged in. Null if the login would be refused.
    identity: Option<IdentityView>,
    /// Why it would be refused.
    refusal: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct AnswerView {
    module: String,
    realm: String,
    flag: String,
    /// `accept`, `reject`, `ignore`, `unavailable` or `not asked`.
    answer: &'static str,
    detail: Option<String>,
    milliseconds: u64,
}

#[derive(Serialize, ToSchema)]
struct IdentityView {
    name: String,
    /// The groups that modules asserted. Stored memberships are not listed.
    asserted_groups: Vec<String>,
    /// Those of them that this broker does not have, and that so give nothing.
    unknown_groups: Vec<String>,
    credential: String,
    expires: Option<String>,
    only: Option<Vec<String>>,
}

impl Admin {
    /// Hands over the chains that `wardmq login test` runs. Only the first call counts.
    pub fn set_logins(&self, logins: impl Into<std::sync::Arc<Logins>>) {
        let _ = self.0.logins.set(logins.into());
    }

    /// For root alone: a trial says why a password is wrong, and no throttle slows it.
    pub async fn try_login(
        &self,
        who: &Actor,
        chain: &str,
        peer: &Peer,
        credentials: Credentials,
    ) -> Result<TrialView> {
        if !who.is_root() {
            let hint = "run it on the broker's machine, as the owner of the data folder";
            return Err(Error::new(Problem::Forbidden, "only root may test logins").hint(hint));
        }
        let authenticator = match self.0.logins.get() {
            Some(logins) => logins.authenticator(chain, &[] as &[&str]).map_err(Error::invalid)?,
            None => return Err(Error::new(Problem::Unavailable, "the login chains are not set up yet")),
        };
        let trial = authenticator.trial(peer, credentials).await;
        tracing::info!(?chain, accepted = trial.outcome.is_ok(), "a login was tested");
        Ok(TrialView {
            modules: trial.answers.into_iter().map(AnswerView::of).collect(),
            identity: trial.outcome.as_ref().ok().map(|it| IdentityView::of(it, &self.user_store().directory())),
            refusal: trial.outcome.err(),
        })
    }
}

impl AnswerView {
    fn of(line: ModuleAnswer) -> Self {
        let (answer, detail) = match line.answer {
            Answer::Accepted => ("accept", None),
            Answer::Rejected(reason) => ("reject", Some(reason)),
            Answer::Ignored => ("ignore", None),
            Answer::Failed(outage) => ("unavailable", Some(outage.to_string())),
            _ => ("not asked", None),
        };
        let milliseconds = line.elapsed.as_millis() as u64;
        Self { module: line.module, realm: line.realm, flag: line.flag.to_string(), answer, detail, milliseconds }
    }
}

impl IdentityView {
    fn of(identity: &Identity, directory: &wardmq_user_store::Directory) -> Self {
        Self {
            name: identity.name().to_owned(),
            asserted_groups: identity.groups().to_vec(),
            unknown_groups: identity.groups().iter().filter(|it| directory.group(it).is_err()).cloned().collect(),
            credential: identity.credential().to_owned(),
            expires: identity.expires().map(timestamp),
            only: identity.narrowing().map(<[String]>::to_vec),
        }
    }
}

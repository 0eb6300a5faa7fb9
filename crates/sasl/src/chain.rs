//! The chain of login modules, with the flags and the two phases of the JDK's `LoginContext`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use crate::contain::contain;
use crate::credentials::{A_TOKEN, UNKNOWN_USER, loggable};
use crate::module::Given;
use crate::overrides::RootTokens;
use crate::rechecker::Rechecker;
use crate::resolve::{Naming, Vouched, merge};
use crate::{Attempt, Identity, LoginModule, Outage, UserDirectory, Verdict};

/// What a module's answer means for its chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Flag {
    /// A rejection fails the chain, but the remaining modules are still asked.
    Required,
    /// A rejection fails the chain at once.
    Requisite,
    /// An acceptance ends the chain in success, unless a `required` module has rejected.
    Sufficient,
    /// An acceptance adds to the identity; a rejection changes nothing.
    Optional,
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Required => "required",
            Self::Requisite => "requisite",
            Self::Sufficient => "sufficient",
            Self::Optional => "optional",
        })
    }
}

/// What became of one module in one attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// It accepted.
    Accepted,
    /// It rejected, for this reason.
    Rejected(String),
    /// It ignored the attempt.
    Ignored,
    /// It erred, panicked or timed out, which counts as rejecting.
    Failed(Outage),
    /// The chain ended before it.
    NotAsked,
}

/// One line of a [`Trial`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModuleAnswer {
    /// The module's registered name.
    pub module: String,
    /// The realm of the users that it names.
    pub realm: String,
    /// Its flag.
    pub flag: Flag,
    /// What it answered.
    pub answer: Answer,
    /// How long its first phase took.
    pub elapsed: Duration,
}

/// One run of a chain, with every module's answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// One for each module, in order.
    pub answers: Vec<ModuleAnswer>,
    /// The identity, or why there is none.
    pub outcome: Result<Identity, String>,
}

impl Trial {
    /// Whether backends failed and nothing else spoke against the client.
    pub(crate) fn is_outage(&self) -> bool {
        self.answers.iter().any(|line| matches!(line.answer, Answer::Failed(_)))
            && !self.answers.iter().any(|line| matches!(line.answer, Answer::Rejected(_)))
    }
}

/// How long a refusal waits to learn whether its name is a stored user's.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

/// A module with its place in a chain.
pub(crate) struct Link {
    pub(crate) name: String,
    pub(crate) flag: Flag,
    pub(crate) timeout: Duration,
    pub(crate) naming: Naming,
    pub(crate) module: Arc<dyn LoginModule>,
    pub(crate) rechecker: Arc<Rechecker>,
}

pub(crate) struct Chain {
    pub(crate) name: String,
    pub(crate) links: Vec<Link>,
    pub(crate) directory: Option<Arc<dyn UserDirectory>>,
    pub(crate) root_tokens: Option<RootTokens>,
}

impl Chain {
    /// A claimed name as it may be logged. People type passwords there, so only a stored user's name is safe.
    pub(crate) async fn loggable_claim<'a>(&self, name: &'a str) -> &'a str {
        let loggable = self.loggable(name);
        if name.is_empty() || loggable != name {
            return loggable;
        }
        let Some(directory) = &self.directory else { return UNKNOWN_USER };
        let found = contain(LOOKUP_TIMEOUT, async { directory.user(name).await }).await;
        if matches!(found, Ok(Ok(Some(_)))) { name } else { UNKNOWN_USER }
    }

    /// A name without any token. `curl -u TOKEN:` puts a root token there.
    pub(crate) fn loggable<'a>(&self, name: &'a str) -> &'a str {
        let name = loggable(name);
        if self.root_tokens.as_ref().is_some_and(|tokens| tokens.appear_in(name)) { A_TOKEN } else { name }
    }

    /// The first phase. The caller follows it with `commit` or `abort`.
    pub(crate) async fn login(&self, attempt: &mut Attempt) -> Trial {
        let mut answers: Vec<_> = self.links.iter().map(Link::not_asked).collect();
        let (mut vouched, mut failed) = (Vec::new(), false);
        for (place, (link, line)) in self.links.iter().zip(&mut answers).enumerate() {
            let started = Instant::now();
            attempt.mandatory = matches!(link.flag, Flag::Required | Flag::Requisite);
            let asked = contain(link.timeout, self.ask(link, attempt, &mut vouched)).await;
            line.answer = asked.flatten().unwrap_or_else(|outage| self.failure(link, outage));
            line.elapsed = started.elapsed();
            if let Some(Vouched { claims, .. }) = vouched.last().filter(|_| line.answer == Answer::Accepted) {
                attempt.given.push(Given {
                    link: place,
                    groups: claims.groups.clone(),
                    recheck: claims.recheck.clone(),
                });
            }
            let rejected = matches!(line.answer, Answer::Rejected(_) | Answer::Failed(_));
            failed |= rejected && attempt.mandatory;
            match link.flag {
                Flag::Requisite if rejected => break,
                Flag::Sufficient if line.answer == Answer::Accepted && !failed => break,
                _ => {}
            }
        }
        let outcome = if failed || vouched.is_empty() { Err(String::new()) } else { merge(vouched) };
        let outcome = outcome.map_err(|reason| explain(reason, &answers));
        Trial { answers, outcome }
    }

    async fn ask(&self, link: &Link, attempt: &mut Attempt, vouched: &mut Vec<Vouched>) -> Result<Answer, Outage> {
        Ok(match link.module.login(attempt).await? {
            Verdict::Ignore => Answer::Ignored,
            Verdict::Reject(reason) => Answer::Rejected(reason),
            Verdict::Accept(claims) => {
                match link.naming.localize(&link.name, claims, attempt.peer(), self.directory.as_deref()).await? {
                    Ok(claims) => {
                        vouched.push(claims);
                        Answer::Accepted
                    }
                    Err(reason) => Answer::Rejected(reason),
                }
            }
        })
    }

    /// Commits the modules that accepted, and returns their positions.
    pub(crate) async fn commit(
        &self,
        attempt: &mut Attempt,
        answers: &[ModuleAnswer],
        identity: &Identity,
    ) -> Result<Vec<usize>, String> {
        let accepted: Vec<usize> = (0..answers.len()).filter(|&at| answers[at].answer == Answer::Accepted).collect();
        for link in accepted.iter().map(|&at| &self.links[at]) {
            let committed = contain(link.timeout, async { link.module.commit(attempt, identity).await }).await;
            committed.flatten().map_err(|outage| format!("{} could not commit: {outage}", link.name))?;
        }
        Ok(accepted)
    }

    /// Aborts every module that was asked.
    pub(crate) async fn abort(&self, attempt: &mut Attempt, answers: &[ModuleAnswer]) {
        for (link, _) in self.links.iter().zip(answers).filter(|(_, line)| line.answer != Answer::NotAsked) {
            if let Err(outage) = contain(link.timeout, async { link.module.abort(attempt).await }).await {
                self.failure(link, outage.context("abort"));
            }
        }
    }

    pub(crate) async fn logout(&self, committed: &[usize], identity: &Identity) {
        for link in committed.iter().map(|&at| &self.links[at]) {
            if let Err(outage) = contain(link.timeout, async { link.module.logout(identity).await }).await {
                self.failure(link, outage.context("logout"));
            }
        }
    }

    /// Logged here, because an outage matters even when a later module lets the client in.
    fn failure(&self, link: &Link, outage: Outage) -> Answer {
        let (chain, module, realm) = (&self.name, &link.name, &link.naming.realm);
        tracing::error!(%chain, %module, %realm, cause = ?outage.to_string(), "login module unavailable");
        link.rechecker.outages.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        Answer::Failed(outage)
    }
}

impl Link {
    fn not_asked(&self) -> ModuleAnswer {
        let (module, realm) = (self.name.clone(), self.naming.realm.clone());
        ModuleAnswer { module, realm, flag: self.flag, answer: Answer::NotAsked, elapsed: Duration::ZERO }
    }
}

/// Adds what each module held against the client to the chain's own `reason`, which may be empty.
fn explain(reason: String, answers: &[ModuleAnswer]) -> String {
    let objections = answers.iter().filter_map(|line| match &line.answer {
        Answer::Rejected(reason) => Some(format!("{}: {reason}", line.module)),
        Answer::Failed(outage) => Some(format!("{} is unavailable: {outage}", line.module)),
        _ => None,
    });
    let reasons: Vec<_> = objections.chain((!reason.is_empty()).then_some(reason)).collect();
    if reasons.is_empty() { "no module in the chain checks what was presented".into() } else { reasons.join("; ") }
}

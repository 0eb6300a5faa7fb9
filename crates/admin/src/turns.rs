//! Changes take turns. Each turn first finishes what an earlier one left, by running its steps again.

use std::sync::{Arc, OnceLock};
use std::time::{Instant, SystemTime};

use serde_json::json;
use tokio::sync::Mutex;
use wardmq_access::{Access, Actor, Rule};
use wardmq_amqp_server::Server;
use wardmq_audit::Audit;
use wardmq_shovel::Links;
use wardmq_user_store::Users;

use crate::change::Change;
use crate::error::{Error, Problem, Result};
use crate::intent::Intent;
use crate::record::Recorded;
use crate::service::{Admin, Parts, Phase};
use crate::step::Step;

impl Admin {
    /// Starts the service, after finishing any change that a crash cut short. Call it before listeners open.
    pub async fn open(users: Users, access: Arc<Access>, amqp: Server, audit: Audit) -> Result<Self> {
        let admin = Self(Arc::new(Parts {
            users,
            access,
            links: Links::new(amqp.clone()),
            amqp,
            audit,
            logins: OnceLock::new(),
            realms: OnceLock::new(),
            host: OnceLock::new(),
            seat: OnceLock::new(),
            listeners: OnceLock::new(),
            start_fault: OnceLock::new(),
            started: Instant::now(),
            turn: Arc::new(Mutex::new(Phase::Open)),
        }));
        admin.audit().consult(admin.access());
        admin.finish_intents().await?;
        Ok(admin)
    }

    /// Starts a change once the one before it has ended, so that what it checks stays true until it commits.
    pub async fn change<'a>(&'a self, who: &'a Actor) -> Result<Change<'a>> {
        let turn = self.0.turn.lock().await;
        if *turn == Phase::Closed {
            return Err(Error::new(Problem::Unavailable, "the broker is shutting down").hint("run the command again"));
        }
        let unfinished = self.finish_intents().await.err();
        // The credential may have been revoked, or have expired, during the wait.
        self.access().valid_until(who, SystemTime::now()).map_err(|lapsed| Error::new(Problem::NotLoggedIn, lapsed))?;
        let mut change = Change::begin(self, who, self.user_store().draft().await, Some(turn));
        change.unfinished = unfinished;
        Ok(change)
    }

    /// The caller holds the turn, or is alone.
    async fn finish_intents(&self) -> Result<()> {
        for (key, stored) in self.broker().intents() {
            let finished = self.finish_intent(&key, Intent::decode(&key, &stored)?).await;
            finished.map_err(|error| error.within("cannot finish an earlier change"))?;
        }
        Ok(())
    }

    async fn finish_intent(&self, key: &str, intent: Intent) -> Result<()> {
        let root = Actor::root();
        let mut change = Change::begin(self, &root, self.user_store().draft().await, None);
        let users = change.directory();
        let due = intent.steps_due_in(users);
        let Intent { author, steps, mut deletions, declarations, .. } = intent;
        let is_taken =
            deletions.keep_those_made_in(users) && declarations.as_ref().is_none_or(|all| all.are_due_in(users));
        if is_taken || !steps.is_empty() {
            change.note("change.resume", ("user", &author), Rule::Root, json!({"steps": steps}));
        }
        change.deletions = deletions;
        // Only an edit of the user file since the crash can make a step fail. It must not stop every start.
        let failures: Vec<_> = due.iter().filter_map(|step| change.run(step.clone()).err()).collect();
        // Recorded afterwards, so that attempts which fail write nothing. The intent outlasts a crash in between.
        let records = std::mem::take(&mut change.effects);
        change.draft = change.draft.checked().await?;
        let made = change.carry_out(None, declarations.as_ref().filter(|_| is_taken)).await?;
        let verb = if records.is_empty() { "dropped" } else { "finished" };
        let only_revocations = !is_taken && due != steps;
        tracing::warn!(?author, only_revocations, "{verb} a change that was cut short");
        failures.iter().for_each(|error| tracing::warn!(%error, "skipped a step that no longer applies"));
        made.refused.iter().for_each(|(what, reason)| tracing::warn!(?what, ?reason, "left out of an import"));
        let recorded = Recorded::write(self.audit(), &root, records).await;
        self.broker().clear_intent(key).await?;
        recorded.outcome()
    }
}

impl Change<'_> {
    /// Checks that the actor may make the edit, and makes it in the draft.
    pub fn run(&mut self, step: Step) -> Result<()> {
        match &step {
            Step::AddUser { name } => self.add_user(name),
            Step::SetEnabled { user, enabled } => self.set_enabled(user, *enabled),
            Step::SetAddresses { user, addresses } => self.set_addresses(user, addresses),
            Step::SetLimits { user, limits } => self.set_limits(user, *limits),
            Step::AddGroup { name } => self.add_group(name),
            Step::SetGroupQuota { group, quota } => self.set_group_quota(group, *quota),
            Step::Join { group, user } => self.join(group, user),
            Step::Leave { group, user } => self.leave(group, user),
            Step::DeleteSubject { subject, heir } => self.delete_subject(subject, heir),
            Step::AddScopes { subject, scopes } => self.add_scopes(subject, scopes),
            Step::RemoveScopes { subject, scopes } => self.remove_scopes(subject, scopes),
            Step::Reserve { namespace, pattern, owner } => self.reserve(namespace, pattern, owner),
            Step::Unreserve { namespace, pattern } => self.unreserve(namespace, pattern),
            Step::GrantOn { owner, subject, scopes } => self.add_pattern_grants(owner, subject, scopes),
            Step::RevokeOn { owner, subject, scopes } => self.remove_pattern_grants(owner, subject, scopes),
            Step::AddNamespace { name, settings } => self.add_namespace(name, *settings),
            Step::SetNamespace { name, settings } => self.set_namespace(name, *settings),
            Step::DeleteNamespace { name } => self.delete_namespace(name),
            Step::LeaveNamespace { user, namespace } => self.leave_namespace(user, namespace),
        }?;
        self.steps.push(step);
        Ok(())
    }
}

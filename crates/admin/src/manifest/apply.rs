//! Making the state in force match a manifest, in one change.

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{Actor, SubjectName};
use wardmq_user_store::toml_text;
use wardmq_user_store::toml_text::Fault;

use super::diff;
use super::diff::DiffLine;
use super::export::VisiblePart;
use super::file::Manifest;
use super::plan::Plan;
use crate::consequences::{Consequences, RunMode};
use crate::error::{Error, Result};
use crate::service::Admin;
use crate::step::Step;

#[derive(Clone, Copy)]
pub struct ApplyOptions {
    pub prune: bool,
    pub dry_run: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Applied {
    /// If true, the changes passed every check but were not made.
    dry_run: bool,
    changes: Vec<DiffLine>,
    /// What the file leaves out, and `prune` would delete.
    kept: Vec<String>,
    #[serde(flatten)]
    consequences: Consequences,
}

impl Admin {
    /// Each step is judged as the command for it would be, and one refusal refuses them all.
    pub async fn apply(&self, who: &Actor, text: String, options: ApplyOptions) -> Result<Applied> {
        self.may_export(who)?;
        let parsing = tokio::task::spawn_blocking(move || Manifest::parse(&text).map(|wanted| (text, wanted)));
        let (text, wanted) = parsing.await.map_err(|failure| Error::internal("cannot read the file", failure))??;

        let mut change = self.change(who).await?;
        let now = VisiblePart::of(change.directory(), &self.access().authority(who)).manifest;
        let Plan { steps, kept } = Plan::between(&now, &wanted, options.prune)?;
        let mut changes = Vec::new();
        for step in steps {
            let lines = diff::lines(&step);
            change.run(step.clone()).map_err(|error| match line_of(&step, &wanted, &text) {
                Some(line) => error.within(format_args!("line {line}")),
                None => error.within(lines.first().map_or("", |line| &line.target)),
            })?;
            changes.extend(lines);
            // A large file must not keep this thread from its connections.
            tokio::task::coop::consume_budget().await;
        }
        let mut consequences = change.conclude(RunMode { dry_run: options.dry_run }).await?;
        Ok(Applied { dry_run: std::mem::take(&mut consequences.dry_run), changes, kept, consequences })
    }
}

/// The line of the entry that asks for a step. Pruning has none.
fn line_of(step: &Step, wanted: &Manifest, text: &str) -> Option<usize> {
    let position;
    let path: &[&str] = match step {
        Step::AddUser { name: user } | Step::SetLimits { user, .. } => &["users", user],
        Step::SetEnabled { user, .. } => &["users", user, "enabled"],
        Step::SetAddresses { user, .. } => &["users", user, "addresses"],
        Step::Join { user, .. } | Step::Leave { user, .. } => &["users", user, "groups"],
        Step::AddGroup { name } | Step::SetGroupQuota { group: name, .. } => &["groups", name],
        Step::AddScopes { subject, .. } | Step::RemoveScopes { subject, .. } => match subject {
            SubjectName::User(name) if wanted.users.contains_key(&**name) => &["users", name, "scopes"],
            SubjectName::User(_) => return None,
            SubjectName::Group(name) => &["groups", name, "scopes"],
        },
        Step::Reserve { namespace, pattern, .. } => {
            let mut entries = wanted.reservations.iter();
            position =
                entries.position(|entry| entry.namespace == *namespace && entry.pattern == *pattern)?.to_string();
            &["reservations", &position]
        }
        Step::AddNamespace { name, .. } | Step::SetNamespace { name, .. } => &["namespaces", name],
        Step::DeleteSubject { .. }
        | Step::Unreserve { .. }
        | Step::DeleteNamespace { .. }
        | Step::LeaveNamespace { .. } => return None,
    };
    let text = toml_text::decode(text.as_bytes()).ok()?;
    Fault::at(&text, toml_text::locate(&text, path), "").line
}

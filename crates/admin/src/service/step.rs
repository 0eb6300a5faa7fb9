//! Edits as data, so that `apply` can show them and an intent can store them.

use serde::{Deserialize, Serialize};
use wardmq_access::{Limits, NamespaceSettings, Pattern, Scope, SubjectName};
use wardmq_sasl::AddressRange;

use super::Change;
use crate::error::Result;

/// One edit. Its serde form is part of the stored format of intents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Step {
    AddUser { name: String },
    SetEnabled { user: String, enabled: bool },
    SetAddresses { user: String, addresses: Vec<AddressRange> },
    SetLimits { user: String, limits: Limits },
    AddGroup { name: String },
    Join { group: String, user: String },
    Leave { group: String, user: String },
    DeleteSubject { subject: SubjectName, heir: SubjectName },
    AddScopes { subject: SubjectName, scopes: Vec<Scope> },
    RemoveScopes { subject: SubjectName, scopes: Vec<Scope> },
    Reserve { namespace: String, pattern: Pattern, owner: SubjectName },
    Unreserve { namespace: String, pattern: Pattern },
    AddNamespace { name: String, settings: NamespaceSettings },
    SetNamespace { name: String, settings: NamespaceSettings },
    DeleteNamespace { name: String },
}

impl Change<'_> {
    /// Checks that the actor may make the edit, and makes it in the draft.
    pub(crate) fn run(&mut self, step: Step) -> Result<()> {
        match &step {
            Step::AddUser { name } => self.add_user(name),
            Step::SetEnabled { user, enabled } => self.set_enabled(user, *enabled),
            Step::SetAddresses { user, addresses } => self.set_addresses(user, addresses),
            Step::SetLimits { user, limits } => self.set_limits(user, *limits),
            Step::AddGroup { name } => self.add_group(name),
            Step::Join { group, user } => self.join(group, user),
            Step::Leave { group, user } => self.leave(group, user),
            Step::DeleteSubject { subject, heir } => self.delete_subject(subject, heir),
            Step::AddScopes { subject, scopes } => self.add_scopes(subject, scopes),
            Step::RemoveScopes { subject, scopes } => self.remove_scopes(subject, scopes),
            Step::Reserve { namespace, pattern, owner } => self.reserve(namespace, pattern, owner),
            Step::Unreserve { namespace, pattern } => self.unreserve(namespace, pattern),
            Step::AddNamespace { name, settings } => self.add_namespace(name, *settings),
            Step::SetNamespace { name, settings } => self.set_namespace(name, *settings),
            Step::DeleteNamespace { name } => self.delete_namespace(name),
        }?;
        self.steps.push(step);
        Ok(())
    }
}

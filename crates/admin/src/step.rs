//! Edits as data, so that `apply` can show them and an intent can store them.

use serde::{Deserialize, Serialize};
use wardmq_access::{Limits, NamespaceSettings, Pattern, Quota, Scope, SubjectName};
use wardmq_sasl::AddressRange;
use wardmq_user_store::Directory;

/// One edit. Its serde form is part of the stored format of intents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    AddUser { name: String },
    SetEnabled { user: String, enabled: bool },
    SetAddresses { user: String, addresses: Vec<AddressRange> },
    SetLimits { user: String, limits: Limits },
    AddGroup { name: String },
    SetGroupQuota { group: String, quota: Quota },
    Join { group: String, user: String },
    Leave { group: String, user: String },
    DeleteSubject { subject: SubjectName, heir: SubjectName },
    AddScopes { subject: SubjectName, scopes: Vec<Scope> },
    RemoveScopes { subject: SubjectName, scopes: Vec<Scope> },
    Reserve { namespace: String, pattern: Pattern, owner: SubjectName },
    Unreserve { namespace: String, pattern: Pattern },
    GrantOn { owner: SubjectName, subject: SubjectName, scopes: Vec<Scope> },
    RevokeOn { owner: SubjectName, subject: SubjectName, scopes: Vec<Scope> },
    AddNamespace { name: String, settings: NamespaceSettings },
    SetNamespace { name: String, settings: NamespaceSettings },
    DeleteNamespace { name: String },
    LeaveNamespace { user: String, namespace: String },
}

impl Step {
    /// The part of it that takes rights away and still applies. `follow` gives each subject's name in `directory`.
    pub(crate) fn revocation(
        &self,
        directory: &Directory,
        mut follow: impl FnMut(&SubjectName) -> Option<SubjectName>,
    ) -> Option<Self> {
        let held = |name: &SubjectName| directory.subject(&name.to_string()).ok().map(|id| directory.scopes(&id));
        let mut step = self.clone();
        match &mut step {
            Self::SetEnabled { user, enabled: false } | Self::LeaveNamespace { user, .. } => {
                *user = follow(&SubjectName::user(user))?.name().into();
            }
            Self::Leave { group, user } => {
                let left = follow(&SubjectName::group(group))
                    .filter(|left| !held(left).is_some_and(|held| held.iter().any(Scope::is_deny)))?;
                (*group, *user) = (left.name().into(), follow(&SubjectName::user(user))?.name().into());
            }
            Self::DeleteSubject { subject, heir } => {
                (*subject, *heir) = (follow(subject)?, follow(heir).unwrap_or_else(|| SubjectName::group("admins")));
            }
            Self::AddScopes { subject, scopes } => {
                *subject = follow(subject)?;
                scopes.retain(Scope::is_deny);
            }
            Self::RemoveScopes { subject, scopes } => {
                *subject = follow(subject)?;
                let held = held(subject);
                scopes.retain(|scope| !scope.is_deny() && held.is_some_and(|held| held.contains(scope)));
            }
            Self::RevokeOn { owner, subject, .. } => (*owner, *subject) = (follow(owner)?, follow(subject)?),
            Self::DeleteNamespace { name } => _ = directory.namespace(name).ok()?,
            _ => return None,
        }
        Some(step)
    }
}

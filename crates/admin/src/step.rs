//! Edits as data, so that `apply` can show them and an intent can store them.

use serde::{Deserialize, Serialize};
use wardmq_access::{Limits, NamespaceSettings, Pattern, Quota, Scope, SubjectName};
use wardmq_sasl::AddressRange;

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
    AddNamespace { name: String, settings: NamespaceSettings },
    SetNamespace { name: String, settings: NamespaceSettings },
    DeleteNamespace { name: String },
    LeaveNamespace { user: String, namespace: String },
}

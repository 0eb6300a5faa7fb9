//! Steps as lines for people to review.

use std::fmt::Display;

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{Kind, Limits, NamespaceSettings, Quota, Scope, SubjectName};

use crate::namespaces::mode_name;
use crate::step::Step;

#[derive(Serialize, ToSchema)]
pub(super) struct DiffLine {
    op: Op,
    /// A subject, `namespace NAME`, or a reservation, queue, exchange or policy, as in `queue NAME in NAMESPACE`.
    pub(super) target: String,
    /// What about the target is added, removed or set.
    detail: Option<String>,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Op {
    Add,
    Set,
    /// Takes a scope, a membership, a grant or a binding from the target.
    Remove,
    /// Deletes the target itself.
    Delete,
}

impl DiffLine {
    pub(super) fn set(target: impl Display, detail: String) -> Self {
        line(Op::Set, target, detail)
    }

    pub(super) fn on(op: Op, (kind, name): (Kind, &str), namespace: &str, detail: Option<String>) -> Self {
        line(op, format_args!("{} {name} in {namespace}", kind.singular()), detail)
    }
}

fn line(op: Op, target: impl Display, detail: impl Into<Option<String>>) -> DiffLine {
    DiffLine { op, target: target.to_string(), detail: detail.into() }
}

pub(super) fn lines(step: &Step) -> Vec<DiffLine> {
    let user = SubjectName::user;
    let each = |op, subject, scopes: &[Scope]| {
        scopes.iter().map(|scope| line(op, subject, format!("scope {scope}"))).collect()
    };
    let grants = |op, owner, subject, scopes: &[Scope]| {
        scopes.iter().map(|scope| line(op, subject, format!("grant of {scope}, from {owner}"))).collect()
    };
    vec![match step {
        Step::AddScopes { subject, scopes } => return each(Op::Add, subject, scopes),
        Step::RemoveScopes { subject, scopes } => return each(Op::Remove, subject, scopes),
        Step::GrantOn { owner, subject, scopes } => return grants(Op::Add, owner, subject, scopes),
        Step::RevokeOn { owner, subject, scopes } => return grants(Op::Remove, owner, subject, scopes),
        Step::AddUser { name } => line(Op::Add, user(name), "new, without a password".to_owned()),
        Step::SetEnabled { user: name, enabled } => line(Op::Set, user(name), format!("enabled = {enabled}")),
        Step::SetAddresses { user: name, addresses } => {
            let ranges: Vec<_> = addresses.iter().map(ToString::to_string).collect();
            let listed = if ranges.is_empty() { "any".to_owned() } else { ranges.join(", ") };
            line(Op::Set, user(name), format!("addresses = {listed}"))
        }
        Step::SetLimits { user: name, limits } => line(
            Op::Set,
            user(name),
            format!("{}, max_channels = {}", limits_text(*limits), limit_text(limits.channels)),
        ),
        Step::AddGroup { name } => line(Op::Add, SubjectName::group(name), None),
        Step::SetGroupQuota { group, quota } => line(Op::Set, SubjectName::group(group), quota_text(*quota)),
        Step::Join { group, user: name } => line(Op::Add, user(name), format!("member of {group}")),
        Step::Leave { group, user: name } => line(Op::Remove, user(name), format!("member of {group}")),
        Step::DeleteSubject { subject, heir } => {
            line(Op::Delete, subject, format!("deleted; {heir} gets what it owns"))
        }
        Step::Reserve { namespace, pattern, owner } => {
            line(Op::Add, format_args!("reservation {pattern} in {namespace}"), format!("for {owner}"))
        }
        Step::Unreserve { namespace, pattern } => {
            line(Op::Delete, format_args!("reservation {pattern} in {namespace}"), None)
        }
        Step::AddNamespace { name, settings } => {
            let detail = (*settings != NamespaceSettings::default()).then(|| settings_text(*settings));
            line(Op::Add, format_args!("namespace {name}"), detail)
        }
        Step::SetNamespace { name, settings } => {
            line(Op::Set, format_args!("namespace {name}"), settings_text(*settings))
        }
        Step::LeaveNamespace { user: name, namespace } => {
            line(Op::Remove, user(name), format!("permission in {namespace}"))
        }
        Step::DeleteNamespace { name } => line(Op::Delete, format_args!("namespace {name}"), None),
    }]
}

fn limit_text(limit: Option<impl Display>) -> String {
    limit.map_or_else(|| "none".to_owned(), |count| count.to_string())
}

fn quota_text(quota: Quota) -> String {
    format!("max_bytes = {}, max_rate = {}", limit_text(quota.bytes.map(|size| size.0)), limit_text(quota.rate))
}

fn limits_text(limits: Limits) -> String {
    let (connections, queues) = (limit_text(limits.connections), limit_text(limits.queues));
    format!("max_connections = {connections}, max_queues = {queues}, {}", quota_text(limits.quota()))
}

fn settings_text(settings: NamespaceSettings) -> String {
    let (read, write) = (mode_name(settings.modes.read), mode_name(settings.modes.write));
    let (NamespaceSettings { stamp, queue_type, .. }, limits) = (settings, limits_text(settings.limits));
    format!("read_mode = {read}, write_mode = {write}, stamp = {stamp}, default_queue_type = {queue_type}, {limits}")
}

//! What the caller would be allowed, asked before they try. Each answer comes from the decision that judges the
//! operation itself, and leaves no record.

use std::cell::{LazyCell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use utoipa::ToSchema;
use wardmq_access::{
    Access, Action, ActionSet, Actor, Authority, Kind, Policy, Resource, Scope, SubjectId, SubjectName, op,
};
use wardmq_broker::{ResourceRef, check_acl_change};

use crate::error::{Error, Result};
use crate::resources::{ResourceKind, Revocation};
use crate::service::{Admin, is_exclusive};
use crate::visibility::Visibility;

const MAX_PROPOSALS: usize = 1000;
/// Each of those that take someone's rights over is checked against every queue and exchange.
const MAX_TAKEOVERS: usize = 16;

/// Something that the caller might do.
#[derive(Deserialize, ToSchema)]
#[serde(tag = "do", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Proposal {
    /// An action on a queue or an exchange.
    Use {
        kind: ResourceKind,
        namespace: String,
        name: String,
        action: String,
    },
    /// Granting or revoking these actions on it.
    Grant {
        kind: ResourceKind,
        namespace: String,
        name: String,
        actions: Vec<String>,
    },
    Transfer {
        kind: ResourceKind,
        namespace: String,
        name: String,
    },
    /// Removing a binding from the exchange `source` to it.
    Unbind {
        kind: ResourceKind,
        namespace: String,
        name: String,
        source: String,
    },
    /// Revoking the grants of `owner` on a pattern.
    RevokePattern {
        kind: ResourceKind,
        namespace: String,
        on: String,
        owner: String,
        subject: String,
    },
    /// What takes a scope alone, such as `policies:update`.
    Scope {
        right: String,
        namespace: String,
        name: String,
    },
    RemoveScope {
        subject: String,
        scope: String,
    },
    Unreserve {
        namespace: String,
        pattern: String,
    },
    /// Disabling a user, or changing the limits of a user or a group.
    Update {
        subject: String,
    },
    Delete {
        subject: String,
    },
    Enable {
        user: String,
    },
    SetPassword {
        user: String,
    },
    CreateToken {
        user: String,
        ttl_seconds: Option<u64>,
    },
    RevokeToken {
        user: String,
    },
    Join {
        group: String,
    },
    Leave {
        group: String,
        user: String,
    },
    DeleteNamespace {
        name: String,
    },
    CloseConnection {
        name: String,
    },
    CloseChannel {
        connection: String,
    },
    /// Changing, restarting or deleting a shovel or an upstream.
    ChangeLink {
        namespace: String,
        component: String,
        name: String,
    },
}

impl Proposal {
    fn is_takeover(&self) -> bool {
        matches!(self, Self::Enable { .. } | Self::SetPassword { .. } | Self::CreateToken { .. } | Self::Join { .. })
    }
}

impl Admin {
    /// One answer for each. What is missing, or cannot be understood, is a no.
    pub fn may(&self, who: &Actor, proposals: &[Proposal]) -> Result<Vec<bool>> {
        if proposals.len() > MAX_PROPOSALS || proposals.iter().filter(|it| it.is_takeover()).count() > MAX_TAKEOVERS {
            return Err(Error::invalid(format_args!(
                "ask at most {MAX_PROPOSALS} questions at once, and {MAX_TAKEOVERS} on taking over someone's rights"
            )));
        }
        let (quiet, resources) = (self.quiet_access(), LazyCell::new(|| self.all_resources()));
        let (authority, scopes) = (quiet.authority(who), RefCell::default());
        let asking = Asking { admin: self, who, authority, quiet: &quiet, scopes };
        Ok(proposals.iter().map(|proposal| asking.decide(proposal, &resources).unwrap_or(false)).collect())
    }

    /// The decision in force, which reports nothing.
    pub(crate) fn quiet_access(&self) -> Access {
        self.access().supposing(Policy::clone(&self.access().policy()))
    }
}

struct Asking<'a> {
    admin: &'a Admin,
    who: &'a Actor,
    quiet: &'a Access,
    authority: Authority<'a>,
    /// Those of each holder that was asked about, by their text. One may have hundreds of thousands.
    scopes: RefCell<HashMap<SubjectId, HashMap<String, Scope>>>,
}

impl Asking<'_> {
    fn decide(
        &self,
        proposal: &Proposal,
        resources: &LazyCell<Vec<ResourceRef>, impl FnOnce() -> Vec<ResourceRef>>,
    ) -> Result<bool> {
        let Self { admin, who, quiet, authority, scopes } = self;
        let directory = admin.user_store().directory();
        Ok(match proposal {
            Proposal::Use { kind, namespace, name, action } => {
                self.may_use(&admin.find(*kind, namespace, name), action.parse()?)
            }
            Proposal::Grant { kind, namespace, name, actions } => {
                let actions = Revocation::parse((*kind).into(), actions)?.affected();
                self.may_edit(&admin.find(*kind, namespace, name), actions)
            }
            Proposal::Transfer { kind, namespace, name } => {
                let found = admin.find(*kind, namespace, name);
                // Whether anyone could get it, which a built-in exchange rules out.
                found.acl().is_some_and(|before| {
                    let mut after = wardmq_access::Acl::clone(&before);
                    after.transfer(SubjectId::Outside("any/one".into()));
                    check_acl_change::<()>(&found, &before, &after).is_ok()
                }) && !is_exclusive(&found)
                    && authority.may_transfer(&found).is_ok()
            }
            Proposal::Unbind { kind, namespace, name, source } => {
                let feeding = if *kind == ResourceKind::Queue { Action::Bind } else { Action::Publish };
                self.may_use(&admin.find(*kind, namespace, name), feeding)
                    || quiet.check::<op::Own, _>(who, admin.find(ResourceKind::Exchange, namespace, source)).is_ok()
            }
            Proposal::RevokePattern { kind, namespace, on, owner, subject } => {
                let (owner, subject) = (directory.subject(owner)?, directory.subject(subject)?);
                let held = directory.pattern_grants_of(&owner).filter(|grant| grant.subject == subject);
                held.map(|grant| &grant.scope).any(|scope| {
                    (scope.kind(), scope.namespace()) == ((*kind).into(), namespace)
                        && scope.names().is_some_and(|names| names.to_string() == *on)
                        && authority.may_grant_as(&owner, scope).is_ok()
                })
            }
            Proposal::Scope { right, namespace, name } => {
                let (kind, action) = right.split_once(':').ok_or_else(|| Error::invalid("no such right"))?;
                authority.allows(kind.parse()?, action.parse()?, namespace, name)
            }
            Proposal::RemoveScope { subject, scope } => {
                let (holder, id) = (subject.parse()?, directory.subject(subject)?);
                let by_text = |id: &_| directory.scopes(id).iter().map(|it| (it.to_string(), it.clone())).collect();
                let mut scopes = scopes.borrow_mut();
                let held = scopes.entry(id).or_insert_with_key(by_text).get(scope);
                held.is_some_and(|held| authority.may_remove_scope(&holder, held).is_ok())
            }
            Proposal::Unreserve { namespace, pattern } => directory.reservations().any(|it| {
                it.namespace == *namespace
                    && it.pattern.as_str() == pattern
                    && authority.may_reserve(namespace, &it.pattern, &directory.policy().name_of(&it.owner)).is_ok()
            }),
            Proposal::Update { subject } => authority.may_update(&subject.parse()?).is_ok(),
            // With `admins` as the heir, no resource is looked at.
            Proposal::Delete { subject } => {
                authority.may_delete::<ResourceRef>(&subject.parse()?, &SubjectName::group("admins"), &[]).is_ok()
            }
            Proposal::Enable { user } => authority.may_enable(user, resources).is_ok(),
            Proposal::SetPassword { user } => {
                directory.user(user).is_ok() && authority.may_set_password(user, resources).is_ok()
            }
            Proposal::CreateToken { user, ttl_seconds } => {
                let expires = ttl_seconds.and_then(|ttl| SystemTime::now().checked_add(Duration::from_secs(ttl)));
                directory.user(user).is_ok() && authority.may_create_token(user, None, expires, resources).is_ok()
            }
            Proposal::RevokeToken { user } => authority.may_revoke_token(user).is_ok(),
            Proposal::Join { group } => authority.may_join(group, who.name(), resources).is_ok(),
            Proposal::Leave { group, user } => authority.may_leave(group, user).is_ok(),
            Proposal::DeleteNamespace { name } => authority.may_delete_namespace(name).is_ok(),
            Proposal::CloseConnection { name } => self.may_close(Kind::Connections, name),
            Proposal::CloseChannel { connection } => self.may_close(Kind::Channels, connection),
            Proposal::ChangeLink { namespace, component, name } => {
                admin.broker().may_open(quiet, who, namespace)
                    && Visibility::of(admin, who).parameter(namespace, component, name).is_some()
                    && admin.client(who, namespace)?.may_change_parameter(component, name).is_ok()
            }
        })
    }

    /// Only its own connection can take from an exclusive queue, bind it or delete it.
    fn may_use(&self, found: &ResourceRef, action: Action) -> bool {
        let (quiet, who, is_free) = (self.quiet, self.who, !is_exclusive(found));
        match action {
            Action::Get => quiet.check::<op::Get, _>(who, found).is_ok(),
            Action::Grant => quiet.check::<op::Grant, _>(who, found).is_ok(),
            Action::Publish => quiet.check::<op::Publish, _>(who, found).is_ok(),
            Action::Consume => is_free && quiet.check::<op::Consume, _>(who, found).is_ok(),
            Action::Purge => is_free && quiet.check::<op::Purge, _>(who, found).is_ok(),
            Action::Bind => is_free && quiet.check::<op::Bind, _>(who, found).is_ok(),
            Action::Delete => is_free && quiet.check::<op::Delete, _>(who, found).is_ok(),
            _ => false,
        }
    }

    fn may_edit(&self, found: &ResourceRef, actions: ActionSet) -> bool {
        found.acl().is_some() && self.authority.may_grant(found, actions).is_ok()
    }

    /// A connection's name ends in its number.
    fn may_close(&self, kind: Kind, name: &str) -> bool {
        let (policy, id) = (self.quiet.policy(), name.rsplit(' ').next().and_then(|id| id.parse().ok()));
        let found =
            id.and_then(|id| policy.namespaces().find_map(|(within, _)| self.admin.amqp().connection(within, id)));
        found.is_some_and(|found| self.authority.allows_over(kind, Action::Close, found.namespace(), &found.actor()))
    }
}

//! Stored users.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Authority, Kind, Limits, Resource, SubjectName};
use wardmq_broker::{ResourceRef, Tenant};
use wardmq_sasl::AddressRange;
use wardmq_user_store::{Directory, Password, User};

use crate::change::Change;
use crate::connections::Connection;
use crate::error::{Error, Problem, Result};
use crate::quotas::QuotaView;
use crate::scopes::ScopeView;
use crate::service::{Admin, is_exclusive, refuse_dot_names, timestamp};
use crate::step::Step;
use crate::table;
use crate::visibility::Visibility;

const MAX_LISTED: usize = 1000;

/// A stored user, without any secret.
#[derive(Serialize, ToSchema)]
pub struct UserView {
    name: String,
    enabled: bool,
    groups: Vec<String>,
    has_password: bool,
    /// Until when the password before the current one works.
    old_password_expires: Option<String>,
    /// The connections that still use it. Listings leave this out, as does a user who has no such password.
    #[serde(skip_serializing_if = "Option::is_none")]
    old_password_use: Option<OldPasswordUse>,
    /// Where the user may log in from. Empty means anywhere.
    addresses: Vec<String>,
    max_connections: Option<u32>,
    max_channels: Option<u32>,
    max_queues: Option<u32>,
    #[serde(flatten)]
    quota: QuotaView,
    /// The user's own scopes, as far as the caller may see them.
    scopes: Vec<ScopeView>,
}

#[derive(Serialize, ToSchema)]
struct OldPasswordUse {
    count: usize,
    /// The first 1,000 of those that the caller may see. People see their own.
    connections: Vec<Straggler>,
}

#[derive(Serialize, ToSchema)]
struct Straggler {
    name: String,
    namespace: String,
    /// What the client calls itself.
    client: Option<String>,
    connected: String,
}

impl UserView {
    fn with_rotation(self, admin: &Admin, who: &Actor, user: &User) -> Self {
        let Some(old) = user.old_password().map(Password::id) else { return self };
        let mut all = admin.all_connections();
        all.retain(|each| each.actor().subject() == Some(&user.subject()) && each.actor().logged_in_with(&old));
        let is_own = who.subject() == Some(&user.subject()) && !who.is_bounded();
        let visible = all
            .iter()
            .filter(|each| is_own || Visibility::of(admin, who).knows_of(Kind::Connections, Action::Get, each));
        let describe = |each: &Connection| {
            let said = |key| each.handshake().client_properties.get(key)?.as_bytes().map(table::text);
            Straggler {
                name: each.name(),
                namespace: each.namespace().into(),
                client: said("connection_name").or_else(|| said("product")),
                connected: timestamp(each.handshake().connected_at),
            }
        };
        let connections = visible.take(MAX_LISTED).map(describe).collect();
        Self { old_password_use: Some(OldPasswordUse { count: all.len(), connections }), ..self }
    }

    fn of(admin: &Admin, user: &User, directory: &Directory, authority: &Authority<'_>) -> Self {
        Self {
            name: user.name().to_owned(),
            enabled: user.enabled,
            groups: group_names(user, directory),
            has_password: user.password().is_some(),
            old_password_expires: user.old_password().and_then(Password::expires).map(timestamp),
            old_password_use: None,
            addresses: user.addresses.iter().map(ToString::to_string).collect(),
            max_connections: user.limits.connections,
            max_channels: user.limits.channels,
            max_queues: user.limits.queues,
            quota: admin.quota_view(&Tenant::Subject(user.subject()), user.limits.quota()),
            scopes: ScopeView::list(&SubjectName::user(user.name()), &user.scopes, authority),
        }
    }
}

pub fn group_names(user: &User, directory: &Directory) -> Vec<String> {
    let groups = user.groups.iter().filter_map(|id| directory.group_by_id(*id));
    let mut names: Vec<_> = groups.map(|group| group.name().to_owned()).collect();
    names.sort();
    names
}

/// Whether a user or a group appears in the actor's listings.
pub(crate) fn is_visible(subject: &SubjectName, authority: &Authority<'_>) -> bool {
    authority.allows(Kind::Users, Action::Get, ALL_NAMESPACES, &subject.as_target())
}

/// Or whoever finds a browser that is signed in could keep the account after the session has ended.
pub(crate) fn refuse_own_credential_in_session(who: &Actor, user: &str) -> Result<()> {
    if who.is_in_session() && who.name() == user {
        return Err(Error::new(Problem::Forbidden, "a password or a token of your own takes your current password")
            .hint("change it on your account's page, make the token on the page of tokens, or use the command line"));
    }
    Ok(())
}

impl Admin {
    pub fn users(&self, who: &Actor) -> Vec<UserView> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let visible = directory.users().filter(|user| is_visible(&SubjectName::user(user.name()), &authority));
        visible.map(|user| UserView::of(self, user, &directory, &authority)).collect()
    }

    pub fn user(&self, who: &Actor, name: &str) -> Result<UserView> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        authority.may(Kind::Users, Action::Get, ALL_NAMESPACES, name)?;
        let user = directory.user(name)?;
        Ok(UserView::of(self, user, &directory, &authority).with_rotation(self, who, user))
    }

    /// Hashing is slow, so it comes before the change, and only for someone who could go on to set the password.
    /// Nobody else may learn whether it is the one that the user has.
    pub async fn hash_password(&self, who: &Actor, user: &str, password: &str) -> Result<Password> {
        self.access().authority(who).may_set_password(user, &self.all_resources())?;
        refuse_own_credential_in_session(who, user)?;
        Ok(self.user_store().hash_password(user, password.as_bytes()).await?)
    }
}

impl Change<'_> {
    /// A user whom this change has edited.
    pub fn user(&self, name: &str) -> Result<UserView> {
        let user = self.draft.user(name)?;
        Ok(UserView::of(self.admin, user, &self.draft, &self.authority).with_rotation(self.admin, self.who, user))
    }

    /// Sets or removes a password. Returns false if the user had this very one.
    pub fn set_password(&mut self, user: &str, password: Option<Password>, keep_old: Option<Duration>) -> Result<bool> {
        let rule = self.authority.may_set_password(user, self.resources())?;
        let state = |user: &User| (user.password().map(Password::id), user.old_password().and_then(Password::expires));
        let (before, after) = self.draft.update_user(user, |user| {
            let before = state(user);
            user.set_password(password, keep_old);
            (before, state(user))
        })?;
        if before != after {
            refuse_own_credential_in_session(self.who, user)?;
            let details = json!({"credential": after.0, "keep_old_seconds": keep_old.map(|span| span.as_secs())});
            self.note_on("user.passwd", &SubjectName::user(user), rule, details);
        }
        Ok(before.0 != after.0)
    }

    /// Edits some of a user's limits.
    pub fn edit_limits(&mut self, user: &str, edit: impl FnOnce(&mut Limits)) -> Result<()> {
        let mut limits = self.draft.user(user).map(|user| user.limits).unwrap_or_default();
        edit(&mut limits);
        self.run(Step::SetLimits { user: user.to_owned(), limits })
    }

    pub(crate) fn add_user(&mut self, name: &str) -> Result<()> {
        let subject = SubjectName::user(name);
        let rule = self.authority.may_update(&subject)?;
        refuse_dot_names(name)?;
        self.draft.add_user(name)?;
        self.note_on("user.add", &subject, rule, Value::Null);
        Ok(())
    }

    pub(crate) fn set_enabled(&mut self, user: &str, enabled: bool) -> Result<()> {
        let subject = SubjectName::user(user);
        let rule = if enabled {
            self.authority.may_enable(user, self.resources())
        } else {
            self.authority.may_update(&subject)
        }?;
        if self.draft.update_user(user, |user| std::mem::replace(&mut user.enabled, enabled))? != enabled {
            self.note_on(if enabled { "user.enable" } else { "user.disable" }, &subject, rule, Value::Null);
        }
        Ok(())
    }

    pub(crate) fn set_addresses(&mut self, user: &str, addresses: &[AddressRange]) -> Result<()> {
        let subject = SubjectName::user(user);
        let before = self.draft.user(user).map(|user| user.addresses.clone()).unwrap_or_default();
        // Letting a user in from a new place gives their rights back there, as enabling them does everywhere.
        let widens =
            !before.is_empty() && (addresses.is_empty() || addresses.iter().any(|range| !before.contains(range)));
        let rule = if widens {
            self.authority.may_enable(user, self.resources())
        } else {
            self.authority.may_update(&subject)
        }?;
        self.draft.update_user(user, |user| user.addresses = addresses.to_vec())?;
        if before != addresses {
            self.note_on("user.addresses", &subject, rule, json!({"addresses": addresses}));
        }
        Ok(())
    }

    pub(crate) fn set_limits(&mut self, user: &str, limits: Limits) -> Result<()> {
        let subject = SubjectName::user(user);
        let rule = self.authority.may_update(&subject)?;
        if self.draft.update_user(user, |user| std::mem::replace(&mut user.limits, limits))? != limits {
            self.note_on("user.limits", &subject, rule, json!({"limits": limits}));
        }
        Ok(())
    }

    pub(crate) fn delete_subject(&mut self, subject: &SubjectName, heir: &SubjectName) -> Result<()> {
        let rule = self.authority.may_delete(subject, heir, self.resources())?;
        let heir_id = self.resolve_owner(heir)?;
        let (action, gone) = match subject {
            SubjectName::User(name) => {
                let gone = self.draft.user(name)?.subject();
                self.draft.delete_user(name, &heir_id)?;
                ("user.delete", gone)
            }
            SubjectName::Group(name) => {
                let gone = self.draft.group(name)?.subject();
                self.draft.delete_group(name, &heir_id)?;
                ("group.delete", gone)
            }
        };
        // Each gets a record of its own, so that a search for its name finds how it changed hands.
        let is_handed_on =
            |found: &&ResourceRef| found.acl().is_some_and(|acl| *acl.owner() == gone) && !is_exclusive(found);
        for found in self.resources().iter().filter(is_handed_on).cloned().collect::<Vec<_>>() {
            let (target, details) =
                ((found.kind(), found.name()), json!({"subject": heir, "was": subject, "because": action}));
            self.note_in_topology(found.namespace(), "transfer", target, Some(rule.clone()), details);
        }
        self.deletions.subjects.push((gone, heir_id));
        self.note_on(action, subject, rule, json!({"heir": heir}));
        Ok(())
    }
}

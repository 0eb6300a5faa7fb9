//! What a backend stores. The serde form of these types is the stored format.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use wardmq_access::{NamespaceSettings, Pattern, PatternGrant, Quota, Scope, SubjectId};

use crate::{Scopes, User, random, time};

/// One stored thing. A backend keeps its serde form under its [key](Self::key).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Record(pub(crate) Item);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Item {
    Namespace(Arc<Namespace>),
    Group(Arc<Group>),
    User(Arc<User>),
    Outsider(Arc<Outsider>),
    Reservation(Arc<Reservation>),
    PatternGrant(Arc<PatternGrant>),
    LastLogin(Arc<LastLogin>),
    TokenUse(Arc<TokenUse>),
    ProxyUse(Arc<ProxyUse>),
    Installation(Arc<Installation>),
}

impl Record {
    /// What tells it from every other record, such as `user/8812`. It may be up to 5 KiB long.
    pub fn key(&self) -> String {
        match &self.0 {
            Item::Namespace(namespace) => format!("namespace/{}", namespace.name),
            Item::Group(group) => format!("group/{}", group.id),
            Item::User(user) => format!("user/{}", user.id),
            Item::Outsider(outsider) => format!("outsider/{}", outsider.name),
            Item::Reservation(reservation) => {
                let Reservation { namespace, pattern, .. } = &**reservation;
                format!("reservation/{}/{namespace}/{pattern}", namespace.len())
            }
            Item::PatternGrant(grant) => {
                let [owner, subject] = [&grant.owner, &grant.subject].map(SubjectId::to_string);
                format!("pattern-grant/{}/{owner}/{}/{subject}/{}", owner.len(), subject.len(), grant.scope)
            }
            Item::LastLogin(login) => format!("last-login/{}", login.user),
            Item::TokenUse(used) => format!("token-use/{}", used.token),
            Item::ProxyUse(used) => format!("proxy-use/{}", used.user),
            Item::Installation(_) => "installation/".into(),
        }
    }

    /// The user, group or outside user that it is, with its scopes.
    pub(crate) fn holder(&self) -> Option<(SubjectId, &Scopes)> {
        match &self.0 {
            Item::Group(group) => Some((group.subject(), &group.scopes)),
            Item::User(user) => Some((user.subject(), &user.scopes)),
            Item::Outsider(outsider) => Some((outsider.subject(), &outsider.scopes)),
            _ => None,
        }
    }

    pub(crate) fn scopes_mut(&mut self) -> Option<&mut Scopes> {
        match &mut self.0 {
            Item::Group(group) => Some(&mut Arc::make_mut(group).scopes),
            Item::User(user) => Some(&mut Arc::make_mut(user).scopes),
            Item::Outsider(outsider) => Some(&mut Arc::make_mut(outsider).scopes),
            _ => None,
        }
    }

    /// Whether it is something that the broker notes as it runs, and not something that people decide.
    pub(crate) fn is_note(&self) -> bool {
        matches!(self.0, Item::LastLogin(_) | Item::TokenUse(_) | Item::ProxyUse(_) | Item::Installation(_))
    }
}

/// A group. Its members name it; see [`Directory::members`](crate::Directory::members).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub(crate) id: u64,
    pub(crate) name: String,
    /// The group's scopes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scopes: Scopes,
    /// The group's quotas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Quota,
}

/// The groups that exist from the start and cannot be deleted.
pub(crate) const BUILT_IN_GROUPS: [(u64, &str); 2] = [(SubjectId::ADMINS_ID, "admins"), (SubjectId::APPS_ID, "apps")];

impl Group {
    pub(crate) fn built_in(id: u64, name: &str) -> Self {
        let scopes = Scope::defaults().into_iter().filter(|(holder, _)| *holder == SubjectId::Group(id));
        Self { id, name: name.into(), scopes: scopes.map(|(_, scope)| scope).collect(), limits: Quota::default() }
    }

    /// Immutable, and never used again.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The group as a holder of rights.
    pub fn subject(&self) -> SubjectId {
        SubjectId::Group(self.id)
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// An outside user who has been given scopes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outsider {
    /// `REALM/NAME`.
    pub name: String,
    /// The user's own scopes.
    pub scopes: Scopes,
}

impl Outsider {
    /// The user as a holder of rights.
    pub fn subject(&self) -> SubjectId {
        SubjectId::Outside(self.name.as_str().into())
    }
}

/// A namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Namespace {
    pub(crate) name: String,
    /// Its modes, stamping and limits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: NamespaceSettings,
    /// What it is for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
    /// Labels for people and their tools.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
}

impl Namespace {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.into(), settings: NamespaceSettings::default(), description: String::new(), tags: Vec::new() }
    }

    /// The namespace's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// What is created under `pattern` belongs to `owner`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reservation {
    /// A namespace, or `*` for all.
    pub namespace: String,
    /// The names of queues and exchanges that are reserved.
    pub pattern: Pattern,
    /// Who owns them.
    pub owner: SubjectId,
}

/// The groups that login modules last asserted for a user. That user's routes act with them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LastLogin {
    pub(crate) user: SubjectId,
    pub(crate) groups: Vec<u64>,
    #[serde(with = "time")]
    pub(crate) at: SystemTime,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TokenUse {
    pub(crate) token: String,
    #[serde(with = "time")]
    pub(crate) at: SystemTime,
}

/// A client has logged in through this user, whose credential therefore lies on an exposed machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProxyUse {
    pub(crate) user: SubjectId,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[serde(deny_unknown_fields)]
#[debug("Installation {{ started: {started}, .. }}")]
pub(crate) struct Installation {
    /// Unknown users get their SCRAM salts from it.
    pub(crate) decoy_key: [u8; 32],
    /// A broker has served from this store.
    pub(crate) started: bool,
    /// `apps` began with no right on the `amq.*` exchanges. Older stores lack this field, and began with two.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) began_closed: bool,
}

impl Installation {
    pub(crate) fn new() -> Self {
        Self { decoy_key: random::bytes(), started: false, began_closed: true }
    }
}

macro_rules! records_from {
    ($($kind:ident),*) => {$(
        impl From<Arc<$kind>> for Record {
            fn from(item: Arc<$kind>) -> Self {
                Self(Item::$kind(item))
            }
        }

        impl From<$kind> for Record {
            fn from(item: $kind) -> Self {
                Arc::new(item).into()
            }
        }
    )*};
}

records_from!(Namespace, Group, User, Outsider, Reservation, PatternGrant, LastLogin, TokenUse, ProxyUse, Installation);

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

//! Who acts: a live login, or the author of a route.

use std::{net::SocketAddr, sync::Arc, time::SystemTime};

use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use wardmq_sasl::Identity;

use crate::pin::{self, Pin};
use crate::{ALL_NAMESPACES, Invalid, Maker, Policy, Resource, Scope, SubjectId};

/// The newest stored form that this build reads, and the one that it writes.
const FORMAT_VERSION: u32 = 1;

/// Who acts, and under what narrowing. It holds no rights itself: each decision looks them up afresh.
/// A clone shares its memory.
///
/// What is stored is the actor as the author of a route, with a format version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Actor(pub(crate) Arc<Parts>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Parts {
    #[serde(deserialize_with = "readable_version")]
    pub version: u32,
    pub who: Who,
    pub name: Arc<str>,
    /// Absent for the author of a route, who outlives the login.
    #[serde(skip)]
    pub login: Option<Login>,
    #[serde(skip)]
    pub address: Option<SocketAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub narrowing: Option<Vec<Scope>>,
    /// Those whose rights limit its token.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub makers: Vec<Maker>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<Actor>,
    /// Whether its name and groups rest on the word of `via`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub asserted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "sorted_pins")]
    pub pins: Option<Vec<Pin>>,
    /// For an inherited route: the scopes that its author held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherited_scopes: Vec<Scope>,
    /// Whether it is a group that a member made the author of a route.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_team: bool,
    /// The user in whose place it keeps a route going, and whom it must therefore never serve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stands_in_for: Option<SubjectId>,
}

/// Root is spelled out, so that a missing field can never mean it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Who {
    Root,
    Subject(SubjectId),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Login {
    pub credential: String,
    pub stored_credentials: Vec<String>,
    pub expires: Option<SystemTime>,
    pub groups: Vec<u64>,
    pub is_session: bool,
}

impl Parts {
    pub(crate) fn new(who: Who, name: &str) -> Self {
        Self {
            version: FORMAT_VERSION,
            who,
            name: name.into(),
            login: None,
            address: None,
            narrowing: None,
            makers: Vec::new(),
            via: None,
            asserted: false,
            pins: None,
            inherited_scopes: Vec::new(),
            is_team: false,
            stands_in_for: None,
        }
    }

    pub(crate) fn into_actor(self) -> Actor {
        Actor(Arc::new(self))
    }
}

impl Actor {
    /// Root, as on the control socket. No rule applies to it.
    pub fn root() -> Self {
        let login = Login { credential: "local".into(), ..Login::default() };
        Parts { login: Some(login), ..Parts::new(Who::Root, "root") }.into_actor()
    }

    /// A subject with all of its current rights, for asking what it may do.
    pub fn of(policy: &Policy, subject: SubjectId) -> Self {
        let name = policy.name_of(&subject).as_target();
        Parts::new(Who::Subject(subject), &name).into_actor()
    }

    /// A subject as it acts with a token that is narrowed to `only` and limited by `makers`.
    #[doc(hidden)]
    pub fn of_token(policy: &Policy, subject: SubjectId, only: Option<Vec<Scope>>, makers: &[Maker]) -> Self {
        let name = policy.name_of(&subject).as_target();
        Parts { narrowing: only, makers: makers.into(), ..Parts::new(Who::Subject(subject), &name) }.into_actor()
    }

    pub(crate) fn of_maker(policy: &Policy, maker: &Maker) -> Self {
        let name = policy.name_of(&maker.subject).as_target();
        Parts { narrowing: maker.only.clone(), ..Parts::new(Who::Subject(maker.subject.clone()), &name) }.into_actor()
    }

    pub(crate) fn from_identity(policy: &Policy, identity: &Identity) -> (Self, Result<(), Invalid>) {
        let who = match identity.stored_id() {
            _ if identity.is_root() => Who::Root,
            _ if identity.is_dev_guest() => Who::Subject(SubjectId::ADMINS),
            Some(id) => Who::Subject(SubjectId::User(id)),
            None => Who::Subject(SubjectId::Outside(identity.name().into())),
        };
        let group_id = |name: &String| match policy.resolve(&crate::SubjectName::group(name)) {
            Ok(SubjectId::Group(id)) => Some(id),
            _ => None,
        };
        let login = Login {
            credential: identity.credential().into(),
            stored_credentials: identity.stored_credentials().into(),
            expires: identity.expires(),
            groups: identity.groups().iter().filter_map(group_id).collect(),
            is_session: false,
        };
        let mut parts = Parts { login: Some(login), ..Parts::new(who, identity.name()) };
        if let Some(id) = identity.stored_id() {
            parts.makers = policy.makers_of(id, identity.stored_credentials());
        }
        let mut outcome = Ok(());
        if let Some(texts) = identity.narrowing() {
            let scopes: Result<Vec<_>, _> = texts.iter().map(|text| Scope::parse(text, ALL_NAMESPACES)).collect();
            outcome = scopes.as_ref().map(drop).map_err(Clone::clone);
            parts.narrowing = Some(scopes.unwrap_or_default().concat());
        }
        if let Some(via) = identity.via() {
            let (proxy, narrowing) = Self::from_identity(policy, &via.proxy);
            (parts.via, parts.asserted) = (Some(proxy.with_address(via.address)), via.is_asserted);
            outcome = outcome.and(narrowing);
        }
        (parts.into_actor(), outcome)
    }

    /// The same actor, with the client's address for the audit log.
    #[must_use]
    pub fn with_address(self, address: Option<SocketAddr>) -> Self {
        Parts { address, ..Arc::unwrap_or_clone(self.0) }.into_actor()
    }

    /// The same actor, for a request that came with a session and with no secret of its user's.
    #[must_use]
    #[doc(hidden)]
    pub fn in_session(self) -> Self {
        let parts = Arc::unwrap_or_clone(self.0);
        Parts { login: parts.login.map(|login| Login { is_session: true, ..login }), ..parts }.into_actor()
    }

    /// Whether it is [in a session](Self::in_session).
    #[doc(hidden)]
    pub fn is_in_session(&self) -> bool {
        self.0.login.as_ref().is_some_and(|login| login.is_session)
    }

    /// The same actor, limited to what the `proxy` scopes of `proxy` cover.
    #[must_use]
    #[doc(hidden)]
    pub fn through(self, proxy: Self) -> Self {
        let via = match self.via() {
            Some(earlier) => earlier.clone().through(proxy),
            None => proxy,
        };
        Parts { via: Some(via), ..Arc::unwrap_or_clone(self.0) }.into_actor()
    }

    /// As [`through`](Self::through), and valid only while `proxy` may assert its name. Of its asserted groups,
    /// only those count that `proxy` may assert.
    #[must_use]
    #[doc(hidden)]
    pub fn asserted_by(self, proxy: Self) -> Self {
        Parts { asserted: true, ..Arc::unwrap_or_clone(self.through(proxy).0) }.into_actor()
    }

    /// This actor as the author of a route. The narrowing, the makers and the proxy stay. The credential no longer
    /// matters, and asserted groups are those of the user's last login.
    #[must_use]
    #[doc(hidden)]
    pub fn as_author(&self) -> Self {
        Parts { login: None, address: None, via: self.via().map(Self::as_author), ..(*self.0).clone() }.into_actor()
    }

    /// The same heir, for a `user` who is still there.
    #[must_use]
    #[doc(hidden)]
    pub fn in_place_of(self, user: SubjectId) -> Self {
        Parts { stands_in_for: Some(user), ..Parts::clone(&self.0) }.into_actor()
    }

    /// Whether this author's rights count for a route into `destination`. A team's count only while it owns that, or
    /// a member could take the destination along and keep the team's feed.
    #[doc(hidden)]
    pub fn may_lead_to(&self, destination: &impl Resource) -> bool {
        !self.0.is_team || destination.acl().is_some_and(|acl| Some(acl.owner()) == self.subject())
    }

    /// `alice`, `corp/alice` or `root`; `group:team` for a group that is the author of a route.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whose rights it uses. Root has no subject, and the guest of `--dev` is `group:admins`.
    pub fn subject(&self) -> Option<&SubjectId> {
        match &self.0.who {
            Who::Root => None,
            Who::Subject(subject) => Some(subject),
        }
    }

    /// Whether it is root.
    pub fn is_root(&self) -> bool {
        self.0.who == Who::Root
    }

    /// The public id of its credential. Empty for an author.
    pub fn credential(&self) -> &str {
        self.0.login.as_ref().map_or("", |login| &login.credential)
    }

    /// Whether its login rests on the stored password or token with this id.
    pub fn logged_in_with(&self, credential: &str) -> bool {
        self.0.login.as_ref().is_some_and(|login| login.stored_credentials.iter().any(|id| id == credential))
    }

    /// The client's address.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.address
    }

    /// The scopes that it is narrowed to.
    pub fn narrowing(&self) -> Option<&[Scope]> {
        self.0.narrowing.as_deref()
    }

    /// The proxy that it came through.
    pub fn via(&self) -> Option<&Self> {
        self.0.via.as_ref()
    }

    /// Whether it inherited a route, and reaches only what the route's author reached.
    #[doc(hidden)]
    pub fn is_pinned(&self) -> bool {
        self.0.pins.is_some()
    }

    /// Whether something besides its subject's rights limits it.
    #[doc(hidden)]
    pub fn is_bounded(&self) -> bool {
        self.narrowing().is_some() || self.via().is_some() || !self.0.makers.is_empty()
    }

    /// Whether it is `holder`, or a member of it whatever any login says.
    pub(crate) fn is_stored_member(&self, policy: &Policy, holder: &SubjectId) -> bool {
        match (self.subject(), holder) {
            (Some(SubjectId::User(user)), SubjectId::Group(group)) => {
                policy.user(*user).is_some_and(|user| user.groups.contains(group))
            }
            (subject, _) => subject == Some(holder),
        }
    }

    /// Its subject, then each of its groups that exists.
    #[doc(hidden)]
    pub fn holders(&self, policy: &Policy) -> Vec<SubjectId> {
        let Some(subject) = self.subject() else { return Vec::new() };
        let stored = match subject {
            SubjectId::User(id) => policy.user(*id).map(|user| &*user.groups).unwrap_or_default(),
            _ => &[],
        };
        let asserted = match (&self.0.login, self.via().and_then(Self::subject)) {
            (Some(login), _) => &login.groups,
            (None, None) => policy.login_groups(subject),
            (None, Some(proxy)) if self.0.asserted => policy.login_groups(&subject.as_seen_by(proxy)),
            (None, Some(_)) => &[][..],
        };
        let mut holders = vec![subject.clone()];
        for group in stored.iter().chain(asserted).map(|id| SubjectId::Group(*id)) {
            if policy.contains(&group) && !holders.contains(&group) {
                holders.push(group);
            }
        }
        holders
    }
}

fn readable_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        ..=FORMAT_VERSION => Ok(FORMAT_VERSION),
        newer => {
            Err(D::Error::custom(format!("a route's author is stored in format {newer}, which needs a newer WardMQ")))
        }
    }
}

fn sorted_pins<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Pin>>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(pin::sorted))
}

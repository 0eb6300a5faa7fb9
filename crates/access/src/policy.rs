//! All that the decision knows besides the resource itself.

use std::{sync::Arc, time::SystemTime};

use imbl::{HashMap, HashSet, OrdMap};
use wardmq_sasl::AddressRange;

use crate::error::invalid;
use crate::index::RuleIndex;
use crate::{
    ALL_NAMESPACES, DEFAULT_NAMESPACE, Invalid, Limits, Maker, NamespaceSettings, Pattern, Quota, Scope, SubjectId,
    SubjectName,
};

/// What the decision needs to know of a stored user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserEntry {
    /// The user's name.
    pub name: Arc<str>,
    /// A disabled user holds no rights.
    pub enabled: bool,
    /// The ids of the user's groups.
    pub groups: Vec<u64>,
    /// The public id of each password and token that is still good, and when it expires.
    pub credentials: Vec<(String, Option<SystemTime>)>,
    /// The public id of each token that is limited by its makers, and those makers.
    pub makers: Vec<(String, Vec<Maker>)>,
    /// Where the user may be connected from. Empty for anywhere.
    pub addresses: Vec<AddressRange>,
    /// The user's limits.
    pub limits: Limits,
}

impl UserEntry {
    /// An enabled user with nothing else.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            enabled: true,
            groups: Vec::new(),
            credentials: Vec::new(),
            addresses: Vec::new(),
            makers: Vec::new(),
            limits: Limits::default(),
        }
    }
}

/// What is created under `pattern` belongs to `owner`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Reservation {
    /// A namespace, or [`ALL_NAMESPACES`].
    pub namespace: Arc<str>,
    /// The names of queues and exchanges that are reserved.
    pub pattern: Pattern,
    /// Who owns them.
    pub owner: SubjectId,
}

/// A snapshot of users, groups, scopes, reservations, pattern grants and namespaces.
///
/// A clone shares its memory, and an edit copies only what it touches. The methods only edit;
/// [`Authority`](crate::Authority) decides who may. The default is empty.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Policy({} users, {} groups, {} namespaces)", users.len(), groups.len(), namespaces.len())]
pub struct Policy {
    users: HashMap<u64, Arc<UserEntry>>,
    groups: HashMap<u64, Arc<str>>,
    group_quotas: HashMap<u64, Quota>,
    ids: HashMap<SubjectName, SubjectId>,
    login_groups: HashMap<SubjectId, Arc<[u64]>>,
    used_as_proxy: HashSet<SubjectId>,
    scopes: HashMap<SubjectId, RuleIndex<Scope>>,
    reservations: RuleIndex<Reservation>,
    /// By who holds them, and then by owner.
    pattern_grants: HashMap<SubjectId, OrdMap<SubjectId, RuleIndex<Scope>>>,
    namespaces: OrdMap<Arc<str>, NamespaceSettings>,
}

impl Policy {
    /// What a new broker starts with: the namespace `/`, and the groups `admins` and `apps` with their scopes.
    pub fn initial() -> Self {
        let mut policy = Self::default();
        policy.put_namespace(DEFAULT_NAMESPACE, NamespaceSettings::default());
        policy.put_group(SubjectId::ADMINS_ID, "admins");
        policy.put_group(SubjectId::APPS_ID, "apps");
        for (holder, scope) in Scope::defaults() {
            policy.add_scope(holder, scope);
        }
        policy
    }

    /// Adds or replaces a stored user. Their scopes stay.
    pub fn put_user(&mut self, id: u64, user: UserEntry) {
        self.unname(&SubjectId::User(id));
        self.ids.insert(SubjectName::User(user.name.clone()), SubjectId::User(id));
        self.users.insert(id, Arc::new(user));
    }

    /// Adds or renames a group.
    pub fn put_group(&mut self, id: u64, name: &str) {
        self.unname(&SubjectId::Group(id));
        self.ids.insert(SubjectName::group(name), SubjectId::Group(id));
        self.groups.insert(id, name.into());
    }

    /// Sets the quotas of a group.
    pub fn set_group_quota(&mut self, id: u64, quota: Quota) {
        if quota == Quota::default() {
            self.group_quotas.remove(&id);
        } else {
            self.group_quotas.insert(id, quota);
        }
    }

    /// Removes a user or a group, with its scopes. Its reservations stay until they are removed or given away.
    pub fn remove_subject(&mut self, subject: &SubjectId) {
        self.unname(subject);
        match subject {
            SubjectId::User(id) => drop(self.users.remove(id)),
            SubjectId::Group(id) => drop((self.groups.remove(id), self.group_quotas.remove(id))),
            SubjectId::Outside(_) => {}
        }
        self.login_groups.remove(subject);
        self.used_as_proxy.remove(subject);
        self.clear_scopes(subject);
    }

    fn unname(&mut self, subject: &SubjectId) {
        let name = self.name_of(subject);
        if self.ids.get(&name) == Some(subject) {
            self.ids.remove(&name);
        }
    }

    /// Records the groups that login modules asserted at a user's last login. Routes act with them.
    #[doc(hidden)]
    pub fn set_login_groups(&mut self, user: SubjectId, groups: &[u64]) {
        if groups.is_empty() {
            self.login_groups.remove(&user);
        } else {
            self.login_groups.insert(user, groups.into());
        }
    }

    /// Records whether a client has ever logged in through this user, who then stays a proxy without its scopes.
    #[doc(hidden)]
    pub fn set_used_as_proxy(&mut self, user: SubjectId, is_used: bool) {
        if is_used {
            self.used_as_proxy.insert(user);
        } else {
            self.used_as_proxy.remove(&user);
        }
    }

    /// Gives a scope, and returns whether it is new.
    pub fn add_scope(&mut self, holder: SubjectId, scope: Scope) -> bool {
        self.scopes.entry(holder).or_default().insert(scope.namespace(), prefix(&scope), scope.clone())
    }

    /// Takes a scope away, and returns whether it was held.
    pub fn remove_scope(&mut self, holder: &SubjectId, scope: &Scope) -> bool {
        let Some(scopes) = self.scopes.get_mut(holder) else { return false };
        let removed = scopes.remove(scope.namespace(), prefix(scope), |held| held == scope).is_some();
        if scopes.is_empty() {
            self.scopes.remove(holder);
        }
        removed
    }

    /// Takes all of a holder's scopes away.
    pub fn clear_scopes(&mut self, holder: &SubjectId) {
        self.scopes.remove(holder);
    }

    /// Adds a reservation, or changes its owner.
    pub fn reserve(&mut self, namespace: &str, pattern: Pattern, owner: SubjectId) {
        self.unreserve(namespace, &pattern);
        let reservation = Reservation { namespace: namespace.into(), pattern: pattern.clone(), owner };
        self.reservations.insert(namespace, pattern.prefix(), reservation);
    }

    /// Removes a reservation, and returns whether there was one.
    pub fn unreserve(&mut self, namespace: &str, pattern: &Pattern) -> bool {
        self.reservations.remove(namespace, pattern.prefix(), |held| held.pattern == *pattern).is_some()
    }

    /// Lets `subject` do what `scope` says on the queues or exchanges of `owner`, and returns whether that is new.
    pub fn add_pattern_grant(&mut self, owner: SubjectId, subject: SubjectId, scope: Scope) -> bool {
        let index = self.pattern_grants.entry(subject).or_default().entry(owner).or_default();
        index.insert(scope.namespace(), prefix(&scope), scope.clone())
    }

    /// Takes such a grant back.
    pub fn remove_pattern_grant(&mut self, owner: &SubjectId, subject: &SubjectId, scope: &Scope) {
        let Some(by_owner) = self.pattern_grants.get_mut(subject) else { return };
        let Some(index) = by_owner.get_mut(owner) else { return };
        index.remove(scope.namespace(), prefix(scope), |held| held == scope);
        if index.is_empty() {
            by_owner.remove(owner);
        }
        if by_owner.is_empty() {
            self.pattern_grants.remove(subject);
        }
    }

    /// The pattern grants that this very subject holds, by owner.
    pub(crate) fn pattern_grants_to<'a>(
        &'a self,
        subject: &SubjectId,
    ) -> impl Iterator<Item = (&'a SubjectId, &'a RuleIndex<Scope>)> + use<'a> {
        self.pattern_grants.get(subject).into_iter().flatten()
    }

    pub(crate) fn pattern_grant_index(&self, owner: &SubjectId, subject: &SubjectId) -> Option<&RuleIndex<Scope>> {
        self.pattern_grants.get(subject)?.get(owner)
    }

    /// The pattern grants of `owner`, by who holds them.
    pub(crate) fn pattern_grants_of<'a>(
        &'a self,
        owner: &'a SubjectId,
    ) -> impl Iterator<Item = (&'a SubjectId, &'a RuleIndex<Scope>)> {
        self.pattern_grants.iter().filter_map(move |(subject, by_owner)| Some((subject, by_owner.get(owner)?)))
    }

    pub(crate) fn has_reservation(&self, owner: &SubjectId, namespace: &str) -> bool {
        self.reservations.within(namespace).any(|reservation| reservation.owner == *owner)
    }

    /// Adds a namespace, or changes its settings.
    pub fn put_namespace(&mut self, name: &str, settings: NamespaceSettings) {
        self.namespaces.insert(name.into(), settings);
    }

    /// Removes a namespace, with the scopes and reservations that name it.
    pub fn remove_namespace(&mut self, name: &str) {
        self.namespaces.remove(name);
        if name == ALL_NAMESPACES {
            return;
        }
        self.reservations.remove_namespace(name);
        for (holder, scopes) in self.scopes.clone().iter().filter(|(_, scopes)| scopes.has_namespace(name)) {
            let mut scopes = scopes.clone();
            scopes.remove_namespace(name);
            self.scopes.insert(holder.clone(), scopes);
        }
    }

    /// The settings of a namespace, if it exists.
    pub fn namespace(&self, name: &str) -> Option<&NamespaceSettings> {
        self.namespaces.get(name)
    }

    /// Every namespace, by name.
    pub fn namespaces(&self) -> impl Iterator<Item = (&str, &NamespaceSettings)> {
        self.namespaces.iter().map(|(name, settings)| (&**name, settings))
    }

    /// A stored user.
    pub fn user(&self, id: u64) -> Option<&UserEntry> {
        self.users.get(&id).map(|user| &**user)
    }

    /// The limits of a subject. A group has only quotas, and an outside user has none.
    pub fn limits_of(&self, subject: &SubjectId) -> Limits {
        match subject {
            SubjectId::User(id) => self.user(*id).map(|user| user.limits).unwrap_or_default(),
            SubjectId::Group(id) => {
                Limits::default().with_quota(self.group_quotas.get(id).copied().unwrap_or_default())
            }
            SubjectId::Outside(_) => Limits::default(),
        }
    }

    /// Whether a subject exists. An outside user always does.
    pub fn contains(&self, subject: &SubjectId) -> bool {
        match subject {
            SubjectId::User(id) => self.users.contains_key(id),
            SubjectId::Group(id) => self.groups.contains_key(id),
            SubjectId::Outside(_) => true,
        }
    }

    /// The id behind a name. `REALM/NAME` is always accepted.
    pub fn resolve(&self, name: &SubjectName) -> Result<SubjectId, Invalid> {
        match (name, self.ids.get(name)) {
            (SubjectName::User(name), _) if name.contains('/') => Ok(SubjectId::Outside(name.clone())),
            (_, Some(id)) => Ok(id.clone()),
            (SubjectName::User(name), None) => Err(invalid!("there is no user {name:?}")),
            (SubjectName::Group(name), None) => Err(invalid!("there is no group {name:?}")),
        }
    }

    /// The name of a subject. One that no longer exists is shown as `#ID`.
    pub fn name_of(&self, subject: &SubjectId) -> SubjectName {
        let gone = |id: &u64| format!("#{id}").into();
        match subject {
            SubjectId::User(id) => SubjectName::User(self.user(*id).map_or_else(|| gone(id), |user| user.name.clone())),
            SubjectId::Group(id) => SubjectName::Group(self.groups.get(id).map_or_else(|| gone(id), Arc::clone)),
            SubjectId::Outside(name) => SubjectName::User(name.clone()),
        }
    }

    /// The scopes that this very subject holds, without those of its groups.
    pub fn scopes_of<'a>(&'a self, holder: &SubjectId) -> impl Iterator<Item = &'a Scope> + use<'a> {
        self.scopes.get(holder).into_iter().flat_map(RuleIndex::iter)
    }

    /// Every reservation.
    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.iter()
    }

    /// The reservation that governs a name when `user` creates it. The longest pattern wins; among equals, the
    /// one that names the namespace, and then the last in byte order.
    pub fn reservation_for<'a>(
        &'a self,
        namespace: &str,
        name: &'a str,
        user: &str,
    ) -> Result<Option<&'a Reservation>, Invalid> {
        let mut matching = Vec::new();
        for reservation in self.reservations.candidates(namespace, name) {
            if reservation.pattern.matches(name, user, namespace)? {
                matching.push(reservation);
            }
        }
        let rank = |found: &&'a Reservation| {
            (found.pattern.as_str().len(), *found.namespace != *ALL_NAMESPACES, &found.pattern)
        };
        Ok(matching.into_iter().max_by_key(rank))
    }

    pub(crate) fn scope_index(&self, holder: &SubjectId) -> Option<&RuleIndex<Scope>> {
        self.scopes.get(holder)
    }

    /// Those who limit any of a user's `credentials`.
    pub(crate) fn makers_of(&self, user: u64, credentials: &[String]) -> Vec<Maker> {
        let tokens = self.user(user).into_iter().flat_map(|user| &user.makers);
        tokens.filter(|(id, _)| credentials.contains(id)).flat_map(|(_, makers)| makers).cloned().collect()
    }

    pub(crate) fn login_groups(&self, user: &SubjectId) -> &[u64] {
        self.login_groups.get(user).map_or(&[], |groups| groups)
    }

    pub(crate) fn was_used_as_proxy(&self, user: &SubjectId) -> bool {
        self.used_as_proxy.contains(user)
    }

    /// Everyone who is named anywhere in it, some more than once.
    pub(crate) fn subjects(&self) -> impl Iterator<Item = &SubjectId> {
        self.ids
            .values()
            .chain(self.scopes.keys())
            .chain(self.pattern_grants.keys())
            .chain(self.login_groups.keys().filter(|user| user.seen_by().is_none()))
    }

    pub(crate) fn all_scopes(&self) -> impl Iterator<Item = (&SubjectId, &Scope)> {
        self.scopes.iter().flat_map(|(holder, scopes)| scopes.iter().map(move |scope| (holder, scope)))
    }
}

fn prefix(scope: &Scope) -> &str {
    scope.names().map_or("", Pattern::prefix)
}

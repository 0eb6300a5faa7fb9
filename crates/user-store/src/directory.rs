//! Everything that is stored, in memory.

use std::sync::{Arc, LazyLock};

use imbl::OrdMap;
use wardmq_access::{Pattern, PatternGrant, Policy, Scope, SubjectId, SubjectName};

use crate::record::{Installation, Item, LastLogin, ProxyUse, TokenUse};
use crate::validate::Flaw;
use crate::{Error, Group, Namespace, Outsider, Record, Reservation, Scopes, Token, User, token};

/// By holder and scope.
type OwnersGrants = OrdMap<(SubjectId, Scope), Arc<PatternGrant>>;

/// An immutable snapshot of the store. A clone shares its memory. Listings are in the order of names.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Directory({policy:?})")]
pub struct Directory {
    pub(crate) users: OrdMap<String, Arc<User>>,
    pub(crate) groups: OrdMap<String, Arc<Group>>,
    pub(crate) outsiders: OrdMap<String, Arc<Outsider>>,
    pub(crate) namespaces: OrdMap<String, Arc<Namespace>>,
    pub(crate) reservations: OrdMap<(String, Pattern), Arc<Reservation>>,
    pub(crate) grants: OrdMap<SubjectId, OwnersGrants>,
    pub(crate) last_logins: OrdMap<SubjectId, Arc<LastLogin>>,
    pub(crate) token_uses: OrdMap<String, Arc<TokenUse>>,
    pub(crate) proxy_uses: OrdMap<SubjectId, Arc<ProxyUse>>,
    pub(crate) installation: Option<Arc<Installation>>,
    /// The weight of the regular expressions in each namespace that has any.
    pub(crate) expressions: OrdMap<String, usize>,
    token_users: OrdMap<String, u64>,
    policy: Policy,
}

impl Directory {
    /// The user of that name.
    pub fn user(&self, name: &str) -> Result<&User, Error> {
        self.users.get(name).map(Arc::as_ref).ok_or_else(|| Error::not_found("user", name))
    }

    /// The user with that id.
    pub(crate) fn user_by_id(&self, id: u64) -> Option<&User> {
        self.users.get(&*self.policy.user(id)?.name).map(Arc::as_ref)
    }

    /// Every stored user.
    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values().map(Arc::as_ref)
    }

    /// The group of that name.
    pub fn group(&self, name: &str) -> Result<&Group, Error> {
        self.groups.get(name).map(Arc::as_ref).ok_or_else(|| Error::not_found("group", name))
    }

    /// The group with that id.
    pub fn group_by_id(&self, id: u64) -> Option<&Group> {
        self.groups.get(self.subject_name(&SubjectId::Group(id))?.name()).map(Arc::as_ref)
    }

    /// Every group.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().map(Arc::as_ref)
    }

    /// The stored users in the group with that id.
    pub fn members(&self, group: u64) -> impl Iterator<Item = &User> {
        self.users().filter(move |user| user.groups.contains(&group))
    }

    /// Every outside user who has scopes.
    pub fn outsiders(&self) -> impl Iterator<Item = &Outsider> {
        self.outsiders.values().map(Arc::as_ref)
    }

    /// The namespace of that name.
    pub fn namespace(&self, name: &str) -> Result<&Namespace, Error> {
        self.namespaces.get(name).map(Arc::as_ref).ok_or_else(|| Error::not_found("namespace", name))
    }

    /// Every namespace.
    pub fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        self.namespaces.values().map(Arc::as_ref)
    }

    /// Every reservation.
    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.values().map(Arc::as_ref)
    }

    /// The reservation of exactly that pattern.
    pub fn reservation(&self, namespace: &str, pattern: &Pattern) -> Option<&Reservation> {
        self.reservations.get(&(namespace.to_owned(), pattern.clone())).map(Arc::as_ref)
    }

    /// The token with that id, whose `token:` may be left out, and its user.
    pub fn token(&self, id: &str) -> Result<(&User, &Token), Error> {
        // Someone may well paste the token itself, which must not come back in an error.
        let id = token::id_in(id.as_bytes()).unwrap_or_else(|| token::full_id(id));
        let user = self.token_users.get(&id).and_then(|user| self.user_by_id(*user));
        let found = user.and_then(|user| Some((user, user.tokens.iter().find(|token| token.id == id)?)));
        found.ok_or_else(|| Error::not_found("token", id))
    }

    /// The id behind `NAME`, `user:NAME`, `group:NAME` or `REALM/NAME`.
    pub fn subject(&self, name: &str) -> Result<SubjectId, Error> {
        match name.parse()? {
            SubjectName::User(name) if name.contains('/') => Ok(SubjectId::Outside(name)),
            SubjectName::User(name) => self.user(&name).map(User::subject),
            SubjectName::Group(name) => self.group(&name).map(Group::subject),
        }
    }

    /// The name of a subject that exists.
    pub fn subject_name(&self, subject: &SubjectId) -> Option<SubjectName> {
        self.policy.contains(subject).then(|| self.policy.name_of(subject))
    }

    /// The scopes that this very subject holds, in the order in which they were given.
    pub fn scopes(&self, subject: &SubjectId) -> &Scopes {
        static NONE: LazyLock<Scopes> = LazyLock::new(Scopes::default);
        let scopes = match subject {
            SubjectId::User(id) => self.user_by_id(*id).map(|user| &user.scopes),
            SubjectId::Group(id) => self.group_by_id(*id).map(|group| &group.scopes),
            SubjectId::Outside(name) => self.outsiders.get(&**name).map(|outsider| &outsider.scopes),
        };
        scopes.unwrap_or(&NONE)
    }

    /// The same state, as the access decision reads it.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Whether a broker has ever served from this store.
    pub fn has_started(&self) -> bool {
        self.installation.as_ref().is_some_and(|installation| installation.started)
    }

    /// Checks every record. On failure it returns the first that is at fault.
    pub(crate) fn from_records(records: &[Record]) -> Result<Self, Box<(Record, Flaw)>> {
        let mut directory = Self::default();
        let blame = |record: &Record, flaw| Box::new((record.clone(), flaw));
        for record in records {
            directory.check_unique(record).map_err(|flaw| blame(record, flaw))?;
            directory.put(record.clone());
        }
        records
            .iter()
            .try_for_each(|record| directory.check(record, &Self::default()).map_err(|flaw| blame(record, flaw)))?;
        Ok(directory)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        fn all<K: Ord, V: Clone + Into<Record>>(map: &OrdMap<K, V>) -> impl Iterator<Item = Record> {
            map.values().cloned().map(Into::into)
        }
        let decided = all(&self.namespaces).chain(all(&self.groups)).chain(all(&self.users));
        let decided = decided.chain(all(&self.outsiders)).chain(all(&self.reservations));
        decided
            .chain(self.grants.values().flat_map(all))
            .chain(all(&self.last_logins))
            .chain(all(&self.token_uses))
            .chain(all(&self.proxy_uses))
            .chain(self.installation.clone().map(Into::into))
    }

    /// Adds or replaces a record, unchecked. Returns whether that changed anything.
    pub(crate) fn put(&mut self, record: Record) -> bool {
        fn replace<K: Ord + Clone, V: Clone + PartialEq>(map: &mut OrdMap<K, V>, key: K, value: V) -> bool {
            map.insert(key, value.clone()) != Some(value)
        }
        self.count_expressions(&record, true);
        match record.0 {
            Item::Namespace(namespace) => {
                self.policy.put_namespace(&namespace.name, namespace.settings);
                replace(&mut self.namespaces, namespace.name.clone(), namespace)
            }
            Item::Group(group) => {
                self.set_scopes(group.subject(), &group.scopes);
                self.policy.put_group(group.id, &group.name);
                self.policy.set_group_quota(group.id, group.limits);
                replace(&mut self.groups, group.name.clone(), group)
            }
            Item::User(user) => {
                self.set_scopes(user.subject(), &user.scopes);
                self.policy.put_user(user.id, user.entry());
                self.forget_tokens(&user.name);
                self.token_users.extend(user.tokens.iter().map(|token| (token.id.clone(), user.id)));
                replace(&mut self.users, user.name.clone(), user)
            }
            Item::Outsider(outsider) => {
                self.set_scopes(outsider.subject(), &outsider.scopes);
                replace(&mut self.outsiders, outsider.name.clone(), outsider)
            }
            Item::Reservation(reservation) => {
                let Reservation { namespace, pattern, owner } = (*reservation).clone();
                self.policy.reserve(&namespace, pattern.clone(), owner);
                replace(&mut self.reservations, (namespace, pattern), reservation)
            }
            Item::PatternGrant(grant) => {
                self.policy.add_pattern_grant(grant.owner.clone(), grant.subject.clone(), grant.scope.clone());
                self.put_grant(grant)
            }
            Item::LastLogin(login) => {
                self.policy.set_login_groups(login.user.clone(), &login.groups);
                replace(&mut self.last_logins, login.user.clone(), login)
            }
            Item::TokenUse(used) => replace(&mut self.token_uses, used.token.clone(), used),
            Item::ProxyUse(used) => {
                self.policy.set_used_as_proxy(used.user.clone(), true);
                replace(&mut self.proxy_uses, used.user.clone(), used)
            }
            Item::Installation(installation) => self.installation.replace(installation.clone()) != Some(installation),
        }
    }

    /// Removes a record. What refers to it is the caller's business.
    pub(crate) fn remove(&mut self, record: &Record) {
        self.count_expressions(record, false);
        match &record.0 {
            Item::Namespace(namespace) => {
                self.policy.remove_namespace(&namespace.name);
                self.namespaces.remove(&namespace.name);
            }
            Item::Group(group) => {
                self.policy.remove_subject(&group.subject());
                self.groups.remove(&group.name);
            }
            Item::User(user) => {
                self.policy.remove_subject(&user.subject());
                self.forget_tokens(&user.name);
                self.users.remove(&user.name);
            }
            Item::Outsider(outsider) => {
                self.policy.clear_scopes(&outsider.subject());
                self.outsiders.remove(&outsider.name);
            }
            Item::Reservation(reservation) => {
                self.policy.unreserve(&reservation.namespace, &reservation.pattern);
                self.reservations.remove(&(reservation.namespace.clone(), reservation.pattern.clone()));
            }
            Item::PatternGrant(grant) => {
                self.policy.remove_pattern_grant(&grant.owner, &grant.subject, &grant.scope);
                self.remove_grant(grant);
            }
            Item::LastLogin(login) => {
                self.policy.set_login_groups(login.user.clone(), &[]);
                self.last_logins.remove(&login.user);
            }
            Item::TokenUse(used) => drop(self.token_uses.remove(&used.token)),
            Item::ProxyUse(used) => {
                self.policy.set_used_as_proxy(used.user.clone(), false);
                self.proxy_uses.remove(&used.user);
            }
            Item::Installation(_) => self.installation = None,
        }
    }

    fn forget_tokens(&mut self, user: &str) {
        for token in self.users.get(user).iter().flat_map(|user| &user.tokens) {
            self.token_users.remove(&token.id);
        }
    }

    fn set_scopes(&mut self, holder: SubjectId, new: &Scopes) {
        let old = self.scopes(&holder).clone();
        for scope in old.without(new) {
            self.policy.remove_scope(&holder, scope);
        }
        for scope in new.without(&old) {
            self.policy.add_scope(holder.clone(), scope.clone());
        }
    }
}

/// The directory of a backend's records, if they fit together.
pub(crate) fn checked(records: &[Record]) -> Result<Directory, Error> {
    Directory::from_records(records)
        .map_err(|fault| Error::Backend(format!("the record {:?} is not valid: {}", fault.0.key(), fault.1.error)))
}

impl From<wardmq_access::Invalid> for Error {
    fn from(error: wardmq_access::Invalid) -> Self {
        Self::Invalid(error.to_string())
    }
}

//! A batch of changes in the making.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;
use wardmq_access::{Pattern, SubjectId};

use crate::record::{BUILT_IN_GROUPS, Installation, Item, LastLogin};
use crate::writer::{Writer, blocking};
use crate::{Change, Directory, Error, Group, Namespace, Outsider, Record, Reservation, Scopes, Token, User, random};

/// Changes that take effect together at [`commit`](Self::commit), or not at all if this is dropped.
///
/// It reads as the [`Directory`] with the changes so far. A step that fails changes nothing. There is one draft at a
/// time, so what it has read stays true; hash passwords before taking it.
#[derive(derive_more::Deref)]
pub struct Draft {
    writer: OwnedMutexGuard<Writer>,
    #[deref]
    directory: Directory,
    changes: BTreeMap<String, Option<Record>>,
    /// It starts from edits that the backend has read and not yet accepted.
    from_edits: bool,
    affects_policy: bool,
}

impl Draft {
    pub(crate) fn new(writer: OwnedMutexGuard<Writer>, edited: Option<Directory>) -> Self {
        let from_edits = edited.is_some();
        let directory = edited.unwrap_or_else(|| Directory::clone(&writer.in_force.load()));
        Self { writer, directory, changes: BTreeMap::new(), from_edits, affects_policy: from_edits }
    }

    /// Whether there is anything to commit.
    pub fn is_changed(&self) -> bool {
        self.from_edits || !self.changes.is_empty()
    }

    /// Fails if the backend is sure to refuse the changes.
    pub async fn checked(mut self) -> Result<Self, Error> {
        if self.changes.is_empty() {
            return Ok(self);
        }
        blocking(move || self.writer.store()?.check_writable().map(|()| self)).await
    }

    /// Makes the changes durable, then puts them in force. It runs to its end even if the future is dropped.
    pub async fn commit(self) -> Result<(), Error> {
        if !self.is_changed() {
            return Ok(());
        }
        blocking(|| self.commit_blocking()).await
    }

    fn commit_blocking(mut self) -> Result<(), Error> {
        let store = self.writer.store()?;
        if self.from_edits {
            store.accept_edits()?;
        }
        if !self.changes.is_empty() {
            store.apply(&self.changes.into_iter().map(|(key, record)| Change { key, record }).collect::<Vec<_>>())?;
        }
        self.writer.publish(self.directory, self.affects_policy);
        Ok(())
    }

    /// Adds an enabled user with no password and no rights, and returns the new id.
    pub fn add_user(&mut self, name: &str) -> Result<u64, Error> {
        let id = self.unused_id();
        self.put_checked(User::new(id, name)).map(|()| id)
    }

    /// Changes a user.
    pub fn update_user<T>(&mut self, name: &str, change: impl FnOnce(&mut User) -> T) -> Result<T, Error> {
        let old = self.user(name)?;
        let (id, old_tokens) = (old.id, token_ids(old));
        let mut user = old.clone();
        let result = change(&mut user);
        (user.id, user.name) = (id, name.into());
        user.old_password = user.old_password().cloned();
        self.put_checked(user)?;
        self.forget_uses(&old_tokens);
        Ok(result)
    }

    /// Deletes a user, the tokens made for that user as a proxy, and those that the user's rights limit. The user's
    /// reservations pass to `heir`.
    pub fn delete_user(&mut self, name: &str, heir: &SubjectId) -> Result<(), Error> {
        let user = self.user(name)?.clone();
        self.bequeath(&user.subject(), heir)?;
        let depends = |token: &Token| {
            token.via == Some(user.id) || token.made_by.iter().any(|maker| *maker.subject() == user.subject())
        };
        self.update_users_where(
            |other| other.tokens.iter().any(depends),
            |other| other.tokens.retain(|token| !depends(token)),
        )?;
        self.set_last_login(user.subject(), Vec::new());
        if let Some(used) = self.proxy_uses.get(&user.subject()).cloned() {
            self.remove(used);
        }
        let tokens = token_ids(&user);
        self.remove(user);
        self.forget_uses(&tokens);
        Ok(())
    }

    /// Adds a group with no rights, and returns the new id.
    pub fn add_group(&mut self, name: &str) -> Result<u64, Error> {
        let id = self.unused_id();
        self.put_checked(Group { id, name: name.into(), scopes: Scopes::default(), limits: Default::default() })
            .map(|()| id)
    }

    /// Changes a group.
    pub fn update_group<T>(&mut self, name: &str, change: impl FnOnce(&mut Group) -> T) -> Result<T, Error> {
        let mut group = self.group(name)?.clone();
        let id = group.id;
        let result = change(&mut group);
        (group.id, group.name) = (id, name.into());
        self.put_checked(group).map(|()| result)
    }

    /// Deletes a group other than `admins` and `apps`. Its reservations pass to `heir`.
    pub fn delete_group(&mut self, name: &str, heir: &SubjectId) -> Result<(), Error> {
        let group = self.group(name)?.clone();
        if BUILT_IN_GROUPS.iter().any(|(id, _)| *id == group.id) {
            return Err(Error::Invalid(format!("the group {name} is built in and cannot be deleted")));
        }
        self.bequeath(&group.subject(), heir)?;
        self.update_users_where(
            |user| user.groups.contains(&group.id),
            |user| user.groups.retain(|id| *id != group.id),
        )?;
        for login in self.last_logins.clone().values().filter(|login| login.groups.contains(&group.id)) {
            self.set_last_login(
                login.user.clone(),
                login.groups.iter().copied().filter(|id| *id != group.id).collect(),
            );
        }
        self.remove(group);
        Ok(())
    }

    /// Changes the scopes of a user, a group or an outside user.
    pub fn update_scopes<T>(&mut self, holder: &SubjectId, change: impl FnOnce(&mut Scopes) -> T) -> Result<T, Error> {
        self.check_subject(holder)?;
        let name = self.policy().name_of(holder);
        match holder {
            SubjectId::User(_) => self.update_user(name.name(), |user| change(&mut user.scopes)),
            SubjectId::Group(_) => self.update_group(name.name(), |group| change(&mut group.scopes)),
            SubjectId::Outside(name) => {
                let mut outsider = Outsider { name: name.to_string(), scopes: self.scopes(holder).clone() };
                let result = change(&mut outsider.scopes);
                if !outsider.scopes.is_empty() {
                    self.put_checked(outsider)?;
                } else if !self.scopes(holder).is_empty() {
                    self.remove(outsider);
                }
                Ok(result)
            }
        }
    }

    /// Adds a namespace.
    pub fn add_namespace(&mut self, name: &str) -> Result<(), Error> {
        if self.namespace(name).is_ok() {
            return Err(Error::Exists { what: "namespace", name: name.into() });
        }
        self.put_checked(Namespace::new(name))
    }

    /// Changes a namespace.
    pub fn update_namespace<T>(&mut self, name: &str, change: impl FnOnce(&mut Namespace) -> T) -> Result<T, Error> {
        let mut namespace = self.namespace(name)?.clone();
        let result = change(&mut namespace);
        namespace.name = name.into();
        self.put_checked(namespace).map(|()| result)
    }

    /// Deletes a namespace, with the scopes, permissions, reservations and pattern grants in it.
    pub fn delete_namespace(&mut self, name: &str) -> Result<(), Error> {
        let namespace = self.namespace(name)?.clone();
        let before = self.directory.clone();
        let holders = before.users().map(User::subject).chain(before.groups().map(Group::subject));
        for holder in holders.chain(before.outsiders().map(Outsider::subject)) {
            if before.scopes(&holder).iter().any(|scope| scope.namespace() == name) {
                self.update_scopes(&holder, |scopes| scopes.retain(|scope| scope.namespace() != name))?;
            }
        }
        self.update_users_where(
            |user| !user.permissions.is_empty() || !user.topic_permissions.is_empty(),
            |user| {
                user.permissions.retain(|given| given.namespace != name);
                user.topic_permissions.retain(|given| given.namespace != name);
            },
        )?;
        for reservation in before.reservations().filter(|reservation| reservation.namespace == name) {
            self.remove(reservation.clone());
        }
        self.remove_grants_where(|grant| grant.scope.namespace() == name);
        self.remove(namespace);
        Ok(())
    }

    /// Adds a reservation in a namespace or in `*`, or changes its owner.
    pub fn reserve(&mut self, namespace: &str, pattern: Pattern, owner: SubjectId) -> Result<(), Error> {
        self.put_checked(Reservation { namespace: namespace.into(), pattern, owner })
    }

    /// Removes a reservation.
    pub fn unreserve(&mut self, namespace: &str, pattern: &Pattern) -> Result<(), Error> {
        let found = self.reservation(namespace, pattern).cloned();
        self.remove(found.ok_or_else(|| Error::not_found("reservation", pattern))?);
        Ok(())
    }

    /// Notes that a broker has served from this store.
    pub fn mark_started(&mut self) {
        let installation = self.installation.clone().map_or_else(Installation::new, Arc::unwrap_or_clone);
        self.put(Installation { started: true, ..installation });
    }

    pub(crate) fn set_last_login(&mut self, user: SubjectId, groups: Vec<u64>) {
        if !groups.is_empty() {
            self.put(LastLogin { user, groups, at: crate::time::now() });
        } else if let Some(login) = self.last_logins.get(&user).cloned() {
            self.remove(login);
        }
    }

    pub(crate) fn update_users_where(
        &mut self,
        applies: impl Fn(&User) -> bool,
        change: impl Fn(&mut User),
    ) -> Result<(), Error> {
        let before = self.directory.clone();
        before.users().filter(|user| applies(user)).try_for_each(|user| self.update_user(&user.name, &change))
    }

    pub(crate) fn put(&mut self, record: impl Into<Record>) {
        let record = record.into();
        if self.directory.put(record.clone()) {
            self.affects_policy |= affects_policy(&record);
            self.changes.insert(record.key(), Some(record));
        }
    }

    pub(crate) fn remove(&mut self, record: impl Into<Record>) {
        let record = record.into();
        self.directory.remove(&record);
        self.affects_policy |= affects_policy(&record);
        self.changes.insert(record.key(), None);
    }

    pub(crate) fn put_checked(&mut self, record: impl Into<Record>) -> Result<(), Error> {
        let record = record.into();
        self.check_room(&record)?;
        self.check_ends(&record)?;
        self.check_unique(&record).and_then(|()| self.check(&record, self)).map_err(|flaw| flaw.error)?;
        self.put(record);
        Ok(())
    }

    fn bequeath(&mut self, gone: &SubjectId, heir: &SubjectId) -> Result<(), Error> {
        self.check_subject(heir)?;
        if gone == heir {
            return Err(Error::Invalid("what is deleted cannot be its own heir".into()));
        }
        for reservation in self.reservations.clone().values().filter(|reservation| reservation.owner == *gone) {
            self.put(Reservation { owner: heir.clone(), ..Reservation::clone(reservation) });
        }
        // In the heir's name they would cover what the heir owns already.
        self.remove_grants_where(|grant| grant.owner == *gone || grant.subject == *gone);
        Ok(())
    }

    /// Drops the times of use of those among `tokens` that no longer exist.
    fn forget_uses(&mut self, tokens: &[String]) {
        for id in tokens {
            if let Some(used) = self.token_uses.get(id).filter(|_| self.token(id).is_err()).cloned() {
                self.remove(used);
            }
        }
    }

    fn unused_id(&self) -> u64 {
        loop {
            let id = random::id();
            if self.user_by_id(id).is_none() && self.group_by_id(id).is_none() {
                return id;
            }
        }
    }
}

fn token_ids(user: &User) -> Vec<String> {
    user.tokens.iter().map(|token| token.id.clone()).collect()
}

fn affects_policy(record: &Record) -> bool {
    !matches!(record.0, Item::TokenUse(_) | Item::Installation(_))
}

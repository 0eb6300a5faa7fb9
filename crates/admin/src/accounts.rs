//! Tags and permissions: terms in which a caller states a user's rights, and which it translates to scopes.
//!
//! The terms are stored beside the user, so that they read back unchanged. The rights are ordinary scopes and groups,
//! given and taken by the ordinary steps, so No climbing and the audit log hold.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Limits, Rule, Scope, SubjectId, SubjectName};
use wardmq_user_store::{Directory, Permission, TopicPermission, User};

use crate::change::Change;
use crate::error::{Error, Problem, Result};
use crate::service::Admin;
use crate::step::Step;
use crate::users::group_names;
use crate::{scopes, users};

/// More tags than this on a user or a namespace, or a longer one, is refused.
const MAX_TAGS: usize = 64;
const MAX_TAG_BYTES: usize = 255;

/// The scopes that settings stand for.
pub type Translation = fn(&AccountSettings) -> Result<Vec<Scope>>;

/// All of a user's settings in RabbitMQ's terms.
#[derive(Clone, Default, PartialEq)]
pub struct AccountSettings {
    pub tags: Vec<String>,
    pub permissions: Vec<Permission>,
    pub topic_permissions: Vec<TopicPermission>,
}

impl AccountSettings {
    /// The part that bears on each namespace.
    fn by_namespace(&self) -> BTreeMap<&str, Self> {
        let mut parts = BTreeMap::new();
        let empty = || Self { tags: self.tags.clone(), ..Self::default() };
        for given in &self.permissions {
            parts.entry(&*given.namespace).or_insert_with(empty).permissions.push(given.clone());
        }
        for given in &self.topic_permissions {
            parts.entry(&*given.namespace).or_insert_with(empty).topic_permissions.push(given.clone());
        }
        parts
    }
}

/// A user, as far as the caller may see.
#[derive(Default)]
pub struct Account {
    pub name: String,
    pub enabled: bool,
    pub has_password: bool,
    /// No scope and no group, whether from a permission or not.
    pub holds_nothing: bool,
    pub tags: Vec<String>,
    pub groups: Vec<String>,
    pub scopes: Vec<Scope>,
    /// The guest of `--dev`, who is not stored and holds everything without any scope.
    pub is_dev_guest: bool,
    pub limits: Limits,
    pub permissions: Vec<Permission>,
    pub topic_permissions: Vec<TopicPermission>,
}

/// Tools give `guest` permissions in each virtual host that they make. The guest of `--dev` has them all already.
pub fn is_dev_guest(who: &Actor, name: &str, directory: &Directory) -> bool {
    who.subject() == Some(&SubjectId::ADMINS) && who.name() == name && directory.user(name).is_err()
}

impl Admin {
    /// The caller's name, tags and groups, which take no right to know. Root counts as a member of `admins`.
    pub fn own_account(&self, who: &Actor) -> Account {
        let directory = self.user_store().directory();
        let user = directory.user(who.name()).ok().filter(|user| who.subject() == Some(&user.subject()));
        let is_member = |group: &SubjectId| {
            if who.is_root() { *group == SubjectId::ADMINS } else { self.access().owns(who, group) }
        };
        let groups = directory.groups().filter(|group| is_member(&group.subject())).map(|group| group.name().into());
        let tags = user.map(|user| user.tags.clone()).unwrap_or_default();
        Account { name: who.name().into(), tags, groups: groups.collect(), ..Account::default() }
    }

    /// The users whom `who` may see.
    pub fn accounts(&self, who: &Actor) -> Vec<Account> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let visible = directory.users().filter(|user| users::is_visible(&SubjectName::user(user.name()), &authority));
        let stored = visible.map(|user| self.view(who, user, &directory));
        stored.chain(self.dev_guest(who, who.name(), &directory)).collect()
    }

    pub fn account(&self, who: &Actor, name: &str) -> Result<Account> {
        self.access().authority(who).may(Kind::Users, Action::Get, ALL_NAMESPACES, name)?;
        let directory = self.user_store().directory();
        match self.dev_guest(who, name, &directory) {
            Some(guest) => Ok(guest),
            None => Ok(self.view(who, directory.user(name)?, &directory)),
        }
    }

    fn view(&self, who: &Actor, user: &User, directory: &Directory) -> Account {
        let (authority, subject) = (self.access().authority(who), SubjectName::user(user.name()));
        let is_visible = |namespace: &str| scopes::is_visible(namespace, &subject, &authority);
        let topic_permissions = user.topic_permissions.iter().filter(|given| is_visible(&given.namespace));
        Account {
            name: user.name().into(),
            enabled: user.enabled,
            has_password: user.password().is_some(),
            holds_nothing: user.scopes.is_empty() && user.groups.is_empty(),
            tags: user.tags.clone(),
            groups: group_names(user, directory),
            scopes: user.scopes.iter().filter(|scope| is_visible(scope.namespace())).cloned().collect(),
            is_dev_guest: false,
            limits: user.limits,
            permissions: user.permissions.iter().filter(|given| is_visible(&given.namespace)).cloned().collect(),
            topic_permissions: topic_permissions.cloned().collect(),
        }
    }

    fn dev_guest(&self, who: &Actor, name: &str, directory: &Directory) -> Option<Account> {
        let everything = |namespace: &str| {
            let [configure, write, read] = [".*"; 3].map(String::from);
            Permission { namespace: namespace.into(), configure, write, read }
        };
        is_dev_guest(who, name, directory).then(|| Account {
            name: name.into(),
            enabled: true,
            has_password: true,
            is_dev_guest: true,
            groups: self.own_account(who).groups,
            permissions: directory.namespaces().map(|namespace| everything(namespace.name())).collect(),
            ..Account::default()
        })
    }
}

impl Change<'_> {
    /// Adds a user unless there is one, and returns whether it did.
    pub fn ensure_user(&mut self, name: &str) -> Result<bool> {
        if self.draft.user(name).is_ok() {
            return Ok(false);
        }
        self.run(Step::AddUser { name: name.into() }).map(|()| true)
    }

    /// `memberships` are the steps for the groups that tags stand for.
    pub fn set_tags(
        &mut self,
        user: &str,
        wanted: Vec<String>,
        memberships: Vec<Step>,
        translate: Translation,
    ) -> Result<()> {
        check_tags(&wanted)?;
        let subject = SubjectName::user(user);
        let rule = self.authority.may_update(&subject)?;
        // Or whoever later adds a permission would hand these out unawares.
        let promised = promised_by(&self.draft.user(user)?.tags, translate)?;
        for scope in promised_by(&wanted, translate)?.iter().filter(|scope| !promised.contains(scope)) {
            self.authority.may_add_scope(&subject, scope).map_err(|denied| {
                Error::from(denied).hint("this tag can reach every namespace; give scopes in one namespace instead")
            })?;
        }
        memberships.into_iter().try_for_each(|step| self.run(step))?;
        let details = json!({"tags": wanted});
        if self.edit_settings(user, &BTreeSet::new(), translate, |settings| settings.tags = wanted)? {
            self.note_on("user.tags", &subject, rule, details);
        }
        Ok(())
    }

    /// Sets many at the cost of one, since each edit rewrites the user. Returns for each whether it is new.
    pub fn set_permissions(
        &mut self,
        user: &str,
        plain: Vec<Permission>,
        topic: Vec<TopicPermission>,
        translate: Translation,
    ) -> Result<(Vec<bool>, Vec<bool>)> {
        let named = plain.iter().map(|given| &given.namespace).chain(topic.iter().map(|given| &given.namespace));
        let rules: BTreeMap<_, _> =
            named.map(|name| Ok((name.clone(), self.may_edit_permissions(user, name)?))).collect::<Result<_>>()?;
        let (mut plain_was, mut topic_was) = (Vec::new(), Vec::new());
        self.edit_settings(user, &rules.keys().map(String::as_str).collect(), translate, |settings| {
            plain_was = put(&mut settings.permissions, &plain, |given| given.namespace.clone());
            topic_was =
                put(&mut settings.topic_permissions, &topic, |given| (given.namespace.clone(), given.exchange.clone()));
        })?;
        let mut note = |action, namespace: &String, details| {
            self.note_in(namespace, action, &SubjectName::user(user), rules[namespace].clone(), details);
        };
        for (given, _) in plain.iter().zip(&plain_was).filter(|(given, was)| was.as_ref() != Some(given)) {
            note("permission.set", &given.namespace, json!(given));
        }
        for (given, _) in topic.iter().zip(&topic_was).filter(|(given, was)| was.as_ref() != Some(given)) {
            note("topic-permission.set", &given.namespace, json!(given));
        }
        Ok((plain_was.iter().map(Option::is_none).collect(), topic_was.iter().map(Option::is_none).collect()))
    }

    pub fn clear_permission(&mut self, user: &str, namespace: &str, translate: Translation) -> Result<()> {
        self.may_edit_permissions(user, namespace)?;
        let remove = |settings: &mut AccountSettings| settings.permissions.retain(|old| old.namespace != namespace);
        if !self.edit_settings(user, &[namespace].into(), translate, remove)? {
            return Err(no_such("permission", user, namespace));
        }
        self.run(Step::LeaveNamespace { user: user.into(), namespace: namespace.into() })
    }

    pub(crate) fn leave_namespace(&mut self, user: &str, namespace: &str) -> Result<()> {
        let rule = self.may_edit_permissions(user, namespace)?;
        self.draft.update_user(user, |user| user.permissions.retain(|old| old.namespace != namespace))?;
        self.deletions.permissions.push((self.draft.user(user)?.subject(), namespace.to_owned()));
        self.note_in(namespace, "permission.clear", &SubjectName::user(user), rule, json!(null));
        Ok(())
    }

    /// On one exchange, or on all of the namespace.
    pub fn clear_topic_permissions(
        &mut self,
        user: &str,
        namespace: &str,
        exchange: Option<&str>,
        translate: Translation,
    ) -> Result<()> {
        let rule = self.may_edit_permissions(user, namespace)?;
        let stays =
            |old: &TopicPermission| old.namespace != namespace || exchange.is_some_and(|name| old.exchange != name);
        if !self
            .edit_settings(user, &[namespace].into(), translate, |settings| settings.topic_permissions.retain(stays))?
        {
            return Err(no_such("topic permission", user, namespace));
        }
        let details = json!({"exchange": exchange});
        self.note_in(namespace, "topic-permission.clear", &SubjectName::user(user), rule, details);
        Ok(())
    }

    /// Adds a namespace unless there is one, and returns whether it did. What is `None` stays as it is.
    pub fn put_namespace(
        &mut self,
        name: &str,
        description: Option<String>,
        tags: Option<Vec<String>>,
    ) -> Result<bool> {
        let settings = self.draft.namespace(name).map(|namespace| namespace.settings).ok();
        let rule = self.authority.may_set_namespace(name, settings.unwrap_or_default().modes)?;
        if settings.is_none() {
            self.run(Step::AddNamespace { name: name.into(), settings: Default::default() })?;
        }
        let old = self.draft.namespace(name)?;
        let new = (description.unwrap_or_else(|| old.description.clone()), tags.unwrap_or_else(|| old.tags.clone()));
        if (&new.0, &new.1) != (&old.description, &old.tags) {
            check_tags(&new.1)?;
            let details = json!({"description": new.0, "tags": new.1});
            self.draft.update_namespace(name, |namespace| (namespace.description, namespace.tags) = new)?;
            self.note("namespace.describe", ("namespace", name), rule, details);
        }
        Ok(settings.is_none())
    }

    pub fn may_edit_permissions(&self, user: &str, namespace: &str) -> Result<Rule> {
        let rule = self.authority.may(Kind::Scopes, Action::Update, namespace, user)?;
        self.draft.namespace(namespace)?;
        self.draft.user(user)?;
        Ok(rule)
    }

    /// Gives and takes the scopes that the edit implies, and returns whether the settings changed. In the namespaces
    /// that are `renewed`, scopes that were removed by other means come back too.
    fn edit_settings(
        &mut self,
        user: &str,
        renewed: &BTreeSet<&str>,
        translate: Translation,
        edit: impl FnOnce(&mut AccountSettings),
    ) -> Result<bool> {
        let User { tags, permissions, topic_permissions, .. } = self.draft.user(user)?.clone();
        let before = AccountSettings { tags, permissions, topic_permissions };
        let mut after = before.clone();
        edit(&mut after);

        let (old_parts, new_parts) = (before.by_namespace(), after.by_namespace());
        let namespaces = if renewed.is_empty() { new_parts.keys().copied().collect() } else { renewed.clone() };
        let subject = SubjectName::user(user);
        let held = self.scopes_of(&subject);
        let (mut lost, mut gained) = (Vec::new(), Vec::new());
        for namespace in namespaces {
            // An expression that was put in the user file by hand may have stood for nothing.
            let old = old_parts.get(namespace).and_then(|part| translate(part).ok()).unwrap_or_default();
            let new = new_parts.get(namespace).map_or(Ok(Vec::new()), translate)?;
            let (was, is) = (BTreeSet::from_iter(&old), BTreeSet::from_iter(&new));
            lost.extend(old.iter().filter(|scope| held.contains(scope) && !is.contains(scope)).cloned());
            let is_due = |scope: &&Scope| !(held.contains(scope) || (renewed.is_empty() && was.contains(scope)));
            gained.extend(new.iter().filter(is_due).cloned());
        }
        if !lost.is_empty() {
            self.run(Step::RemoveScopes { subject: subject.clone(), scopes: lost })?;
        }
        if !gained.is_empty() {
            self.run(Step::AddScopes { subject, scopes: gained })?;
        }
        let is_changed = after != before;
        let all = (after.tags, after.permissions, after.topic_permissions);
        self.draft.update_user(user, |user| (user.tags, user.permissions, user.topic_permissions) = all)?;
        Ok(is_changed)
    }
}

/// Adds each entry, or replaces the one with its key. Returns what each replaced.
fn put<T: Clone, K: Ord>(entries: &mut Vec<T>, new: &[T], key: impl Fn(&T) -> K) -> Vec<Option<T>> {
    let mut positions: BTreeMap<K, usize> = entries.iter().enumerate().rev().map(|(at, old)| (key(old), at)).collect();
    let put_one = |entry: &T| {
        let position = *positions.entry(key(entry)).or_insert(entries.len());
        match entries.get_mut(position) {
            Some(old) => return Some(std::mem::replace(old, entry.clone())),
            None => entries.push(entry.clone()),
        }
        None
    };
    new.iter().map(put_one).collect()
}

fn no_such(what: &str, user: &str, namespace: &str) -> Error {
    Error::new(Problem::NotFound, format_args!("{user:?} has no such {what} in {namespace:?}"))
}

fn check_tags(tags: &[String]) -> Result<()> {
    if tags.len() > MAX_TAGS || tags.iter().any(|tag| tag.len() > MAX_TAG_BYTES) {
        return Err(Error::invalid(format_args!("there can be {MAX_TAGS} tags of up to {MAX_TAG_BYTES} bytes")));
    }
    Ok(())
}

/// What these tags will bring in any namespace where their user is given a permission.
fn promised_by(tags: &[String], translate: Translation) -> Result<Vec<Scope>> {
    let [configure, write, read] = Default::default();
    let permissions = vec![Permission { namespace: ALL_NAMESPACES.into(), configure, write, read }];
    let scopes = translate(&AccountSettings { tags: tags.to_vec(), permissions, ..AccountSettings::default() })?;
    Ok(scopes.into_iter().filter(|scope| scope.names().is_none()).collect())
}

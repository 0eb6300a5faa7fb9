//! Users, tags, permissions and virtual hosts in RabbitMQ's terms.
//!
//! The terms are stored beside the user, so that they read back unchanged. The rights are ordinary scopes and groups,
//! given and taken by the ordinary steps, so No climbing and the audit log hold.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Limits, Rule, Scope, SubjectId, SubjectName};
use wardmq_user_store::{Directory, Password, Permission, TopicPermission, User};

use super::rights::{Settings, TAG_GROUPS, TagGroup, promised_by};
use crate::error::{Error, Problem, Result};
use crate::service::{Admin, Change, Step, scopes, users};

/// More tags than this on a user or a namespace, or a longer one, is refused.
const MAX_TAGS: usize = 64;
const MAX_TAG_BYTES: usize = 255;

/// A user, as far as the caller may see.
pub(crate) struct Account {
    pub(crate) name: String,
    pub(crate) enabled: bool,
    /// No scope and no group, whether from a permission or not.
    pub(crate) holds_nothing: bool,
    pub(crate) tags: Vec<String>,
    pub(crate) limits: Limits,
    pub(crate) permissions: Vec<Permission>,
    pub(crate) topic_permissions: Vec<TopicPermission>,
}

/// A tag that stands for a group is shown exactly while its user is a member.
fn tags(stored: &[String], is_member: impl Fn(&TagGroup) -> bool) -> Vec<String> {
    let is_true = |tag: &&String| TAG_GROUPS.iter().find(|known| known.tag == *tag).is_none_or(&is_member);
    let implied = TAG_GROUPS.iter().filter(|known| is_member(known) && !stored.iter().any(|tag| tag == known.tag));
    stored.iter().filter(is_true).cloned().chain(implied.map(|known| known.tag.into())).collect()
}

fn is_member(user: &User, directory: &Directory, known: &TagGroup) -> bool {
    directory.group(known.group).is_ok_and(|group| user.groups.contains(&group.id()))
}

/// Tools give `guest` permissions in each virtual host that they make. The guest of `--dev` has them all already.
pub(crate) fn is_dev_guest(who: &Actor, name: &str, directory: &Directory) -> bool {
    who.subject() == Some(&SubjectId::ADMINS) && who.name() == name && directory.user(name).is_err()
}

impl Admin {
    pub(crate) fn own_tags(&self, who: &Actor) -> Vec<String> {
        let directory = self.user_store().directory();
        let user = directory.user(who.name()).ok().filter(|user| who.subject() == Some(&user.subject()));
        tags(user.map_or(&[], |user| &user.tags), |known| match directory.group(known.group) {
            Ok(group) if who.is_root() => group.subject() == SubjectId::ADMINS,
            Ok(group) => self.access().owns(who, &group.subject()),
            Err(_) => false,
        })
    }

    /// The users whom `who` may see.
    pub(crate) fn accounts(&self, who: &Actor) -> Vec<Account> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let visible = directory.users().filter(|user| users::is_visible(&SubjectName::user(user.name()), &authority));
        visible
            .map(|user| self.view(who, user, &directory))
            .chain(self.dev_guest(who, who.name(), &directory))
            .collect()
    }

    pub(crate) fn account(&self, who: &Actor, name: &str) -> Result<Account> {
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
        let held = BTreeSet::from_iter(&user.scopes);
        Account {
            name: user.name().into(),
            enabled: user.enabled,
            holds_nothing: user.scopes.is_empty() && user.groups.is_empty(),
            tags: tags(&user.tags, |known| is_member(user, directory, known)),
            limits: user.limits,
            permissions: user
                .permissions
                .iter()
                .filter(|given| is_visible(&given.namespace))
                .map(|given| super::rights::as_held(given, &held))
                .collect(),
            topic_permissions: user
                .topic_permissions
                .iter()
                .filter(|given| is_visible(&given.namespace))
                .map(|given| super::rights::topic_as_held(given, &held))
                .collect(),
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
            holds_nothing: false,
            tags: self.own_tags(who),
            limits: Limits::default(),
            permissions: directory.namespaces().map(|namespace| everything(namespace.name())).collect(),
            topic_permissions: Vec::new(),
        })
    }
}

impl Change<'_> {
    /// Adds a user unless there is one, and returns whether it did.
    pub(crate) fn ensure_user(&mut self, name: &str) -> Result<bool> {
        if self.draft.user(name).is_ok() {
            return Ok(false);
        }
        self.run(Step::AddUser { name: name.into() }).map(|()| true)
    }

    /// RabbitMQ has no rotation, so the old password ends at once. Returns whether it was another.
    pub(crate) fn replace_password(&mut self, user: &str, password: Option<Password>) -> Result<bool> {
        self.set_password(user, password, None)
    }

    pub(crate) fn set_tags(&mut self, user: &str, wanted: Vec<String>) -> Result<()> {
        check_tags(&wanted)?;
        let subject = SubjectName::user(user);
        let stored = self.draft.user(user).ok();
        let shown = stored.map(|found| tags(&found.tags, |known| is_member(found, &self.draft, known)));
        // People who set their own password send their tags along, and that needs no right.
        if user == self.who.name() && shown.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let rule = self.authority.may_update(&subject)?;
        // Or whoever later adds a permission would hand these out unawares.
        let promised = promised_by(&self.draft.user(user)?.tags)?;
        for scope in promised_by(&wanted)?.iter().filter(|scope| !promised.contains(scope)) {
            self.authority.may_add_scope(&subject, scope).map_err(|denied| {
                Error::from(denied).hint("this tag can reach every namespace; give scopes in one namespace instead")
            })?;
        }
        for known in &TAG_GROUPS {
            let is_wanted = wanted.iter().any(|tag| tag == known.tag);
            if is_wanted != is_member(self.draft.user(user)?, &self.draft, known) {
                let (group, user) = (known.group.to_owned(), user.to_owned());
                if is_wanted {
                    self.ensure_group(known)?;
                }
                self.run(if is_wanted { Step::Join { group, user } } else { Step::Leave { group, user } })?;
            }
        }
        let details = json!({"tags": wanted});
        if self.edit_settings(user, &BTreeSet::new(), |settings| settings.tags = wanted)? {
            self.note_on("user.tags", &subject, rule, details);
        }
        Ok(())
    }

    /// Returns whether the user had no permission in that namespace.
    pub(crate) fn set_permission(&mut self, user: &str, permission: Permission) -> Result<bool> {
        Ok(self.set_permissions(user, vec![permission], Vec::new())?.0 == [true])
    }

    /// Sets many at the cost of one, since each edit rewrites the user. Returns for each whether it is new.
    pub(super) fn set_permissions(
        &mut self,
        user: &str,
        plain: Vec<Permission>,
        topic: Vec<TopicPermission>,
    ) -> Result<(Vec<bool>, Vec<bool>)> {
        let named = plain.iter().map(|given| &given.namespace).chain(topic.iter().map(|given| &given.namespace));
        let rules: BTreeMap<_, _> =
            named.map(|name| Ok((name.clone(), self.may_edit_permissions(user, name)?))).collect::<Result<_>>()?;
        let (mut plain_was, mut topic_was) = (Vec::new(), Vec::new());
        self.edit_settings(user, &rules.keys().map(String::as_str).collect(), |settings| {
            plain_was = put(&mut settings.permissions, &plain, |given| given.namespace.clone());
            topic_was =
                put(&mut settings.topic_permissions, &topic, |given| (given.namespace.clone(), given.exchange.clone()));
        })?;
        let mut note = |action, namespace: &String, details| {
            let event = self.note_on(action, &SubjectName::user(user), rules[namespace].clone(), details);
            event.namespace = Some(namespace.clone());
        };
        for (given, _) in plain.iter().zip(&plain_was).filter(|(given, was)| was.as_ref() != Some(given)) {
            note("permission.set", &given.namespace, json!(given));
        }
        for (given, _) in topic.iter().zip(&topic_was).filter(|(given, was)| was.as_ref() != Some(given)) {
            note("topic-permission.set", &given.namespace, json!(given));
        }
        Ok((plain_was.iter().map(Option::is_none).collect(), topic_was.iter().map(Option::is_none).collect()))
    }

    pub(crate) fn clear_permission(&mut self, user: &str, namespace: &str) -> Result<()> {
        let removed = self.edit_permissions(user, namespace, "permission.clear", json!(null), |settings| {
            settings.permissions.extract_if(.., |old| old.namespace == namespace).count()
        })?;
        require_some(removed, "permission", user, namespace)?;
        self.leavers.push((self.draft.user(user)?.subject(), namespace.to_owned()));
        Ok(())
    }

    /// Returns whether the user had none on that exchange.
    pub(crate) fn set_topic_permission(&mut self, user: &str, permission: TopicPermission) -> Result<bool> {
        Ok(self.set_permissions(user, Vec::new(), vec![permission])?.1 == [true])
    }

    /// On one exchange, or on all of the namespace.
    pub(crate) fn clear_topic_permissions(
        &mut self,
        user: &str,
        namespace: &str,
        exchange: Option<&str>,
    ) -> Result<()> {
        let is_meant =
            |old: &mut TopicPermission| old.namespace == namespace && exchange.is_none_or(|name| old.exchange == name);
        let details = json!({"exchange": exchange});
        let removed = self.edit_permissions(user, namespace, "topic-permission.clear", details, |settings| {
            settings.topic_permissions.extract_if(.., is_meant).count()
        })?;
        require_some(removed, "topic permission", user, namespace)
    }

    /// Adds a namespace unless there is one, and returns whether it did. What is `None` stays as it is.
    pub(crate) fn put_vhost(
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

    fn ensure_group(&mut self, known: &TagGroup) -> Result<()> {
        if self.draft.group(known.group).is_ok() {
            return Ok(());
        }
        self.run(Step::AddGroup { name: known.group.into() })?;
        let scopes = known.scopes.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        self.run(Step::AddScopes { subject: SubjectName::group(known.group), scopes })
    }

    pub(super) fn may_edit_permissions(&self, user: &str, namespace: &str) -> Result<Rule> {
        let rule = self.authority.may(Kind::Scopes, Action::Update, namespace, user)?;
        self.draft.namespace(namespace)?;
        self.draft.user(user)?;
        Ok(rule)
    }

    fn edit_permissions<T>(
        &mut self,
        user: &str,
        namespace: &str,
        action: &str,
        details: serde_json::Value,
        edit: impl FnOnce(&mut Settings) -> T,
    ) -> Result<T> {
        let rule = self.may_edit_permissions(user, namespace)?;
        let mut outcome = None;
        if self.edit_settings(user, &[namespace].into(), |settings| outcome = Some(edit(settings)))? {
            self.note_on(action, &SubjectName::user(user), rule, details).namespace = Some(namespace.into());
        }
        Ok(outcome.expect("the edit has run"))
    }

    /// Gives and takes the scopes that the edit implies, and returns whether the settings changed. In the namespaces
    /// that are `renewed`, scopes that were removed by other means come back too.
    fn edit_settings(
        &mut self,
        user: &str,
        renewed: &BTreeSet<&str>,
        edit: impl FnOnce(&mut Settings),
    ) -> Result<bool> {
        let User { tags, permissions, topic_permissions, .. } = self.draft.user(user)?.clone();
        let before = Settings { tags, permissions, topic_permissions };
        let mut after = before.clone();
        edit(&mut after);

        let (old_parts, new_parts) = (before.by_namespace(), after.by_namespace());
        let namespaces = if renewed.is_empty() { new_parts.keys().copied().collect() } else { renewed.clone() };
        let subject = SubjectName::user(user);
        let held = self.scopes_of(&subject);
        let (mut lost, mut gained) = (Vec::new(), Vec::new());
        for namespace in namespaces {
            // An expression that was put in the user file by hand may have stood for nothing.
            let old = old_parts.get(namespace).and_then(|part| part.scopes().ok()).unwrap_or_default();
            let new = new_parts.get(namespace).map_or(Ok(Vec::new()), Settings::scopes)?;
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
        self.draft.update_user(user, |user| {
            Settings { tags: user.tags, permissions: user.permissions, topic_permissions: user.topic_permissions } =
                after;
        })?;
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

fn require_some(removed: usize, what: &str, user: &str, namespace: &str) -> Result<()> {
    if removed == 0 {
        return Err(Error::new(Problem::NotFound, format_args!("{user:?} has no such {what} in {namespace:?}")));
    }
    Ok(())
}

fn check_tags(tags: &[String]) -> Result<()> {
    if tags.len() > MAX_TAGS || tags.iter().any(|tag| tag.len() > MAX_TAG_BYTES) {
        return Err(Error::invalid(format_args!("there can be {MAX_TAGS} tags of up to {MAX_TAG_BYTES} bytes")));
    }
    Ok(())
}

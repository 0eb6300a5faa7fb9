//! Users as RabbitMQ's tools see them: tags and permissions read as far as their rights are still held.

use std::collections::BTreeSet;

use wardmq_access::{Actor, SubjectName};
use wardmq_admin::{Account, Admin, Change, Result, Step, group_names};

use crate::definitions::{Held, PermissionEntry, TopicPermissionEntry};
use crate::rights::{TAG_GROUPS, TagGroup, as_held, scopes_of, topic_as_held};

/// A tag that stands for a group is shown exactly while its user is a member.
pub(crate) fn shown_tags(stored: &[String], groups: &[String]) -> Vec<String> {
    let is_member = |known: &TagGroup| groups.iter().any(|group| group == known.group);
    let is_true = |tag: &&String| TAG_GROUPS.iter().find(|known| known.tag == *tag).is_none_or(is_member);
    let implied = TAG_GROUPS.iter().filter(|known| is_member(known) && !stored.iter().any(|tag| tag == known.tag));
    stored.iter().filter(is_true).cloned().chain(implied.map(|known| known.tag.into())).collect()
}

fn as_shown(mut account: Account) -> Account {
    account.tags = shown_tags(&account.tags, &account.groups);
    if !account.is_dev_guest {
        let held = BTreeSet::from_iter(&account.scopes);
        account.permissions.iter_mut().for_each(|given| *given = as_held(given, &held));
        account.topic_permissions.iter_mut().for_each(|given| *given = topic_as_held(given, &held));
    }
    account
}

pub(crate) fn accounts(admin: &Admin, who: &Actor) -> Vec<Account> {
    admin.accounts(who).into_iter().map(as_shown).collect()
}

pub(crate) fn account(admin: &Admin, who: &Actor, name: &str) -> Result<Account> {
    admin.account(who, name).map(as_shown)
}

pub(crate) fn plain(account: &Account) -> Vec<Held<PermissionEntry>> {
    account.permissions.iter().map(|given| PermissionEntry::of(&account.name, given.clone())).collect()
}

pub(crate) fn topic(account: &Account) -> Vec<Held<TopicPermissionEntry>> {
    account.topic_permissions.iter().map(|given| TopicPermissionEntry::of(&account.name, given.clone())).collect()
}

/// Also joins and leaves the groups that tags stand for, and makes one when it is first needed.
pub(crate) fn set_tags(change: &mut Change<'_>, user: &str, wanted: Vec<String>) -> Result<()> {
    let directory = change.directory();
    let stored = directory.user(user).ok();
    let groups = stored.map(|found| group_names(found, directory)).unwrap_or_default();
    // People who set their own password send their tags along, and that needs no right.
    if user == change.author().name() && stored.is_some_and(|found| shown_tags(&found.tags, &groups) == wanted) {
        return Ok(());
    }
    let mut steps = Vec::new();
    for known in &TAG_GROUPS {
        let (group, user) = (known.group.to_owned(), user.to_owned());
        let is_wanted = wanted.iter().any(|tag| tag == known.tag);
        if is_wanted && directory.group(&group).is_err() {
            let scopes = known.scopes.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
            steps.push(Step::AddGroup { name: group.clone() });
            steps.push(Step::AddScopes { subject: SubjectName::group(&group), scopes });
        }
        if is_wanted != groups.contains(&group) {
            steps.push(if is_wanted { Step::Join { group, user } } else { Step::Leave { group, user } });
        }
    }
    change.set_tags(user, wanted, steps, scopes_of)
}

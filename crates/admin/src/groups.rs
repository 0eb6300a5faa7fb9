//! Groups and their members.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Authority, Kind, Quota, SubjectName};
use wardmq_broker::Tenant;
use wardmq_user_store::{Directory, Group};

use crate::change::Change;
use crate::error::{Error, Result};
use crate::quotas::QuotaView;
use crate::scopes::ScopeView;
use crate::service::{Admin, refuse_dot_names};
use crate::step::Step;
use crate::users::is_visible;

#[derive(Serialize, ToSchema)]
pub struct GroupView {
    name: String,
    /// The stored users in it. Outside users are members by their login module's `groups` map.
    members: Vec<String>,
    #[serde(flatten)]
    quota: QuotaView,
    /// Its scopes, as far as the caller may see them.
    scopes: Vec<ScopeView>,
}

impl GroupView {
    fn of(admin: &Admin, group: &Group, directory: &Directory, authority: &Authority<'_>) -> Self {
        Self::with(admin, directory.members(group.id()).map(|user| user.name().to_owned()).collect(), group, authority)
    }

    fn with(admin: &Admin, members: Vec<String>, group: &Group, authority: &Authority<'_>) -> Self {
        Self {
            name: group.name().to_owned(),
            members,
            quota: admin.quota_view(&Tenant::Subject(group.subject()), group.limits),
            scopes: ScopeView::list(&SubjectName::group(group.name()), &group.scopes, authority),
        }
    }
}

impl Admin {
    pub fn groups(&self, who: &Actor) -> Vec<GroupView> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let visible = directory.groups().filter(|group| is_visible(&SubjectName::group(group.name()), &authority));
        let mut members = HashMap::<u64, Vec<String>>::new();
        for user in directory.users() {
            user.groups.iter().for_each(|id| members.entry(*id).or_default().push(user.name().to_owned()));
        }
        visible
            .map(|group| GroupView::with(self, members.remove(&group.id()).unwrap_or_default(), group, &authority))
            .collect()
    }

    pub fn group(&self, who: &Actor, name: &str) -> Result<GroupView> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        authority.may(Kind::Users, Action::Get, ALL_NAMESPACES, &SubjectName::group(name).as_target())?;
        Ok(GroupView::of(self, directory.group(name)?, &directory, &authority))
    }
}

impl Change<'_> {
    /// A group that this change has added or edited.
    pub fn group(&self, name: &str) -> Result<GroupView> {
        Ok(GroupView::of(self.admin, self.draft.group(name)?, &self.draft, &self.authority))
    }

    pub(crate) fn add_group(&mut self, name: &str) -> Result<()> {
        let subject = SubjectName::group(name);
        let rule = self.authority.may_update(&subject)?;
        refuse_dot_names(name)?;
        self.draft.add_group(name)?;
        self.note_on("group.add", &subject, rule, Value::Null);
        Ok(())
    }

    /// Edits some of a group's quotas.
    pub fn edit_group_quota(&mut self, group: &str, edit: impl FnOnce(&mut Quota)) -> Result<()> {
        let mut quota = self.draft.group(group).map(|group| group.limits).unwrap_or_default();
        edit(&mut quota);
        self.run(Step::SetGroupQuota { group: group.to_owned(), quota })
    }

    pub(crate) fn set_group_quota(&mut self, group: &str, quota: Quota) -> Result<()> {
        let subject = SubjectName::group(group);
        let rule = self.authority.may_update(&subject)?;
        if self.draft.update_group(group, |group| std::mem::replace(&mut group.limits, quota))? != quota {
            self.note_on("group.limits", &subject, rule, json!({"limits": quota}));
        }
        Ok(())
    }

    pub fn join(&mut self, group: &str, user: &str) -> Result<()> {
        let rule = self.authority.may_join(group, user, self.resources())?;
        let id = self.draft.group(group)?.id();
        if self.draft.update_user(stored(user)?, |user| user.groups.insert(id))? {
            self.note_on("group.join", &SubjectName::group(group), rule, json!({"user": user}));
        }
        Ok(())
    }

    pub(crate) fn leave(&mut self, group: &str, user: &str) -> Result<()> {
        let rule = self.authority.may_leave(group, user)?;
        let id = self.draft.group(group)?.id();
        if self.draft.update_user(stored(user)?, |user| user.groups.remove(&id))? {
            self.note_on("group.leave", &SubjectName::group(group), rule, json!({"user": user}));
        }
        Ok(())
    }
}

fn stored(user: &str) -> Result<&str> {
    if user.contains('/') {
        return Err(Error::invalid(format_args!("{user:?} is an outside user, whose groups come from the login"))
            .hint("change the `groups` map of their login module"));
    }
    Ok(user)
}

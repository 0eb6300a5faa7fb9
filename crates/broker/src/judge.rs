//! The rights that routes are judged by: those in force, or those that a planned change would leave.

use wardmq_access::{Access, Acl, Action, Actor, Kind, Resource, Target, op};

use crate::controls::Reach;
use crate::resource::QueueOrExchange;

/// What a planned change makes of a resource's owner and grants, if it touches them.
pub(crate) type AclEdit<'a> = &'a dyn Fn(&QueueOrExchange) -> Option<Acl>;

#[derive(Clone, Copy)]
pub(crate) struct Judge<'a> {
    pub(crate) access: &'a Access,
    acl_edit: Option<AclEdit<'a>>,
}

impl<'a> Judge<'a> {
    pub(crate) fn now(access: &'a Access) -> Self {
        Self { access, acl_edit: None }
    }

    pub(crate) fn supposing(access: &'a Access, acl_edit: AclEdit<'a>) -> Self {
        Self { access, acl_edit: Some(acl_edit) }
    }

    pub(crate) fn see(self, resource: &QueueOrExchange) -> Target<'_> {
        match self.acl_edit.and_then(|edit| edit(resource)) {
            Some(acl) => Target::of(resource).with_acl(acl),
            None => Target::of(resource),
        }
    }

    /// For which routing keys `author` holds an action, or with `key`, whether for that one.
    pub(crate) fn holds(self, author: &Actor, action: Action, target: &Target, key: Option<&str>) -> Reach {
        fn reach<A: wardmq_access::Operation>(access: &Access, who: &Actor, on: &Target, key: Option<&str>) -> Reach {
            match (access.check_quietly::<A, _>(who, on), key) {
                (Ok(permit), None) => Reach::all_if(permit.any_key()),
                (Ok(permit), Some(key)) if access.check_key_quietly(who, &permit, key.as_bytes()).is_ok() => Reach::All,
                _ => Reach::Nothing,
            }
        }
        match action {
            Action::Bind => reach::<op::Bind>(self.access, author, target, key),
            Action::Publish => reach::<op::Publish>(self.access, author, target, key),
            Action::Consume => reach::<op::Consume>(self.access, author, target, key),
            Action::Purge => reach::<op::Purge>(self.access, author, target, key),
            Action::Delete => reach::<op::Delete>(self.access, author, target, key),
            _ => Reach::Nothing,
        }
    }

    /// As [`holds`](Self::holds), on the end that a route leads to.
    pub(crate) fn may_feed(
        self,
        author: &Actor,
        action: Action,
        destination: &QueueOrExchange,
        key: Option<&str>,
    ) -> Reach {
        let destination = self.see(destination);
        if author.may_lead_to(&destination) { self.holds(author, action, &destination, key) } else { Reach::Nothing }
    }

    /// Whether `author` may take any message from `source`, as dead-lettering and an alternate exchange do.
    pub(crate) fn may_divert(self, author: &Actor, source: &QueueOrExchange) -> bool {
        self.holds(author, action_to_read(source), &self.see(source), None) == Reach::All
    }
}

/// What it takes to get messages out of a queue or an exchange.
pub(crate) fn action_to_read(resource: &impl Resource) -> Action {
    if resource.kind() == Kind::Queues { Action::Consume } else { Action::Bind }
}

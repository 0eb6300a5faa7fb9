//! Whose rights a route acts with when an administrator applies it. Their own would outlast every revocation.

use wardmq_access::{Access, Action, Actor, Kind, Resource, SubjectId, Target};
use wardmq_broker::{RouteInfo, RouteKind};

use super::planner::Planner;
use crate::error::{Error, Result};
use crate::resources::describe;
use crate::topology_edit::RouteAuthor;

/// A route, with the owners and grants of its ends.
pub(super) struct Ends<'a> {
    pub(super) is_binding: bool,
    pub(super) source: Target<'a>,
    /// Without an owner if it is yet to come, or differs with each message.
    pub(super) destination: Target<'a>,
    /// The routing key that a dead letter gets.
    pub(super) key: Option<&'a str>,
}

impl<'a> Ends<'a> {
    pub(super) fn of(route: &'a RouteInfo) -> Self {
        let is_binding = route.kind == RouteKind::Binding;
        let (source, destination) = (Target::of(&route.source), Target::of(&route.target));
        Self { is_binding, source, destination, key: route.key.as_deref().filter(|_| !is_binding) }
    }

    pub(super) fn are_open_to(&self, access: &Access, author: &Actor) -> bool {
        let Self { source, destination, .. } = self;
        let reading = if source.kind() == Kind::Queues { Action::Consume } else { Action::Bind };
        let feeding =
            if self.is_binding && destination.kind() == Kind::Queues { Action::Bind } else { Action::Publish };
        let may_feed = || {
            author.may_lead_to(destination)
                && access.explain(author, feeding, destination, self.key.map(str::as_bytes)).allowed
        };
        access.explain(author, reading, source, None).allowed && (destination.acl().is_none() || may_feed())
    }

    /// Whose business it is: a binding is its destination's, and any other route its source's.
    fn owner(&self) -> Option<SubjectId> {
        Some(if self.is_binding { &self.destination } else { &self.source }.acl()?.owner().clone())
    }

    /// `Some(None)` for a route of `admins`, and `None` if its owner lacks the rights.
    pub(super) fn usual_author(&self, access: &Access) -> Option<Option<RouteAuthor>> {
        let Some(subject) = self.owner().filter(|owner| *owner != SubjectId::ADMINS) else { return Some(None) };
        let as_owner = self.destination.acl().is_none_or(|acl| *acl.owner() == subject);
        let author = RouteAuthor { subject, as_owner };
        self.are_open_to(access, &author.actor(access)).then_some(Some(author))
    }
}

impl Planner<'_, '_> {
    /// `None` if it is the caller. `named` is the entry's `as`, which only an administrator's file is followed in.
    pub(super) fn author_of(&self, ends: &Ends, named: Option<&str>) -> Result<Option<RouteAuthor>> {
        if !self.is_admin {
            return Ok(None);
        }
        let lacking = |subject: &SubjectId| {
            let (who, from, to) =
                (self.after.policy().name_of(subject), describe(&ends.source), ends.destination.name());
            Error::invalid(format_args!("{who} lacks the rights for the route from {from} to {to:?}"))
                .hint("grant them, or add `as = \"group:admins\"` to the entry; no revocation stops the route then")
        };
        let author = match named {
            None => {
                ends.usual_author(&self.after).ok_or_else(|| lacking(&ends.owner().unwrap_or(SubjectId::ADMINS)))?
            }
            Some(named) => Some(RouteAuthor {
                subject: self.change.resolve(&self.change.giving_as(Some(named))?)?,
                as_owner: false,
            }),
        };
        match author.filter(|author| author.subject != SubjectId::ADMINS) {
            // It must outlast the administrator who happens to apply it.
            None => {
                Ok((!self.change.who.is_root()).then_some(RouteAuthor { subject: SubjectId::ADMINS, as_owner: false }))
            }
            Some(author) if ends.are_open_to(&self.after, &author.actor(&self.after)) => Ok(Some(author)),
            Some(author) => Err(lacking(&author.subject)),
        }
    }
}

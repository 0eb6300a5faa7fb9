//! The broker's figures.

use std::cmp::Reverse;
use std::collections::HashMap;

use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Resource, SubjectId, SubjectName};
use wardmq_audit::names;
use wardmq_broker::{Alarms, QueueInfo, ResourceRef, Totals};
use wardmq_shovel::State;

use crate::connections::uses_old_password;
use crate::error::Result;
use crate::foremost::Foremost;
use crate::links::ShownLink;
use crate::quotas::UsageView;
use crate::service::Admin;
use crate::visibility::Visibility;

/// Only this many queues, the deepest, have series of their own. `queues_left_out` counts the rest.
const MAX_QUEUES: usize = 1000;
const MAX_LINKS: usize = 1000;

#[derive(Debug)]
pub struct Metrics {
    pub logins: u64,
    pub refused_logins: u64,
    pub login_sources: Vec<wardmq_sasl::SourceFigures>,
    pub refusals: u64,
    /// What audit mode let through.
    pub would_be_refusals: u64,
    pub namespaces: Vec<NamespaceMetrics>,
    pub owned: OwnedMetrics,
    pub alarms: Alarms,
    pub store: wardmq_message_store::Stats,
    pub cluster: Option<wardmq_cluster::Figures>,
}

/// The part that a team can be shown of itself.
#[derive(Debug, Default)]
pub struct OwnedMetrics {
    /// The deepest of those that the caller may inspect.
    pub queues: Vec<(QueueInfo, ResourceRef)>,
    pub queues_left_out: usize,
    pub tenants: Vec<UsageView>,
    /// Those that the caller may see, the ones in trouble first.
    pub links: Vec<ShownLink>,
}

#[derive(Debug)]
pub struct NamespaceMetrics {
    pub name: String,
    pub connections: usize,
    pub channels: usize,
    pub old_password_connections: usize,
    pub suspended_routes: usize,
    pub links: usize,
    pub links_down: usize,
    pub totals: Totals,
}

impl Admin {
    /// For a caller who holds `metrics:get` only on some groups: what those own.
    pub fn team_metrics(&self, who: &Actor) -> Option<OwnedMetrics> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let may_get = |name: &str| authority.allows(Kind::Metrics, Action::Get, ALL_NAMESPACES, name);
        (!may_get("")).then_some(())?;
        let teams = directory.groups().map(|group| (group.subject(), SubjectName::group(group.name()).as_target()));
        let teams: HashMap<_, _> = teams.filter(|(_, name)| may_get(name)).collect();
        (!teams.is_empty()).then_some(())?;
        let mut owned = self.owned_metrics(who, |owner| teams.contains_key(owner)).ok()?;
        owned.tenants.retain(|usage| teams.values().any(|team| *team == usage.tenant));
        Some(owned)
    }

    fn owned_metrics(&self, who: &Actor, is_wanted: impl Fn(&SubjectId) -> bool) -> Result<OwnedMetrics> {
        let broker = self.broker();
        // Ties go by name, so that the same queues are chosen at each scrape.
        let mut deepest = Foremost::new(MAX_QUEUES, |(a, first): &(QueueInfo, ResourceRef), (b, second)| {
            let depth = |queue: &QueueInfo| Reverse(queue.messages() + queue.dead_letters_waiting);
            (depth(a), first.namespace(), first.name()).cmp(&(depth(b), second.namespace(), second.name()))
        });
        let permits = Visibility::of(self, who).resources(Kind::Queues, None)?;
        permits
            .filter(|seen| seen.target().acl().is_some_and(|acl| is_wanted(acl.owner())))
            .filter_map(|seen| Some((broker.queue_info(&seen)?, seen.into_target())))
            .for_each(|queue| deepest.offer(queue));
        let (queues_left_out, queues) = (deepest.offered().saturating_sub(MAX_QUEUES), deepest.into_sorted());
        let mut links = Visibility::of(self, who).links(None)?;
        links.sort_by_key(|link| link.status.state == State::Running);
        links.truncate(MAX_LINKS);
        Ok(OwnedMetrics { queues, queues_left_out, tenants: self.usage(who), links })
    }

    /// It visits every queue, so it belongs on a thread that may block.
    pub fn metrics(&self, who: &Actor) -> Result<Metrics> {
        let (alarms, broker) = (self.memory_and_disk(who)?, self.broker());
        let directory = self.user_store().directory();
        let namespace = |name: &str| {
            let (open, links) = (self.amqp().connections(name), self.links().list(name));
            NamespaceMetrics {
                name: name.to_owned(),
                connections: open.len(),
                channels: open.iter().map(|each| each.channel_count()).sum(),
                old_password_connections: open.iter().filter(|it| uses_old_password(&it.actor(), &directory)).count(),
                suspended_routes: broker.suspended_routes(name).len(),
                links: links.len(),
                links_down: links.iter().filter(|link| link.status.state.reason().is_some()).count(),
                totals: broker.totals(name),
            }
        };
        Ok(Metrics {
            cluster: self.cluster_figures(),
            logins: self.audit().count(names::LOGIN),
            refused_logins: self.audit().count(names::LOGIN_REFUSED),
            login_sources: self.0.logins.get().map(|logins| logins.recheck_figures()).unwrap_or_default(),
            refusals: self.audit().count(names::REFUSED),
            would_be_refusals: self.audit().count(names::WOULD_REFUSE),
            namespaces: self.access().policy().namespaces().map(|(name, _)| namespace(name)).collect(),
            owned: self.owned_metrics(who, |_| true)?,
            alarms,
            store: broker.store().stats(),
        })
    }
}

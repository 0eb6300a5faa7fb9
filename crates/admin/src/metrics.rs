//! The broker's figures, as far as one caller may see them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Limits, Regex, Resource, SubjectId, SubjectName};
use wardmq_audit::names;
use wardmq_broker::{Activity, Alarms, Broker, ExchangeInfo, QueueInfo, Totals};

use crate::connections::uses_old_password;
use crate::error::Result;
use crate::links::ShownLink;
use crate::quotas::UsageView;
use crate::service::Admin;
use crate::visibility::{Visibility, Visible};

/// The figures that take no visit to any queue.
#[derive(Debug)]
pub struct EngineMetrics {
    pub logins: u64,
    pub refused_logins: u64,
    pub login_sources: Vec<wardmq_sasl::SourceFigures>,
    pub refusals: u64,
    /// What audit mode let through.
    pub would_be_refusals: u64,
    pub activity: Activity,
    pub alarms: Alarms,
    pub store: wardmq_message_store::Stats,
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
    pub limits: Limits,
    pub totals: Totals,
}

/// Which queues and exchanges a scraper wants. What is empty leaves none out.
#[derive(Debug, Default)]
pub struct Selection {
    pub namespaces: Vec<String>,
    pub owners: Vec<SubjectName>,
    /// For the names of queues.
    pub queues: Option<Regex>,
}

/// A queue or an exchange at one moment.
pub struct Observed<'a, Info> {
    broker: &'a Broker,
    permit: Visible,
    /// `user:NAME` or `group:NAME`.
    pub owner: Arc<str>,
    pub info: Info,
}

impl<Info> Observed<'_, Info> {
    pub fn namespace(&self) -> &str {
        self.permit.target().namespace()
    }

    pub fn name(&self) -> &str {
        self.permit.target().name()
    }
}

impl Observed<'_, QueueInfo> {
    /// It may read the disk.
    pub fn oldest_message_age(&self) -> Option<Duration> {
        self.broker.oldest_message_age(&self.permit)
    }
}

/// One who holds `metrics:get`. Its methods may visit every queue, so they belong on a thread that may block.
pub struct Monitor<'a> {
    admin: &'a Admin,
    who: &'a Actor,
    /// If it is held only on some groups: those, each with its name. The caller then sees only what they own.
    teams: Option<HashMap<SubjectId, String>>,
}

impl Admin {
    pub fn monitor<'a>(&'a self, who: &'a Actor) -> Result<Monitor<'a>> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let may_get = |name: &str| authority.allows(Kind::Metrics, Action::Get, ALL_NAMESPACES, name);
        let groups = directory.groups().map(|group| (group.subject(), SubjectName::group(group.name()).as_target()));
        let teams = (!may_get("")).then(|| groups.filter(|(_, name)| may_get(name)).collect::<HashMap<_, _>>());
        let teams = teams.filter(|teams| !teams.is_empty());
        if teams.is_none() {
            authority.may(Kind::Metrics, Action::Get, ALL_NAMESPACES, "")?;
        }
        Ok(Monitor { admin: self, who, teams })
    }
}

impl<'a> Monitor<'a> {
    pub fn is_for_teams(&self) -> bool {
        self.teams.is_some()
    }

    /// `None` on a node that stands alone.
    pub fn cluster(&self) -> Option<wardmq_cluster::Figures> {
        self.admin.cluster_figures()
    }

    /// `None` for teams.
    pub fn engine(&self) -> Option<EngineMetrics> {
        let (admin, audit, broker) = (self.admin, self.admin.audit(), self.admin.broker());
        self.teams.is_none().then(|| EngineMetrics {
            logins: audit.count(names::LOGIN),
            refused_logins: audit.count(names::LOGIN_REFUSED),
            login_sources: admin.0.logins.get().map(|logins| logins.recheck_figures()).unwrap_or_default(),
            refusals: audit.count(names::REFUSED),
            would_be_refusals: audit.count(names::WOULD_REFUSE),
            activity: broker.activity(),
            alarms: broker.alarms(),
            store: broker.store().stats(),
        })
    }

    /// None for teams.
    pub fn namespaces(&self) -> Vec<NamespaceMetrics> {
        let (admin, broker) = (self.admin, self.admin.broker());
        let (directory, policy) = (admin.user_store().directory(), admin.access().policy());
        let all = policy.namespaces().filter(|_| self.teams.is_none()).map(|(name, settings)| {
            let (open, links) = (admin.amqp().connections(name), admin.links().list(name));
            NamespaceMetrics {
                name: name.to_owned(),
                connections: open.len(),
                channels: open.iter().map(|each| each.channel_count()).sum(),
                old_password_connections: open.iter().filter(|it| uses_old_password(&it.actor(), &directory)).count(),
                suspended_routes: broker.suspended_routes(name).len(),
                links: links.len(),
                links_down: links.iter().filter(|link| link.status.state.reason().is_some()).count(),
                limits: settings.limits,
                totals: broker.totals(name),
            }
        });
        all.collect()
    }

    pub fn tenants(&self) -> Vec<UsageView> {
        let is_shown =
            |it: &UsageView| self.teams.as_ref().is_none_or(|all| all.values().any(|team| *team == it.tenant));
        self.admin.all_usage(self.who).into_iter().filter(is_shown).collect()
    }

    pub fn links(&self, selection: &Selection) -> Result<Vec<ShownLink>> {
        let mut links = Visibility::of(self.admin, self.who).links(None)?;
        links.retain(|link| selection.has_namespace(&link.parameter.namespace));
        Ok(links)
    }

    /// Each queue is locked for a moment, when its turn comes.
    pub fn queues(&self, selection: &Selection) -> impl Iterator<Item = Observed<'a, QueueInfo>> {
        // An expression that gives up on a name must not hide its queue.
        let is_chosen = |name: &str| selection.queues.as_ref().is_none_or(|regex| regex.matches(name) != Some(false));
        self.observe(Kind::Queues, selection, move |broker, permit| {
            is_chosen(permit.target().name()).then(|| broker.queue_info(permit))?
        })
    }

    pub fn exchanges(&self, selection: &Selection) -> impl Iterator<Item = Observed<'a, ExchangeInfo>> {
        self.observe(Kind::Exchanges, selection, Broker::exchange_info)
    }

    fn observe<Info>(
        &self,
        kind: Kind,
        selection: &Selection,
        read: impl Fn(&Broker, &Visible) -> Option<Info>,
    ) -> impl Iterator<Item = Observed<'a, Info>> {
        let (access, broker, policy) = (self.admin.access(), self.admin.broker(), self.admin.access().policy());
        let names = policy.namespaces().map(|(name, _)| name).filter(|name| selection.has_namespace(name));
        let names: Vec<_> = names.map(String::from).collect();
        let permits =
            names.into_iter().flat_map(move |name| access.permit_each(self.who, broker.each_of_kind(kind, &name)));
        let name_if_chosen = move |owner: &SubjectId| {
            let (name, is_teams) = (policy.name_of(owner), self.teams.as_ref().is_none_or(|it| it.contains_key(owner)));
            let is_chosen = is_teams && (selection.owners.is_empty() || selection.owners.contains(&name));
            is_chosen.then(|| Arc::<str>::from(name.to_string()))
        };
        let mut owners = HashMap::new();
        permits.flatten().filter_map(move |permit| {
            let owner = permit.target().acl()?.owner().clone();
            let owner = owners.entry(owner).or_insert_with_key(&name_if_chosen).clone()?;
            Some(Observed { broker, owner, info: read(broker, &permit)?, permit })
        })
    }
}

impl Selection {
    pub fn has_namespace(&self, name: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|chosen| chosen == name)
    }
}

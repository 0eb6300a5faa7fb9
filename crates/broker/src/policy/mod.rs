//! Policies: limits and routes that are set by pattern, on those resources where one of their authors has the rights.
//!
//! Of the policies that match a resource and may govern it, the one with the highest priority does. That is decided
//! anew, under the topology's write lock, whenever rights or policies change.

mod room;
mod rules;

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wardmq_access::{Access, Action, Actor, Invalid, Kind, Regex, Resource, Target};
use wardmq_protocol::{Refusal, Table};

pub(crate) use self::room::{PolicyRoom, check_room};
pub use self::rules::FEDERATION_KEYS;
use self::rules::{Rules, STRATEGY, deduplication_of};
use crate::arguments::read_stored;
use crate::controls::{Authors, NamedRoute, Reach};
use crate::judge::Judge;
use crate::names::check_name;
use crate::queue::{Queue, QueueConfig, QueueType};
use crate::refuse;
use crate::resource::QueueOrExchange;

/// Which resources a policy is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApplyTo {
    /// Queues and exchanges.
    #[default]
    All,
    /// Queues of any type, streams included.
    Queues,
    /// Classic queues.
    ClassicQueues,
    /// Quorum queues.
    QuorumQueues,
    /// Streams.
    Streams,
    /// Exchanges.
    Exchanges,
}

/// A policy as it is given. Start from [`PolicySpec::default`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PolicySpec {
    /// Unique in its namespace.
    pub name: String,
    /// A regular expression, not anchored.
    pub pattern: String,
    /// Which resources it is for.
    pub apply_to: ApplyTo,
    /// The higher wins.
    pub priority: i64,
    /// RabbitMQ's policy keys, such as `message-ttl`.
    pub definition: Table,
    /// Whether it is an operator policy, which caps the limits of queues on top of the policy that governs them.
    pub is_operator: bool,
}

/// A policy, and how far it reaches now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PolicyInfo {
    /// As it was given.
    pub spec: PolicySpec,
    /// Whose rights it acts with, the earliest first.
    pub authors: Vec<Actor>,
    /// On how many resources that match it is suspended, because no author holds the rights.
    pub suspended_on: usize,
}

pub(crate) struct ResourcePolicy {
    pub(crate) id: u64,
    pub(crate) namespace: Arc<str>,
    pub(crate) spec: PolicySpec,
    authors: Mutex<Authors>,
    pattern: Regex,
    rules: Rules,
}

impl ResourcePolicy {
    pub(crate) fn new(id: u64, namespace: &str, spec: PolicySpec, maker: &Actor) -> Result<Self, Refusal> {
        if spec.definition.is_empty() {
            return Err(refuse::precondition("a policy's definition must not be empty"));
        }
        spec.check_keys()?;
        let (pattern, rules) = (Regex::new(&spec.pattern), Rules::parse(&spec.definition, namespace, &spec.pattern));
        Self::with(id, namespace, spec, (pattern, rules), Authors::from_iter([maker.as_author()]))
    }

    pub(crate) fn stored(id: u64, namespace: &str, spec: PolicySpec, authors: Authors) -> Result<Self, Refusal> {
        let (pattern, itself) = (Regex::stored(&spec.pattern), Target::new(Kind::Policies, namespace, &spec.name));
        let parse = |definition: &Table| Rules::parse(definition, namespace, &spec.pattern);
        let rules = read_stored(&spec.definition, &[&[STRATEGY]], &itself, parse);
        Self::with(id, namespace, spec, (pattern, rules), authors)
    }

    fn with(
        id: u64,
        namespace: &str,
        spec: PolicySpec,
        (pattern, rules): (Result<Regex, Invalid>, Result<Rules, Refusal>),
        authors: Authors,
    ) -> Result<Self, Refusal> {
        check_name("a policy's name", &spec.name)?;
        let pattern = pattern.map_err(|why| refuse::precondition(format_args!("invalid pattern: {why}")))?;
        Ok(Self { id, namespace: namespace.into(), spec, authors: Mutex::new(authors), pattern, rules: rules? })
    }

    pub(crate) fn authors(&self) -> Authors {
        self.authors.lock().clone()
    }

    pub(crate) fn set_authors(&self, authors: Authors) {
        *self.authors.lock() = authors;
    }

    /// `None` if its pattern takes too long to tell.
    pub(crate) fn matches(&self, resource: &QueueOrExchange) -> Option<bool> {
        let known = resource.controls().policy.lock().known_match(self.id).filter(|_| !self.spec.is_operator);
        known.unwrap_or_else(|| self.match_anew(resource))
    }

    fn match_anew(&self, resource: &QueueOrExchange) -> Option<bool> {
        let is_for_it = match (self.spec.apply_to, resource) {
            (_, QueueOrExchange::Queue(queue)) if self.spec.passes_over(queue.declared.queue_type) => false,
            (ApplyTo::All, _)
            | (ApplyTo::Queues, QueueOrExchange::Queue(_))
            | (ApplyTo::Exchanges, QueueOrExchange::Exchange(_)) => true,
            (ApplyTo::ClassicQueues, QueueOrExchange::Queue(queue)) => queue.declared.queue_type == QueueType::Classic,
            (ApplyTo::QuorumQueues, QueueOrExchange::Queue(queue)) => queue.declared.is_quorum(),
            (ApplyTo::Streams, QueueOrExchange::Queue(queue)) => queue.declared.is_stream(),
            _ => false,
        };
        if is_for_it { self.pattern.matches(resource.name()) } else { Some(false) }
    }

    /// What an author must hold on the resource. Even with nothing to set there, it keeps lower policies off.
    pub(crate) fn needs(&self, resource: &QueueOrExchange) -> &[Action] {
        match resource {
            // Whoever may only read must not decide for all other readers.
            QueueOrExchange::Queue(queue) if queue.declared.is_stream() => &[Action::Purge],
            _ => self.needs_on(resource.kind()),
        }
    }

    fn needs_on(&self, kind: Kind) -> &[Action] {
        match kind {
            Kind::Queues if self.rules.queue_needs.is_empty() => &[Action::Purge],
            Kind::Queues => &self.rules.queue_needs,
            // Whoever may only subscribe must not decide what all others get.
            _ if self.rules.bears_on_deduplication() => &[Action::Bind, Action::Delete],
            _ => &[Action::Bind],
        }
    }

    /// Such a policy draws messages from other brokers with an administrator's credentials.
    pub(crate) fn federates(&self) -> bool {
        FEDERATION_KEYS.iter().any(|key| self.spec.definition.get(key).is_some())
    }

    pub(crate) fn may_govern(&self, judge: Judge, author: &Actor, resource: &QueueOrExchange) -> bool {
        (!self.federates() || judge.access.is_admin(author))
            && self.needs(resource).iter().all(|&action| judge.may_feed(author, action, resource, None) == Reach::All)
    }

    /// Over the whole namespace, with the resources that are yet to come.
    pub(crate) fn reach_of(&self, access: &Access, author: &Actor) -> Reach {
        let holds_all = |kind| {
            let mut needs = self.needs_on(kind).iter().chain(&[Action::Publish]);
            needs.all(|&action| access.holds_throughout(author, kind, action, &self.namespace))
        };
        match access.valid_until(author, std::time::SystemTime::UNIX_EPOCH) {
            Ok(_) => Reach::all_if(holds_all(Kind::Queues) && holds_all(Kind::Exchanges)),
            Err(_) => Reach::Nothing,
        }
    }

    pub(crate) fn route(&self, resource: &QueueOrExchange, authors: Authors) -> Option<NamedRoute> {
        match resource {
            QueueOrExchange::Queue(queue) if queue.declared.is_stream() => None,
            QueueOrExchange::Queue(_) => self.rules.queue.dead_letter_route(authors),
            QueueOrExchange::Exchange(_) => Some(NamedRoute::new(authors, self.rules.alternate.clone()?, None)),
        }
    }

    /// Those of its authors who may govern the resource, if any may.
    pub(crate) fn governors(&self, access: &Access, resource: &QueueOrExchange) -> Option<Authors> {
        let governors: Authors = self
            .authors()
            .iter()
            .filter(|author| self.may_govern(Judge::now(access), author, resource))
            .cloned()
            .collect();
        governors.iter().next().is_some().then(|| governors.clone())
    }

    /// Those of its governors who could also have set each of the `lower` policies that it would keep from the resource.
    fn governors_above(&self, lower: &[Arc<Self>], access: &Access, resource: &QueueOrExchange) -> Option<Authors> {
        let may_displace = |author: &&Actor| {
            let is_lacking =
                |action: &Action| Judge::now(access).may_feed(author, *action, resource, None) != Reach::All;
            let lacking: Vec<_> = all_needs(resource.kind()).iter().copied().filter(is_lacking).collect();
            let is_beyond = |other: &Arc<Self>| {
                other.needs(resource).iter().any(|need| lacking.contains(need))
                    && other.matches(resource) != Some(false)
                    && other.governors(access, resource).is_some()
            };
            lacking.is_empty() || !lower.iter().any(is_beyond)
        };
        let governors: Authors = self.governors(access, resource)?.iter().filter(may_displace).cloned().collect();
        governors.iter().next().is_some().then(|| governors.clone())
    }

    pub(crate) fn info(&self, lower: &[Arc<Self>], access: &Access, resources: &[QueueOrExchange]) -> PolicyInfo {
        let is_suspended = |resource: &&QueueOrExchange| {
            self.matches(resource) == Some(true) && self.governors_above(lower, access, resource).is_none()
        };
        let suspended_on = resources.iter().filter(is_suspended).count();
        PolicyInfo { spec: self.spec.clone(), authors: self.authors().iter().cloned().collect(), suspended_on }
    }
}

fn all_needs(kind: Kind) -> &'static [Action] {
    if kind == Kind::Queues {
        &[Action::Purge, Action::Delete, Action::Consume]
    } else {
        &[Action::Bind, Action::Delete]
    }
}

/// The policies that may match a resource, in their order.
fn candidates<'a>(
    policies: &'a [Arc<ResourcePolicy>],
    resource: &QueueOrExchange,
) -> Vec<(&'a ResourcePolicy, Option<bool>)> {
    let outcomes = policies.iter().map(|policy| (&**policy, policy.matches(resource)));
    let hits: Vec<_> = outcomes.filter(|(_, matches)| *matches != Some(false)).collect();
    let tried_up_to = policies.iter().map(|policy| policy.id).max().unwrap_or(0);
    let by_id = hits.iter().map(|(policy, matches)| (policy.id, *matches)).collect();
    resource.controls().policy.lock().remember(tried_up_to, by_id);
    hits
}

/// The policy that governs a resource, with the authors who may let it. With none it is suspended there. It then gives
/// way only to one that sends messages on, so that none starts to drop them.
fn choose<'a>(
    access: &Access,
    policies: &'a [Arc<ResourcePolicy>],
    resource: &QueueOrExchange,
) -> Option<(&'a ResourcePolicy, Option<Authors>)> {
    let (incumbent, mut suspended) = (resource.policy(), None);
    for (policy, matches) in candidates(policies, resource) {
        let place = policies.iter().position(|it| it.id == policy.id).unwrap_or(0);
        match policy.governors_above(&policies[place + 1..], access, resource) {
            None if incumbent.as_deref() == Some(&policy.spec.name) => suspended = Some((policy, None)),
            None => {}
            // Where it cannot be told whether this one wins, none does.
            Some(_) if matches.is_none() => break,
            Some(governors) if suspended.is_some() && policy.route(resource, governors.clone()).is_none() => break,
            governors => return Some((policy, governors)),
        }
    }
    suspended
}

/// Brings one resource in line with `policies`, which are in order of priority. Returns whether another policy now
/// governs it, which has to be stored, and the limits that a queue is to take on.
pub(crate) fn apply(
    access: &Access,
    policies: &[Arc<ResourcePolicy>],
    operator_policies: &[Arc<ResourcePolicy>],
    resource: &QueueOrExchange,
) -> (bool, Option<Arc<QueueConfig>>) {
    let chosen = choose(access, policies, resource);
    let current = resource.controls().route.load_full();
    if current.as_ref().is_none_or(|route| route.policy.is_some()) {
        let route = chosen.as_ref().and_then(|(policy, governors)| {
            let route = policy.route(resource, governors.clone().unwrap_or_else(|| policy.authors()))?;
            Some(route.of_policy(&policy.spec.name, governors.is_some()))
        });
        if route.as_ref() != current.as_deref() {
            resource.controls().route.store(route.map(|route| Arc::new(route.replacing(current.as_deref()))));
        }
    }
    let in_force = chosen.as_ref().filter(|(_, governors)| governors.is_some()).map(|(policy, _)| *policy);
    let config = match resource {
        QueueOrExchange::Queue(queue) => {
            // A cap must not be escaped by a name that is hard to match. A repair suspends it by its author.
            let caps = |it: &&Arc<ResourcePolicy>| {
                it.matches(resource) != Some(false) && it.authors().iter().any(|author| access.is_admin(author))
            };
            new_config(queue, in_force, operator_policies.iter().find(caps).map(|policy| &**policy))
        }
        QueueOrExchange::Exchange(exchange) => {
            let deduplication = deduplication_of(exchange, in_force.map(|policy| &policy.rules));
            exchange.deduplicates.store(deduplication.is_some(), std::sync::atomic::Ordering::Relaxed);
            exchange.deduplication.store(deduplication);
            None
        }
    };
    let (name, mut state) = (chosen.map(|(policy, _)| policy.spec.name.as_str()), resource.controls().policy.lock());
    let has_changed = state.governed_by.as_deref() != name;
    if has_changed {
        state.governed_by = name.map(Arc::from);
    }
    (has_changed, config)
}

fn new_config(
    queue: &Queue,
    in_force: Option<&ResourcePolicy>,
    cap: Option<&ResourcePolicy>,
) -> Option<Arc<QueueConfig>> {
    let config = match in_force {
        Some(policy) => {
            let merged = policy.rules.merged_with(queue);
            Arc::new(QueueConfig { policy: Some(policy.spec.name.as_str().into()), ..merged })
        }
        None => Arc::clone(&queue.declared),
    };
    let config = cap.map_or(Arc::clone(&config), |cap| {
        let capped = cap.rules.capping(queue, in_force.map(|policy| &policy.rules), &config);
        Arc::new(QueueConfig { operator_policy: Some(cap.spec.name.as_str().into()), ..capped })
    });
    Some(config).filter(|config| **queue.config.load() != **config)
}

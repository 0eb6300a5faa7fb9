//! Policies: limits and routes that are set by pattern, on those resources where one of their authors has the rights.
//!
//! Of the policies that match a resource and may govern it, the one with the highest priority does. That is decided
//! anew, under the topology's write lock, whenever rights or policies change.

mod rules;

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wardmq_access::{Access, Action, Actor, Invalid, Kind, Regex, Resource};
use wardmq_protocol::{Refusal, Table};

use self::rules::Rules;
use crate::client::check_name;
use crate::core::Core;
use crate::queue::{Queue, QueueConfig};
use crate::refuse;
use crate::resource::Node;
use crate::route::{Authors, Judge, NamedRoute, Reach};

/// Every declare and every change of rights goes through all of a namespace's policies.
pub(crate) const MAX_POLICIES: usize = 1024;

/// Which resources a policy is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApplyTo {
    /// Queues and exchanges.
    #[default]
    All,
    /// Queues of either type.
    Queues,
    /// Queues not declared as quorum queues.
    ClassicQueues,
    /// Queues declared as quorum queues.
    QuorumQueues,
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

pub(crate) struct Policy {
    pub(crate) id: u64,
    pub(crate) namespace: Arc<str>,
    pub(crate) spec: PolicySpec,
    authors: Mutex<Authors>,
    pattern: Regex,
    rules: Rules,
}

/// What a queue or an exchange knows of its namespace's policies.
#[derive(Default)]
pub(crate) struct PolicyState {
    /// The policy that governs it, even if that is suspended.
    pub(crate) governed_by: Option<Arc<str>>,
    /// A match can be slow and never changes. Policies up to this id were tried, and only those in `hits` did not fail.
    tried_up_to: u64,
    hits: Vec<(u64, Option<bool>)>,
}

impl PolicyState {
    fn known_match(&self, policy: u64) -> Option<Option<bool>> {
        let hit = self.hits.iter().find(|(id, _)| *id == policy);
        (policy <= self.tried_up_to).then(|| hit.map_or(Some(false), |(_, matches)| *matches))
    }
}

impl Policy {
    pub(crate) fn new(id: u64, namespace: &str, spec: PolicySpec, maker: &Actor) -> Result<Self, Refusal> {
        let pattern = Regex::new(&spec.pattern);
        Self::with(id, namespace, spec, pattern, Authors::from_iter([maker.as_author()]))
    }

    pub(crate) fn stored(id: u64, namespace: &str, spec: PolicySpec, authors: Authors) -> Result<Self, Refusal> {
        let pattern = Regex::stored(&spec.pattern);
        Self::with(id, namespace, spec, pattern, authors)
    }

    fn with(
        id: u64,
        namespace: &str,
        spec: PolicySpec,
        pattern: Result<Regex, Invalid>,
        authors: Authors,
    ) -> Result<Self, Refusal> {
        check_name("a policy's name", &spec.name)?;
        let pattern = pattern.map_err(|why| refuse::precondition(format_args!("invalid pattern: {why}")))?;
        let rules = Rules::parse(&spec.definition, namespace, &spec.pattern)?;
        Ok(Self { id, namespace: namespace.into(), spec, authors: Mutex::new(authors), pattern, rules })
    }

    pub(crate) fn authors(&self) -> Authors {
        self.authors.lock().clone()
    }

    pub(crate) fn set_authors(&self, authors: Authors) {
        *self.authors.lock() = authors;
    }

    /// `None` if its pattern takes too long to tell.
    pub(crate) fn matches(&self, node: &Node) -> Option<bool> {
        let known = node.policy_cell().lock().known_match(self.id);
        known.unwrap_or_else(|| self.match_anew(node))
    }

    fn match_anew(&self, node: &Node) -> Option<bool> {
        let is_for_it = match (self.spec.apply_to, node) {
            (_, Node::Queue(queue)) if self.spec.passes_over(queue.declared.quorum) => false,
            (ApplyTo::All, _) | (ApplyTo::Queues, Node::Queue(_)) | (ApplyTo::Exchanges, Node::Exchange(_)) => true,
            (ApplyTo::ClassicQueues, Node::Queue(queue)) => !queue.declared.quorum,
            (ApplyTo::QuorumQueues, Node::Queue(queue)) => queue.declared.quorum,
            _ => false,
        };
        if is_for_it { self.pattern.matches(node.name()) } else { Some(false) }
    }

    /// What an author must hold on the resource. Even with nothing to set there, it keeps lower policies off.
    pub(crate) fn needs(&self, node: &Node) -> &[Action] {
        self.needs_on(node.kind())
    }

    fn needs_on(&self, kind: Kind) -> &[Action] {
        match kind {
            Kind::Queues if self.rules.queue_needs.is_empty() => &[Action::Purge],
            Kind::Queues => &self.rules.queue_needs,
            _ => &[Action::Bind],
        }
    }

    pub(crate) fn may_govern(&self, judge: Judge, author: &Actor, node: &Node) -> bool {
        self.needs(node).iter().all(|&action| judge.may_feed(author, action, node, None) == Reach::All)
    }

    /// Over the whole namespace, with the resources that are yet to come.
    pub(crate) fn reach_of(&self, access: &Access, author: &Actor) -> Reach {
        let holds_all = |kind| {
            let mut needs = self.needs_on(kind).iter().chain(&[Action::Publish]);
            needs.all(|&action| access.holds_throughout(author, kind, action, &self.namespace))
        };
        match access.standing(author, std::time::SystemTime::UNIX_EPOCH) {
            Ok(_) => Reach::all_if(holds_all(Kind::Queues) && holds_all(Kind::Exchanges)),
            Err(_) => Reach::Nothing,
        }
    }

    pub(crate) fn route(&self, node: &Node, authors: Authors) -> Option<NamedRoute> {
        match node {
            Node::Queue(_) => self.rules.queue.dead_letter_route(authors),
            Node::Exchange(_) => Some(NamedRoute::new(authors, self.rules.alternate.clone()?, None)),
        }
    }

    /// Those of its authors who may govern the resource, if any may.
    fn governors(&self, access: &Access, node: &Node) -> Option<Authors> {
        let governors: Authors =
            self.authors().iter().filter(|author| self.may_govern(Judge::now(access), author, node)).cloned().collect();
        governors.iter().next().is_some().then(|| governors.clone())
    }

    pub(crate) fn info(&self, access: &Access, nodes: &[Node]) -> PolicyInfo {
        let is_suspended = |node: &&Node| self.matches(node) == Some(true) && self.governors(access, node).is_none();
        let suspended_on = nodes.iter().filter(is_suspended).count();
        PolicyInfo { spec: self.spec.clone(), authors: self.authors().iter().cloned().collect(), suspended_on }
    }
}

/// The policies that may match a resource, in their order.
fn candidates<'a>(policies: &'a [Arc<Policy>], node: &Node) -> Vec<(&'a Policy, Option<bool>)> {
    let outcomes = policies.iter().map(|policy| (&**policy, policy.matches(node)));
    let hits: Vec<_> = outcomes.filter(|(_, matches)| *matches != Some(false)).collect();
    let mut state = node.policy_cell().lock();
    state.tried_up_to = policies.iter().map(|policy| policy.id).max().unwrap_or(0);
    state.hits = hits.iter().map(|(policy, matches)| (policy.id, *matches)).collect();
    hits
}

/// The policy that governs a resource, with the authors who may let it. With none it is suspended there. It then gives
/// way only to one that sends messages on, so that none starts to drop them.
fn choose<'a>(access: &Access, policies: &'a [Arc<Policy>], node: &Node) -> Option<(&'a Policy, Option<Authors>)> {
    let (incumbent, mut suspended) = (node.policy(), None);
    for (policy, matches) in candidates(policies, node) {
        match policy.governors(access, node) {
            None if incumbent.as_deref() == Some(&policy.spec.name) => suspended = Some((policy, None)),
            None => {}
            // Where it cannot be told whether this one wins, none does.
            Some(_) if matches.is_none() => break,
            Some(governors) if suspended.is_some() && policy.route(node, governors.clone()).is_none() => break,
            governors => return Some((policy, governors)),
        }
    }
    suspended
}

/// Brings one resource in line with `policies`, which are in order of priority. Returns whether another policy now
/// governs it, which has to be stored.
pub(crate) fn apply(core: &Core, policies: &[Arc<Policy>], node: &Node) -> bool {
    let chosen = choose(&core.access, policies, node);
    let current = node.named_route().load_full();
    if current.as_ref().is_none_or(|route| route.policy.is_some()) {
        let route = chosen.as_ref().and_then(|(policy, governors)| {
            let route = policy.route(node, governors.clone().unwrap_or_else(|| policy.authors()))?;
            Some(route.of_policy(&policy.spec.name, governors.is_some()))
        });
        if route.as_ref() != current.as_deref() {
            node.named_route().store(route.map(|route| Arc::new(route.replacing(current.as_deref()))));
        }
    }
    if let Node::Queue(queue) = node {
        configure(core, queue, chosen.as_ref().filter(|(_, governors)| governors.is_some()).map(|(policy, _)| *policy));
    }
    let (name, mut state) = (chosen.map(|(policy, _)| policy.spec.name.as_str()), node.policy_cell().lock());
    let has_changed = state.governed_by.as_deref() != name;
    if has_changed {
        state.governed_by = name.map(Arc::from);
    }
    has_changed
}

fn configure(core: &Core, queue: &Arc<Queue>, in_force: Option<&Policy>) {
    let config = match in_force {
        Some(policy) => {
            let merged = policy.rules.merged_with(&queue.declared, &queue.spec.arguments);
            Arc::new(QueueConfig { policy: Some(policy.spec.name.as_str().into()), ..merged })
        }
        None => Arc::clone(&queue.declared),
    };
    if **queue.config.load() != *config {
        queue.lock(core, core.clock.now()).reconfigure(config);
    }
}

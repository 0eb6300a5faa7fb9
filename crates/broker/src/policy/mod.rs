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

/// The policy that governs a resource, with the authors who may let it. With none it is suspended there, and keeps
/// its place: dead letters then wait, and no lower policy starts to drop messages.
fn choose<'a>(access: &Access, policies: &'a [Arc<Policy>], node: &Node) -> Option<(&'a Policy, Option<Authors>)> {
    let incumbent = node.policy();
    for policy in policies {
        let matches = policy.matches(node);
        if matches == Some(false) {
            continue;
        }
        let governors = policy.governors(access, node);
        if governors.is_some() || incumbent.as_deref() == Some(&policy.spec.name) {
            // Where it cannot be told whether this one wins, none does.
            return matches.map(|_| (&**policy, governors));
        }
    }
    None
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
    let (name, mut governed_by) = (chosen.map(|(policy, _)| policy.spec.name.as_str()), node.policy_cell().lock());
    let has_changed = governed_by.as_deref() != name;
    if has_changed {
        *governed_by = name.map(Arc::from);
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

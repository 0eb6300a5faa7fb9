//! Policies: limits and routes that are set by pattern, on those resources where their author has the rights.
//!
//! Of the policies that match a resource, the one with the highest priority whose author has the rights is in force.
//! That is decided anew, under the topology's write lock, whenever rights or policies change.

mod rules;

use std::sync::Arc;

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use wardmq_access::{Access, Action, Actor, Resource, SubjectId, op};
use wardmq_protocol::{Refusal, Table};

use self::rules::Rules;
use crate::client::check_name;
use crate::core::Core;
use crate::queue::{Queue, QueueConfig};
use crate::resource::Node;
use crate::standing::NamedRoute;
use crate::topology::Edit;
use crate::{refuse, succession};

/// Every declare and every change of rights goes through all of a namespace's policies.
pub(crate) const MAX_POLICIES: usize = 1024;
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 1 << 20;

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
    /// Whose rights it acts with.
    pub author: Actor,
    /// On how many resources that match it is suspended, because its author lacks the rights.
    pub suspended_on: usize,
}

pub(crate) struct Policy {
    pub(crate) id: u64,
    pub(crate) spec: PolicySpec,
    pub(crate) author: Actor,
    pattern: Regex,
    rules: Rules,
}

impl Policy {
    pub(crate) fn new(id: u64, namespace: &str, spec: PolicySpec, author: Actor) -> Result<Self, Refusal> {
        check_name("a policy's name", &spec.name)?;
        if spec.pattern.len() > MAX_PATTERN_BYTES {
            return Err(refuse::precondition(format_args!("a policy's pattern has at most {MAX_PATTERN_BYTES} bytes")));
        }
        let pattern = RegexBuilder::new(&spec.pattern).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
            let why = error.to_string();
            refuse::precondition(format_args!("invalid pattern: {}", why.lines().last().unwrap_or_default()))
        })?;
        let rules = Rules::parse(&spec.definition, namespace, &spec.pattern)?;
        Ok(Self { id, spec, author, pattern, rules })
    }

    fn matches(&self, node: &Node) -> bool {
        let is_for_it = match (self.spec.apply_to, node) {
            (ApplyTo::All, _) | (ApplyTo::Queues, Node::Queue(_)) | (ApplyTo::Exchanges, Node::Exchange(_)) => true,
            (ApplyTo::ClassicQueues, Node::Queue(queue)) => !queue.declared.quorum,
            (ApplyTo::QuorumQueues, Node::Queue(queue)) => queue.declared.quorum,
            _ => false,
        };
        is_for_it && self.pattern.is_match(node.name())
    }

    /// What its author must hold on the resource. With nothing to set there, it takes no part.
    fn needs(&self, node: &Node) -> &[Action] {
        match node {
            Node::Queue(_) => &self.rules.queue_needs,
            Node::Exchange(_) if self.rules.alternate.is_some() => &[Action::Bind],
            Node::Exchange(_) => &[],
        }
    }

    pub(crate) fn bears_on(&self, node: &Node) -> bool {
        !self.needs(node).is_empty() && self.matches(node)
    }

    fn is_entitled(&self, access: &Access, node: &Node) -> bool {
        self.needs(node).iter().all(|action| match action {
            Action::Purge => access.check_quietly::<op::Purge, _>(&self.author, node).is_ok(),
            Action::Delete => access.check_quietly::<op::Delete, _>(&self.author, node).is_ok(),
            Action::Consume => access.check_quietly::<op::Consume, _>(&self.author, node).is_ok(),
            // An alternate exchange gets messages of every key.
            Action::Bind => {
                access.check_quietly::<op::Bind, _>(&self.author, node).is_ok_and(|permit| permit.any_key())
            }
            _ => false,
        })
    }

    fn route(&self, node: &Node, entitled: bool) -> Option<NamedRoute> {
        let route = match node {
            Node::Queue(_) => self.rules.queue.dead_letter_route(self.author.clone())?,
            Node::Exchange(_) => NamedRoute::new(self.author.clone(), self.rules.alternate.clone()?, None),
        };
        Some(route.of_policy(&self.spec.name, entitled))
    }

    pub(crate) fn info(&self, access: &Access, nodes: &[Node]) -> PolicyInfo {
        let suspended_on = nodes.iter().filter(|node| self.bears_on(node) && !self.is_entitled(access, node)).count();
        PolicyInfo { spec: self.spec.clone(), author: self.author.clone(), suspended_on }
    }
}

/// Brings one resource in line with `policies`, which are in order of priority. Returns whether its route now
/// comes from another policy, which has to be stored.
pub(crate) fn apply(core: &Core, policies: &[Policy], node: &Node) -> bool {
    let routed_by = node.route_policy();
    let (mut in_force, mut suspended_route) = (None, None);
    for policy in policies.iter().filter(|policy| policy.bears_on(node)) {
        if policy.is_entitled(&core.access, node) {
            in_force = Some(policy);
            break;
        }
        // A route that was in force stays, suspended, so that dead letters wait instead of being dropped.
        if routed_by.as_deref() == Some(&policy.spec.name) {
            suspended_route = policy.route(node, false);
        }
    }

    let current = node.named_route().load_full();
    if current.as_ref().is_none_or(|route| route.policy.is_some()) {
        let route = in_force.and_then(|policy| policy.route(node, true)).or(suspended_route);
        if route.as_ref() != current.as_deref() {
            node.named_route().store(route.map(|route| Arc::new(route.replacing(current.as_deref()))));
        }
    }
    if let Node::Queue(queue) = node {
        configure(core, queue, in_force);
    }
    node.route_policy() != routed_by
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

/// Gives `heir` the policies of `gone`, pinned to the resources and targets that they reach now.
pub(crate) fn bequeath(edit: &mut Edit, gone: &SubjectId, heir: &SubjectId) {
    let core = edit.core;
    let nodes: Vec<Node> = edit.nodes().collect();
    let mut inherited = Vec::new();
    for policy in edit.policies().iter().filter(|policy| policy.author.subject() == Some(gone)) {
        let reached: Vec<&Node> =
            nodes.iter().filter(|node| policy.bears_on(node) && policy.is_entitled(&core.access, node)).collect();
        let of_each_kind =
            [true, false].map(|queue| reached.iter().find(|node| matches!(node, Node::Queue(_)) == queue));
        let routes = of_each_kind.into_iter().flatten().filter_map(|node| policy.route(node, true));
        let targets: Vec<Node> = routes.flat_map(|route| route.reachable(core, edit)).collect();
        let on_sources =
            reached.iter().flat_map(|&node| policy.needs(node).iter().map(|&action| (action, node.clone())));
        let reach: Vec<_> = on_sources.chain(targets.into_iter().map(|target| (Action::Publish, target))).collect();
        if !reach.is_empty() {
            inherited.push((policy.spec.clone(), policy.author.clone(), reach));
        }
    }
    for (spec, author, reach) in inherited {
        let author = succession::pin(edit, &author, heir, &reach);
        // It was valid before and replaces itself, so it cannot be refused.
        _ = edit.set_policy(spec, author);
    }
}

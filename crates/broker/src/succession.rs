//! How a standing route gets another author: an heir inherits it, or someone who declares it again adopts it.

use std::sync::Arc;

use wardmq_access::{Acl, Action, Actor, Resource, SubjectId};

use crate::core::Core;
use crate::resource::Node;
use crate::standing::{NamedRoute, named_routes};
use crate::topology::{Edit, Topology};

/// Gives `heir` the live routes of `gone`, pinned to what they reach now. Suspended ones stay suspended.
pub(crate) fn bequeath(edit: &mut Edit, gone: &SubjectId, heir: &SubjectId) {
    let core = edit.core;
    let theirs = |author: &Actor| author.subject() == Some(gone);
    let bindings: Vec<_> =
        edit.bindings().filter(|binding| theirs(&binding.author()) && binding.is_live(core)).cloned().collect();
    for binding in bindings {
        // A binding goes with either of its ends, so they need no marks.
        edit.change_author(&binding, core.access.pin(&binding.author(), heir.clone(), &binding.needs()));
    }
    let declared: Vec<_> = named_routes(edit)
        .filter(|(source, route)| route.policy.is_none() && theirs(&route.author) && route.is_live(core, edit, source))
        .collect();
    for (source, route) in declared {
        let on_source = if matches!(source, Node::Queue(_)) { Action::Consume } else { Action::Bind };
        let targets = route.reachable(core, edit).into_iter().map(|target| (Action::Publish, target));
        let reach: Vec<_> = targets.chain([(on_source, source.clone())]).collect();
        let author = pin(edit, &route.author, heir, &reach);
        replace(edit, &source, route.by(author));
    }
}

/// The author of a route that finds its ends by name, pinned to these very resources and to no later ones.
pub(crate) fn pin(edit: &mut Edit, old: &Actor, heir: &SubjectId, reach: &[(Action, Node)]) -> Actor {
    for (_, node) in reach {
        let mut acl = Acl::clone(&node.acl_cell().load());
        // Ids will not do: that of a deleted resource can be used again after a restart.
        if acl.mark_once(getrandom::u64().unwrap_or_else(|_| edit.core.clock.now())) {
            edit.set_acl(node, acl);
        }
    }
    let reach: Vec<(Action, &dyn Resource)> = reach.iter().map(|(action, node)| (*action, node as _)).collect();
    edit.core.access.pin(old, heir.clone(), &reach)
}

/// The declared route of `source` with `actor` as its author, if it is suspended and would then be live.
pub(crate) fn adoption(core: &Core, topology: &Topology, source: &Node, actor: &Actor) -> Option<NamedRoute> {
    let route = source.named_route().load_full().filter(|route| route.policy.is_none())?;
    let is_in_order = match route.author.is_pinned() {
        // Its target, once gone, can never come back for it.
        true => route.may_be_open(core, topology, source) && !has_waiting_letters(core, source),
        false => route.is_live(core, topology, source),
    };
    (!is_in_order).then(|| route.by(actor.as_author())).filter(|adopted| adopted.is_live(core, topology, source))
}

/// The only sign that a route without a key of its own has lost one of the queues that it was pinned to.
fn has_waiting_letters(core: &Core, source: &Node) -> bool {
    matches!(source, Node::Queue(queue) if queue.lock(core, 0).outbox().waiting() > 0)
}

pub(crate) fn replace(edit: &mut Edit, source: &Node, route: NamedRoute) {
    source.named_route().store(Some(Arc::new(route)));
    edit.store_node(source);
    edit.recheck_rights();
}

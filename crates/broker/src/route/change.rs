//! What a change of rights does to routes: which it hands to an heir, and which it suspends.

use std::sync::Arc;

use wardmq_access::{Access, Acl, Actor, Policy as Rights, Resource, SubjectId};

use super::{Authors, Judge, Reach, Route, RouteInfo};
use crate::core::Core;
use crate::namespace::Namespace;
use crate::resource::{Node, ResourceRef};
use crate::topology::{Edit, Topology};

/// How many routes are looked at in one hold of the topology's lock.
const JUDGED_AT_ONCE: usize = 256;

/// A user or a group whose routes go on without it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Departure {
    /// Who goes.
    pub subject: SubjectId,
    /// Who takes over.
    pub heir: SubjectId,
    /// The namespace that it leaves, keeping what it owns. `None` if it is deleted.
    pub namespace: Option<String>,
}

/// A change of rights that has not been made yet.
#[derive(Clone, Copy, Debug)]
pub struct RightsChange<'a> {
    /// Users, groups and scopes as it leaves them.
    pub rights: &'a Rights,
    /// Whose routes it hands over.
    pub departures: &'a [Departure],
    /// The resource whose owner or grants it changes, and what they become.
    pub acl: Option<(&'a ResourceRef, &'a Acl)>,
}

impl RightsChange<'_> {
    /// What it makes of a list, if it touches that.
    pub(crate) fn edit(&self, acl: &Acl) -> Option<Acl> {
        let mut deletions = self.departures.iter().filter(|departure| departure.namespace.is_none()).peekable();
        deletions.peek()?;
        let mut acl = acl.clone();
        deletions.fold(false, |changed, gone| acl.forget(&gone.subject, &gone.heir) | changed).then_some(acl)
    }

    fn acl_of(&self, node: &Node) -> Option<Acl> {
        match self.acl {
            Some((resource, acl)) if resource.is(node) => Some(acl.clone()),
            _ => self.edit(&node.acl_cell().load()),
        }
    }
}

/// The rights in one namespace on both sides of a change.
struct Sides<'a> {
    change: RightsChange<'a>,
    namespace: &'a str,
    before: Judge<'a>,
    after: Judge<'a>,
}

impl Sides<'_> {
    fn with<T>(access: &Access, change: RightsChange, namespace: &str, work: impl FnOnce(&Sides) -> T) -> T {
        let (supposed, acl_of) = (access.supposing(change.rights.clone()), |node: &Node| change.acl_of(node));
        work(&Sides { change, namespace, before: Judge::now(access), after: Judge::supposing(&supposed, &acl_of) })
    }

    fn departure_of(&self, author: &Actor) -> Option<&Departure> {
        let is_from_here =
            |departure: &Departure| departure.namespace.as_deref().is_none_or(|name| name == self.namespace);
        self.change.departures.iter().find(|each| Some(&each.subject) == author.subject() && is_from_here(each))
    }

    /// The route's authors after the change, or `None` if none of them departs. `mark` is told of each resource that
    /// an heir is about to be pinned to.
    fn authors_after(&self, topology: &Topology, route: &Route, mark: &mut dyn FnMut(&Node)) -> Option<Authors> {
        let authors = route.authors();
        authors.iter().find_map(|author| self.departure_of(author))?;
        let reach_after = |author: &Actor| route.reach_of(self.after, topology, author);
        let is_covered = authors.reach(reach_after) == Reach::All;
        let mut after = Vec::new();
        for author in authors.iter() {
            let departure = self.departure_of(author);
            let is_deleted = departure.is_some_and(|departure| departure.namespace.is_none());
            let is_needed = !is_covered && route.reach_of(self.before, topology, author) != Reach::Nothing;
            if !is_deleted || !(is_covered || is_needed) {
                after.push(author.clone());
            }
            let Some(Departure { subject, heir, .. }) = departure.filter(|_| is_needed) else { continue };
            let rights = route.rights_used(self.before, topology, author);
            // A binding goes with either of its ends, so they need no marks.
            if !matches!(route, Route::Binding(_)) {
                rights.iter().for_each(|(_, node)| mark(node));
            }
            let rights: Vec<_> = rights.iter().map(|(action, node)| (*action, node as &dyn Resource)).collect();
            let heir = self.before.access.pin(author, heir.clone(), self.namespace, &rights);
            let heir = if is_deleted { heir } else { heir.standing_in_for(subject.clone()) };
            after.extend(Some(heir).filter(|heir| authors.iter().all(|known| known != heir)));
        }
        Some(Authors::from_iter(after)).filter(|after| *after != authors)
    }
}

/// Gives heirs the live routes that would stop without those who depart. Call it while these still have their rights.
pub(crate) fn hand_over(edit: &mut Edit, namespace: &str, change: RightsChange) {
    let core = edit.core;
    Sides::with(&core.access, change, namespace, |sides| {
        for route in Route::all_in(edit).collect::<Vec<_>>() {
            let mut marked = Vec::new();
            let mut mark = |node: &Node| {
                let mut acl = Acl::clone(&node.acl_cell().load());
                // Ids will not do: that of a deleted resource can be used again after a restart.
                if acl.mark_once(getrandom::u64().unwrap_or_else(|_| core.clock.now())) {
                    node.acl_cell().store(Arc::new(acl));
                    marked.push(node.clone());
                }
            };
            if let Some(authors) = sides.authors_after(edit, &route, &mut mark) {
                edit.set_authors(&route, authors);
            }
            marked.iter().for_each(|node| edit.store_node(node));
        }
    });
}

/// The routes that are live now and would not be after the change, and those that it leaves suspended for good by
/// deleting their author.
pub(crate) fn would_suspend(core: &Core, namespace: &Namespace, change: RightsChange) -> Vec<RouteInfo> {
    let routes: Vec<_> = Route::all_in(&namespace.read()).collect();
    Sides::with(&core.access, change, &namespace.name, |sides| {
        let mut cut = Vec::new();
        for routes in routes.chunks(JUDGED_AT_ONCE) {
            let topology = namespace.read();
            routes.iter().for_each(|route| sides.find_cuts(core, &topology, route, &mut cut));
        }
        let is_deleted = |author: &Actor| sides.departure_of(author).is_some_and(|gone| gone.namespace.is_none());
        cut.retain(|route| route.is_live() || route.authors.iter().any(is_deleted));
        cut.iter_mut().for_each(|route| route.reach = Reach::Nothing);
        cut
    })
}

impl Sides<'_> {
    fn find_cuts(&self, core: &Core, topology: &Topology, route: &Route, cut: &mut Vec<RouteInfo>) {
        let authors = self.authors_after(topology, route, &mut |_| {}).unwrap_or_else(|| route.authors());
        let is_dead = || authors.iter().all(|author| route.reach_of(self.after, topology, author) == Reach::Nothing);
        match route {
            Route::Binding(binding) if is_dead() => cut.push(binding.info(core)),
            Route::Declared(source, named) if is_dead() => cut.push(named.info(core, topology, source)),
            Route::Policy(policy) => {
                for node in topology.nodes().filter(|node| node.policy().as_deref() == Some(&policy.spec.name)) {
                    let governing: Vec<_> =
                        authors.iter().filter(|author| policy.may_govern(self.after, author, &node)).collect();
                    match node.named_route().load().as_deref().filter(|named| named.policy == node.policy()) {
                        Some(named) => {
                            let is_out =
                                |author: &&Actor| named.reach_of(self.after, topology, &node, author) == Reach::Nothing;
                            cut.extend(governing.iter().all(is_out).then(|| named.info(core, topology, &node)));
                        }
                        None => cut.extend(governing.is_empty().then(|| RouteInfo::of_policy(core, policy, &node))),
                    }
                }
            }
            _ => {}
        }
    }
}

//! What a change of rights does to routes: which it hands to an heir, and which it suspends.

use foldhash::HashMap;
use wardmq_access::{Access, Acl, Actor, Policy, Resource, SubjectId};

use super::Route;
use crate::controls::{Authors, Reach};
use crate::judge::Judge;
use crate::namespace::Namespace;
use crate::observer::RouteInfo;
use crate::resource::{QueueOrExchange, ResourceRef};
use crate::services::Services;
use crate::topology::Topology;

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
    pub rights: &'a Policy,
    /// Whose routes it hands over.
    pub departures: &'a [Departure],
    /// The resources whose owner or grants it changes, and what they become.
    pub acls: &'a [(ResourceRef, Acl)],
    /// Which routes go on with the new owners of those.
    pub routes: KeptRoutes,
}

/// Which live routes a transfer keeps going, whoever made them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeptRoutes {
    /// Each goes on only if one of its authors still holds the rights.
    None,
    /// The new owner becomes an author of the bindings that have both ends among what it gets.
    InnerBindings,
    /// Also of the other such routes. They go by name and can come to lead elsewhere, so this takes its consent.
    Inner,
    /// Besides, `admins` stay an author of those that lead into what they give away.
    InnerAndAdmins,
}

impl<'a> RightsChange<'a> {
    /// One that touches only users, groups and scopes.
    pub fn to(rights: &'a Policy) -> Self {
        Self { rights, departures: &[], acls: &[], routes: KeptRoutes::None }
    }

    /// What its deletions make of a resource's list, if they touch that. `before` is the policy in force.
    pub(crate) fn edit(&self, before: &Policy, resource: &dyn Resource) -> Option<Acl> {
        let mut deletions = self.departures.iter().filter(|departure| departure.namespace.is_none()).peekable();
        deletions.peek()?;
        let mut acl = Acl::clone(&*resource.acl()?);
        if deletions.clone().any(|gone| gone.subject == *acl.owner()) {
            before.spell_out_pattern_grants(resource, &mut acl);
        }
        deletions.fold(false, |changed, gone| acl.forget(&gone.subject, &gone.heir) | changed).then_some(acl)
    }
}

/// The rights in one namespace on both sides of a change.
struct Sides<'a> {
    change: RightsChange<'a>,
    /// The change's lists, by the id of their resource.
    acls: &'a HashMap<u64, &'a Acl>,
    namespace: &'a str,
    before: Judge<'a>,
    after: Judge<'a>,
}

impl Sides<'_> {
    fn with<T>(access: &Access, change: RightsChange, namespace: &str, work: impl FnOnce(&Sides) -> T) -> T {
        let (before, supposed) = (access.policy(), access.supposing(change.rights.clone()));
        let acls = change.acls.iter().filter_map(|(resource, acl)| Some((resource.existing()?.id(), acl)));
        let acls: &HashMap<_, _> = &acls.collect();
        let acl_of = |resource: &QueueOrExchange| match acls.get(&resource.id()) {
            Some(acl) => Some(Acl::clone(acl)),
            None => change.edit(&before, &**resource),
        };
        work(&Sides {
            change,
            acls,
            namespace,
            before: Judge::now(access),
            after: Judge::supposing(&supposed, &acl_of),
        })
    }

    /// The route's authors once its ends have changed hands, or `None` if they stay as they are.
    fn authors_after_transfer(&self, topology: &Topology, route: &Route) -> Option<Authors> {
        let (source, destination) = route.ends(topology)?;
        let (owner, authors) = (self.acls.get(&destination.id())?.owner(), route.authors());
        let reach_before = |author: &Actor| route.reach_of(self.before, topology, author);
        let is_kept = self.change.routes != KeptRoutes::InnerBindings || matches!(route, Route::Binding(_));
        if is_kept && self.acls.contains_key(&source.id()) && authors.reach(reach_before) == Reach::All {
            let owner = self.before.access.owner_as_author(owner);
            return authors.joined_by(&[owner], |author| route.reach_of(self.after, topology, author));
        }
        let lasting = |author: &Actor| {
            let stays = self.change.routes == KeptRoutes::InnerAndAdmins && reach_before(author) != Reach::Nothing;
            author.admins_for_everyone().filter(|_| stays).unwrap_or_else(|| author.clone())
        };
        Some(authors.iter().map(lasting).collect()).filter(|after| *after != authors)
    }

    fn departure_of(&self, author: &Actor) -> Option<&Departure> {
        let is_from_here =
            |departure: &Departure| departure.namespace.as_deref().is_none_or(|name| name == self.namespace);
        self.change.departures.iter().find(|each| Some(&each.subject) == author.subject() && is_from_here(each))
    }

    /// The route's authors after the change, or `None` if they stay as they are. `mark` is told of each resource that
    /// an heir is about to be pinned to.
    fn authors_after(
        &self,
        topology: &Topology,
        route: &Route,
        mark: &mut dyn FnMut(&QueueOrExchange),
    ) -> Option<Authors> {
        if self.change.routes != KeptRoutes::None {
            return self.authors_after_transfer(topology, route);
        }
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
                rights.iter().for_each(|(_, resource)| mark(resource));
            }
            let rights: Vec<_> = rights.iter().map(|(action, resource)| (*action, resource as &dyn Resource)).collect();
            let heir = self.before.access.pin(author, heir.clone(), self.namespace, &rights);
            let heir = if is_deleted { heir } else { heir.in_place_of(subject.clone()) };
            after.extend(Some(heir).filter(|heir| authors.iter().all(|known| known != heir)));
        }
        Some(Authors::from_iter(after)).filter(|after| *after != authors)
    }

    /// Where none of the route's authors holds the rights after the change. A policy is judged on each resource.
    fn cuts(&self, services: &Services, topology: &Topology, revision: u64, route: &Route) -> Vec<RouteInfo> {
        let authors = self.authors_after(topology, route, &mut |_| {}).unwrap_or_else(|| route.authors());
        let is_dead = || authors.iter().all(|author| route.reach_of(self.after, topology, author) == Reach::Nothing);
        let policy = match route {
            Route::Binding(binding) if is_dead() => return vec![binding.info(&services.access, revision)],
            Route::Declared(source, named) if is_dead() => return vec![named.info(services, topology, source)],
            Route::Parameter(shovel) if is_dead() => return Vec::from_iter(shovel.info(&services.access, topology)),
            Route::Policy(policy) => policy,
            _ => return Vec::new(),
        };
        let cut_on = |resource: QueueOrExchange| {
            let mut governing = authors.iter().filter(|author| policy.may_govern(self.after, author, &resource));
            let Some(named) = resource.controls().route.load_full().filter(|named| named.policy == resource.policy())
            else {
                return governing.next().is_none().then(|| RouteInfo::of_policy(&services.access, policy, &resource));
            };
            let is_out = |author| named.reach_of(self.after, topology, &resource, author) == Reach::Nothing;
            governing.all(is_out).then(|| named.info(services, topology, &resource))
        };
        let governed = topology.resources().filter(|resource| resource.policy().as_deref() == Some(&policy.spec.name));
        governed.filter_map(cut_on).collect()
    }
}

/// The new authors of the routes that would stop without those who depart. Call it while these still have their
/// rights. `mark` has to make a resource tell itself from later ones of its name.
pub(crate) fn handovers(
    access: &Access,
    topology: &Topology,
    change: RightsChange,
    mut mark: impl FnMut(&QueueOrExchange),
) -> Vec<(Route, Authors)> {
    Sides::with(access, change, &topology.namespace, |sides| {
        let handover = |route| sides.authors_after(topology, &route, &mut mark).map(|authors| (route, authors));
        Route::all_in(topology).filter_map(handover).collect()
    })
}

/// The routes that are live now and would not be after the change, and those that it leaves suspended for good by
/// deleting their author.
pub(crate) fn would_suspend(services: &Services, namespace: &Namespace, change: RightsChange) -> Vec<RouteInfo> {
    let routes: Vec<_> = Route::all_in(&namespace.read()).collect();
    Sides::with(&services.access, change, &namespace.name, |sides| {
        let mut cut = Vec::new();
        for routes in routes.chunks(JUDGED_AT_ONCE) {
            let topology = namespace.read();
            cut.extend(routes.iter().flat_map(|route| sides.cuts(services, &topology, namespace.revision(), route)));
        }
        let is_deleted = |author: &Actor| sides.departure_of(author).is_some_and(|gone| gone.namespace.is_none());
        cut.retain(|route| route.is_live() || route.authors.iter().any(is_deleted));
        cut.iter_mut().for_each(|route| route.reach = Reach::Nothing);
        cut
    })
}

//! The routes around one queue or exchange: what feeds it, and where its messages go from there.

use std::collections::{BTreeMap, HashSet, VecDeque};

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{Actor, Kind, Resource, op};
use wardmq_broker::{ResourceRef, RouteInfo};

use crate::error::Result;
use crate::routes::{RouteView, end_name};
use crate::service::Admin;
use crate::table::{self, Object};

/// In each direction.
const MAX_ROUTES: usize = 200;

#[derive(Serialize, ToSchema)]
pub struct FlowView {
    /// The routes that lead to it.
    incoming: Vec<FlowRoute>,
    /// Those that lead from it, and on from each queue or exchange that the caller may inspect. The nearest come first.
    outgoing: Vec<FlowRoute>,
    /// The owners of the ends that the caller may inspect, by `queue:NAME` or `exchange:NAME`.
    owners: BTreeMap<String, String>,
    /// False if there are more than 200 in one direction.
    complete: bool,
}

#[derive(Serialize, ToSchema)]
struct FlowRoute {
    #[serde(flatten)]
    route: RouteView,
    /// Of a binding.
    arguments: Object,
    /// The destination's, which for a shovel can be another.
    destination_namespace: String,
}

impl Admin {
    /// `filter` keeps, of its own routes, those with that text in their key or in the name of their other end.
    pub fn flow(&self, who: &Actor, start: &ResourceRef, filter: &str) -> Result<FlowView> {
        self.point_out_missing(who, start.namespace())?;
        self.access().check::<op::Get, _>(who, start)?;
        let (broker, namespace, filter) = (self.broker(), start.namespace(), filter.trim().to_lowercase());
        let shovels = broker.shovel_routes(namespace);
        let is_same = |a: &ResourceRef, b: &ResourceRef| {
            (a.kind(), a.namespace(), a.name()) == (b.kind(), b.namespace(), b.name())
        };
        let is_wanted = |route: &RouteInfo, end: &ResourceRef| {
            [end.name(), route.key.as_deref().unwrap_or_default()].iter().any(|it| it.to_lowercase().contains(&filter))
        };

        let incoming = broker.bindings_to(start.kind(), namespace, start.name()).into_iter();
        let incoming = incoming
            .chain(broker.named_routes_to(start))
            .chain(shovels.iter().filter(|shovel| is_same(&shovel.target, start)).cloned());
        let incoming: Vec<_> = incoming.filter(|route| is_wanted(route, &route.source)).take(MAX_ROUTES + 1).collect();

        let (mut outgoing, mut waiting) = (Vec::new(), VecDeque::from([start.clone()]));
        let mut visited = HashSet::from([end_name(start)]);
        while let Some(from) = waiting.pop_front().filter(|_| outgoing.len() <= MAX_ROUTES) {
            let bindings = (from.kind() == Kind::Exchanges).then(|| broker.bindings_from(namespace, from.name()));
            let routes = broker.named_route_from(&from).into_iter();
            let routes = routes
                .chain(shovels.iter().filter(|shovel| is_same(&shovel.source, &from)).cloned())
                .chain(bindings.into_iter().flatten().flatten())
                .filter(|route| !is_same(&from, start) || is_wanted(route, &route.target));
            for route in routes.take(MAX_ROUTES + 1 - outgoing.len()) {
                let to = &route.target;
                if to.namespace() == namespace && self.may_get(who, to) && visited.insert(end_name(to)) {
                    waiting.push_back(to.clone());
                }
                outgoing.push(route);
            }
        }

        let policy = self.access().policy();
        let ends = incoming.iter().map(|it| &it.source).chain(outgoing.iter().map(|it| &it.target)).chain([start]);
        let owners = ends
            .filter(|end| end.namespace() == namespace && self.may_get(who, end))
            .filter_map(|end| Some((end_name(end), policy.name_of(end.acl()?.owner()).to_string())))
            .collect();
        let complete = incoming.len().max(outgoing.len()) <= MAX_ROUTES;
        let show = |route: RouteInfo| {
            let (arguments, destination_namespace) =
                (table::to_json(route.arguments.view()), route.target.namespace().to_owned());
            Some(FlowRoute { route: self.show_route(who, route)?, arguments, destination_namespace })
        };
        let [incoming, outgoing] =
            [incoming, outgoing].map(|all| all.into_iter().take(MAX_ROUTES).filter_map(show).collect());
        Ok(FlowView { incoming, outgoing, owners, complete })
    }
}

//! Bindings, dead-letter targets and alternate exchanges, as routes that act with their authors' rights.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wardmq_access::{ALL_NAMESPACES, Actor, Policy, Resource};
use wardmq_broker::{ResourceRef, RouteInfo, RouteKind};

use crate::error::Result;
use crate::service::Admin;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RouteState {
    Live,
    /// None of its authors holds the rights for it. It is live again when one does.
    Suspended,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub struct RouteView {
    namespace: String,
    /// `binding`, `dead-letter`, `alternate`, `shovel`, or `policy` for limits that a policy sets.
    kind: &'static str,
    /// `queue:NAME` or `exchange:NAME`.
    source: String,
    /// `queue:NAME` or `exchange:NAME`. An exchange without a name is the default exchange.
    destination: String,
    /// The binding key, the dead-letter routing key, or a shovel's name.
    key: Option<String>,
    /// The policy that set it up.
    policy: Option<String>,
    /// The earliest of its authors.
    author: String,
    /// Whose rights it acts with. One who holds them is enough.
    authors: Vec<String>,
    state: RouteState,
    /// True if nothing has the destination's name, and the caller may know that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    destination_missing: bool,
    /// How many dead letters wait for it.
    waiting: u64,
    /// How many messages it has missed while suspended, since the broker started.
    turned_away: u64,
}

/// The earliest author's name, and those of all.
pub fn author_names(authors: &[Actor]) -> (String, Vec<String>) {
    let names: Vec<_> = authors.iter().map(|author| author.name().to_owned()).collect();
    (names.first().cloned().unwrap_or_default(), names)
}

pub(crate) fn end_name(resource: &ResourceRef) -> String {
    format!("{}:{}", resource.kind().singular(), resource.name())
}

impl RouteView {
    /// Whether each of the words is in its ends, its key, its kind or its authors, in any letter case.
    pub fn mentions(&self, words: &str) -> bool {
        let key = self.key.as_deref().unwrap_or_default();
        let all = [&self.source, &self.destination, key, self.kind, &self.authors.join(" ")].join(" ").to_lowercase();
        words.to_lowercase().split_whitespace().all(|word| all.contains(word))
    }

    fn of(route: RouteInfo, destination_missing: bool, policy: &Policy) -> Self {
        let (author, mut authors) = author_names(&route.authors);
        for (name, author) in authors.iter_mut().zip(&route.authors) {
            // Someone else may have the name by now.
            name.extend(author.subject().filter(|subject| !policy.contains(subject)).map(|_| " (deleted)"));
        }
        Self {
            namespace: route.source.namespace().to_owned(),
            state: if route.is_live() { RouteState::Live } else { RouteState::Suspended },
            kind: match route.kind {
                RouteKind::Binding => "binding",
                RouteKind::DeadLetter => "dead-letter",
                RouteKind::Alternate => "alternate",
                RouteKind::Shovel => "shovel",
                _ => "policy",
            },
            source: end_name(&route.source),
            destination: end_name(&route.target),
            destination_missing,
            key: route.key,
            policy: route.policy,
            author,
            authors,
            turned_away: route.turned_away,
            waiting: route.waiting,
        }
    }
}

impl Admin {
    /// `None` unless the actor may inspect one of its ends.
    pub(crate) fn show_route(&self, who: &Actor, route: RouteInfo) -> Option<RouteView> {
        let to = &route.target;
        let holds = |action| self.access().explain(who, action, to, None).allowed;
        let is_missing = !to.exists() && !to.name().is_empty() && to.kind().actions().iter().any(holds);
        (self.may_get(who, &route.source) || self.may_get(who, to))
            .then(|| RouteView::of(route, is_missing, &self.access().policy()))
    }

    /// The routes that the actor may see, in one namespace or with `*` in all.
    pub fn routes(&self, who: &Actor, namespace: &str, state: Option<RouteState>) -> Result<Vec<RouteView>> {
        let policy = self.access().policy();
        let namespaces = match namespace {
            ALL_NAMESPACES => policy.namespaces().map(|(name, _)| name).collect(),
            _ => self.point_out_missing(who, namespace).map(|()| vec![namespace])?,
        };
        let routes = namespaces.into_iter().flat_map(|name| match state {
            Some(RouteState::Suspended) => self.broker().suspended_routes(name),
            _ => [self.broker().routes(name), self.broker().shovel_routes(name)].concat(),
        });
        let mut routes: Vec<_> = routes.filter_map(|route| self.show_route(who, route)).collect();
        routes.retain(|route| state.is_none_or(|state| route.state == state));
        routes.sort();
        Ok(routes)
    }
}

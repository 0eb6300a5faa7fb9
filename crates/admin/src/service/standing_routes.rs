//! Bindings, dead-letter targets and alternate exchanges, as routes that act with their author's rights.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wardmq_access::{Actor, Resource};
use wardmq_broker::{ResourceRef, RouteInfo, RouteKind};

use super::Admin;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RouteState {
    Live,
    /// Its author lacks a right that it needs. It is live again when the right returns.
    Suspended,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
pub(crate) struct RouteView {
    /// `binding`, `dead-letter` or `alternate`.
    kind: &'static str,
    /// `queue:NAME` or `exchange:NAME`.
    source: String,
    /// `queue:NAME` or `exchange:NAME`. An exchange without a name is the default exchange.
    destination: String,
    /// The binding key, or the dead-letter routing key.
    key: Option<String>,
    /// Whose rights it acts with.
    author: String,
    state: RouteState,
    /// How many dead letters wait for it.
    waiting: u64,
}

impl RouteView {
    fn of(route: RouteInfo) -> Self {
        let end = |resource: &ResourceRef| format!("{}:{}", resource.kind().singular(), resource.name());
        Self {
            kind: match route.kind {
                RouteKind::Binding => "binding",
                RouteKind::DeadLetter => "dead-letter",
                RouteKind::Alternate => "alternate",
                _ => "other",
            },
            source: end(&route.source),
            destination: end(&route.target),
            key: route.key,
            author: route.author.name().to_owned(),
            state: if route.live { RouteState::Live } else { RouteState::Suspended },
            waiting: route.waiting,
        }
    }
}

impl Admin {
    /// The routes with an end that the actor may inspect.
    pub(crate) fn standing_routes(
        &self,
        who: &Actor,
        namespace: &str,
        state: Option<RouteState>,
    ) -> Result<Vec<RouteView>> {
        self.point_out_missing(who, namespace)?;
        let is_visible = |route: &RouteInfo| self.may_get(who, &route.source) || self.may_get(who, &route.target);
        let mut routes: Vec<_> =
            self.broker().routes(namespace).into_iter().filter(is_visible).map(RouteView::of).collect();
        routes.retain(|route| state.is_none_or(|state| route.state == state));
        routes.sort();
        Ok(routes)
    }
}

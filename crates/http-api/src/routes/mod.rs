//! The routes: JSON in, an operation of the service, JSON out. WardMQ's own are under `/api/ward/`.
//!
//! To add some, write a file whose handlers carry `#[utoipa::path]` and take a [`Call`](crate::Call), and
//! list its `routes` in [`OWN`]. That puts them behind the login and into the OpenAPI document, which takes the
//! parameters of a path from the path itself.

mod audit;
mod cluster;
pub(crate) mod console;
mod explain;
mod groups;
mod history;
mod login_test;
mod manifest;
mod monitoring;
mod moving;
mod namespaces;
mod outcome;
pub(crate) mod process;
mod readers;
mod reservations;
mod resources;
mod scopes;
mod teams;
mod tokens;
mod usage;
mod users;

use crate::extract::Routes;

pub(crate) use self::monitoring::probes;

const OWN: &[fn() -> Routes] = &[
    users::routes,
    groups::routes,
    teams::routes,
    tokens::routes,
    namespaces::routes,
    scopes::routes,
    reservations::routes,
    resources::routes,
    readers::routes,
    moving::routes,
    explain::routes,
    console::routes,
    login_test::routes,
    manifest::routes,
    audit::routes,
    process::routes,
    cluster::routes,
    usage::routes,
    monitoring::routes,
    history::routes,
];

/// Routes that another crate adds. They pass the same login and guards, and are in the OpenAPI document.
#[derive(Clone, Copy)]
pub struct ExtraRoutes {
    /// The routes, in groups.
    pub groups: &'static [fn() -> Routes],
    /// Gives another spelling of a path, before it is routed.
    pub rewrite_path: fn(&str) -> Option<String>,
}

/// Each group comes with its description, which is large: one group at a time keeps that from staying in the heap.
pub(crate) fn groups(extra: ExtraRoutes) -> impl Iterator<Item = Routes> {
    OWN.iter().chain(extra.groups).map(|group| group())
}

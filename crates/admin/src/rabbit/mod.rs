//! RabbitMQ's management routes under `/api`, with its JSON shapes, status codes and paging.
//!
//! They pass the same login and decisions as the routes under `/api/ward/`. Unlike those they are lenient in what they
//! read, as RabbitMQ is: unknown fields and parameters are ignored, since tools send back what they were given.

mod acting;
mod bindings;
mod body;
mod channels;
mod connections;
mod consumers;
mod definitions;
mod exchanges;
mod failure;
mod health;
mod listing;
mod messages;
mod node;
mod paths;
mod permissions;
mod policies;
mod queues;
mod sight;
mod stats;
pub(crate) mod table;
mod users;
mod vhosts;

use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;

use self::body::Body;
pub(crate) use self::body::flag;
use self::failure::{Failure, Result};
use self::listing::Listing;
pub(crate) use self::paths::normalize;
use crate::Admin;

type Routes = OpenApiRouter<Admin>;

pub(crate) const GROUPS: &[fn() -> Routes] = &[
    bindings::routes,
    channels::routes,
    connections::routes,
    consumers::routes,
    exchanges::routes,
    health::routes,
    messages::routes,
    node::routes,
    policies::routes,
    queues::routes,
    users::routes,
    vhosts::routes,
    permissions::routes,
    definitions::routes,
];

/// The answer to a `PUT`.
fn put_status(created: bool) -> StatusCode {
    if created { StatusCode::CREATED } else { StatusCode::NO_CONTENT }
}

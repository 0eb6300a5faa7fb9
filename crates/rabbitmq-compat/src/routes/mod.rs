//! RabbitMQ's management routes under `/api`.
//!
//! They pass the same login and decisions as the routes under `/api/ward/`. Unlike those they are lenient in what they
//! read, as RabbitMQ is: unknown fields and parameters are ignored, since tools send back what they were given.
//! A listing leaves out a field that has no value, because `rabbitmqadmin` fails on `null`.

mod all_vhosts;
mod bindings;
mod browsing;
mod channels;
mod connections;
mod consumers;
mod definitions;
mod exchanges;
mod features;
mod health;
mod links;
mod messages;
mod node;
mod node_figures;
mod parameters;
mod permissions;
mod policies;
mod queues;
mod stats;
mod users;
mod vhosts;

use wardmq_http_api::Routes;

pub(crate) const GROUPS: &[fn() -> Routes] = &[
    bindings::routes,
    browsing::routes,
    channels::routes,
    connections::routes,
    consumers::routes,
    exchanges::routes,
    features::routes,
    health::routes,
    links::routes,
    messages::routes,
    node::routes,
    node_figures::routes,
    parameters::routes,
    policies::routes,
    queues::routes,
    users::routes,
    vhosts::routes,
    permissions::routes,
    definitions::routes,
];

//! RabbitMQ's management API: its routes, JSON shapes, permissions and definitions, translated to calls of
//! [`wardmq_admin::Admin`], which decides, records and changes.

mod accounts;
mod body;
mod definitions;
mod differences;
mod export;
mod expression;
mod failure;
mod import;
mod limits;
mod listing;
mod loose_ends;
mod parameters;
mod paths;
mod queue_type;
mod report;
mod rights;
mod routes;
mod unsupported;
mod upload;

/// The routes, for the HTTP server to serve beside its own.
pub const ROUTES: wardmq_http_api::ExtraRoutes =
    wardmq_http_api::ExtraRoutes { groups: routes::GROUPS, rewrite_path: paths::normalized };

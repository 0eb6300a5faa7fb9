//! The HTTP server: logins, WardMQ's own routes, the web console and the metrics page.
//!
//! One router is served as root on the [`ControlSocket`], to those who log in by [`serve_http`], and in-process by
//! [`connect_as_root`]. A handler turns JSON into a call of [`wardmq_admin::Admin`], which decides, records and changes.
//! `GET /api/ward/openapi.json` describes the routes.

mod call;
mod connection;
mod console;
mod control;
mod cross_site;
mod download;
mod error;
mod extract;
mod gateway;
mod login;
mod metrics;
mod openapi;
mod process;
mod request_limits;
mod router;
mod routes;
mod secret;
mod sessions;

pub use call::Call;
pub use connection::{serve_as_root, serve_http};
pub use control::{ControlSocket, connect_as_root};
pub use error::{Error, Result};
pub use extract::{Json, Path, Query, Routes, nullable, read_body};
pub use gateway::Gateway;
pub use process::{RABBITMQ_VERSION, max_descriptors, node_name, open_descriptors};
pub use request_limits::room_for_file;
pub use routes::ExtraRoutes;
pub use secret::Secret;

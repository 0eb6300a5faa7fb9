//! The administration service, its HTTP API and the web console.
//!
//! [`Admin`] is the one way to change users, rights and namespaces. It is reached through one router, which is served
//! as root on the [`ControlSocket`], to those who log in by [`serve_http`], and in-process by
//! [`Admin::connect_as_root`]. `GET /api/ward/openapi.json` describes the routes.
//!
//! Inside, a request passes `http` (limits, login), a handler in `routes` (JSON in and out), and an operation in
//! `service`, which takes the actor, asks `wardmq-access`, and only then reads or changes anything.

mod console;
mod control;
mod error;
mod host;
mod http;
mod manifest;
mod place;
mod rabbit;
mod routes;
mod service;

pub use control::ControlSocket;
pub use error::Error;
pub use host::Host;
pub use http::serve_http;
pub use place::place_of;
pub use service::Admin;

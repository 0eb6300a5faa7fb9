//! WardMQ as a library: register your own login modules, SASL mechanisms, user stores and access controllers, and get
//! the whole `wardmq` binary, command line included.
//!
//! ```no_run
//! use wardmq::sasl::{Attempt, Claims, LoginModule, Outage, Verdict, async_trait};
//!
//! struct TlsOnly;
//!
//! #[async_trait]
//! impl LoginModule for TlsOnly {
//!     async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
//!         Ok(if attempt.peer().is_tls() { Verdict::Accept(Claims::nobody()) } else { Verdict::reject("no TLS") })
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     wardmq::Builder::new().login_module("tls-only", |_setup| Ok(TlsOnly)).run()
//! }
//! ```
//!
//! What is documented here stays compatible, and so does `wardmq-sasl`. Items that are hidden from the documentation,
//! and all else in the other `wardmq-*` crates, are internal.

mod admin_threads;
mod auditing;
mod builder;
mod catalog_users;
mod cli;
mod config;
mod data_dir;
mod descriptors;
mod engine;
mod features;
mod files;
mod first_start;
mod host;
mod listeners;
mod logging;
mod member;
mod proxy;
mod registry;
mod reload;
mod serve;
mod services;
mod signals;
mod start_file;
mod startup;
mod storage;
mod user_backend;
mod user_files;

pub use builder::Builder;
pub use registry::{BoxError, Options};
pub use wardmq_sasl as sasl;

/// What a custom access controller implements, and all that it is shown.
pub mod access {
    pub use wardmq_access::{
        ALL_NAMESPACES, Acl, Action, ActionSet, Actor, ControllerError, DEFAULT_NAMESPACE, DacController, Invalid,
        Kind, Limits, MacController, Mode, Modes, NamespaceSettings, Ownership, Pattern, Policy, Quota, Request,
        Reservation, Revision, Scope, Scopes, Size, SubjectId, SubjectName, UserEntry, Verdict,
    };
}

/// What a custom user store implements, and all that it is handed.
pub mod user_store {
    pub use wardmq_user_store::{Change, Error, Record, UserStore};
}

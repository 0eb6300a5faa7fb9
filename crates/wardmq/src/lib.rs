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

mod admin_threads;
mod auditing;
mod builder;
mod cli;
mod config;
mod data_dir;
mod descriptors;
mod first_start;
mod host;
mod listeners;
mod logging;
mod node;
mod proxy;
mod reload;
mod serve;
mod storage;
mod user_backend;

pub(crate) use builder::Registry;
pub use builder::{BoxError, Builder, Options};
pub use {wardmq_access as access, wardmq_sasl as sasl, wardmq_user_store as user_store};

//! `export` and `apply`.

mod apply;
mod authors;
mod diff;
mod entries;
mod export;
mod file;
mod grants;
mod holdings;
mod limits;
mod plan;
mod planner;
mod prune;
mod secrets;
mod teams;

pub use self::apply::{Applied, ApplyOptions};
pub use self::entries::default_namespace;
pub use self::export::Export;
pub use self::secrets::{Secrets, check_manifest, password_in, secret_files};

//! `export` and `apply`.

mod apply;
mod diff;
mod export;
mod file;
mod plan;

pub use self::apply::{Applied, ApplyOptions};
pub use self::export::Export;
pub use self::file::default_namespace;

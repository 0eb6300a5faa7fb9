//! RabbitMQ's model on top of ours: its users, tags, permissions and virtual hosts, and its definitions file.

pub(crate) mod accounts;
pub(crate) mod definitions;
mod export;
mod expression;
mod import;
mod report;
mod rights;
mod topology;
pub(super) mod unfinished;

pub(crate) use self::import::ImportOptions;
pub(crate) use self::report::Report;

//! The administration service: the one way to look at or change users, rights, topology and connections from outside
//! AMQP. Each operation takes the actor and asks `wardmq-access` first, so that a refusal reveals nothing.
//!
//! Reading is a method of [`Admin`] or [`Visibility`], and leaves out what the actor may not see. Changing users and
//! rights is a method of [`Change`], which [`Admin::change`] hands out one at a time and which is all or nothing.

#![allow(missing_docs, reason = "only this workspace calls it, and most operations are named after their command")]

mod accounts;
mod admission;
mod audit;
mod change;
mod cluster;
mod connections;
mod consequences;
mod error;
mod explain;
mod foremost;
mod groups;
mod health;
mod host;
mod intent;
mod last_admin;
mod login_test;
mod manifest;
mod metrics;
mod namespaces;
mod operations;
mod place;
mod process;
mod quotas;
mod realms;
mod record;
mod reload;
mod reservations;
mod resources;
mod routes;
mod scopes;
mod service;
mod step;
pub mod table;
#[cfg(test)]
mod tests;
mod tokens;
mod topology;
mod topology_export;
mod topology_import;
mod turns;
mod users;
mod visibility;

pub use accounts::{Account, AccountSettings, Translation, is_dev_guest};
pub use admission::Admission;
pub use change::Change;
pub use cluster::Pending;
pub use connections::{Connection, channel_name};
pub use consequences::{Consequences, RunMode};
pub use error::{Error, Problem, Result};
pub use explain::{Answer, HolderView, Question, Whoami};
pub use foremost::Foremost;
pub use groups::GroupView;
pub use health::{Finding, FlowState};
pub use host::Host;
pub use login_test::TrialView;
pub use manifest::{Applied, ApplyOptions, Export, default_namespace};
pub use metrics::{Metrics, NamespaceMetrics};
pub use namespaces::{NamespaceView, parse_mode};
pub use place::place_of;
pub use process::Process;
pub use quotas::UsageView;
pub use reservations::ReservationView;
pub use resources::{AclOutcome, ResourceKind, ResourceView, Revocation, parse_actions};
pub use routes::{RouteState, RouteView, author_names};
pub use scopes::ScopeView;
pub use service::Admin;
pub use step::Step;
pub use tokens::TokenView;
pub use topology::{
    BUILT_IN_EXCHANGES, BindingEntry, ExchangeEntry, PolicyEntry, QueueEntry, RESERVED_PREFIX, Topology,
};
pub use users::{UserView, group_names};
pub use visibility::{DEFAULT_EXCHANGE, Visibility, Visible, key_of};
// The plain data that operations take and return.
pub use wardmq_amqp_server::ConnectionDetails;
pub use wardmq_broker::{
    Alarms, ApplyTo, BindingSpec, ConsumerInfo, Declaration, DeleteIf, ExchangeOptions, Flow, Message, Outcome,
    PolicyInfo, PolicySpec, QueueInfo, QueueOptions, QueueType, RouteInfo, Traffic, Wait, resident_memory,
};

//! The administration service: the one way to look at or change users, rights, topology and connections from outside
//! AMQP. Each operation takes the actor and asks `wardmq-access` first, so that a refusal reveals nothing.
//!
//! Reading is a method of [`Admin`] or [`Visibility`], and leaves out what the actor may not see. Changing users and
//! rights is a method of [`Change`], which [`Admin::change`] hands out one at a time and which is all or nothing.

#![allow(missing_docs, reason = "only this workspace calls it, and most operations are named after their command")]

mod accounts;
mod acl_outcome;
mod admission;
mod archive;
mod audit;
mod browsing;
mod change;
mod cluster;
mod connections;
mod consequences;
mod error;
mod explain;
mod flow;
mod foremost;
mod globals;
mod grant_on;
mod groups;
mod health;
mod history;
mod holdings;
mod host;
mod intent;
mod last_admin;
mod links;
mod login_test;
mod manifest;
mod may;
mod metrics;
mod moving;
mod namespaces;
mod operations;
mod pattern_grants;
mod place;
mod process;
mod quotas;
mod readers;
mod realms;
mod record;
mod refusals;
mod reload;
mod reservations;
mod resources;
mod routes;
mod scopes;
mod service;
mod situation;
mod step;
pub mod table;
mod teams;
#[cfg(test)]
mod tests;
mod tokens;
mod topology;
mod topology_edit;
mod topology_export;
mod topology_import;
mod transfer;
mod turns;
mod users;
mod visibility;

pub use accounts::{Account, AccountSettings, Translation, is_dev_guest};
pub use acl_outcome::AclOutcome;
pub use admission::Admission;
pub use archive::Archive;
pub use change::Change;
pub use cluster::Pending;
pub use connections::{Connection, channel_name};
pub use consequences::{Consequences, RunMode};
pub use error::{Error, Problem, Result};
pub use explain::{Answer, HolderView, Question, Whoami};
pub use flow::FlowView;
pub use foremost::Foremost;
pub use globals::START_RECEIPT;
pub use groups::GroupView;
pub use health::{Finding, FlowState};
pub use history::HistoryView;
pub use holdings::Holdings;
pub use host::Host;
pub use links::{ShownLink, ShownParameter};
pub use login_test::TrialView;
pub use manifest::{
    Applied, ApplyOptions, Export, Secrets, check_manifest, default_namespace, password_in, secret_files,
};
pub use may::Proposal;
pub use metrics::{EngineMetrics, Monitor, NamespaceMetrics, Observed, Selection};
pub use moving::{MoveOutcome, MoveRequest};
pub use namespaces::{NamespaceView, parse_mode};
pub use pattern_grants::{GrantOn, PatternGrantView};
pub use place::place_of;
pub use process::Process;
pub use quotas::UsageView;
pub use readers::ReaderView;
pub use refusals::Refusals;
pub use reservations::ReservationView;
pub use resources::{ResourceKind, ResourceView, Revocation, parse_actions};
pub use routes::{RouteState, RouteView, author_names};
pub use scopes::ScopeView;
pub use service::Admin;
pub use situation::Situation;
pub use step::Step;
pub use teams::{Team, TeamDetails, TeamView};
pub use tokens::{NewToken, TokenView};
pub use topology::{
    BUILT_IN_EXCHANGES, BindingEntry, ExchangeEntry, PolicyEntry, QueueEntry, RESERVED_PREFIX, Topology,
};
pub use transfer::Transferred;
pub use users::{UserView, group_names};
pub use visibility::{DEFAULT_EXCHANGE, Visibility, Visible, key_of};
// The plain data that operations take and return.
pub use wardmq_amqp_server::ConnectionDetails;
pub use wardmq_broker::{
    Activity, Alarms, ApplyTo, BindingSpec, BrowseFrom, Browsed, CLUSTER_NAME, ConsumerInfo, Declaration, DeleteIf,
    Event, ExchangeInfo, ExchangeOptions, Flow, Message, Outcome, PolicyInfo, PolicySpec, QueueInfo, QueueOptions,
    QueueType, ResourceRef, RouteInfo, SIZE_BOUNDS, StreamOffset, Traffic, Wait, resident_memory,
};
pub use wardmq_shovel::{COMPONENTS, LinkName, SHOVEL, State as LinkState, UPSTREAM, hide_password};

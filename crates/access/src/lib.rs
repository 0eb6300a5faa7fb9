//! Who may do what.
//!
//! One pure decision serves AMQP, HTTP, the command line and every re-check:
//!
//! 1. a matching deny scope refuses;
//! 2. otherwise a matching [`Scope`], or ownership, a grant or a reply right in the resource's [`Acl`], or a
//!    [`PatternGrant`] of its owner, allows;
//! 3. otherwise, and on any error, it refuses.
//!
//! A narrowed token, a token's [`Maker`] and a proxy can only take rights away from that result. Every answer names its [`Rule`].
//!
//! [`Access`] applies the decision to the current [`Policy`] and is the only source of a [`Permit`].
//! [`Authority`] holds the administrative decisions. The crate does no I/O and reads no clock.

mod access;
mod acl;
mod action;
mod actor;
mod advice;
mod author;
mod authority;
mod controller;
mod decision;
mod delegation;
mod denied;
mod error;
mod escalation;
mod explain;
mod for_owner;
mod glob;
mod index;
mod keyed_grant;
mod keys;
mod maker;
mod name_ends;
mod one_off;
pub mod op;
mod pattern;
mod pattern_grant;
mod permit;
mod pin;
mod policy;
mod quota;
mod quoting;
mod regex;
mod remedy;
mod resource;
mod revision;
mod rule;
mod scope;
mod settings;
mod somewhere;
mod subject;
mod validity;

pub use access::{Access, AccessBuilder, Observer};
pub use acl::Acl;
pub use action::{Action, ActionSet, Kind};
pub use actor::Actor;
pub use advice::{Advice, Wish};
pub use authority::Authority;
pub use controller::{ControllerError, DacController, MacController, Ownership, Request, Scopes, Verdict};
pub use denied::{Denied, Need};
pub use error::Invalid;
pub use explain::{Explanation, HeldResource, HeldScope, Holder, Rights};
pub use keyed_grant::KeyedGrant;
pub use maker::Maker;
pub use name_ends::{check_name_ends, check_pattern_ends, has_blank_end};
pub use op::Operation;
pub use pattern::Pattern;
pub use pattern_grant::PatternGrant;
pub use permit::Permit;
pub use policy::{Policy, Reservation, UserEntry};
pub use quota::{Quota, Size};
pub use quoting::shell_quote;
pub use regex::{Regex, Unsupported};
pub use remedy::Remedy;
pub use resource::{Resource, Target};
pub use revision::{ChangeListener, Revision};
pub use rule::{Lapsed, Rule};
pub use scope::{ALL_NAMESPACES, DEFAULT_NAMESPACE, Scope};
pub use settings::{Limits, Mode, Modes, NamespaceSettings, QueueType};
pub use subject::{SubjectId, SubjectName};

//! The refusals that the broker gives, in the words that clients know from RabbitMQ.

use std::fmt::Display;

use wardmq_access::{Access, Actor, Resource, Target, op};
use wardmq_protocol::{Refusal, ReplyCode};

use crate::resource::describe;

pub(crate) fn forbidden(why: impl Display) -> Refusal {
    Refusal::new(ReplyCode::AccessRefused, why)
}

pub(crate) fn precondition(why: impl Display) -> Refusal {
    Refusal::new(ReplyCode::PreconditionFailed, why)
}

pub(crate) fn not_found(resource: &impl Resource) -> Refusal {
    Refusal::new(ReplyCode::NotFound, format_args!("no {}", describe(resource)))
}

/// 404 for whoever may learn that it is missing, and 403 for all others.
pub(crate) fn missing(access: &Access, actor: &Actor, name: Target) -> Refusal {
    access.check::<op::Probe, _>(actor, name).map_or_else(forbidden, |permit| not_found(permit.target()))
}

pub(crate) fn forced(why: impl Display) -> Refusal {
    Refusal::new(ReplyCode::ConnectionForced, why)
}

pub(crate) fn not_allowed(why: impl Display) -> Refusal {
    Refusal::new(ReplyCode::NotAllowed, why)
}

pub(crate) fn not_implemented(what: impl Display) -> Refusal {
    Refusal::new(ReplyCode::NotImplemented, what)
}

pub(crate) fn namespace_deleted(name: &str) -> Refusal {
    forced(format_args!("vhost '{name}' was deleted"))
}

pub(crate) fn inequivalent(field: &str, resource: &impl Resource) -> Refusal {
    precondition(format_args!(
        "inequivalent arg '{field}' for {}: it was declared with another value",
        describe(resource)
    ))
}

/// The cause stays in the log: it names files, which are no business of a client's.
pub(crate) fn unreadable(queue: &impl Resource) -> Refusal {
    precondition(format_args!("stored messages of {} cannot be read; the broker's log says why", describe(queue)))
}

pub(crate) fn shutting_down() -> Refusal {
    forced("broker forced connection closure with reason 'shutdown'")
}

pub(crate) fn unexpected_method() -> Refusal {
    Refusal::new(ReplyCode::CommandInvalid, "a client does not send this method")
}

/// Records are checksummed, so only a fault in the broker itself leads here.
pub(crate) fn garbled_message() -> Refusal {
    Refusal::new(ReplyCode::InternalError, "a stored message cannot be decoded")
}

pub(crate) fn too_many_policies() -> Refusal {
    precondition(format_args!("a namespace has at most {} policies", crate::policy::MAX_POLICIES))
}

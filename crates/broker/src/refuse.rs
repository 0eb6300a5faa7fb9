//! The refusals that the broker gives, in the words that clients know from RabbitMQ.

use std::fmt;
use std::fmt::Display;

use wardmq_access::{Access, Actor, Kind, Operation, Resource, Target, op};
use wardmq_protocol::{Refusal, ReplyCode};

/// 403, which closes the channel.
pub fn forbidden(why: impl Display) -> Refusal {
    Refusal::new(ReplyCode::AccessRefused, why)
}

/// 406, which closes the channel.
pub fn precondition(why: impl Display) -> Refusal {
    Refusal::new(ReplyCode::PreconditionFailed, why)
}

pub(crate) fn not_found(resource: &impl Resource) -> Refusal {
    Refusal::new(ReplyCode::NotFound, format_args!("no {}", describe(resource)))
}

pub(crate) fn locked(queue: &impl Resource) -> Refusal {
    Refusal::new(
        ReplyCode::ResourceLocked,
        format_args!("cannot obtain exclusive access to locked {}", describe(queue)),
    )
}

/// Passes for whoever may learn that it is missing. All others get the very 403 that they would get if it were there.
pub(crate) fn probe<A: Operation>(access: &Access, actor: &Actor, name: &Target) -> Result<(), Refusal> {
    let Err(denied) = access.check_quietly::<op::Probe, _>(actor, name) else { return Ok(()) };
    Err(forbidden(access.check::<A, _>(actor, name).err().unwrap_or(denied)))
}

/// 404, or the 403 of [`probe`].
pub(crate) fn missing<A: Operation>(access: &Access, actor: &Actor, name: Target) -> Refusal {
    probe::<A>(access, actor, &name).err().unwrap_or_else(|| not_found(&name))
}

/// 320, which closes the connection.
pub fn forced(why: impl Display) -> Refusal {
    Refusal::new(ReplyCode::ConnectionForced, why)
}

/// 530, which closes the connection.
pub fn not_allowed(why: impl Display) -> Refusal {
    Refusal::new(ReplyCode::NotAllowed, why)
}

/// 540, which closes the connection.
pub fn not_implemented(what: impl Display) -> Refusal {
    Refusal::new(ReplyCode::NotImplemented, what)
}

pub(crate) fn not_for_streams(what: &str, stream: &impl Resource) -> Refusal {
    not_implemented(format_args!("{what} not supported by stream {}", describe(stream)))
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

/// For a queue with damaged files. The cause stays in the log: it names files, which are no business of a client's.
pub fn unreadable(queue: &impl Resource) -> Refusal {
    precondition(format_args!("stored messages of {} cannot be read; the broker's log says why", describe(queue)))
}

/// The 320 that every client gets when the broker stops.
pub fn shutting_down() -> Refusal {
    forced("broker forced connection closure with reason 'shutdown'")
}

/// Records are checksummed, so only a fault in the broker itself leads here.
pub(crate) fn garbled_message() -> Refusal {
    Refusal::new(ReplyCode::InternalError, "a stored message cannot be decoded")
}

/// For more than [`Settings::max_transaction_size`](crate::Settings::max_transaction_size).
pub fn transaction_too_large(limit: usize) -> Refusal {
    precondition(format_args!("the open transactions of this connection hold more than {limit} bytes"))
}

/// `queue 'orders' in vhost '/'`: clients match on this wording.
pub(crate) fn describe(resource: &impl Resource) -> impl Display {
    fmt::from_fn(move |f| {
        let noun = if resource.kind() == Kind::Queues { "queue" } else { "exchange" };
        write!(f, "{noun} '{}' in vhost '{}'", resource.name(), resource.namespace())
    })
}

//! Moving messages: from a publish, a queue's outbox or a delay, through exchanges, into queues.

mod admission;
mod batch;
mod crowding;
mod dead_letter;
mod death_history;
mod delay;
mod invitation;
mod pace;
mod permits;
mod post;
mod prepare;
mod publisher;
mod receipts;
mod relocation;
mod router;
mod sieve;

pub use self::admission::{Hold, Staged, Terms};
pub use self::batch::Committed;
pub(crate) use self::batch::WhenFull;
pub(crate) use self::dead_letter::follow_up;
pub(crate) use self::delay::{release_due, retry_parked_delays};
pub(crate) use self::invitation::reply_queue_for;
pub(crate) use self::post::parked_log;
pub(crate) use self::publisher::Origin;
pub use self::publisher::{OwnedPublish, Publisher};
pub(crate) use self::relocation::Relocation;
pub(crate) use self::router::Router;

//! The three kinds of link.

mod bindings;
mod exchange;
mod federation;
mod queue;
mod shovel;

pub(crate) use self::exchange::ExchangeLink;
pub(crate) use self::federation::Federation;
pub(crate) use self::queue::QueueLink;
pub(crate) use self::shovel::ShovelLink;

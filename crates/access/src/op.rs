//! The operations that a [`Permit`](crate::Permit) can be for, as types.

use crate::{Action, Need};

mod sealed {
    pub trait Sealed {}
}

/// An operation on a queue or an exchange.
pub trait Operation: sealed::Sealed + Copy + std::fmt::Debug + Send + Sync + 'static {
    /// What it needs.
    const NEED: Need;
}

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident needs $need:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub enum $name {}

        impl sealed::Sealed for $name {}

        impl Operation for $name {
            const NEED: Need = $need;
        }
    )*};
}

operations! {
    /// Declare a new resource.
    Create needs Need::Action(Action::Create);
    /// Declare again, declare passively, or repeat a binding.
    Touch needs Need::AnyAction;
    /// Learn that a resource is missing.
    Probe needs Need::AnyScope;
    /// List or inspect.
    Get needs Need::Action(Action::Get);
    /// Send messages to it.
    Publish needs Need::Action(Action::Publish);
    /// Take messages from a queue.
    Consume needs Need::Action(Action::Consume);
    /// Empty a queue.
    Purge needs Need::Action(Action::Purge);
    /// Bind from an exchange, or to a queue.
    Bind needs Need::Action(Action::Bind);
    /// Delete it.
    Delete needs Need::Action(Action::Delete);
    /// Change its grants.
    Grant needs Need::Action(Action::Grant);
    /// Remove a binding from one's own exchange.
    Own needs Need::Ownership;
}

/// Open a namespace. [`Access::check_open`](crate::Access::check_open) gives the permit.
#[derive(Clone, Copy, Debug)]
pub enum Open {}

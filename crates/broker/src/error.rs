//! Why the broker could not start, or could not make an administrative change.

/// A failure of the broker as a whole, rather than a refusal of one client.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The message store failed.
    #[error(transparent)]
    Store(#[from] wardmq_message_store::Error),
    /// The stored topology is of a later format.
    #[error("the stored queues and exchanges have format {found:?}, which needs a newer WardMQ")]
    NewerFormat {
        /// The version as it is stored.
        found: String,
    },
    /// An entry of the stored topology makes no sense.
    #[error("the stored topology entry {key:?} cannot be loaded: {why}; run `wardmq repair`, or restore a backup")]
    Catalog {
        /// The entry.
        key: String,
        /// What is wrong with it.
        why: String,
    },
}

/// Why owner or grants were not changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AclError<E> {
    /// The resource does not exist, or no longer.
    #[error("it does not exist")]
    Missing,
    /// The change would give a built-in exchange another owner.
    #[error("the amq.* exchanges always belong to group:admins")]
    BuiltIn,
    /// The change would pass the limit on grantees.
    #[error("a queue or an exchange can have grants to {0} users and groups; grant to a group instead")]
    TooManyGrants(usize),
    /// The change would pass the limit on grants with routing keys.
    #[error("a queue or an exchange can have {0} grants with a key, and few large expressions; use wider globs")]
    TooManyKeys(usize),
    /// The caller's own decision.
    #[error(transparent)]
    Refused(E),
    /// The change could not be stored.
    #[error(transparent)]
    Failed(Error),
}

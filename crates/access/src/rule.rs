//! The reason behind a decision.

use std::{fmt, sync::Arc};

use crate::{Mode, Pattern, Scope, SubjectName};

/// The rule that decided. It prints as one line for logs and for `wardmq can`; clients are not told it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum Rule {
    /// Root may do everything.
    #[display("root")]
    Root,
    /// A scope, which allows or denies, and its holder.
    #[display("scope {_1}, held by {_0}")]
    Scope(SubjectName, Scope),
    /// The resource's owner.
    #[display("owner {_0}")]
    Owner(SubjectName),
    /// A grant to this subject.
    #[display("grant to {_0}")]
    Grant(SubjectName),
    /// A grant to this subject, for these routing keys.
    #[display("grant to {_0} for the keys {_1}")]
    KeyedGrant(SubjectName, Pattern),
    /// A grant on a pattern.
    #[display("grant to {subject} of {scope}, from {owner}")]
    PatternGrant {
        /// Whose resources it covers.
        owner: SubjectName,
        /// Who holds it.
        subject: SubjectName,
        /// What it allows.
        scope: Arc<Scope>,
    },
    /// A reply right of this subject.
    #[display("reply right of {_0}")]
    Reply(SubjectName),
    /// People look after their own password and tokens.
    #[display("own credentials")]
    SelfService,
    /// The name is reserved for this owner, and the creator would hold no action on it.
    #[display("reservation of {_0} for {_1}")]
    Reserved(Pattern, SubjectName),
    /// The credential is narrowed to other rights.
    #[display("the token is narrowed to other rights")]
    Narrowed,
    /// The token was made by this user, and allows no more than they hold.
    #[display("the token is limited to the rights of its maker, {_0}")]
    Maker(Arc<str>),
    /// The `proxy` scopes of this proxy do not cover it.
    #[display("no proxy scope of {_0} covers it")]
    Proxy(Arc<str>),
    /// The route was inherited, and reaches only what its author reached.
    #[display("an inherited route reaches what its author reached")]
    Pinned,
    /// The rule allows other routing keys only.
    #[display("the routing key is not covered ({_0})")]
    OtherKeys(Arc<Rule>),
    /// The mode is not `enforce`.
    #[display("mode {_0}")]
    Mode(Mode),
    /// The user or the credential is gone.
    #[display("{_0}")]
    Lapsed(Lapsed),
    /// The namespace does not exist.
    #[display("the namespace does not exist")]
    NoNamespace,
    /// It would hand out or take over a right that the actor lacks. The text names it.
    #[display("nobody can hand out or take over a right that they lack: {_0}")]
    Climbing(Arc<str>),
    /// A custom controller's own reason.
    #[display("controller: {_0}")]
    Controller(Arc<str>),
    /// A controller erred or panicked, or a pattern could not be expanded.
    #[display("the decision failed: {_0}")]
    Failure(Arc<str>),
    /// Nothing allows it.
    #[display("no scope, ownership or grant allows it")]
    Nothing,
}

/// Why a login, or a route's author, is no longer valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Lapsed {
    /// The user no longer exists.
    #[error("the user was deleted")]
    Deleted,
    /// The user is disabled.
    #[error("the user is disabled")]
    Disabled,
    /// The user's list of addresses leaves out the client's.
    #[error("the user may not connect from this address")]
    Elsewhere,
    /// The token was revoked, or the password replaced.
    #[error("the credential was revoked or replaced")]
    Revoked,
    /// The credential's time is up.
    #[error("the credential has expired")]
    Expired,
    /// Whoever made the token holds no rights at all.
    #[error("the user who made the token is disabled or deleted")]
    MakerGone,
    /// A proxy can never act for a member of `admins`.
    #[error("a member of admins cannot connect through a proxy")]
    AdminThroughProxy,
    /// An administrator's credential does not belong on a proxy.
    #[error("a member of admins cannot be a proxy")]
    AdminAsProxy,
    /// The proxy lacks `users:impersonate` on the name.
    #[error("the proxy may not act for this user")]
    NotVouchedFor,
}

impl Rule {
    /// To whom it is, if it is ownership, a grant or a reply right.
    pub fn beneficiary(&self) -> Option<&SubjectName> {
        match self {
            Self::Owner(subject)
            | Self::Grant(subject)
            | Self::KeyedGrant(subject, _)
            | Self::PatternGrant { subject, .. }
            | Self::Reply(subject) => Some(subject),
            _ => None,
        }
    }

    /// Whether it is a refusal that no scope or grant would lift.
    pub fn is_bound(&self) -> bool {
        match self {
            Self::OtherKeys(inner) => !inner.is_given(),
            _ => !matches!(self, Self::Nothing | Self::NoNamespace | Self::Scope(..) | Self::Reserved(..)),
        }
    }

    /// Whether it is a right that someone gave, and not a bound on the login.
    pub(crate) fn is_given(&self) -> bool {
        matches!(self, Self::Scope(..)) || self.beneficiary().is_some()
    }

    pub(crate) fn failure(cause: impl fmt::Display) -> Self {
        Self::Failure(cause.to_string().into())
    }
}

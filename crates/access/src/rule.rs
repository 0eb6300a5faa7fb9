//! The reason behind a decision.

use std::{fmt, sync::Arc};

use crate::{Mode, Pattern, Scope, SubjectName};

/// The rule that decided. It prints as one line for logs and for `wardmq can`; clients are not told it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// Root may do everything.
    Root,
    /// A scope, which allows or denies, and its holder.
    Scope(SubjectName, Scope),
    /// The resource's owner.
    Owner(SubjectName),
    /// A grant to this subject.
    Grant(SubjectName),
    /// A reply right of this subject.
    Reply(SubjectName),
    /// People look after their own password and tokens.
    SelfService,
    /// The name is reserved for this owner, and the creator would hold no action on it.
    Reserved(Pattern, SubjectName),
    /// The credential is narrowed to other rights.
    Narrowed,
    /// The token was made by this user, and allows no more than they hold.
    Maker(Arc<str>),
    /// The `proxy` scopes of this proxy do not cover it.
    Proxy(Arc<str>),
    /// The route was inherited, and reaches only what its author reached.
    Pinned,
    /// The rule allows other routing keys only.
    OtherKeys(Arc<Rule>),
    /// The mode is not `enforce`.
    Mode(Mode),
    /// The user or the credential is gone.
    Lapsed(Lapsed),
    /// The namespace does not exist.
    NoNamespace,
    /// It would hand out or take over a right that the actor lacks. The text names it.
    Climbing(Arc<str>),
    /// A custom controller's own reason.
    Controller(Arc<str>),
    /// A controller erred or panicked, or a pattern could not be expanded.
    Failure(Arc<str>),
    /// Nothing allows it.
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
    pub(crate) fn failure(cause: impl fmt::Display) -> Self {
        Self::Failure(cause.to_string().into())
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => f.write_str("root"),
            Self::Scope(holder, scope) => write!(f, "scope {scope}, held by {holder}"),
            Self::Owner(owner) => write!(f, "owner {owner}"),
            Self::Grant(grantee) => write!(f, "grant to {grantee}"),
            Self::Reply(holder) => write!(f, "reply right of {holder}"),
            Self::SelfService => f.write_str("own credentials"),
            Self::Reserved(pattern, owner) => write!(f, "reservation of {pattern} for {owner}"),
            Self::Narrowed => f.write_str("the token is narrowed to other rights"),
            Self::Maker(maker) => write!(f, "the token is limited to the rights of its maker, {maker}"),
            Self::Proxy(proxy) => write!(f, "no proxy scope of {proxy} covers it"),
            Self::Pinned => f.write_str("an inherited route reaches what its author reached"),
            Self::OtherKeys(rule) => write!(f, "the routing key is not covered ({rule})"),
            Self::Mode(mode) => write!(f, "mode {mode}"),
            Self::Lapsed(why) => why.fmt(f),
            Self::NoNamespace => f.write_str("the namespace does not exist"),
            Self::Climbing(lacking) => write!(f, "nobody can hand out or take over a right that they lack: {lacking}"),
            Self::Controller(reason) => write!(f, "controller: {reason}"),
            Self::Failure(cause) => write!(f, "the decision failed: {cause}"),
            Self::Nothing => f.write_str("no scope, ownership or grant allows it"),
        }
    }
}

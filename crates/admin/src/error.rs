//! Failures.

use std::fmt::Display;

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{Denied, Invalid};
use wardmq_protocol::{Refusal, ReplyCode};
use wardmq_user_store::Error as StoreError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an administrative operation was refused or failed. It never holds a secret.
#[derive(Debug, thiserror::Error, Serialize, ToSchema)]
#[error("{reason}")]
pub struct Error {
    /// The kind of failure, for programs.
    #[serde(rename = "error")]
    pub problem: Problem,
    /// What went wrong, for people.
    pub reason: String,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    BadRequest,
    NotLoggedIn,
    Forbidden,
    NotFound,
    WrongMethod,
    TooSlow,
    Conflict,
    TooLarge,
    NotJson,
    Internal,
    Unavailable,
}

impl Error {
    pub fn new(problem: Problem, reason: impl Display) -> Self {
        Self { problem, reason: reason.to_string(), hint: None }
    }

    pub fn invalid(reason: impl Display) -> Self {
        Self::new(Problem::BadRequest, reason)
    }

    /// A fault of the broker and not of the request, so it is logged too.
    pub fn internal(what: &str, cause: impl Display) -> Self {
        tracing::error!(%cause, "{what}");
        Self::new(Problem::Internal, format_args!("{what}: {cause}"))
    }

    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// Says which part of a larger request is at fault.
    pub fn within(self, part: impl Display) -> Self {
        Self { reason: format!("{part}: {}", self.reason), ..self }
    }
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Self {
        let whom =
            if denied.kind().grantable().is_empty() { "an administrator" } else { "its owner or an administrator" };
        Self::new(Problem::Forbidden, denied).hint(format_args!(
            "`wardmq refusals` shows what would allow it, and `wardmq whoami` your rights; ask {whom}"
        ))
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let problem = match refusal.code() {
            ReplyCode::AccessRefused | ReplyCode::NotAllowed => Problem::Forbidden,
            ReplyCode::NotFound => Problem::NotFound,
            ReplyCode::ResourceLocked => Problem::Conflict,
            ReplyCode::ConnectionForced | ReplyCode::ResourceError => Problem::Unavailable,
            ReplyCode::InternalError => Problem::Internal,
            _ => Problem::BadRequest,
        };
        Self::new(problem, refusal.text().split_once(" - ").map_or(refusal.text(), |(_, detail)| detail))
    }
}

impl From<Invalid> for Error {
    fn from(invalid: Invalid) -> Self {
        Self::invalid(invalid)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match &error {
            StoreError::NotFound { what, .. } => {
                Self::new(Problem::NotFound, &error).hint(format_args!("see `wardmq {what} list`"))
            }
            StoreError::Exists { what, .. } => Self::new(Problem::Conflict, &error)
                .hint(format_args!("choose another name, or see `wardmq {what} --help` to change it")),
            StoreError::Invalid(_) => Self::invalid(error),
            StoreError::Edited { .. } => Self::new(Problem::Conflict, error),
            StoreError::Busy => Self::new(Problem::Unavailable, error),
            _ => Self::internal("the user store failed", error),
        }
    }
}

impl From<wardmq_broker::Error> for Error {
    fn from(error: wardmq_broker::Error) -> Self {
        Self::internal("the message store failed", error)
    }
}

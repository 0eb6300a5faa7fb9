//! Failures, and how the API reports them.

use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;
use wardmq_admin as admin;

/// What a route answers.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an administrative operation was refused or failed. It never holds a secret.
#[derive(Debug, Serialize, ToSchema)]
pub struct Error {
    /// The kind of failure, for programs.
    #[serde(rename = "error")]
    pub problem: Problem,
    /// What went wrong, for people.
    reason: String,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each is named after its status")]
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

impl Problem {
    fn status(self) -> StatusCode {
        match self {
            Self::BadRequest => StatusCode::BAD_REQUEST,
            Self::NotLoggedIn => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Conflict => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NotJson => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl Error {
    /// A failure without a hint.
    pub fn new(problem: Problem, reason: impl Display) -> Self {
        Self { problem, reason: reason.to_string(), hint: None }
    }

    pub(crate) fn invalid(reason: impl Display) -> Self {
        Self::new(Problem::BadRequest, reason)
    }

    pub(crate) fn internal(what: &str, cause: impl Display) -> Self {
        admin::Error::internal(what, cause).into()
    }

    pub(crate) fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }
}

impl<E: Into<admin::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        let admin::Error { problem, reason, hint } = error.into();
        let problem = match problem {
            admin::Problem::BadRequest => Problem::BadRequest,
            admin::Problem::NotLoggedIn => Problem::NotLoggedIn,
            admin::Problem::Forbidden => Problem::Forbidden,
            admin::Problem::NotFound => Problem::NotFound,
            admin::Problem::Conflict => Problem::Conflict,
            admin::Problem::Internal => Problem::Internal,
            admin::Problem::Unavailable => Problem::Unavailable,
        };
        Self { problem, reason, hint }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = (self.problem.status(), axum::Json(&self)).into_response();
        if self.problem == Problem::NotLoggedIn {
            let challenge = HeaderValue::from_static(r#"Basic realm="WardMQ", charset="UTF-8""#);
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

//! Failures, and how the API reports them.

use std::fmt::Display;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use wardmq_admin as admin;
pub(crate) use wardmq_admin::Problem;

/// What a route answers.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The service's error as an answer.
#[derive(Debug)]
pub struct Error(pub admin::Error);

impl Error {
    pub(crate) fn new(problem: Problem, reason: impl Display) -> Self {
        Self(admin::Error::new(problem, reason))
    }

    pub(crate) fn invalid(reason: impl Display) -> Self {
        Self(admin::Error::invalid(reason))
    }

    pub(crate) fn internal(what: &str, cause: impl Display) -> Self {
        Self(admin::Error::internal(what, cause))
    }

    pub(crate) fn hint(self, hint: impl Display) -> Self {
        Self(self.0.hint(hint))
    }
}

impl<E: Into<admin::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self.0.problem {
            Problem::BadRequest => StatusCode::BAD_REQUEST,
            Problem::NotLoggedIn => StatusCode::UNAUTHORIZED,
            Problem::Forbidden => StatusCode::FORBIDDEN,
            Problem::NotFound => StatusCode::NOT_FOUND,
            Problem::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Problem::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Problem::Conflict => StatusCode::CONFLICT,
            Problem::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Problem::NotJson => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Problem::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Problem::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="WardMQ", charset="UTF-8""#)];
        (status, (status == StatusCode::UNAUTHORIZED).then_some(challenge), axum::Json(self.0)).into_response()
    }
}

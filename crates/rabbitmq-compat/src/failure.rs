//! Failures as RabbitMQ reports them.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use wardmq_admin::{Error, Problem};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// An [`Error`] with RabbitMQ's status code and `error` word. The reason and the hint stay our own.
#[derive(Debug)]
pub(crate) struct Failure(Error);

impl Failure {
    pub(crate) fn invalid(reason: impl Display) -> Self {
        Self(Error::new(Problem::BadRequest, reason))
    }

    pub(crate) fn not_found(reason: impl Display) -> Self {
        Self(Error::new(Problem::NotFound, reason))
    }
}

impl<E: Into<wardmq_http_api::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into().0)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, word) = match self.0.problem {
            // No challenge goes with it: the login was good, and a browser would ask for another.
            Problem::Forbidden => (StatusCode::UNAUTHORIZED, "not_authorised"),
            Problem::NotFound => (StatusCode::NOT_FOUND, "Object Not Found"),
            Problem::Conflict => (StatusCode::BAD_REQUEST, "bad_request"),
            _ => return wardmq_http_api::Error(self.0).into_response(),
        };
        let mut body = json!(self.0);
        body["error"] = word.into();
        (status, axum::Json(body)).into_response()
    }
}

/// The answer to a `PUT`.
pub(crate) fn put_status(created: bool) -> StatusCode {
    if created { StatusCode::CREATED } else { StatusCode::NO_CONTENT }
}

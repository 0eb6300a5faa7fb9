//! axum's extractors, with failures in the API's own error format.

use std::fmt::Display;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use wardmq_admin::Admin;

use crate::error::{Error, Problem, Result};

/// A body that takes longer to arrive is answered with 408.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// A JSON request or answer.
pub struct Json<T>(pub T);

/// The names in a route's path.
pub struct Path<T>(pub T);

/// The parameters after `?`.
pub struct Query<T>(pub T);

/// Reads a request's body with one of axum's extractors, within the limits on its time and size.
pub async fn read_body<T: FromRequest<(), Rejection: Display>>(request: Request) -> Result<T> {
    let read = tokio::time::timeout(BODY_TIMEOUT, T::from_request(request, &())).await;
    read.map_err(|_| Error::new(Problem::TooSlow, "the body did not arrive in time"))?.map_err(|rejection| {
        let reason = rejection.to_string();
        match rejection.into_response().status() {
            StatusCode::UNSUPPORTED_MEDIA_TYPE => {
                Error::new(Problem::NotJson, "the body must be sent as Content-Type: application/json")
            }
            StatusCode::PAYLOAD_TOO_LARGE => Error::new(Problem::TooLarge, "the body is too large for this route"),
            _ => Error::invalid(reason),
        }
    })
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Json<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        read_body(request).await.map(|axum::Json(value)| Self(value))
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Error::invalid(rejection.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| Error::invalid(rejection.body_text()))
    }
}

/// With `#[serde(default)]`, tells a field that is `null` (`Some(None)`) from one that is left out (`None`).
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

/// A group of routes, with their part of the OpenAPI document.
pub type Routes = utoipa_axum::router::OpenApiRouter<Admin>;

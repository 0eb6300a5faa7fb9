//! The names in a path, and the spellings of it that RabbitMQ's router takes as the same.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::Deserialize;
use wardmq_access::Kind;
use wardmq_admin::DEFAULT_EXCHANGE;
use wardmq_http_api::Path;

use crate::failure::{Failure, Result};

/// The `{vhost}/{name}` of a queue, an exchange or a policy.
#[derive(Deserialize)]
pub(crate) struct Place {
    pub(crate) vhost: String,
    pub(crate) name: String,
}

impl<S: Send + Sync> FromRequestParts<S> for Place {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        Ok(Path::from_request_parts(parts, state).await?.0)
    }
}

impl Place {
    pub(crate) fn missing(&self, kind: Kind) -> Failure {
        Failure::not_found(format_args!("no {} '{}' in vhost '{}'", kind.singular(), self.name, self.vhost))
    }

    /// The answer to a `DELETE`.
    pub(crate) fn delete_status(&self, kind: Kind, was_there: bool) -> Result<StatusCode> {
        was_there.then_some(StatusCode::NO_CONTENT).ok_or_else(|| self.missing(kind))
    }
}

/// The exchange that a name in a path stands for.
pub(crate) fn exchange_name(in_path: &str) -> &str {
    if in_path == DEFAULT_EXCHANGE { "" } else { in_path }
}

/// Drops a trailing slash and names the default exchange. `None` if the path stays as it is.
pub(crate) fn normalized(path: &str) -> Option<String> {
    let rest = path.strip_prefix("/api/").filter(|rest| !rest.starts_with("ward/"))?;
    let mut segments: Vec<_> = rest.strip_suffix('/').unwrap_or(rest).split('/').collect();
    if let ["exchanges", _, name @ "", _, ..] | ["bindings", _, "e", name @ "", _, ..] = segments.as_mut_slice() {
        *name = DEFAULT_EXCHANGE;
    }
    Some(format!("/api/{}", segments.join("/"))).filter(|normalized| normalized != path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rabbitmq_paths_are_rewritten() {
        for (path, expected) in [
            ("/api/queues/", Some("/api/queues")),
            ("/api/exchanges/%2F/", Some("/api/exchanges/%2F")),
            ("/api/exchanges/%2F//publish", Some("/api/exchanges/%2F/amq.default/publish")),
            ("/api/bindings/v/e//q/jobs", Some("/api/bindings/v/e/amq.default/q/jobs")),
            ("/api/queues/%2F/jobs", None),
            ("/api/ward/users/", None),
            ("/console/", None),
        ] {
            assert_eq!(normalized(path).as_deref(), expected, "{path}");
        }
    }
}

//! Spellings of a path that RabbitMQ's router takes as the same.

use axum::extract::Request;

/// How the default exchange, whose name is empty, is written in a path.
pub(super) const DEFAULT_EXCHANGE: &str = "amq.default";

/// The exchange that a name in a path stands for.
pub(super) fn exchange_name(in_path: &str) -> &str {
    if in_path == DEFAULT_EXCHANGE { "" } else { in_path }
}

/// Drops a trailing slash and names the default exchange. It has to run before routing.
pub(crate) async fn normalize(mut request: Request) -> Request {
    if let Some(mut target) = normalized(request.uri().path()) {
        target.extend(request.uri().query().into_iter().flat_map(|query| ["?", query]));
        if let Ok(uri) = target.parse() {
            *request.uri_mut() = uri;
        }
    }
    request
}

fn normalized(path: &str) -> Option<String> {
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

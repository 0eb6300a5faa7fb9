//! Spellings of a path that RabbitMQ's router takes as the same.

use wardmq_admin::DEFAULT_EXCHANGE;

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

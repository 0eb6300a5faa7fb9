//! What is to become of each of RabbitMQ's queues and links.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use wardmq_admin::RESERVED_PREFIX;
use wardmq_shovel::{SHOVEL, UPSTREAM, is_remote};

use super::origin::{Origin, SHOVEL_PREFIX};
use crate::cli::client::Route;
use crate::cli::commands::link_uri;
use crate::cli::commands::policy::DISCARDING;
use crate::cli::context::Context;
use crate::cli::output::{cell, rows};

#[derive(Serialize)]
pub(super) struct Queue {
    pub(super) namespace: String,
    pub(super) name: String,
    #[serde(skip)]
    pub(super) is_stream: bool,
    /// Why it gets no shovel.
    pub(super) left_because: Option<&'static str>,
    /// Why its messages do not flow.
    pub(super) problem: Option<String>,
    /// The messages that wait in RabbitMQ.
    pub(super) there: u64,
    /// Without the shovel.
    pub(super) consumers_there: u32,
    /// Since this run began.
    pub(super) moved: u64,
    pub(super) here: u64,
}

impl Queue {
    /// A stream keeps what has been copied.
    pub(super) fn backlog(&self) -> u64 {
        self.there.saturating_sub(if self.is_stream { self.here } else { 0 })
    }

    pub(super) fn is_to_move(&self) -> bool {
        self.left_because.is_none() && self.problem.is_none()
    }

    pub(super) fn shovel_name(&self) -> String {
        let fits = SHOVEL_PREFIX.len() + self.name.len() <= u8::MAX.into();
        format!("{SHOVEL_PREFIX}{}", if fits { self.name.clone() } else { hex::encode(Sha256::digest(&self.name)) })
    }

    /// It makes no queue on either side, and takes only what RabbitMQ's own consumers have no room for.
    pub(super) fn shovel(&self, origin: &Origin) -> Value {
        let arguments = if self.is_stream { json!({"x-stream-offset": "first"}) } else { json!({"x-priority": -1}) };
        let value = json!({
            "src-uri": *origin.uri(&self.namespace), "src-queue": self.name, "src-predeclared": true,
            "src-consumer-args": arguments,
            "dest-uri": link_uri::local(&self.namespace), "dest-queue": self.name, "dest-predeclared": true,
            "dest-keep-keys": true,
        });
        json!({"component": SHOVEL, "vhost": self.namespace, "name": self.shovel_name(), "value": value})
    }
}

/// The entries of one of this broker's listings, by namespace and name.
pub(super) struct Listed(HashMap<(String, String), Value>);

impl Listed {
    pub(super) async fn read(cli: &mut Context, path: &'static str, columns: &str) -> anyhow::Result<Self> {
        let all = cli.get(Route::api(path).query("columns", &*format!("vhost,name,{columns}"))).await?;
        Ok(Self(rows(&all).iter().map(|it| ((cell(&it["vhost"]), cell(&it["name"])), it.clone())).collect()))
    }

    pub(super) async fn shovels(cli: &mut Context) -> anyhow::Result<Self> {
        Self::read(cli, "shovels", "state,reason,forwarded,pending,src_uri").await
    }

    pub(super) async fn queues(cli: &mut Context) -> anyhow::Result<Self> {
        Self::read(cli, "queues", "messages,next_offset,policy,operator_policy").await
    }

    pub(super) fn get(&self, namespace: &str, name: &str) -> &Value {
        self.0.get(&(namespace.to_owned(), name.to_owned())).unwrap_or(&Value::Null)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &(String, String)> {
        self.0.keys()
    }
}

/// Those of the chosen namespace, or of all.
pub(super) async fn queues(cli: &mut Context, definitions: &Value, shovels: &Listed) -> anyhow::Result<Vec<Queue>> {
    let here = Listed::queues(cli).await?;
    let is_chosen = |entry: &&Value| cli.chosen_namespace().is_none_or(|chosen| entry["vhost"] == chosen);
    let plan = |entry: &Value| {
        let kind = entry["arguments"]["x-queue-type"].as_str().or(entry["type"].as_str()).unwrap_or_default();
        let mut queue = Queue {
            namespace: cell(&entry["vhost"]),
            name: cell(&entry["name"]),
            is_stream: kind.contains("stream"),
            left_because: None,
            problem: None,
            there: 0,
            consumers_there: 0,
            moved: 0,
            here: 0,
        };
        let has_begun = here.get(&queue.namespace, &queue.name)["next_offset"].as_u64() > Some(0);
        queue.left_because = if queue.name.starts_with(RESERVED_PREFIX) || kind.contains("mqtt") {
            Some("it belongs to one client")
        } else if !entry["arguments"]["x-internal-purpose"].is_null() {
            Some("another broker's federation link drains it")
        } else if entry["auto_delete"] == true {
            Some("it is auto-delete, so taking its messages would delete it")
        } else if has_begun && shovels.get(&queue.namespace, &queue.shovel_name()).is_null() {
            Some("the stream here has messages already, so it is not copied again")
        } else {
            None
        };
        queue
    };
    let mut queues: Vec<_> = rows(&definitions["queues"]).iter().filter(is_chosen).map(plan).collect();
    queues.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Ok(queues)
}

/// Takes out the links that fetch from other brokers, and names them. On both sides at once they would split or
/// double the messages.
pub(super) fn hold_back_links(definitions: &mut Value) -> Vec<String> {
    let fetches = |parameter: &mut Value| {
        let source = &parameter["value"]["src-uri"];
        parameter["component"] == UPSTREAM || source.as_str().or(source[0].as_str()).is_some_and(is_remote)
    };
    let held = definitions["parameters"].as_array_mut().into_iter().flat_map(|all| all.extract_if(.., fetches));
    held.map(|it| format!("{} {} in {}", cell(&it["component"]), it["name"], it["vhost"])).collect()
}

/// Gives a `problem` to each queue on which a policy that RabbitMQ lacks would discard messages.
pub(super) async fn check_policies(cli: &mut Context, definitions: &Value, queues: &mut [Queue]) -> anyhow::Result<()> {
    let here = Listed::queues(cli).await?;
    let kinds = [("policies", "policy", "policies"), ("operator-policies", "operator_policy", "parameters")];
    for (path, field, list) in kinds {
        let policies = Listed::read(cli, path, "definition").await?;
        let theirs: HashSet<_> =
            rows(&definitions[list]).iter().map(|it| (cell(&it["vhost"]), cell(&it["name"]))).collect();
        for queue in queues.iter_mut().filter(|queue| queue.left_because.is_none()) {
            let Some(name) = here.get(&queue.namespace, &queue.name)[field].as_str() else { continue };
            let keys = &policies.get(&queue.namespace, name)["definition"];
            let refuses = |key: &str| key.starts_with("max-length") && keys["overflow"] == "reject-publish";
            let discards = DISCARDING.iter().any(|key| !keys[key].is_null() && !refuses(key));
            if discards && !theirs.contains(&(queue.namespace.clone(), name.to_owned())) {
                queue.problem = Some(format!(
                    "the policy {name:?} here could discard its messages, and RabbitMQ has none of that name"
                ));
            }
        }
    }
    Ok(())
}

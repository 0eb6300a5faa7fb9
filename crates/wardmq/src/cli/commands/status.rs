//! `wardmq status`

use std::time::Duration;

use anyhow::bail;
use serde_json::json;

use crate::cli::AnsweredNo;
use crate::cli::client::Route;
use crate::cli::consequences::SUSPENDED;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell, rows};

const TOTALS: &[Column] = &[
    ("Version", "product_version"),
    ("Alarms", "alarms"),
    ("Connections", "object_totals.connections"),
    ("Channels", "object_totals.channels"),
    ("Consumers", "object_totals.consumers"),
    ("Exchanges", "object_totals.exchanges"),
    ("Queues", "object_totals.queues"),
    ("Ready", "queue_totals.messages_ready"),
    ("Unacked", "queue_totals.messages_unacknowledged"),
    ("Published a second", "message_stats.publish_details.rate"),
    ("Delivered a second", "message_stats.deliver_get_details.rate"),
];
const MAX_ROUTES_SHOWN: usize = 20;
const HELD_BACK: &[Column] = &[
    ("TENANT", "tenant"),
    ("FOR", "held_back_for"),
    ("HELD BYTES", "held_bytes"),
    ("MAX BYTES", "max_bytes"),
    ("MAX RATE", "max_rate"),
];
const LINKS: &[Column] = &[("NAMESPACE", "vhost"), ("SHOVEL", "name"), ("UPSTREAM", "upstream"), ("REASON", "reason")];
const LISTENERS: &[Column] = &[("PROTOCOL", "protocol"), ("ADDRESS", "ip_address"), ("PORT", "port")];

/// Show whether the broker runs, its totals, who is held back and its suspended routes; fails if it is stopped or has an alarm
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq status
  wardmq status --json")]
pub(crate) struct Status {}

impl Status {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        if !cli.has_broker().await? {
            let folder = cli.config()?.data_dir;
            let sentence = format_args!("No broker runs on {}; `wardmq serve` starts one.", folder.display());
            cli.out.done(&json!({"serving": false}), sentence)?;
            bail!(AnsweredNo);
        }
        let mut status = cli.get(Route::api("overview")).await?;
        // Both take `metrics:get`.
        if status["listeners"] != json!([]) {
            status["nodes"] = cli.get(Route::api("nodes")).await?;
        }
        let suspended = Route::ward("routes").query("namespace", "*").query("state", "suspended");
        status["suspended_routes"] = cli.get(suspended).await?;
        let usage = cli.get(Route::ward("usage")).await?;
        status["held_back"] = rows(&usage).iter().filter(|each| each["held_back_for"] != json!([])).cloned().collect();
        let links = [cli.get(Route::api("shovels")).await?, cli.get(Route::api("federation-links")).await?];
        status["links_down"] = links.iter().flat_map(rows).filter(|link| !link["reason"].is_null()).cloned().collect();
        status["start_fault"] = cli.get(Route::ward("situation")).await?["start_fault"].take();
        cli.out.show(&status, |page| {
            let (name, node) = (cell(&status["node"]), &status["nodes"][0]);
            match node["uptime"].as_u64().map(|millis| humantime::format_duration(Duration::from_secs(millis / 1000))) {
                Some(uptime) => {
                    page.line(format_args!("{name} has run for {uptime}, as process {}.", cell(&node["os_pid"])))
                }
                None => page.line(format_args!("{name} runs. The totals are of what you may see.")),
            }
            if let Some(bytes) = node["mem_used"].as_u64() {
                page.line(format_args!("It uses {} MiB of memory.", bytes >> 20));
            }
            if !status["start_fault"].is_null() {
                page.line(format_args!("It serves without its [start] file: {}", cell(&status["start_fault"])));
            }
            page.line("");
            page.fields(&status, TOTALS);
            page.section("Held back", &status["held_back"], HELD_BACK);
            page.section("Links that are down", &status["links_down"], LINKS);
            page.section("Listeners", &status["listeners"], LISTENERS);
            let suspended = rows(&status["suspended_routes"]);
            let shown = json!(suspended[..suspended.len().min(MAX_ROUTES_SHOWN)]);
            page.section(&format!("Suspended routes ({})", suspended.len()), &shown, SUSPENDED);
            if suspended.len() > MAX_ROUTES_SHOWN {
                page.line("`wardmq route list --suspended -n '*'` lists them all.");
            }
        })?;
        if status["alarms"] != json!([]) || status["serving"] != true {
            bail!(AnsweredNo);
        }
        Ok(())
    }
}

//! `wardmq publish` and `wardmq peek`

use std::io::{self, Read};

use anyhow::{Context as _, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::topology::{Field, exchange_in_path, field, object};
use crate::cli::args::{Resource, ResourceKind};
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell, rows};
use crate::cli::{Usage, prompt};

/// A larger body is refused, since its base64 would not fit a request.
const MAX_BODY_BYTES: usize = 2 << 20;
const TEXT_PROPERTIES: [&str; 9] = [
    "content_type",
    "content_encoding",
    "correlation_id",
    "reply_to",
    "expiration",
    "message_id",
    "type",
    "user_id",
    "app_id",
];
const NUMBER_PROPERTIES: [&str; 2] = ["priority", "timestamp"];

const FIELDS: &[Column] = &[
    ("Exchange", "exchange"),
    ("Routing key", "routing_key"),
    ("Redelivered", "redelivered"),
    ("Properties", "properties"),
    ("Bytes", "payload_bytes"),
];

/// Publish one message; it fails unless the message reaches a queue
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq publish queue orders 'hello'
  wardmq publish exchange events --key order.paid --property content_type=application/json < order.json")]
pub(crate) struct Publish {
    #[command(flatten)]
    target: Resource,
    /// The message; without it, standard input is read
    body: Option<String>,
    /// The routing key, for an exchange
    #[arg(long)]
    key: Option<String>,
    /// A header; the value is JSON if it reads as JSON, and else text
    #[arg(long = "header", value_name = "KEY=VALUE", value_parser = field)]
    headers: Vec<Field>,
    /// A property, such as content_type, correlation_id, reply_to, expiration or priority
    #[arg(long = "property", value_name = "KEY=VALUE", value_parser = property)]
    properties: Vec<Field>,
    /// Do not keep it across a restart
    #[arg(long)]
    transient: bool,
}

/// Show the messages at the head of a queue or anywhere in a stream, and leave them there
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq peek orders --count 5
  wardmq peek events --offset 1h")]
pub(crate) struct Peek {
    /// The queue's name
    queue: String,
    /// How many to show
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: u16,
    /// The most bytes of each body to show [default: 4096, or all with --json]
    #[arg(long, value_name = "BYTES")]
    truncate: Option<u64>,
    /// Where to begin in a stream: first, last, an offset, an age such as 15m or 7D, or a time such as 2026-05-01T12:00:00Z
    #[arg(long)]
    offset: Option<String>,
}

fn property(text: &str) -> Result<Field, String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    let key = key.replace('-', "_");
    if NUMBER_PROPERTIES.contains(&key.as_str()) {
        return Ok(Field(key, value.parse::<u64>().map_err(|_| "expected a whole number")?.into()));
    }
    if !TEXT_PROPERTIES.contains(&key.as_str()) {
        return Err(format!("the properties are {}, {}", TEXT_PROPERTIES.join(", "), NUMBER_PROPERTIES.join(", ")));
    }
    Ok(Field(key, value.into()))
}

fn read_body() -> anyhow::Result<Vec<u8>> {
    if prompt::is_interactive() {
        bail!(Usage::new("give the message as an argument, or pipe it in"));
    }
    let mut body = Vec::new();
    io::stdin().lock().take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut body).context("cannot read standard input")?;
    ensure!(
        body.len() <= MAX_BODY_BYTES,
        "this command sends at most {MAX_BODY_BYTES} bytes; use an AMQP client for more"
    );
    Ok(body)
}

impl Publish {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let Self { target, body, key, headers, properties, transient } = self;
        let (exchange, key) = match (target.kind, key) {
            (ResourceKind::Exchange, key) => (target.name.as_str(), key.unwrap_or_default()),
            (ResourceKind::Queue, None) => ("", target.name.clone()),
            (ResourceKind::Queue, Some(_)) => bail!(Usage::new("--key is for an exchange; a queue's name is its key")),
        };
        let body = body.map_or_else(read_body, |text| Ok(text.into_bytes()))?;
        let mut properties = Value::from(object(&properties));
        properties["delivery_mode"] = if transient { 1 } else { 2 }.into();
        if !headers.is_empty() {
            properties["headers"] = object(&headers).into();
        }
        let message = json!({"routing_key": key, "properties": properties, "payload": STANDARD.encode(&body), "payload_encoding": "base64"});
        let route = Route::api("exchanges").name(cli.namespace()).name(exchange_in_path(exchange)).name("publish");
        let answer = cli.post(route, message).await?;
        ensure!(answer["routed"] == true, "the message reached no queue; see `wardmq {} show`", target.kind.as_str());
        cli.out.done(&answer, format_args!("Published {} bytes to {target}.", body.len()))
    }
}

impl Peek {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let truncate = self.truncate.or((!cli.out.json).then_some(4096));
        let route = Route::api("queues").name(cli.namespace()).name(&self.queue).name("get");
        let request = json!({"count": self.count, "ackmode": "peek", "truncate": truncate, "offset": self.offset});
        let messages = cli.post(route, request).await?;
        cli.out.show(&messages, |page| {
            if rows(&messages).is_empty() {
                page.line("No message is ready.");
            }
            for (position, message) in rows(&messages).iter().enumerate() {
                if position > 0 {
                    page.line("");
                }
                page.fields(message, FIELDS);
                let is_cut = truncate.is_some_and(|most| message["payload_bytes"].as_u64() > Some(most));
                let encoding = if message["payload_encoding"] == "base64" { ", in base64" } else { "" };
                page.line(format_args!("Body{encoding}{}:", if is_cut { ", cut short" } else { "" }));
                cell(&message["payload"]).lines().for_each(|line| page.line(format_args!("  {line}")));
            }
        })
    }
}

//! `wardmq namespace`

use anyhow::bail;
use clap::builder::BoolishValueParser;
use serde_json::{Value, json};

use crate::cli::args::Limits;
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::Column;
use crate::cli::{Usage, prompt};

const COLUMNS: &[Column] = &[
    ("NAME", "name"),
    ("READ MODE", "read_mode"),
    ("WRITE MODE", "write_mode"),
    ("STAMP", "stamp"),
    ("QUEUE TYPE", "default_queue_type"),
    ("MAX CONNECTIONS", "max_connections"),
    ("MAX QUEUES", "max_queues"),
    ("HELD BYTES", "held_bytes"),
    ("MAX BYTES", "max_bytes"),
    ("MAX RATE", "max_rate"),
];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a namespace
    #[command(after_help = "Examples:
  wardmq namespace add staging
  wardmq namespace add tenant-a --stamp on --max-queues 500")]
    Add {
        /// The namespace's name
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a namespace's enforcement, stamping, default queue type or limits
    #[command(after_help = "Examples:
  wardmq namespace set / --mode audit
  wardmq namespace set tenant-a --max-bytes 50GiB --max-rate 20000
  wardmq namespace set staging --read-mode enforce --write-mode inherit --max-connections none")]
    Set {
        /// The namespace's name
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a namespace with all its queues, messages and scopes
    #[command(after_help = "Example:
  wardmq namespace delete staging --yes")]
    Delete {
        /// The namespace's name
        name: String,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// List the namespaces with their settings
    #[command(after_help = "Example:
  wardmq namespace list")]
    List,
}

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// How rights are enforced, for both reading and writing
    #[arg(long, ignore_case = true)]
    mode: Option<Mode>,
    /// The mode for reading alone
    #[arg(long, value_name = "MODE", ignore_case = true, hide_possible_values = true)]
    read_mode: Option<Mode>,
    /// The mode for writing alone
    #[arg(long, value_name = "MODE", ignore_case = true, hide_possible_values = true)]
    write_mode: Option<Mode>,
    /// Whether messages get the x-ward-user and x-ward-credential headers
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    stamp: Option<bool>,
    /// The type of a durable queue that is declared without one
    #[arg(long, value_name = "TYPE", value_parser = ["classic", "quorum", "stream"])]
    default_queue_type: Option<String>,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    /// Refuse what no rule allows
    Enforce,
    /// Allow it, and record it in the audit log
    Audit,
    /// Allow it
    Off,
    /// As the broker's configuration says
    Inherit,
}

impl Settings {
    fn to_json(&self) -> Value {
        let mut body = json!({});
        for (field, mode) in [("read_mode", self.read_mode), ("write_mode", self.write_mode)] {
            if let Some(mode) = mode.or(self.mode) {
                body[field] = json!(mode);
            }
        }
        if let Some(stamp) = self.stamp {
            body["stamp"] = stamp.into();
        }
        if let Some(queue_type) = &self.default_queue_type {
            body["default_queue_type"] = queue_type.as_str().into();
        }
        self.limits.add_to(&mut body);
        body
    }
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::Add { name, settings } => {
                let added =
                    cli.post(Route::ward("namespaces"), json!({"name": name, "settings": settings.to_json()})).await?;
                cli.out.done(&added, format_args!("Added namespace {name}."))
            }
            Self::Set { name, settings } => {
                let body = settings.to_json();
                if body == json!({}) {
                    bail!(Usage::new("nothing to set; see `wardmq namespace set --help`"));
                }
                let changed = cli.patch(Route::ward("namespaces").name(&name), body).await?;
                cli.out.show(&changed, |page| page.table(&json!([changed]), COLUMNS))
            }
            Self::Delete { name, yes } => {
                prompt::confirm(yes, &format!("Delete namespace {name}, with all its queues and messages?"))?;
                let deleted = cli.delete(Route::ward("namespaces").name(&name)).await?;
                cli.out.done(&deleted, format_args!("Deleted namespace {name}."))
            }
            Self::List => cli.list(Route::ward("namespaces"), COLUMNS, "No namespaces that you may see.").await,
        }
    }
}

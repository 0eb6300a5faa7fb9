//! `wardmq grants`

use serde_json::Value;

use crate::cli::args::ResourceKind;
use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell, rows};

pub(super) const PATTERN_COLUMNS: &[Column] = &[
    ("NAMESPACE", "namespace"),
    ("AS", "as"),
    ("KIND", "kind"),
    ("ON", "on"),
    ("SUBJECT", "subject"),
    ("ACTIONS", "actions"),
    ("KEY", "key"),
];
const GRANT_COLUMNS: &[Column] = &[("SUBJECT", "subject"), ("ACTIONS", "actions"), ("KEY", "key")];
const COLUMNS: &[Column] =
    &[("KIND", "kind"), ("NAME", "name"), ("EXISTS", "exists"), ("OWNER", "owner"), ("GRANTS", "grants")];
const FIELDS: &[Column] =
    &[("Namespace", "namespace"), ("Kind", "kind"), ("Name", "name"), ("Exists", "exists"), ("Owner", "owner")];

/// Show the owner and grants of one queue or exchange, or of all in the namespace
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq grants queue orders
  wardmq grants -n staging
  wardmq grants --patterns --json")]
pub(crate) struct Grants {
    /// Only queues, or only exchanges
    #[arg(ignore_case = true)]
    kind: Option<ResourceKind>,
    /// The name of one queue or exchange
    name: Option<String>,
    /// Only the grants on patterns
    #[arg(long, conflicts_with = "name")]
    patterns: bool,
}

/// A list of resources, each with its grants as one text.
pub(super) fn in_one_cell(resources: &Value) -> Value {
    let spelled = |grant: &Value| {
        let keys = grant["key"].as_str().map(|keys| format!("(key {keys})")).unwrap_or_default();
        format!("{}={}{keys}", cell(&grant["subject"]), cell(&grant["actions"]))
    };
    let mut resources = resources.clone();
    for resource in resources.as_array_mut().into_iter().flatten() {
        let grants: Vec<_> = rows(&resource["grants"]).iter().map(spelled).collect();
        resource["grants"] = if grants.is_empty() { Value::Null } else { grants.join(" ").into() };
    }
    resources
}

impl Grants {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let (namespace, columns) = (cli.namespace().to_owned(), &PATTERN_COLUMNS[1..]);
        let within =
            |name| Route::ward(name).query("namespace", &*namespace).query("kind", self.kind.map(ResourceKind::as_str));
        if self.patterns {
            return cli.list(within("pattern-grants"), columns, "No pattern grants that you may see.").await;
        }
        let Some(name) = &self.name else {
            let (resources, patterns) = (cli.get(within("resources")).await?, cli.get(within("pattern-grants")).await?);
            return cli.out.show(&resources, |page| {
                match rows(&resources) {
                    [] => page.line("No queue or exchange that you may see."),
                    _ => page.table(&in_one_cell(&resources), COLUMNS),
                }
                page.section("Pattern grants", &patterns, columns);
            });
        };
        let found = cli.get(within("resource").query("name", name.as_str())).await?;
        cli.out.show(&found, |page| {
            page.fields(&found, FIELDS);
            page.section("Grants", &found["grants"], GRANT_COLUMNS);
            page.section("Pattern grants", &found["pattern_grants"], &PATTERN_COLUMNS[3..]);
        })
    }
}

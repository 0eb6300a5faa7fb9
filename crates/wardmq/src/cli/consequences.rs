//! `--dry-run`, and what a change of rights does to others.

use std::fmt::Display;

use serde_json::Value;

use super::client::Route;
use super::output::{Column, Output, Page};

pub(crate) const SUSPENDED: &[Column] = &[
    ("NAMESPACE", "namespace"),
    ("KIND", "kind"),
    ("FROM", "source"),
    ("TO", "destination"),
    ("KEY", "key"),
    ("POLICY", "policy"),
    ("AUTHORS", "authors"),
    ("WAITING", "waiting"),
    ("TURNED AWAY", "turned_away"),
];
/// Where the counts of messages begin in [`SUSPENDED`].
pub(crate) const COUNTS_FROM: usize = 7;
const GRANTS: &[Column] = &[
    ("NAMESPACE", "namespace"),
    ("KIND", "kind"),
    ("NAME", "name"),
    ("SUBJECT", "subject"),
    ("ACTIONS", "actions"),
    ("KEY", "key"),
];

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct DryRun {
    /// Change nothing, and show the routes that it would suspend
    #[arg(long)]
    pub(crate) dry_run: bool,
}

impl DryRun {
    pub(crate) fn on(self, route: Route) -> Route {
        route.query("dry_run", self.dry_run.then_some("true"))
    }
}

impl Output {
    /// Reports a change of rights in one line, and then its consequences.
    pub(crate) fn changed(self, answer: &Value, sentence: impl Display) -> anyhow::Result<()> {
        self.show_change(answer, |page| page.line(sentence))
    }

    /// `describe` says what was done, unless it was a dry run.
    pub(crate) fn show_change(self, answer: &Value, describe: impl FnOnce(&mut Page)) -> anyhow::Result<()> {
        self.show(answer, |page| {
            let suspends = !(answer["suspended_routes"].is_null() && answer["more_suspended_routes"].is_null());
            match answer["dry_run"] == true {
                true if suspends => page.line("Dry run: nothing was changed."),
                true => page.line("Dry run: nothing was changed. It would suspend no route."),
                false => describe(page),
            }
            page.consequences(answer, answer["dry_run"] == true);
        })
    }
}

impl Page {
    pub(crate) fn consequences(&mut self, answer: &Value, is_dry_run: bool) {
        let title = if is_dry_run { "Routes that it would suspend" } else { "Routes that it suspended" };
        let columns = &SUSPENDED[..COUNTS_FROM];
        self.cut_section(title, &answer["suspended_routes"], columns, &answer["more_suspended_routes"]);
        let title = "Grants that this member gave or holds, which stay until they are revoked";
        self.cut_section(title, &answer["remaining_grants"], GRANTS, &answer["more_remaining_grants"]);
    }

    pub(crate) fn cut_section(&mut self, title: &str, list: &Value, columns: &[Column], more: &Value) {
        self.section(title, list, columns);
        match (list.is_null(), more.as_u64()) {
            (_, None) => {}
            (true, Some(count)) => {
                self.line(format_args!("{title}: {count}, on queues and exchanges that you may not see."))
            }
            (false, Some(count)) => self.line(format_args!("And {count} more.")),
        }
    }
}

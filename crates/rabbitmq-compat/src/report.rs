//! What an import tells its caller.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Default, Serialize, ToSchema)]
#[schema(as = ImportReport)]
pub(crate) struct Report {
    /// True if nothing was changed, and this is what would be.
    pub(crate) dry_run: bool,
    /// By the file's own lists: `users`, `vhosts`, `permissions`, `queues` and so on.
    imported: BTreeMap<&'static str, Count>,
    /// What was left out, in whole or in part.
    pub(crate) not_carried: Vec<Omission>,
    /// What was carried over, and works differently here.
    pub(crate) notes: Vec<String>,
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = ImportCount)]
struct Count {
    new: usize,
    /// These were there already, and now are as the file says.
    existing: usize,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ImportOmission)]
pub(crate) struct Omission {
    /// Such as `queue "events" in "shop"`.
    pub(crate) what: String,
    pub(crate) reason: String,
}

impl Report {
    pub(crate) fn count(&mut self, list: &'static str, is_new: bool) {
        let count = self.imported.entry(list).or_default();
        *(if is_new { &mut count.new } else { &mut count.existing }) += 1;
    }

    pub(crate) fn omit(&mut self, what: impl Display, reason: impl Display) {
        self.not_carried.push(Omission { what: what.to_string(), reason: reason.to_string() });
    }

    pub(crate) fn note(&mut self, note: impl Display) {
        let note = note.to_string();
        if self.notes.last() != Some(&note) {
            self.notes.push(note);
        }
    }
}

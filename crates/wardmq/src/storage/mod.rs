//! Work on all the stores of a data folder at once: backup, restore, verify and repair.

mod backup;
mod check;
mod files;
mod repair;
mod restore;
mod withheld;

pub(crate) use self::backup::Stores;
pub(crate) use self::check::{Findings, require_data, verify_backup, verify_data};
pub(crate) use self::repair::{give_back, refuse_unreviewed_repair, repair};
pub(crate) use self::restore::restore;
use crate::data_dir::DataDir;

/// No broker may open a data folder whose restore or repair was cut short.
pub(crate) fn refuse_unfinished(folder: &DataDir) -> anyhow::Result<()> {
    restore::refuse_unfinished_restore(folder)?;
    repair::refuse_unfinished_repair(folder)
}

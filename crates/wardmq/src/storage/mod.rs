//! Work on all the stores of a data folder at once: backup, restore, verify and repair.

mod backup;
mod check;
mod files;
mod restore;

pub(crate) use self::backup::Stores;
pub(crate) use self::check::{Findings, repair, require_data, verify_backup, verify_data};
pub(crate) use self::restore::{refuse_unfinished_restore, restore};

//! Work on all the stores of a data folder at once: backup, restore, verify and repair.

mod archive;
mod archive_format;
mod backup;
mod check;
mod conversion;
mod label;
mod markers;
mod repair;
mod restore;
mod withheld;

pub(crate) use self::archive::{check_archive, verify_archive};
pub(crate) use self::backup::Stores;
pub(crate) use self::check::{Findings, require_data, verify_backup, verify_data};
pub(crate) use self::conversion::{has_standalone_data, lock_member, move_users_in, recover, set_users_aside};
pub(crate) use self::markers::{refuse_unfinished, refuse_unreviewed_repair};
pub(crate) use self::repair::{give_back, repair};
pub(crate) use self::restore::{restore, restore_archive};

//! Marks in the data folder that keep a broker from starting while a restore or a repair is not done.

use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, bail, ensure};

use super::withheld;
use crate::data_dir::DataDir;

/// It is in the data folder from before a restore's first write until after its last.
pub(super) const RESTORE_UNFINISHED: &str = "restore-unfinished";
/// A link to the folder of a repair that loses changes. It is there from before the damage goes until the rights are
/// withheld, so that no broker starts in between.
pub(super) const REPAIR_UNFINISHED: &str = "repair-unfinished";
/// What that link is called until the operator has given rights back. A broker that served meanwhile would drop messages
/// for want of its bindings.
pub(super) const REPAIR_UNREVIEWED: &str = "repair-unreviewed";

/// No broker may open a data folder whose restore or repair was cut short.
pub(crate) fn refuse_unfinished(folder: &DataDir) -> anyhow::Result<()> {
    refuse_unfinished_restore(folder)?;
    refuse_unfinished_repair(folder)
}

pub(super) fn refuse_unfinished_restore(folder: &DataDir) -> anyhow::Result<()> {
    let (path, is_marked) = (folder.path().display(), folder.join(RESTORE_UNFINISHED).exists());
    ensure!(!is_marked, "a restore into {path} was cut short; empty that folder and run `wardmq restore` again");
    Ok(())
}

pub(super) fn refuse_unfinished_repair(folder: &DataDir) -> anyhow::Result<()> {
    let path = folder.path().display();
    ensure!(link(folder, REPAIR_UNFINISHED)?.is_none(), "a repair of {path} was cut short; run `wardmq repair` again");
    Ok(())
}

pub(crate) fn refuse_unreviewed_repair(folder: &DataDir) -> anyhow::Result<()> {
    let Some(aside) = link(folder, REPAIR_UNREVIEWED)? else { return Ok(()) };
    let list = aside.join(withheld::LIST);
    let list = list.display();
    bail!(
        "a repair has withheld the rights in {list}; delete the lines that are out of date, and run `wardmq repair --give-back {list}`"
    )
}

pub(super) fn link(folder: &DataDir, name: &str) -> anyhow::Result<Option<PathBuf>> {
    match fs::read_link(folder.join(name)) {
        Ok(target) => Ok(Some(folder.path().join(target))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", folder.join(name).display())),
    }
}

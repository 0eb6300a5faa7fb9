//! Repairing the message store, and giving back the rights that a repair withheld.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Context;
use serde::Serialize;
use serde_json::{Value, json};
use wardmq_access::Actor;
use wardmq_audit::{Audit, Event};
use wardmq_message_store::{self as message_store, Recovered, Store};
use wardmq_user_store::Snapshot;

use super::check::{Findings, lock_stopped};
use super::markers::{REPAIR_UNFINISHED, REPAIR_UNREVIEWED, link, refuse_unfinished_repair};
use super::withheld::{self, GiveBack};
use crate::config::Config;
use crate::data_dir::{AUDIT, DAMAGED, DataDir, MESSAGES};
use crate::files::sync_folder;
use crate::registry::Registry;
use crate::{start_file, user_backend};

/// Repairs the message store, if it is damaged and `agree` accepts what would be lost.
pub(crate) async fn repair(
    config: &Config,
    registry: &Registry,
    agree: impl FnOnce(&Findings) -> anyhow::Result<()>,
) -> anyhow::Result<Findings> {
    let folder = lock_stopped(config)?;
    anyhow::ensure!(
        !wardmq_cluster::is_member(&folder.join(MESSAGES))?,
        "a member of a cluster is not repaired: empty its data folder and start it, and it copies all from the others"
    );
    let mut findings = Findings::of(message_store::verify(&folder.join(MESSAGES))?);
    if !findings.problems.is_empty() {
        agree(&findings)?;
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string().replace(':', "");
        let name = format!("{DAMAGED}-{time}");
        let aside = folder.join(&name);
        let details = json!({ "lost_messages": findings.lost_messages, "lost_changes": findings.lost_changes });
        record(&folder, config, "repair", &aside, details).await?;
        if findings.lost_changes && link(&folder, REPAIR_UNFINISHED)?.is_none() {
            std::os::unix::fs::symlink(&name, folder.join(REPAIR_UNFINISHED)).context("cannot begin the repair")?;
            sync_folder(folder.path())?;
        }
        findings = Findings::of(message_store::repair(&folder.join(MESSAGES), &aside)?);
        findings.set_aside = Some(aside);
    }
    // Also without damage, since an earlier repair may have been interrupted just before these steps.
    findings.mended =
        with_store(&folder, config, |store, recovered| Ok(wardmq_broker::mend_topology(store, recovered)?))?;
    if let Some(aside) = link(&folder, REPAIR_UNFINISHED)? {
        // Only for names: a damaged user store must not stand in the way.
        let users = user_backend::open(config, registry, folder.path())
            .and_then(|mut users| Ok(Snapshot::of(&mut *users)?.directory()?));
        findings.withheld = with_store(&folder, config, |store, Recovered { catalog, .. }| {
            findings.mended.extend(withheld::drop_intents(store, &catalog));
            if config.start.apply_file.is_some() {
                start_file::doubt_receipt(store);
            }
            withheld::withhold(store, &catalog, users.as_ref().ok(), &aside)
        })?;
        findings.lost_changes = true;
        match findings.withheld {
            Some(_) => fs::rename(folder.join(REPAIR_UNFINISHED), folder.join(REPAIR_UNREVIEWED)),
            None => fs::remove_file(folder.join(REPAIR_UNFINISHED)),
        }
        .context("cannot finish the repair")?;
        sync_folder(folder.path())?;
    }
    Ok(findings)
}

/// The `--json` output of `repair --give-back`.
#[derive(Serialize)]
pub(crate) struct GivenBack {
    pub(crate) given_back: usize,
    /// Lines whose queue, exchange, binding or policy has changed or gone since the repair.
    pub(crate) skipped: Vec<String>,
}

/// Gives back the withheld rights whose lines are still in `list`.
pub(crate) async fn give_back(config: &Config, list: &Path) -> anyhow::Result<GivenBack> {
    let folder = lock_stopped(config)?;
    refuse_unfinished_repair(&folder)?;
    let plan = with_store(&folder, config, |_, recovered| GiveBack::plan(list, &recovered.catalog))?;
    if plan.count() > 0 {
        record(&folder, config, "repair.give-back", list, json!({ "given_back": plan.count() })).await?;
        with_store(&folder, config, |store, _| {
            plan.carry_out(store);
            Ok(())
        })?;
    }
    if link(&folder, REPAIR_UNREVIEWED)?.is_some() {
        fs::remove_file(folder.join(REPAIR_UNREVIEWED)).context("cannot finish giving rights back")?;
        sync_folder(folder.path())?;
    }
    Ok(GivenBack { given_back: plan.count(), skipped: plan.skipped })
}

/// What `work` changes is durable when this returns.
fn with_store<T>(
    folder: &DataDir,
    config: &Config,
    work: impl FnOnce(&Store, Recovered) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (store, recovered) = crate::catalog_users::open_standalone(&folder.join(MESSAGES), config.store_options())?;
    let outcome = work(&store, recovered);
    store.close()?;
    outcome
}

pub(super) async fn record(
    folder: &DataDir,
    config: &Config,
    action: &str,
    path: &Path,
    details: Value,
) -> anyhow::Result<()> {
    let audit = Audit::open(&folder.join(AUDIT), config.audit).context("cannot open the audit log")?;
    audit
        .commit(Event::change(&Actor::root(), action).on("folder", &path.to_string_lossy()).with_details(details))
        .await?;
    Ok(audit.close()?)
}

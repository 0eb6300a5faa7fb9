//! Turning a standalone data folder into the first member of a cluster, and a member into a standalone folder.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::json;
use wardmq_cluster::{Reach, is_member};
use wardmq_user_store::Snapshot;

use super::check::lock_stopped;
use super::repair::record;
use crate::catalog_users::{self, CatalogUsers};
use crate::config::Config;
use crate::data_dir::{self, BEFORE_CLUSTER, DataDir, MESSAGES, USER_DATABASE};
use crate::files::{names_in, sync_folder};
use crate::registry::Registry;
use crate::user_backend;

/// The files of the built-in user stores.
fn user_files(folder: &Path) -> anyhow::Result<Vec<std::ffi::OsString>> {
    Ok(names_in(folder)?.into_iter().filter(|name| name.to_string_lossy().starts_with(USER_DATABASE)).collect())
}

pub(crate) fn has_standalone_data(folder: &DataDir) -> anyhow::Result<bool> {
    let messages = folder.join(MESSAGES);
    Ok(!is_member(&messages)? && (messages.exists() || !user_files(folder.path())?.is_empty()))
}

/// Copies the users of a standalone broker into its message store. They also stay where they are, so it can be repeated.
pub(crate) fn move_users_in(config: &Config, registry: &Registry) -> anyhow::Result<()> {
    let users = Snapshot::of(&mut *user_backend::open(config, registry, &config.data_dir)?)?;
    let (store, mut recovered) =
        catalog_users::open_standalone(&config.data_dir.join(MESSAGES), config.store_options())?;
    users.overwrite(&mut CatalogUsers::take(&store, &mut recovered))?;
    Ok(store.close()?)
}

/// Moves a member's old user store out of the way, so that nobody takes it to be in use.
pub(crate) fn set_users_aside(folder: &DataDir) -> anyhow::Result<()> {
    let (names, aside) = (user_files(folder.path())?, folder.join(BEFORE_CLUSTER));
    if names.is_empty() || !is_member(&folder.join(MESSAGES))? {
        return Ok(());
    }
    let time = humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string().replace(':', "");
    let aside = aside.join(time);
    data_dir::create(&aside).with_context(|| format!("cannot create {}", aside.display()))?;
    for name in names {
        fs::rename(folder.path().join(&name), aside.join(&name)).context("cannot set the old user store aside")?;
    }
    tracing::warn!("the cluster keeps the users; delete {}, which is no longer read", aside.display());
    sync_folder(&aside).and_then(|()| sync_folder(folder.path()))
}

/// Locks the folder of a member that does not run, and reads how far its log reaches.
pub(crate) fn lock_member(config: &Config) -> anyhow::Result<(DataDir, Reach)> {
    let folder = lock_stopped(config)?;
    let messages = folder.join(MESSAGES);
    ensure!(is_member(&messages)?, "{} is not the folder of a cluster's member", folder.path().display());
    Ok((folder, wardmq_cluster::reach(&messages, config.store_options())?))
}

pub(crate) async fn recover(
    folder: &DataDir,
    reach: Reach,
    config: &Config,
    registry: &Registry,
) -> anyhow::Result<()> {
    let mut backend = user_backend::open(config, registry, folder.path())?;
    record(folder, config, "cluster.recover", folder.path(), json!(reach)).await?;
    let keep_users = |catalog: &_| {
        let moved = catalog_users::snapshot_of(catalog).and_then(|users| users.overwrite(&mut *backend));
        moved.map_err(|error| error.to_string())
    };
    Ok(wardmq_cluster::recover(&folder.join(MESSAGES), config.store_options(), keep_users)?)
}

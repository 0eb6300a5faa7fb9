//! Writing a backup: a folder with `messages/`, `audit/`, `users.snapshot`, and `backup.json`, which is written last.

use std::fs;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use tokio::runtime::Handle;
use wardmq_audit::Audit;
use wardmq_cluster::Cluster;
use wardmq_message_store::Store;
use wardmq_user_store::Users;

use super::check::{Findings, check_backup};
use super::label::{LABEL, Label, USERS};
use crate::catalog_users;
use crate::data_dir::{self, AUDIT, MESSAGES};
use crate::files::{names_in, sync_folder, write_new};

/// The open stores of a data folder.
pub(crate) enum Stores {
    Standalone { messages: Store, users: Users },
    Member(Cluster),
}

impl Stores {
    /// Blocks until the backup is synced and verified. Users and rights must not change until it calls `release`.
    pub(crate) fn back_up(&self, audit: &Audit, to: &Path, release: &mut dyn FnMut()) -> anyhow::Result<Findings> {
        data_dir::create(to).with_context(|| format!("the broker's system user cannot create {}", to.display()))?;
        ensure!(names_in(to)?.is_empty(), "{} is not empty; name a new folder for each backup", to.display());
        // A second backup to the same folder finds it taken, and so removes nothing of this one.
        write_new(&to.join(USERS), std::io::empty())?;
        self.write(audit, to, release).inspect_err(|_| {
            // Half a backup is of no use, and may be what fills the disk.
            let _ = [LABEL, USERS].map(|name| fs::remove_file(to.join(name)));
            let _ = [MESSAGES, AUDIT].map(|name| fs::remove_dir_all(to.join(name)));
        })
    }

    fn write(&self, audit: &Audit, to: &Path, release: &mut dyn FnMut()) -> anyhow::Result<Findings> {
        let label = match self {
            Self::Standalone { messages, users } => {
                // Users second: they must include everyone whom the messages' catalog names.
                let (messages, users, label) = (messages.begin_backup()?, users.snapshot(), Label::now());
                users.save(&to.join(USERS))?;
                release();
                audit.reader().copy_to(&to.join(AUDIT))?;
                messages.write_to(&to.join(MESSAGES))?;
                label
            }
            Self::Member(cluster) => {
                release();
                let label = Label::now();
                catalog_users::snapshot_of(&cluster.copy_store(&to.join(MESSAGES))?)?.save(&to.join(USERS))?;
                Handle::current().block_on(audit.sync())?;
                audit.reader().copy_to(&to.join(AUDIT))?;
                label
            }
        };

        let findings = check_backup(to, &label)?;
        if let Some(fault) = findings.data_fault() {
            bail!("the copy fails its checks ({fault}); stop the broker and run `wardmq verify`");
        }
        write_new(&to.join(LABEL), &serde_json::to_vec_pretty(&label)?[..])?;
        sync_folder(to)?;
        Ok(findings)
    }
}

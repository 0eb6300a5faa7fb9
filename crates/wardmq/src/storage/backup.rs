//! Writing a backup: a folder with `messages/`, `audit/`, `users.snapshot`, and `backup.json`, which is written last.

use std::fs;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use wardmq_audit::Audit;
use wardmq_message_store::Store;
use wardmq_user_store::Users;

use super::check::{Findings, check_backup};
use super::label::{LABEL, Label, USERS};
use crate::data_dir::{self, AUDIT, MESSAGES};
use crate::files::{names_in, sync_folder, write_new};

/// The open stores of a data folder.
pub(crate) struct Stores {
    pub(crate) messages: Store,
    pub(crate) users: Users,
    pub(crate) audit: Audit,
}

impl Stores {
    /// Blocks until the backup is synced and verified. Users and rights must not change until it calls `release`.
    pub(crate) fn back_up(&self, to: &Path, release: &mut dyn FnMut()) -> anyhow::Result<Findings> {
        data_dir::create(to).with_context(|| format!("the broker's system user cannot create {}", to.display()))?;
        ensure!(names_in(to)?.is_empty(), "{} is not empty; name a new folder for each backup", to.display());
        self.write(to, release).inspect_err(|_| {
            // Half a backup is of no use, and may be what fills the disk.
            let _ = [LABEL, USERS].map(|name| fs::remove_file(to.join(name)));
            let _ = [MESSAGES, AUDIT].map(|name| fs::remove_dir_all(to.join(name)));
        })
    }

    fn write(&self, to: &Path, release: &mut dyn FnMut()) -> anyhow::Result<Findings> {
        // Users second: they must include everyone whom the messages' catalog names.
        let (messages, users) = (self.messages.begin_backup()?, self.users.snapshot());
        let label = Label::now();
        // Before anything else is in the folder, so that a second backup to it finds it taken.
        users.save(&to.join(USERS))?;
        release();
        self.audit.reader().copy_to(&to.join(AUDIT))?;
        messages.write_to(&to.join(MESSAGES))?;

        let findings = check_backup(to, &label)?;
        if let Some(fault) = findings.data_fault() {
            bail!("the copy fails its checks ({fault}); stop the broker and run `wardmq verify`");
        }
        write_new(&to.join(LABEL), &serde_json::to_vec_pretty(&label)?[..])?;
        sync_folder(to)?;
        Ok(findings)
    }
}

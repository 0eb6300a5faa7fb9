//! The first administrator. There is no default password.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;
use wardmq_user_store::Users;

use crate::data_dir::{DataDir, FIRST_PASSWORD};

const NAME: &str = "admin";

/// Creates `admin` at the first `serve` of a data folder, and never again: deleting that user is final.
pub(crate) async fn create_admin(users: &Users, data_dir: &DataDir) -> anyhow::Result<()> {
    if users.directory().has_started() {
        return Ok(());
    }
    if users.directory().user(NAME).is_ok() {
        let mut draft = users.draft().await;
        draft.mark_started();
        return Ok(draft.commit().await?);
    }

    let password = wardmq_user_store::random_password();
    let hashed = users.hash_password(NAME, password.as_bytes()).await?;
    let mut draft = users.draft().await;
    let admins = draft.group("admins")?.id();
    draft.add_user(NAME)?;
    draft.update_user(NAME, |user| {
        user.groups.insert(admins);
        user.set_password(Some(hashed), None);
    })?;
    draft.mark_started();

    // Shown before it is stored: a crash in between must not leave a password that nobody knows.
    if io::stdout().is_terminal() {
        let advice = "It is not shown again. Change it with `wardmq user passwd admin`.";
        writeln!(io::stdout(), "\nCreated the user {NAME} with the password {}\n{advice}\n", *password)?;
    } else {
        let path = data_dir.join(FIRST_PASSWORD);
        write_private(&path, &password).with_context(|| format!("cannot write {}", path.display()))?;
        tracing::warn!("created the user {NAME}; its password is in {}: read it, then delete the file", path.display());
    }
    Ok(draft.commit().await?)
}

fn write_private(path: &Path, line: &str) -> io::Result<()> {
    // One that is there already may have another mode, or be a link.
    let _ = fs::remove_file(path);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    writeln!(file, "{line}")?;
    file.sync_all()?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

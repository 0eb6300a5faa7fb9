//! The first administrator. There is no default password.

use std::fs;
use std::io::{self, IsTerminal, Read, Write};

use wardmq_user_store::Users;

use crate::data_dir::{DataDir, FIRST_PASSWORD};
use crate::files::{sync_folder, write_new};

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
        // One that is there already may have another mode, or be a link.
        let _ = fs::remove_file(&path);
        write_new(&path, password.as_bytes().chain(&b"\n"[..]))?;
        sync_folder(data_dir.path())?;
        tracing::warn!("created the user {NAME}; its password is in {}: read it, then delete the file", path.display());
    }
    Ok(draft.commit().await?)
}

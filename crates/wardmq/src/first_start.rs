//! The first administrator. There is no default password.

use std::fs;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::json;
use wardmq_access::Actor;
use wardmq_audit::Event;
use wardmq_user_store::MAX_PASSWORD_BYTES;
use zeroize::Zeroizing;

use crate::config::Config;
use crate::data_dir::{DataDir, FIRST_PASSWORD, MESSAGES};
use crate::engine::Engine;
use crate::files::{sync_folder, write_new};
use crate::user_files::{MAX_SECRET_BYTES, read_file};

const NAME: &str = "admin";

/// A folder that has data has its users too, so the file may be gone by then.
pub(crate) fn check(config: &Config) -> anyhow::Result<()> {
    let file = config.start.admin_password_file.as_deref().filter(|_| !config.data_dir.join(MESSAGES).exists());
    file.map(read_password).transpose().map(drop)
}

fn read_password(file: &Path) -> anyhow::Result<Zeroizing<String>> {
    let read = || {
        let text = read_file(file, MAX_SECRET_BYTES)?;
        let password = wardmq_admin::password_in(&text).with_context(|| file.display().to_string())?;
        ensure!(
            password.len() <= MAX_PASSWORD_BYTES,
            "{}: it has more than {MAX_PASSWORD_BYTES} bytes",
            file.display()
        );
        Ok(Zeroizing::new(password.to_owned()))
    };
    read().context("cannot use the first administrator's password")
}

/// Creates `admin` at the first `serve` of a data folder, and never again: deleting that user is final.
pub(crate) async fn create_admin(engine: &Engine, config: &Config, data_dir: &DataDir) -> anyhow::Result<()> {
    let (users, file) = (&engine.users, config.start.admin_password_file.as_deref());
    if users.directory().has_started() {
        return Ok(());
    }
    if users.directory().user(NAME).is_ok() {
        file.inspect(|file| tracing::warn!(?file, "the user {NAME} exists already, so this password is not used"));
        let mut draft = users.draft().await;
        draft.mark_started();
        return Ok(draft.commit().await?);
    }

    let password = file.map(read_password).transpose()?.unwrap_or_else(wardmq_user_store::random_password);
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
    if let Some(file) = file {
        let details = json!({ "password_file": file.to_string_lossy() });
        engine
            .audit
            .commit(Event::change(&Actor::root(), "start.admin").on("user", NAME).with_details(details))
            .await?;
        tracing::info!("created the user {NAME} with the password in {}", file.display());
    } else if io::stdout().is_terminal() {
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

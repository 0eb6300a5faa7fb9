//! Choosing and opening the user store's backend.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};
use wardmq_user_store::{FileStore, SledStore, UserStore};

use crate::config::Config;
use crate::data_dir::{USER_DATABASE, USER_FILE};
use crate::registry::{Options, Registry};

const SLED: &str = "sled";
const FILE: &str = "file";

enum Backend {
    Sled(PathBuf),
    File(PathBuf),
    Custom(String),
}

/// Opens the user store of the data folder `folder`, whose lock the caller holds.
pub(crate) fn open(config: &Config, registry: &Registry, folder: &Path) -> anyhow::Result<Box<dyn UserStore>> {
    Ok(match choose(config, registry, folder)? {
        Backend::Sled(path) => Box::new(SledStore::open(&path)?),
        Backend::File(path) => Box::new(FileStore::new(&path)),
        Backend::Custom(name) => {
            let options = Options { data_dir: folder, ..config.options(&config.user_store.options) };
            registry.user_stores[&name](&options)
                .map_err(|error| anyhow!("cannot open the user store {name}: {error}"))?
        }
    })
}

/// Checks what can be checked while a broker runs.
pub(crate) fn check(config: &Config, registry: &Registry) -> anyhow::Result<()> {
    if let Backend::File(path) = choose(config, registry, &config.data_dir)? {
        FileStore::check(&path)?;
    }
    Ok(())
}

fn choose(config: &Config, registry: &Registry, folder: &Path) -> anyhow::Result<Backend> {
    let (database, file) = (folder.join(USER_DATABASE), folder.join(USER_FILE));
    // Its notes show that there was a user file, even if that has gone missing.
    let has_file = file.exists() || file.with_added_extension("state").exists();
    let section = &config.user_store;
    let name = match &section.backend {
        Some(name) => name.to_lowercase(),
        None if has_file && !database.exists() => FILE.into(),
        None => SLED.into(),
    };
    if registry.user_stores.contains_key(&name) {
        return Ok(Backend::Custom(name));
    }
    let fault = |key, message: &str| config.file.fault(&["user_store", key], message);
    let (backend, other) = match name.as_str() {
        SLED => (Backend::Sled(database.clone()), (has_file && !database.exists()).then_some(FILE)),
        FILE => (Backend::File(file), (!has_file && database.exists()).then_some(SLED)),
        _ => {
            let known: Vec<_> =
                [SLED, FILE].into_iter().chain(registry.user_stores.keys().map(String::as_str)).collect();
            return Err(fault("backend", &format!("unknown backend {name:?}; the backends are {}", known.join(", "))));
        }
    };
    if !section.options.is_empty() {
        return Err(fault("options", &format!("the {name} backend takes no options")));
    }
    if let Some(other) = other {
        bail!(
            "the users in {} are in the {other} backend, and the configuration asks for {name}; set backend = \"{other}\", \
             or move them with `wardmq backup` and `wardmq restore`",
            folder.display()
        );
    }
    Ok(backend)
}

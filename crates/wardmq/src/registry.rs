//! What is registered under a name, and what it is handed when the configuration chooses it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use wardmq_access::{DacController, MacController};
use wardmq_user_store::UserStore;

/// Any error. Its text is shown to the operator.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// By the names that the configuration chooses them by.
pub(crate) type Factories<T> = BTreeMap<String, Arc<dyn Fn(&Options) -> Result<T, BoxError> + Send + Sync>>;

/// All that the configuration can name.
#[derive(Clone, Default)]
pub(crate) struct Registry {
    pub(crate) logins: wardmq_sasl::Registry,
    pub(crate) user_stores: Factories<Box<dyn UserStore>>,
    pub(crate) mac_controllers: Factories<Arc<dyn MacController>>,
    pub(crate) dac_controllers: Factories<Arc<dyn DacController>>,
}

/// What the configuration says about a custom user store or controller.
pub struct Options<'a> {
    pub(crate) table: &'a toml::Table,
    pub(crate) base_dir: &'a Path,
    pub(crate) data_dir: &'a Path,
}

impl Options<'_> {
    /// The options as a struct. Give it `#[serde(deny_unknown_fields)]`, so that a misspelt one is an error.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, BoxError> {
        self.table
            .clone()
            .try_into()
            .map_err(|error: toml::de::Error| error.to_string().trim().replace('\n', " ").into())
    }

    /// `path`, taken as relative to the configuration file.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.base_dir.join(path)
    }

    /// The data folder.
    pub fn data_dir(&self) -> &Path {
        self.data_dir
    }
}

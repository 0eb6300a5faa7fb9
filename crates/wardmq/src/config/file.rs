//! The configuration file's text, for errors that name a line.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;
use wardmq_sasl::SetupError;
use wardmq_user_store::toml_text::{self, Fault};

/// The default is the built-in configuration, which has no file.
#[derive(Clone, Default)]
pub(crate) struct ConfigFile {
    path: Option<PathBuf>,
    text: String,
}

impl ConfigFile {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read the configuration {}", path.display()))?;
        let mut file = Self { path: Some(path.into()), text: String::new() };
        file.text = toml_text::decode(&bytes).map_err(|fault| file.error(fault))?;
        Ok(file)
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The folder that paths in the file are relative to.
    pub(crate) fn folder(&self) -> &Path {
        self.path().and_then(Path::parent).unwrap_or(Path::new(""))
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        toml_text::parse(&self.text).map_err(|fault| self.error(fault))
    }

    /// An error about the value at `keys`.
    pub(crate) fn fault(&self, keys: &[&str], message: impl Display) -> anyhow::Error {
        self.error(Fault::at(&self.text, toml_text::locate(&self.text, keys), message))
    }

    pub(crate) fn login_fault(&self, error: &SetupError) -> anyhow::Error {
        match error.line_in(&self.text) {
            Some(line) => self.error(Fault { line: Some(line), message: error.to_string() }),
            None => anyhow!("{error}"),
        }
    }

    fn error(&self, Fault { line, message }: Fault) -> anyhow::Error {
        match (self.path(), line) {
            (Some(path), Some(line)) => anyhow!("{}, line {line}: {message}", path.display()),
            (Some(path), None) => anyhow!("{}: {message}", path.display()),
            (None, _) => anyhow!(message),
        }
    }
}

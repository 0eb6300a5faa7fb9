//! The errors of logging in, and of setting it up.

use std::error::Error;
use std::fmt;

use toml::de::DeTable;

/// A refused login. `Display` is the one text that every client gets; [`reason`](Self::reason) is for the log.
#[derive(Clone, Debug, thiserror::Error)]
#[error("login refused")]
pub struct LoginError {
    reason: String,
}

impl LoginError {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into() }
    }

    /// Why it was refused. It has been logged already, and must not reach the client.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

/// Something that a login depends on has failed. It counts as a rejection, and is logged as an error.
///
/// Any error converts into one with `?`. The text is logged, so it must hold no secret.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub struct Outage(String);

impl Outage {
    /// An outage described by `what`.
    pub fn new(what: impl fmt::Display) -> Self {
        Self(what.to_string())
    }

    /// Says which backend or step failed.
    pub fn context(self, what: impl fmt::Display) -> Self {
        Self(format!("{what}: {}", self.0))
    }
}

impl<E: Error> From<E> for Outage {
    fn from(error: E) -> Self {
        let mut text = error.to_string();
        for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        Self(text)
    }
}

/// A chain, module or mechanism cannot be set up as configured.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct SetupError {
    message: String,
    option: Option<String>,
    table: Option<(String, usize)>,
}

impl SetupError {
    /// A fault that no single option is to blame for.
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), option: None, table: None }
    }

    /// A fault in the option called `name`.
    pub fn option(name: &str, message: impl fmt::Display) -> Self {
        Self::new(format_args!("`{name}`: {message}")).at_option(name)
    }

    pub(crate) fn at_option(mut self, name: &str) -> Self {
        self.option = Some(name.into());
        self
    }

    pub(crate) fn in_table(mut self, chain: &str, index: usize) -> Self {
        self.message = format!("[[login.{chain}]], module {}: {}", index + 1, self.message);
        self.table = Some((chain.into(), index));
        self
    }

    /// The line, counted from 1, of the option or `[[login.NAME]]` table at fault in the configuration file's text.
    #[doc(hidden)]
    pub fn line_in(&self, configuration: &str) -> Option<usize> {
        let (chain, index) = self.table.as_ref()?;
        let root = DeTable::parse(configuration).ok()?;
        let table = root.get_ref().get("login")?.get_ref().get(chain.as_str())?.get_ref().get(*index)?;
        let option = self.option.as_deref().and_then(|name| table.get_ref().get(name));
        let start = option.unwrap_or(table).span().start;
        Some(configuration.get(..start)?.matches('\n').count() + 1)
    }
}

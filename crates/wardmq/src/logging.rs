//! The log, on standard error.

use std::io::{self, IsTerminal};
use std::str::FromStr;

use serde::Deserialize;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

/// It warns of each message to a node that is down. What an operator must know of, we say once ourselves.
const RAFT: &str = "openraft";
/// These log what passes through them, so they say no more than warnings unless they are named.
const DEPENDENCIES: [&str; 10] = ["axum", "h2", "hyper", "ldap3", "mio", RAFT, "reqwest", "rsasl", "rustls", "sled"];

/// The most that a part may say. Beyond it sled prints its records, hashes included, and axum quotes requests.
fn ceiling(part: &str) -> LevelFilter {
    match DEPENDENCIES.into_iter().find(|name| part.starts_with(name)) {
        Some("sled") => LevelFilter::INFO,
        Some(_) => LevelFilter::DEBUG,
        None => LevelFilter::TRACE,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

/// A level, and levels for parts: `info,wardmq_sasl=debug`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Levels(Targets);

impl Levels {
    fn new(default: LevelFilter) -> Self {
        let dependencies = DEPENDENCIES
            .map(|name| (name, if name == RAFT { LevelFilter::OFF } else { default.min(LevelFilter::WARN) }));
        Self(Targets::new().with_default(default).with_targets(dependencies))
    }
}

impl Default for Levels {
    fn default() -> Self {
        Self::new(LevelFilter::INFO)
    }
}

impl FromStr for Levels {
    type Err = String;

    /// `Targets` has a parser of its own, but it takes a misspelt level for a part's name and then logs nothing.
    fn from_str(text: &str) -> Result<Self, String> {
        let level = |word: &str| {
            let word = word.trim();
            let level = word.parse::<LevelFilter>().ok().filter(|_| !word.is_empty());
            level.ok_or_else(|| format!("{word:?} is not a log level: write off, error, warn, info, debug or trace"))
        };
        let mut default = LevelFilter::INFO;
        let mut parts = Vec::new();
        for directive in text.split(',') {
            match directive.split_once('=') {
                Some((part, word)) => parts.push((part.trim(), level(word)?.min(ceiling(part.trim())))),
                None => default = level(directive)?,
            }
        }
        Ok(Self(Self::new(default).0.with_targets(parts)))
    }
}

impl std::fmt::Display for Levels {
    /// Leaves out what the first level implies.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let default = self.0.default_level().unwrap_or(LevelFilter::OFF);
        let implied = Self::new(default).0;
        let mut parts = self.0.iter().filter(|part| !implied.iter().any(|other| other == *part));
        write!(f, "{default}")?;
        parts.try_for_each(|(part, level)| write!(f, ",{part}={level}"))
    }
}

wardmq_sasl::serde_as_text!(Levels);

/// Changes the levels of the running log.
#[derive(Clone)]
pub(crate) struct Logging(reload::Handle<Targets, Registry>);

impl Logging {
    /// Starts the log, unless the program that embeds the broker has started its own.
    pub(crate) fn start(format: Format, levels: &Levels) -> Self {
        let (filter, handle) = reload::Layer::new(levels.0.clone());
        let lines = fmt::layer().with_writer(io::stderr);
        let lines = match format {
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
            Format::Text if io::stderr().is_terminal() => lines.boxed(),
            Format::Text => lines.with_ansi(false).boxed(),
        };
        let _ = tracing_subscriber::registry().with(filter).with(lines).try_init();
        Self(handle)
    }

    pub(crate) fn levels(&self) -> Option<Levels> {
        self.0.clone_current().map(Levels)
    }

    pub(crate) fn set_levels(&self, levels: &Levels) {
        let _ = self.0.reload(levels.0.clone());
    }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn dependencies_stay_quiet_unless_named() {
        let Levels(targets) = "TRACE, rustls=debug".parse().unwrap();
        assert!(targets.would_enable("my_module", &Level::TRACE));
        assert!(targets.would_enable("rustls::server", &Level::DEBUG));
        assert!(!targets.would_enable("ldap3::conn", &Level::INFO));
    }

    #[test]
    fn a_misspelt_level_is_an_error() {
        for text in ["inof", "", "info,wardmq=loud"] {
            assert!(text.parse::<Levels>().unwrap_err().contains("is not a log level"));
        }
    }
}

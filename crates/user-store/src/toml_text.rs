//! Reading TOML that people write: errors name the line and the nearest known word, and never quote the line, which
//! may hold a secret.

use std::fmt;

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use toml::de::{DeTable, DeValue};
use wardmq_sasl::text_file;

/// What is wrong with a text, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Counted from 1.
    pub line: Option<usize>,
    /// What is wrong.
    pub message: String,
}

impl Fault {
    /// A fault at the byte `offset` of `text`.
    pub fn at(text: impl AsRef<[u8]>, offset: usize, message: impl fmt::Display) -> Self {
        let line = text.as_ref().iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1;
        Self { line: Some(line), message: message.to_string() }
    }
}

/// The byte offset of the value at `path`, or of the nearest one around it. Positions in arrays are given as digits.
pub fn locate(text: &str, path: &[&str]) -> usize {
    let Ok(root) = DeTable::parse(text) else { return 0 };
    let root = DeValue::Table(root.into_inner());
    let (mut value, mut offset) = (&root, 0);
    for step in path {
        let Some(found) = value.get(*step).or_else(|| value.get(step.parse::<usize>().ok()?)) else { break };
        (value, offset) = (found.get_ref(), found.span().start);
    }
    offset
}

/// As [`text_file::decode`], with the line at fault.
pub fn decode(bytes: &[u8]) -> Result<String, Fault> {
    text_file::decode(bytes).map(|text| text.to_string()).map_err(|error| Fault::at(bytes, error.offset, error))
}

/// Parses a whole document.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    toml::from_str(text).map_err(|error| {
        let message = error.message().trim_end();
        let message = with_nearest(message).or_else(|| without_value(message)).unwrap_or_else(|| message.into());
        match error.span() {
            Some(span) => Fault::at(text, span.start, message + &lookalike_near(text, span.start).unwrap_or_default()),
            None => Fault { line: None, message },
        }
    })
}

/// Text pasted from a page or a word processor has spaces and quotes that only look like TOML's.
fn lookalike_near(text: &str, offset: usize) -> Option<String> {
    let start = text.get(..offset)?.rfind('\n').map_or(0, |end| end + 1);
    let is_lookalike =
        |c: &char| (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200b}' | '\u{2018}'..='\u{201f}');
    let found = text[start..].lines().next()?.chars().find(is_lookalike)?;
    Some(format!(" (the line holds U+{:04X}, which is not a plain space or quote)", u32::from(found)))
}

/// Rewords serde's "invalid type: string "x", expected y". A secret in the wrong place has the wrong type.
fn without_value(message: &str) -> Option<String> {
    let (found, expected) = message.strip_prefix("invalid type: ")?.rsplit_once(", expected ")?;
    let kind = found.split(['"', '`']).next()?.trim_end();
    Some(format!("invalid type: {kind}, expected {expected}"))
}

/// Rewords serde's "unknown field `x`, expected one of `a`, `b`".
fn with_nearest(message: &str) -> Option<String> {
    let (what, rest) = match message.strip_prefix("unknown field `") {
        Some(rest) => ("key", rest),
        None => ("value", message.strip_prefix("unknown variant `")?),
    };
    let (found, expected) = rest.rsplit_once("`, expected ")?;
    let known: Vec<_> = expected.split('`').skip(1).step_by(2).collect();
    let is_part = |word: &str| found.split(['_', '-']).any(|part| part == word);
    let closeness =
        |word: &str| strsim::jaro_winkler(&found.to_lowercase(), word).max(if is_part(word) { 0.8 } else { 0.0 });
    let nearest = known.iter().max_by(|a, b| closeness(a).total_cmp(&closeness(b)))?;
    Some(format!(
        "unknown {what} `{}`; did you mean `{nearest}`? Known here: {}",
        found.escape_debug(),
        known.join(", ")
    ))
}

/// For `deserialize_with`: a list in which a bad entry is reported on its own line, and not on the list's first.
pub fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>, L: From<Vec<T>>>(deserializer: D) -> Result<L, D::Error> {
    #[derive(Deserialize)]
    struct Entry<T>(T);

    Ok(Vec::<Entry<T>>::deserialize(deserializer)?.into_iter().map(|entry| entry.0).collect::<Vec<_>>().into())
}

/// For `deserialize_with`: one of an enum's lower-case words, in any letter case.
pub fn any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    T::deserialize(String::deserialize(deserializer)?.to_lowercase().into_deserializer())
}

//! Why a connection could not be made or used.

use std::fmt::Display;

use wardmq_protocol::{Refusal, ReplyCode};

/// Its text holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    /// The reply code, if a broker gave one.
    code: Option<u16>,
    text: String,
}

impl Failure {
    pub(crate) fn new(text: impl Display) -> Self {
        Self { code: None, text: text.to_string() }
    }

    pub(crate) fn closed(code: u16, text: &[u8]) -> Self {
        Self { code: Some(code), text: String::from_utf8_lossy(text).into() }
    }

    pub(crate) fn at(self, place: impl Display) -> Self {
        Self { text: format!("{place}: {}", self.text), ..self }
    }

    pub(crate) fn is(&self, code: ReplyCode) -> bool {
        self.code == Some(code.number())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::closed(refusal.code().number(), refusal.text().as_bytes())
    }
}

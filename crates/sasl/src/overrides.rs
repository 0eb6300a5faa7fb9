//! The two modules that command-line flags put in front of every chain. No configuration can name them.

use std::path::Path;

use async_trait::async_trait;

use crate::module::Subject;
use crate::{Attempt, Claims, LoginModule, Outage, Secret, SetupError, Verdict, text_file};

/// A root token opens everything and cannot be revoked while the broker runs, so a guessable one is refused.
const MIN_ROOT_TOKEN_BYTES: usize = 16;

/// `--dev`: `guest` with the password `guest`, from loopback.
pub(crate) struct DevGuest;

#[async_trait]
impl LoginModule for DevGuest {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        if attempt.name() != "guest" || !attempt.password().is_some_and(|password| password.matches(b"guest")) {
            return Ok(Verdict::Ignore);
        }
        Ok(match attempt.peer().ip() {
            Some(address) if address.is_loopback() => Verdict::Accept(Claims::about(Subject::DevGuest)),
            _ => Verdict::reject("guest may come from loopback only"),
        })
    }
}

/// `--root-tokens`: the tokens of a file, each with its line number as its public id.
#[derive(Clone)]
pub(crate) struct RootTokens(Vec<(usize, Secret)>);

impl RootTokens {
    /// One token a line. Blank lines and lines that begin with `#` are skipped.
    pub(crate) fn read(path: &Path) -> Result<Self, SetupError> {
        let fail = |why: &dyn std::fmt::Display| SetupError::new(format!("root tokens in {}: {why}", path.display()));
        let file = text_file::read(path).map_err(|error| fail(&error))?;
        let lines = (1..).zip(file.lines().map(str::trim_ascii));
        let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let tokens: Vec<_> = lines.map(|(number, token)| (number, Secret::new(token))).collect();
        match tokens.iter().find(|(_, token)| token.expose().len() < MIN_ROOT_TOKEN_BYTES) {
            Some((line, _)) => Err(fail(&format_args!(
                "line {line} is shorter than {MIN_ROOT_TOKEN_BYTES} characters; make one with `openssl rand -hex 32`"
            ))),
            None if tokens.is_empty() => Err(fail(&"the file holds no token; put one on each line")),
            None => Ok(Self(tokens)),
        }
    }

    /// Whether one of them is part of `text`. They have no prefix to be known by.
    pub(crate) fn appear_in(&self, text: &str) -> bool {
        self.0.iter().any(|(_, token)| text.as_bytes().windows(token.expose().len()).any(|part| token.matches(part)))
    }
}

#[async_trait]
impl LoginModule for RootTokens {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let given = attempt.token().map_or(&[][..], Secret::expose);
        Ok(match self.0.iter().find(|(_, token)| token.matches(given)) {
            Some((line, _)) => Verdict::Accept(Claims::about(Subject::Root).credential(format!("root-token:{line}"))),
            None => Verdict::Ignore,
        })
    }
}

//! Passwords and tokens that a manifest takes from files. The caller reads those; the broker never opens one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use wardmq_access::Actor;
use wardmq_user_store::{Password, Token};
use zeroize::Zeroizing;

use super::diff::DiffLine;
use super::file::{Manifest, Source};
use crate::change::Change;
use crate::error::{Error, Result};
use crate::service::Admin;

/// Each password takes a hash's time, whether or not it has changed.
const MAX_PASSWORDS: usize = 1000;

/// The content of each file, by its path as the manifest writes it.
pub type Secrets = BTreeMap<String, Zeroizing<String>>;

pub(super) enum Credential {
    Password(Password),
    Token(Token),
}

/// The files that a manifest takes secrets from. One that cannot be read as a manifest has none.
pub fn secret_files(text: &str) -> BTreeSet<String> {
    let users = Manifest::parse(text).map(|manifest| manifest.users).unwrap_or_default().into_values();
    users.flat_map(|user| [user.password_file, user.token_file]).flatten().collect()
}

/// Checks as much of a manifest and its secrets as takes no store.
pub fn check_manifest(text: &str, secrets: &Secrets) -> Result<()> {
    let (wanted, source) = (Manifest::parse(text)?, Source(text.into()));
    for (user, entry) in &wanted.users {
        let blame = |key, path: &str, error: Error| source.blame(&["users", user, key], error.within(path));
        if let Some(path) = &entry.password_file {
            password_of(secrets, path).map_err(|error| blame("password_file", path, error))?;
        }
        if let Some(path) = &entry.token_file {
            token_of(secrets, path).map_err(|error| blame("token_file", path, error))?;
        }
    }
    Ok(())
}

impl Admin {
    /// Hashing is slow, so it comes before the change.
    pub(super) async fn read_credentials(
        &self,
        who: &Actor,
        (wanted, source): (&Manifest, &Source),
        secrets: &Secrets,
    ) -> Result<Vec<(String, Credential)>> {
        let count = wanted.users.values().filter(|user| user.password_file.is_some()).count();
        if count > MAX_PASSWORDS {
            return Err(Error::invalid(format_args!(
                "a file can set {MAX_PASSWORDS} passwords; split it, or use tokens"
            )));
        }
        let (mut credentials, resources) = (Vec::new(), if count > 0 { self.all_resources() } else { Vec::new() });
        for (user, entry) in &wanted.users {
            if let Some(path) = &entry.password_file {
                let hashing = async {
                    self.access().authority(who).may_set_password(user, &resources)?;
                    crate::users::refuse_own_credential_in_session(who, user)?;
                    Ok::<_, Error>(self.user_store().hash_password(user, password_of(secrets, path)?.as_bytes()).await?)
                };
                let blame = |error: Error| source.blame(&["users", user, "password_file"], error.within(path));
                credentials.push((user.clone(), Credential::Password(hashing.await.map_err(blame)?)));
            }
            if let Some(path) = &entry.token_file {
                let token = token_of(secrets, path);
                let blame = |error: Error| source.blame(&["users", user, "token_file"], error.within(path));
                credentials.push((user.clone(), Credential::Token(token.map_err(blame)?)));
            }
        }
        Ok(credentials)
    }
}

fn text_of<'a>(secrets: &'a Secrets, path: &str) -> Result<&'a str> {
    let missing = || Error::invalid("the request does not hold this file").hint("send its text in `secrets`");
    Ok(secrets.get(path).ok_or_else(missing)?)
}

fn token_of(secrets: &Secrets, path: &str) -> Result<Token> {
    Ok(Token::from_text(line_in(text_of(secrets, path)?)?.trim())?)
}

fn line_in(text: &str) -> Result<&str> {
    let mut lines = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    match (lines.next(), lines.next()) {
        (None, _) => Err(Error::invalid("the file is empty")),
        (Some(line), None) => Ok(line),
        _ => Err(Error::invalid("the file has more than one line")),
    }
}

fn password_of<'a>(secrets: &'a Secrets, path: &str) -> Result<&'a str> {
    password_in(text_of(secrets, path)?)
}

/// The password in the text of a file that holds just that.
pub fn password_in(text: &str) -> Result<&str> {
    let spaced =
        || Error::invalid("the password begins or ends with a space").hint("remove it, or use `wardmq user passwd`");
    Some(line_in(text)?).filter(|line| line.trim() == *line).ok_or_else(spaced)
}

impl Change<'_> {
    /// `None` if the user has it already.
    pub(super) fn set_credential(
        &mut self,
        user: &str,
        credential: Credential,
        keep_old: Option<Duration>,
    ) -> Result<Option<DiffLine>> {
        let detail = match credential {
            Credential::Password(new) => {
                // Or applying the file again would cut short the rotation that it began.
                let is_new = self.draft.user(user)?.password().map(Password::id) != Some(new.id());
                self.set_password(user, Some(new), keep_old.filter(|_| is_new))?
                    .then(|| "password from its file".into())
            }
            Credential::Token(new) => {
                let detail = format!("{} from its file", new.id());
                self.set_file_token(user, new, keep_old)?.then_some(detail)
            }
        };
        self.holds_secrets |= detail.is_some();
        let ending = keep_old.map_or("now".into(), |span| format!("in {}", humantime::format_duration(span)));
        let detail = detail.map(|detail: String| format!("{detail}; any that it replaces ends {ending}"));
        Ok(detail.map(|detail| DiffLine::set(wardmq_access::SubjectName::user(user), detail)))
    }
}

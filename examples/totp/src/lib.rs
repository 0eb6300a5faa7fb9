//! An example login module: a time-based one-time code (RFC 6238) as a second factor.
//!
//! The user types the six digits straight after the password. This module takes them off and checks them, and the
//! `password` module after it sees the rest.
//!
//! ```toml
//! [[login.default]]
//! module = "totp"
//! flag = "required"
//! secrets_file = "totp.secrets"     # lines of `NAME BASE32-SECRET`
//!
//! [[login.default]]
//! module = "password"
//! flag = "required"
//! ```

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use wardmq_sasl::{Attempt, Claims, Identity, LoginModule, Outage, Secret, Setup, SetupError, Verdict, async_trait};

const DIGITS: usize = 6;
const STEP_SECONDS: u64 = 30;
/// What RFC 4226 asks of a key.
const MIN_KEY_BYTES: usize = 16;

#[derive(Deserialize)]
struct Options {
    secrets_file: PathBuf,
}

/// The module. Register [`Totp::new`].
pub struct Totp {
    users: HashMap<String, Enrolment>,
}

struct Enrolment {
    key: Secret,
    /// The time step of the last code that logged in. That code and all before it are spent.
    spent: AtomicU64,
}

/// The time step of the code in this attempt, carried from `login` to `commit`.
struct Matched(u64);

impl Totp {
    /// Reads the options, and the secrets that they name.
    pub fn new(setup: &Setup) -> Result<Self, SetupError> {
        let Options { secrets_file } = setup.options()?;
        let file = setup.read_secret("secrets_file", secrets_file)?;
        let text = file.expose_str().ok_or_else(|| SetupError::option("secrets_file", "is not text"))?;
        let mut users = HashMap::new();
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            // The error gives the line's number and not its text, which is a secret.
            let fault = |what| SetupError::option("secrets_file", format!("line {number} {what}"));
            let (name, key) = parse(line).ok_or_else(|| fault("is not a name and 26 or more base32 characters"))?;
            if users.insert(name.to_owned(), Enrolment { key, spent: AtomicU64::new(0) }).is_some() {
                return Err(fault("repeats a name"));
            }
        }
        Ok(Self { users })
    }
}

fn parse(line: &str) -> Option<(&str, Secret)> {
    let (name, key) = line.rsplit_once(char::is_whitespace)?;
    let key = data_encoding::BASE32_NOPAD_NOCASE.decode(key.trim_end_matches('=').as_bytes()).ok()?;
    (key.len() >= MIN_KEY_BYTES).then(|| (name.trim_end(), Secret::new(key)))
}

/// The code that an authenticator app shows for `key`, `unix_time` seconds after the epoch.
pub fn code(key: &[u8], unix_time: u64) -> String {
    let mac = Hmac::<sha1::Sha1>::new_from_slice(key).expect("HMAC takes a key of any length");
    let hash = mac.chain_update((unix_time / STEP_SECONDS).to_be_bytes()).finalize().into_bytes();
    let at = usize::from(hash[19] & 0xf);
    let number = u32::from_be_bytes([hash[at] & 0x7f, hash[at + 1], hash[at + 2], hash[at + 3]]);
    format!("{:0DIGITS$}", number % 10u32.pow(DIGITS as u32))
}

#[async_trait]
impl LoginModule for Totp {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let Some((password, given)) = attempt.password().and_then(|typed| typed.expose().split_last_chunk::<DIGITS>())
        else {
            return Ok(attempt.missing("one-time code"));
        };
        let (password, given) = (Secret::new(password), Secret::new(given));
        attempt.set_password(password);

        let Some(user) = self.users.get(attempt.name()) else {
            return Ok(Verdict::reject("the user is not enrolled"));
        };
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() / STEP_SECONDS;
        // One step either way allows for a slow typist and a drifting clock.
        let step =
            (now - 1..=now + 1).rfind(|step| given.matches(code(user.key.expose(), step * STEP_SECONDS).as_bytes()));
        Ok(match step {
            None => Verdict::reject("wrong code"),
            Some(step) if step <= user.spent.load(Ordering::SeqCst) => Verdict::reject("the code was used already"),
            Some(step) => {
                attempt.share(Matched(step));
                // A code alone does not say who this is: that is for the next module.
                Verdict::Accept(Claims::nobody())
            }
        })
    }

    /// The code is spent only now, so that a mistyped password does not waste it.
    async fn commit(&self, attempt: &mut Attempt, identity: &Identity) -> Result<(), Outage> {
        let own_name = identity.name().split_once('/').map_or(identity.name(), |(_realm, name)| name);
        let user = self.users.get(own_name).filter(|_| own_name == attempt.name());
        let (user, Matched(step)) =
            user.zip(attempt.shared()).ok_or_else(|| Outage::new("the code is another user's"))?;
        // Of two logins that race with one code, one wins.
        if user.spent.fetch_max(*step, Ordering::SeqCst) >= *step {
            return Err(Outage::new("the code was used already"));
        }
        Ok(())
    }
}

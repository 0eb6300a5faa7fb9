//! A module that does as its options say, and keeps a record of the calls that it gets.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::Deserialize;
use wardmq_sasl::testing::{Kit, MemoryDirectory};
use wardmq_sasl::{Attempt, Authenticator, Claims, Identity, LoginModule, Outage, Verdict, async_trait};

#[derive(Clone, Default)]
pub(crate) struct Calls(Arc<Mutex<Vec<(&'static str, u32)>>>);

impl Calls {
    /// The ids of the modules that got this call, as `1,2`, or `-` for none.
    pub(crate) fn of(&self, call: &str) -> String {
        let ids: Vec<_> =
            self.0.lock().iter().filter(|(name, _)| *name == call).map(|(_, id)| id.to_string()).collect();
        if ids.is_empty() { "-".into() } else { ids.join(",") }
    }
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Script {
    id: u32,
    does: String,
    names: Option<String>,
    asserts: Vec<String>,
    expires_at: Option<u64>,
    only: Option<Vec<String>>,
}

struct Scripted(Script, Calls);

impl Scripted {
    fn record(&self, call: &'static str) {
        self.1.0.lock().push((call, self.0.id));
    }
}

#[async_trait]
impl LoginModule for Scripted {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        self.record("login");
        let mut claims = self.0.names.as_ref().map_or_else(Claims::nobody, Claims::user).groups(&self.0.asserts);
        if let Some(seconds) = self.0.expires_at {
            claims = claims.expires(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        }
        if let Some(scopes) = &self.0.only {
            claims = claims.narrowed_to(scopes);
        }
        match self.0.does.as_str() {
            "reject" => Ok(Verdict::reject("told to")),
            "ignore" => Ok(Verdict::Ignore),
            "err" => Err(Outage::new("backend down")),
            "panic" => panic!("told to"),
            "hang" => std::future::pending().await,
            "name the secret" => Ok(Verdict::Accept(Claims::user(attempt.token().unwrap().expose_str().unwrap()))),
            _ => Ok(Verdict::Accept(claims)),
        }
    }

    async fn commit(&self, _: &mut Attempt, _: &Identity) -> Result<(), Outage> {
        self.record("commit");
        if self.0.does == "fail to commit" { Err(Outage::new("disk full")) } else { Ok(()) }
    }

    async fn abort(&self, _: &mut Attempt) {
        self.record("abort");
    }

    async fn logout(&self, _: &Identity) {
        self.record("logout");
    }
}

pub(crate) fn users() -> MemoryDirectory {
    MemoryDirectory::new()
        .with_user("alice", "wonderland")
        .with_user("bob", "builder")
        .with_user("off", "duty")
        .with_change("off", |user| user.enabled = false)
        .with_user("office", "hours")
        .with_change("office", |user| user.addresses = vec!["10.10.103.*".parse().unwrap()])
}

pub(crate) fn kit() -> (Kit, Calls) {
    let calls = Calls::default();
    let shared = calls.clone();
    (Kit::new().directory(users()).module("s", move |setup| Ok(Scripted(setup.options()?, shared.clone()))), calls)
}

/// The configuration of scripted modules with these options, numbered from 1.
pub(crate) fn tables(modules: &[impl AsRef<str>]) -> String {
    let tables = (1..).zip(modules).map(|(id, options)| format!("{{ module = 's', id = {id}, {} }}", options.as_ref()));
    format!("login.default = [{}]", tables.collect::<Vec<_>>().join(", "))
}

pub(crate) fn chain(modules: &[impl AsRef<str>]) -> (Authenticator, Calls) {
    let (kit, calls) = kit();
    (kit.build(&tables(modules)).unwrap(), calls)
}

//! The module: what is asked of PAM, and what its answers mean.

use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;
use wardmq_sasl::{
    Attempt, Claims, LoginModule, Outage, Recheck, Secret, Setup, SetupError, Verdict, Vouchee, async_trait,
};

use crate::system::{Account, Request, System};
use crate::threads::Threads;

pub(crate) const LOGIN_THREADS: usize = 32;
/// They are apart, so that a flood of guesses cannot put off a revocation.
const RECHECK_THREADS: usize = 4;
/// `PAM_MAX_RESP_SIZE`, less the NUL. PAM modules cut a longer password short.
const MAX_PASSWORD_BYTES: usize = 511;

#[derive(Deserialize)]
struct Options {
    service: Option<String>,
}

pub(crate) struct Pam {
    service: Arc<Service>,
    logins: Threads,
    rechecks: Threads,
}

struct Service {
    name: String,
    groups: Vec<String>,
    system: Box<dyn System>,
}

impl Pam {
    pub(crate) fn new(setup: &Setup, system: impl System) -> Result<Self, SetupError> {
        let name = setup.options::<Options>()?.service.unwrap_or_else(|| "wardmq".into());
        // PAM itself drops a path and lowers the case, and would then read another file than the one checked here.
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
        if name.is_empty() || !name.chars().all(is_plain) {
            return Err(SetupError::option("service", "use lower-case letters, digits, '.', '_' and '-'"));
        }
        system.find_service(&name).map_err(|why| SetupError::option("service", why))?;
        Ok(Self {
            service: Arc::new(Service { name, groups: setup.mapped_groups().into(), system: Box::new(system) }),
            logins: Threads::new(LOGIN_THREADS, setup.timeout()),
            rechecks: Threads::new(RECHECK_THREADS, setup.timeout()),
        })
    }
}

#[async_trait]
impl LoginModule for Pam {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let Some(password) = attempt.outside_password() else {
            return Ok(attempt.missing("password"));
        };
        if password.expose().contains(&0) || password.expose().len() > MAX_PASSWORD_BYTES {
            return Ok(Verdict::reject(format!("the password has a NUL, or over {MAX_PASSWORD_BYTES} bytes")));
        }
        // PAM modules write the name to the system's log, and build paths and arguments from it.
        let name = attempt.name();
        if name.starts_with(['-', '+']) || name.contains(|c: char| c.is_control() || c == '/' || c == ':') {
            return Ok(Verdict::reject("the name cannot be an account's"));
        }
        let (service, own, password, from) =
            (Arc::clone(&self.service), name.to_owned(), password.clone(), attempt.peer().ip());
        self.logins.run(name, move || service.login(&own, &password, from)).await
    }

    async fn recheck(&self, who: &Vouchee) -> Result<Recheck, Outage> {
        let (service, own) = (Arc::clone(&self.service), who.clone());
        self.rechecks.run(who.name(), move || service.recheck(&own)).await
    }
}

impl Service {
    fn judge(
        &self,
        name: &str,
        password: Option<&Secret>,
        from: Option<IpAddr>,
    ) -> Result<Result<String, String>, Outage> {
        self.system.find_service(&self.name)?;
        self.system.judge(Request { service: &self.name, name, password, from })
    }

    fn login(&self, name: &str, password: &Secret, from: Option<IpAddr>) -> Result<Verdict, Outage> {
        let name = match self.judge(name, Some(password), from)? {
            Ok(name) => name,
            Err(reason) => return Ok(Verdict::Reject(reason)),
        };
        let Some(account) = self.system.account(&name)? else {
            return Ok(Verdict::reject("PAM accepts the user, but the system has no such account"));
        };
        let groups = self.system.groups(&account, &self.groups)?;
        // Rules such as pam_access's go by the client's address, so a re-check must give the same one.
        let note = format!("{} {}", account.uid, from.map(|ip| ip.to_string()).unwrap_or_default());
        Ok(Verdict::Accept(Claims::user(account.name).groups(groups).recheck(note)))
    }

    fn recheck(&self, who: &Vouchee) -> Result<Recheck, Outage> {
        let Some(account) = self.system.account(who.name())? else {
            // A source that is down can read as one without the account, but then its groups are missing too.
            let nobody = Account { name: who.name().into(), uid: u32::MAX, gid: u32::MAX - 1 };
            return self.system.groups(&nobody, &self.groups).map(|_| Recheck::Deleted);
        };
        if let Some((uid, from)) = who.note().split_once(' ') {
            if account.uid.to_string() != uid || account.name != who.name() {
                return Ok(Recheck::Ended("the name now belongs to another account".into()));
            }
            if let Err(reason) = self.judge(who.name(), None, from.parse().ok())? {
                return Ok(Recheck::Ended(reason));
            }
        }
        Ok(Recheck::Groups(self.system.groups(&account, &self.groups)?))
    }
}

//! The real machine: libpam, and the C library's users and groups.

use std::ffi::{CStr, CString};
use std::path::Path;

use nix::unistd::{Gid, Group, User, getgrouplist};
use pam_client2::{Context, ConversationHandler, ErrorCode, Flag};
use wardmq_sasl::{Outage, Secret};

use crate::system::{Account, Request, System};

const SERVICE_FOLDERS: [&str; 2] = ["/etc/pam.d", "/usr/lib/pam.d"];
/// How many of PAM's messages go into a reason.
const MAX_MESSAGES: usize = 4;

pub(crate) struct Libpam;

impl System for Libpam {
    fn find_service(&self, service: &str) -> Result<(), Outage> {
        let [usual, vendors] = SERVICE_FOLDERS.map(|folder| Path::new(folder).join(service));
        let path = if !usual.exists() && vendors.exists() { vendors } else { usual };
        std::fs::read(&path).map(drop).map_err(|error| Outage::from(error).context(path.display()))
    }

    fn judge(&self, Request { service, name, password, from }: Request<'_>) -> Result<Result<String, String>, Outage> {
        let mut pam = Context::new(service, Some(name), Dialogue { password: password.cloned(), said: Vec::new() })?;
        pam.set_rhost(from.map(|ip| ip.to_string()).as_deref())?;
        if password.is_some() {
            if let Err(error) = pam.authenticate(Flag::DISALLOW_NULL_AUTHTOK) {
                return refusal("auth", &error, pam.conversation()).map(Err);
            }
            // pam_rootok and pam_permit would let in anyone under any name.
            if pam.conversation().password.is_some() {
                return Ok(Err("auth: the service accepts without asking for the password".into()));
            }
        }
        match pam.acct_mgmt(Flag::DISALLOW_NULL_AUTHTOK) {
            Ok(()) => Ok(Ok(pam.user()?)),
            Err(error) => refusal("account", &error, pam.conversation()).map(Err),
        }
    }

    fn account(&self, name: &str) -> Result<Option<Account>, Outage> {
        let user = User::from_name(name).map_err(|error| Outage::from(error).context("looking up the account"))?;
        Ok(user.map(|user| Account { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw() }))
    }

    fn groups(&self, account: &Account, among: &[String]) -> Result<Vec<String>, Outage> {
        if among.is_empty() {
            return Ok(Vec::new());
        }
        let failed = |error| Outage::from(error).context("looking up groups");
        let gids = getgrouplist(&CString::new(&*account.name)?, Gid::from_raw(account.gid)).map_err(failed)?;
        let mut groups = Vec::new();
        for name in among {
            // That list silently leaves out a source that is down. Only a missing group shows it.
            let group = Group::from_name(name).map_err(failed)?;
            let group = group.ok_or_else(|| Outage::new(format!("the system has no group {name:?}")))?;
            if gids.contains(&group.gid) || group.mem.contains(&account.name) {
                groups.push(name.clone());
            }
        }
        Ok(groups)
    }
}

/// PAM's own words. They are an outage only if they blame the machine and not the user.
fn refusal(stack: &str, error: &pam_client2::Error, dialogue: &Dialogue) -> Result<String, Outage> {
    use ErrorCode::{ABORT, AUTHINFO_UNAVAIL, BUF_ERR, MODULE_UNKNOWN, OPEN_ERR, SERVICE_ERR, SYMBOL_ERR, SYSTEM_ERR};
    let said: String = dialogue.said.iter().map(|message| format!(" ({message})")).collect();
    let reason = format!("{stack}: {error}{said}");
    match error.code() {
        ABORT | AUTHINFO_UNAVAIL | BUF_ERR | MODULE_UNKNOWN | OPEN_ERR | SERVICE_ERR | SYMBOL_ERR | SYSTEM_ERR => {
            Err(Outage::new(reason))
        }
        _ => Ok(reason),
    }
}

/// It gives the password to the first hidden prompt, and answers no other: that may ask for something else.
struct Dialogue {
    password: Option<Secret>,
    said: Vec<String>,
}

impl Dialogue {
    fn note(&mut self, lead: &str, message: &CStr) {
        if self.said.len() < MAX_MESSAGES {
            self.said.push(format!("{lead}{:.200}", message.to_string_lossy().replace(char::is_control, " ").trim()));
        }
    }
}

impl ConversationHandler for Dialogue {
    fn prompt_echo_on(&mut self, prompt: &CStr) -> Result<CString, ErrorCode> {
        self.note("no answer to: ", prompt);
        Err(ErrorCode::CONV_ERR)
    }

    fn prompt_echo_off(&mut self, prompt: &CStr) -> Result<CString, ErrorCode> {
        match self.password.take() {
            Some(password) => CString::new(password.expose()).map_err(|_| ErrorCode::CONV_ERR),
            None => self.prompt_echo_on(prompt),
        }
    }

    fn text_info(&mut self, message: &CStr) {
        self.note("", message);
    }

    fn error_msg(&mut self, message: &CStr) {
        self.note("", message);
    }
}

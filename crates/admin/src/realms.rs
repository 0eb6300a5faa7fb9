//! Outside users whom no login can name. Such a name is usually a slip, like `group/team` for `group:team`.

use std::collections::BTreeSet;

use wardmq_access::{SubjectId, SubjectName};

use crate::change::Change;
use crate::error::{Error, Result};
use crate::service::Admin;

impl Admin {
    /// Says, once, in which realms the login chains name outside users. Until then every realm is taken to exist.
    pub fn set_realms(&self, realms: BTreeSet<String>) {
        _ = self.0.realms.set(realms);
    }

    /// Why nobody can log in as `subject`, if its realm is the reason.
    pub fn unknown_realm(&self, subject: &SubjectName) -> Option<String> {
        let SubjectName::User(name) = subject else { return None };
        let (realm, own) = name.split_once('/')?;
        if self.0.realms.get()?.contains(realm) || self.access().has_proxy_for(name) {
            return None;
        }
        let meant = match realm {
            "group" | "user" => format!("; did you mean {:?}?", format!("{realm}:{own}")),
            "local" => format!("; did you mean {own:?}?"),
            _ => String::new(),
        };
        Some(format!(
            "nobody can log in as {name:?}: no login chain has the realm {realm:?}, and no proxy may assert it{meant}"
        ))
    }
}

impl Change<'_> {
    /// As [`resolve`](Self::resolve), for a subject that is to own queues or exchanges.
    pub(crate) fn resolve_owner(&self, subject: &SubjectName) -> Result<SubjectId> {
        subject.check_ends()?;
        let id = self.resolve(subject)?;
        match self.admin.unknown_realm(subject) {
            Some(reason) => Err(Error::invalid(reason).hint("check the name, or set up that realm's login first")),
            None => Ok(id),
        }
    }
}

//! Only root may leave the broker without an administrator, since only root could then appoint one.

use std::sync::Arc;
use std::time::SystemTime;

use wardmq_access::{ALL_NAMESPACES, Access, Action, Actor, Kind, SubjectId, SubjectName};
use wardmq_user_store::{Directory, User};

use crate::change::Change;
use crate::error::{Error, Problem, Result};

impl Change<'_> {
    /// Judges the edits together, so that one change can replace an administrator with another.
    pub(crate) fn require_an_admin_left(&self) -> Result<()> {
        if self.who.is_root() || !self.is_changed() {
            return Ok(());
        }
        let after = Admins::of(self.directory());
        // The caller may be an administrator by an outside source's word, and so in no list of members.
        if after.includes(self.who) || after.best() == Best::WithCredential {
            return Ok(());
        }
        if after.best() >= Admins::of(&self.admin.user_store().directory()).best() {
            return Ok(());
        }
        Err(Error::new(Problem::Conflict, "this would leave no member of admins who can log in and administer")
            .hint("give another administrator a password or a token first, or run the command on the broker's machine"))
    }
}

/// The most that can be said of any stored administrator.
#[derive(PartialEq, PartialOrd)]
enum Best {
    Nobody,
    /// A login module may still name such a user, as by a certificate.
    WithoutCredential,
    WithCredential,
}

struct Admins<'a> {
    directory: &'a Directory,
    access: Arc<Access>,
}

impl<'a> Admins<'a> {
    fn of(directory: &'a Directory) -> Self {
        Self { directory, access: Access::new(directory.policy().clone()) }
    }

    /// Whether `who` is in `admins`, and could add a member or lift a deny there.
    fn includes(&self, who: &Actor) -> bool {
        let (authority, admins) = (self.access.authority(who), SubjectName::group("admins").as_target());
        let may_update = |kind| authority.allows(kind, Action::Update, ALL_NAMESPACES, &admins);
        self.access.owns(who, &SubjectId::ADMINS) && may_update(Kind::Users) && may_update(Kind::Scopes)
    }

    fn best(&self) -> Best {
        let members = self.directory.members(SubjectId::ADMINS_ID);
        let mut best = Best::Nobody;
        for admin in members.filter(|user| self.includes(&Actor::of(self.directory.policy(), user.subject()))) {
            if has_full_credential(admin) {
                return Best::WithCredential;
            }
            best = Best::WithoutCredential;
        }
        best
    }
}

fn has_full_credential(user: &User) -> bool {
    let now = SystemTime::now();
    let mut tokens = user.tokens.iter().filter(|token| token.expires.is_none_or(|end| end > now));
    user.password().is_some()
        || tokens.any(|token| token.only.is_none() && token.via.is_none() && token.made_by.is_empty())
}

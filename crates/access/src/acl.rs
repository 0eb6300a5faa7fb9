//! The owner, grants and reply rights of one resource.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Action, ActionSet, SubjectId};

/// The owner, grants and reply rights of one queue or exchange.
///
/// Stored as `{"owner": "user:7", "grants": {"group:3": ["publish"]}, "replies": ["user:9"]}`. An unknown field
/// is an error, since it might restrict something. The methods only edit; [`Authority`](crate::Authority)
/// decides who may.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acl {
    owner: SubjectId,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    grants: BTreeMap<SubjectId, ActionSet>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    replies: BTreeSet<SubjectId>,
}

impl Acl {
    /// The list of a new resource.
    pub fn owned_by(owner: SubjectId) -> Self {
        Self { owner, grants: BTreeMap::new(), replies: BTreeSet::new() }
    }

    /// The owner.
    pub fn owner(&self) -> &SubjectId {
        &self.owner
    }

    /// Every grant.
    pub fn grants(&self) -> impl Iterator<Item = (&SubjectId, ActionSet)> {
        self.grants.iter().map(|(subject, actions)| (subject, *actions))
    }

    /// What has been granted to this very subject.
    pub fn granted(&self, subject: &SubjectId) -> ActionSet {
        self.grants.get(subject).copied().unwrap_or_default()
    }

    /// Adds to a subject's grant, and returns whether that changed anything. `create` and `proxy` are left out.
    pub fn grant(&mut self, subject: SubjectId, actions: ActionSet) -> bool {
        let before = self.granted(&subject);
        let after = before.union(actions.intersection(ActionSet::GRANTABLE));
        if after != before {
            self.grants.insert(subject, after);
        }
        after != before
    }

    /// Takes actions back, and returns whether that changed anything. Revoking `publish` also ends a reply right.
    pub fn revoke(&mut self, subject: &SubjectId, actions: ActionSet) -> bool {
        let before = self.granted(subject);
        let after = before.without(actions);
        if after.is_empty() {
            self.grants.remove(subject);
        } else {
            self.grants.insert(subject.clone(), after);
        }
        let ended_reply_right = actions.contains(Action::Publish) && self.replies.remove(subject);
        ended_reply_right || after != before
    }

    /// Changes the owner, and returns whether that changed anything. Grants and reply rights stay.
    pub fn transfer(&mut self, owner: SubjectId) -> bool {
        std::mem::replace(&mut self.owner, owner) != self.owner
    }

    /// Everyone who may publish to this queue because they were asked for a reply.
    pub fn reply_rights(&self) -> impl Iterator<Item = &SubjectId> {
        self.replies.iter()
    }

    /// Whether this very subject holds a reply right.
    pub fn has_reply_right(&self, subject: &SubjectId) -> bool {
        self.replies.contains(subject)
    }

    /// Gives a reply right, and returns whether it is new.
    pub fn add_reply_right(&mut self, subject: SubjectId) -> bool {
        self.replies.insert(subject)
    }

    /// Removes a deleted subject, and returns whether it was named. `heir` gets its ownership, but not its grants.
    pub fn forget(&mut self, gone: &SubjectId, heir: &SubjectId) -> bool {
        let owned = self.owner == *gone && self.transfer(heir.clone());
        self.revoke(gone, ActionSet::of(Action::ALL)) || owned
    }

    /// Everyone it names, each once.
    pub fn subjects(&self) -> impl Iterator<Item = &SubjectId> {
        let replies = self.replies.iter().filter(|subject| !self.grants.contains_key(subject));
        std::iter::once(&self.owner).chain(self.grants.keys().chain(replies).filter(|subject| **subject != self.owner))
    }
}

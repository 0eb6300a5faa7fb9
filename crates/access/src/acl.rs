//! The owner, grants and reply rights of one resource.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Action, ActionSet, KeyedGrant, Pattern, SubjectId};

/// The owner, grants and reply rights of one queue or exchange.
///
/// Stored as `{"owner": "user:7", "grants": {"group:3": ["publish"]}, "replies": ["user:9"]}`, perhaps with
/// the other fields below. An unknown field is an error, since it might restrict something. The methods only
/// edit; [`Authority`](crate::Authority) decides who may.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acl {
    owner: SubjectId,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    grants: BTreeMap<SubjectId, ActionSet>,
    /// For each grantee, who gave which of the actions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    givers: BTreeMap<SubjectId, BTreeMap<SubjectId, ActionSet>>,
    /// In order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    keyed: Vec<KeyedGrant>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    replies: BTreeSet<SubjectId>,
    /// When each revoked reply right ended, by the clock that messages arrive by.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    replies_ended: BTreeMap<SubjectId, u64>,
    /// Stands in for the revocations that no longer fit: no request up to this time gives anyone a reply right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    all_replies_ended: Option<u64>,
    /// Tells the resource from a later one of its name. It is set once an inherited route is pinned to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mark: Option<u64>,
}

impl Acl {
    /// A queue with this many reply rights gives no more.
    pub const MAX_REPLY_RIGHTS: usize = 1024;

    /// The list of a new resource.
    pub fn owned_by(owner: SubjectId) -> Self {
        Self {
            owner,
            grants: BTreeMap::new(),
            givers: BTreeMap::new(),
            keyed: Vec::new(),
            replies: BTreeSet::new(),
            replies_ended: BTreeMap::new(),
            all_replies_ended: None,
            mark: None,
        }
    }

    /// The owner.
    pub fn owner(&self) -> &SubjectId {
        &self.owner
    }

    /// Every grant that holds for all routing keys.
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

    /// As [`grant`](Self::grant), and notes who gave the actions that are new.
    pub fn grant_from(&mut self, giver: &SubjectId, subject: SubjectId, actions: ActionSet) -> bool {
        let added = actions.intersection(ActionSet::GRANTABLE).without(self.granted(&subject));
        if !added.is_empty() {
            let given = self.givers.entry(subject.clone()).or_default().entry(giver.clone()).or_default();
            *given = given.union(added);
        }
        self.grant(subject, actions)
    }

    /// Every grant that is narrowed to routing keys, in order.
    pub fn keyed_grants(&self) -> &[KeyedGrant] {
        &self.keyed
    }

    /// What has been granted to this very subject for just these keys, or with `None` for all.
    pub fn granted_for(&self, subject: &SubjectId, keys: Option<&Pattern>) -> ActionSet {
        let Some(keys) = keys else { return self.granted(subject) };
        let theirs = self.keyed.iter().filter(|grant| grant.subject == *subject && grant.keys == *keys);
        theirs.map(|grant| grant.action).collect()
    }

    /// Adds to a subject's grant for these keys, or with `None` for all.
    pub fn grant_for(&mut self, giver: Option<&SubjectId>, to: &SubjectId, actions: ActionSet, keys: Option<&Pattern>) {
        match (keys, giver) {
            (None, None) => _ = self.grant(to.clone(), actions),
            (None, Some(giver)) => _ = self.grant_from(giver, to.clone(), actions),
            (Some(keys), _) => {
                let grant =
                    |action| KeyedGrant { subject: to.clone(), keys: keys.clone(), action, giver: giver.cloned() };
                self.keyed.extend(actions.without(self.granted_for(to, Some(keys))).iter().map(grant));
                self.keyed.sort();
            }
        }
    }

    /// Takes back what was granted for just these keys, or with `None` for all, and leaves the subject's other grants.
    pub fn revoke_for(&mut self, subject: &SubjectId, actions: ActionSet, keys: Option<&Pattern>) {
        match keys {
            None => _ = self.revoke_plain(subject, actions),
            Some(keys) => self.revoke_keyed(subject, |grant| grant.keys == *keys && actions.contains(grant.action)),
        }
    }

    fn revoke_keyed(&mut self, subject: &SubjectId, is_it: impl Fn(&KeyedGrant) -> bool) {
        self.keyed.retain(|grant| !(grant.subject == *subject && is_it(grant)));
    }

    /// The grants that `giver` made and that still stand.
    pub fn grants_from(&self, giver: &SubjectId) -> impl Iterator<Item = (&SubjectId, ActionSet)> {
        self.givers.iter().filter_map(move |(subject, givers)| Some((subject, *givers.get(giver)?)))
    }

    /// Whether it says more than who the owner is and who may reply: it has a grant, or a revoked reply right.
    pub fn is_shared(&self) -> bool {
        !self.grants.is_empty() || !self.keyed.is_empty() || self.has_revoked_replies()
    }

    /// Ends a reply right and leaves grants alone. Returns whether there was one.
    pub fn end_reply_right(&mut self, subject: &SubjectId) -> bool {
        self.replies.remove(subject)
    }

    /// Takes actions back for every routing key, and returns whether that changed anything. Revoking `publish` also
    /// ends a reply right.
    pub fn revoke(&mut self, subject: &SubjectId, actions: ActionSet) -> bool {
        let keyed_before = self.keyed.len();
        self.revoke_keyed(subject, |grant| actions.contains(grant.action));
        self.revoke_plain(subject, actions) || self.keyed.len() != keyed_before
    }

    fn revoke_plain(&mut self, subject: &SubjectId, actions: ActionSet) -> bool {
        let before = self.granted(subject);
        let after = before.without(actions);
        if after.is_empty() {
            self.grants.remove(subject);
        } else {
            self.grants.insert(subject.clone(), after);
        }
        if let Some(givers) = self.givers.get_mut(subject) {
            givers.values_mut().for_each(|given| *given = given.without(actions));
            givers.retain(|_, given| !given.is_empty());
            if givers.is_empty() {
                self.givers.remove(subject);
            }
        }
        let ended_reply_right = actions.contains(Action::Publish) && self.end_reply_right(subject);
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

    /// Whether a request that arrived at `asked_at` gives this subject a reply right that it does not have. One
    /// from before the subject's right was revoked does not.
    #[doc(hidden)]
    pub fn would_add_reply_right(&self, subject: &SubjectId, asked_at: u64) -> bool {
        !self.replies.contains(subject)
            && self.replies.len() < Self::MAX_REPLY_RIGHTS
            && self.replies_ended.get(subject).copied().max(self.all_replies_ended).is_none_or(|ended| ended < asked_at)
    }

    /// Gives a reply right if there is room, and returns whether it is new.
    pub fn add_reply_right(&mut self, subject: SubjectId) -> bool {
        if self.replies.len() >= Self::MAX_REPLY_RIGHTS {
            return false;
        }
        self.replies_ended.remove(&subject);
        self.replies.insert(subject)
    }

    /// Notes that the reply rights which `before` had, and this has not, ended at `now`.
    #[doc(hidden)]
    pub fn note_ended_reply_rights(&mut self, before: &Self, now: u64) {
        self.replies_ended.extend(before.replies.difference(&self.replies).map(|subject| (subject.clone(), now)));
        while self.replies_ended.len() > Self::MAX_REPLY_RIGHTS
            && let Some((oldest, _)) = self.replies_ended.iter().min_by_key(|(_, ended)| **ended)
        {
            self.all_replies_ended = self.all_replies_ended.max(self.replies_ended.remove(&oldest.clone()));
        }
    }

    /// Takes over the revoked reply rights of an earlier queue of the same name and owner.
    #[doc(hidden)]
    pub fn keep_revocations_of(&mut self, earlier: &Self) {
        if self.replies_ended.is_empty() {
            (self.replies_ended, self.all_replies_ended) = (earlier.replies_ended.clone(), earlier.all_replies_ended);
        }
    }

    /// Whether a reply right on it has been revoked.
    #[doc(hidden)]
    pub fn has_revoked_replies(&self) -> bool {
        !self.replies_ended.is_empty() || self.all_replies_ended.is_some()
    }

    /// Gives the resource a mark that no other of its name has, unless it has one, and returns whether it did. What
    /// [`Access::pin`](crate::Access::pin) pins to a marked resource reaches no later one of that name.
    #[doc(hidden)]
    pub fn mark_once(&mut self, mark: u64) -> bool {
        self.mark.is_none() && self.mark.replace(mark).is_none()
    }

    /// Removes a deleted subject, and returns whether it was named. `heir` gets its ownership, but not its grants.
    #[doc(hidden)]
    pub fn forget(&mut self, gone: &SubjectId, heir: &SubjectId) -> bool {
        let owned = self.owner == *gone && self.transfer(heir.clone());
        let was_revoked = self.replies_ended.remove(gone).is_some();
        self.revoke(gone, ActionSet::of(Action::ALL)) || owned || was_revoked
    }

    /// Everyone it names, each once.
    pub fn subjects(&self) -> impl Iterator<Item = &SubjectId> {
        let others: BTreeSet<_> = self.replies.iter().chain(self.keyed.iter().map(|grant| &grant.subject)).collect();
        let others = others.into_iter().filter(|subject| !self.grants.contains_key(subject));
        std::iter::once(&self.owner).chain(self.grants.keys().chain(others).filter(|subject| **subject != self.owner))
    }
}

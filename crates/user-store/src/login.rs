//! What logins ask of the store, and what it notes about them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use wardmq_access::SubjectId;
use wardmq_sasl::{
    Check, Finding, Identity, LoginObserver, Outage, Peer, ScramHash, ScramVerifier, StoredCredential, StoredUser,
    UserDirectory,
};
use zeroize::Zeroizing;

use crate::record::{LastLogin, ProxyUse};
use crate::{Directory, Error, MAX_PASSWORD_BYTES, Password, PasswordHash, User, Users, time, token};

/// Beyond this many users, the asserted groups of the one who logged in longest ago are forgotten. That user's
/// routes lose those groups' rights until the next login. Each proxy has a count of its own, so that
/// it cannot push out what others recorded.
const MAX_LAST_LOGINS: usize = 20_000;
/// Unchanged groups are written again this seldom, to show that their user still logs in.
const LAST_LOGIN_PRECISION: Duration = Duration::from_secs(24 * 60 * 60);
/// Tokens' last uses are written at most this often, so a crash may forget the latest.
const TOKEN_USE_INTERVAL: Duration = Duration::from_secs(60);
/// A login waits this long for its password to be rehashed, and then leaves that to finish alone.
const UPGRADE_PATIENCE: Duration = Duration::from_secs(1);

#[async_trait]
impl UserDirectory for Users {
    async fn user(&self, name: &str) -> Result<Option<StoredUser>, Outage> {
        Ok(self.directory().user(name).ok().map(User::without_secrets))
    }

    async fn check_password(&self, name: &str, password: &[u8]) -> Result<Check, Outage> {
        let directory = self.directory();
        let user = directory.user(name).ok();
        let refusal = if user.is_some() { Check::Wrong } else { Check::Unknown };
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
            return Ok(refusal);
        }
        let candidates: Vec<_> = user.into_iter().flat_map(User::passwords).collect();
        let hashes = candidates.iter().map(|candidate| candidate.hash.clone()).collect();
        let Some((user, position)) = user.zip(self.0.checker.check(name, hashes, password).await?) else {
            return Ok(refusal);
        };
        let stored = candidates[position];
        let lacks_verifier = self.0.scram.iter().any(|&kind| stored.verifier(kind).is_none());
        if user.enabled && (stored.hash.is_imported() || lacks_verifier) {
            self.start_upgrade(user, &stored.hash, password).await;
        }
        Ok(Check::Valid(credential(user, stored)))
    }

    async fn check_token(&self, text: &[u8]) -> Result<Check, Outage> {
        Ok(self.check_token_for(text, None))
    }

    async fn check_token_via(&self, text: &[u8], proxy: u64) -> Result<Check, Outage> {
        Ok(self.check_token_for(text, Some(proxy)))
    }

    async fn scram_verifiers(
        &self,
        name: &str,
        hash: ScramHash,
    ) -> Result<Vec<(ScramVerifier, StoredCredential)>, Outage> {
        let directory = self.directory();
        let Ok(user) = directory.user(name) else { return Ok(Vec::new()) };
        Ok(user
            .passwords()
            .filter_map(|stored| Some((stored.verifier(hash)?.clone(), credential(user, stored))))
            .collect())
    }

    fn decoy_key(&self) -> Option<[u8; 32]> {
        self.directory().installation.as_ref().map(|installation| installation.decoy_key)
    }

    fn remembered_groups(&self) -> Vec<(String, Vec<String>)> {
        let directory = self.directory();
        let direct = directory.last_logins.values().filter(|login| login.user.seen_by().is_none());
        let named = direct.map(|login| {
            let groups = login.groups.iter().filter_map(|id| Some(directory.group_by_id(*id)?.name().to_owned()));
            (
                directory.policy().name_of(&login.user).name().to_owned(),
                BTreeSet::from_iter(groups).into_iter().collect(),
            )
        });
        named.collect()
    }

    fn has_a_deny(&self, group: &str) -> bool {
        let directory = self.directory();
        directory.group(group).is_ok_and(|it| directory.policy().scopes_of(&it.subject()).any(|scope| scope.is_deny()))
    }

    fn has_group(&self, name: &str) -> bool {
        self.directory().group(name).is_ok()
    }
}

fn credential(user: &User, password: &Password) -> StoredCredential {
    let mut credential = StoredCredential::new(user.without_secrets(), password.id());
    credential.expires = password.expires;
    credential
}

#[async_trait]
impl LoginObserver for Users {
    /// A login whose changed groups cannot be stored is refused: its routes would keep rights that it has lost.
    async fn accepted(&self, identity: &Identity, _peer: &Peer) -> Result<(), Outage> {
        if let Some(proxy) = identity.via().and_then(|via| subject_of(&via.proxy)) {
            self.note_proxy(proxy).await?;
        }
        for party in identity.via().map(|via| &via.proxy).into_iter().chain([identity]) {
            self.note_groups(party).await?;
            party.stored_credentials().iter().for_each(|id| self.note_token_use(id));
        }
        Ok(())
    }

    async fn rechecked(&self, finding: &Finding<'_>) -> Result<(), Outage> {
        let Some(now) = finding.groups else { return Ok(()) };
        let mut draft = self.draft().await;
        let Ok(user) = draft.subject(finding.user) else { return Ok(()) };
        let before = draft.last_logins.get(&user).map(|login| login.groups.clone()).unwrap_or_default();
        let names = before.iter().filter_map(|id| Some(draft.group_by_id(*id)?.name()));
        let stays = |name: &&str| !finding.among.iter().any(|its| its == name);
        let after: BTreeSet<_> = names.filter(stays).chain(now.iter().map(String::as_str)).collect();
        let after: Vec<_> = after.into_iter().filter_map(|name| Some(draft.group(name).ok()?.id)).collect();
        if after != before {
            // Kept even if it is empty, so that the user is still followed, and gets groups back.
            draft.put(LastLogin { user, groups: after, at: time::now() });
            draft.commit().await?;
        }
        Ok(())
    }

    fn refused(&self, _name: &str, _reason: &str, _peer: &Peer) {}
}

impl Users {
    fn check_token_for(&self, text: &[u8], via: Option<u64>) -> Check {
        let directory = self.directory();
        let Some((user, token)) = token::id_in(text).and_then(|id| directory.token(&id).ok()) else {
            return Check::Unknown;
        };
        if !token.matches(text) || token.via != via {
            return Check::Wrong;
        }
        let mut credential = StoredCredential::new(user.without_secrets(), token.id());
        credential.expires = token.expires;
        credential.narrowing.clone_from(&token.only);
        Check::Valid(credential)
    }

    /// Replaces an imported hash and adds missing verifiers, now that the password is at hand.
    async fn start_upgrade(&self, user: &User, old: &PasswordHash, password: &[u8]) {
        if !self.0.upgrading.lock().insert(user.id) {
            return;
        }
        let (users, id, name, old) = (self.clone(), user.id, user.name.clone(), old.clone());
        let password = Zeroizing::new(password.to_vec());
        let task = tokio::spawn(async move {
            if let Err(error) = users.upgrade(&name, old, &password).await {
                tracing::warn!(user = ?name, %error, "cannot store the rehashed password; the next login tries again");
            }
            users.0.upgrading.lock().remove(&id);
        });
        let _ = tokio::time::timeout(UPGRADE_PATIENCE, task).await;
    }

    async fn upgrade(&self, name: &str, old: PasswordHash, password: &[u8]) -> Result<(), Error> {
        let kept = old.clone();
        let new = self.make_password(name, password, |password, memory| {
            if kept.is_imported() { PasswordHash::compute(password, Some(&kept), memory) } else { Ok(kept) }
        });
        let new = new.await?;
        let mut draft = self.draft().await;
        draft.update_user(name, |user| {
            // It may have been changed meanwhile.
            if let Some(stored) = user.passwords_mut().find(|stored| stored.hash == old) {
                *stored = Password { expires: stored.expires, ..new };
            }
        })?;
        draft.commit().await
    }

    async fn note_groups(&self, identity: &Identity) -> Result<(), Error> {
        let Some(subject) = subject_of(identity) else { return Ok(()) };
        let user = match identity.via().map(|via| subject_of(&via.proxy).filter(|_| via.is_asserted)) {
            None => subject.clone(),
            Some(Some(proxy)) => subject.as_seen_by(&proxy),
            Some(None) => return Ok(()),
        };
        if groups_to_note(&self.directory(), &user, identity).is_none() {
            return Ok(());
        }
        let mut draft = self.draft().await;
        let Some(groups) = groups_to_note(&draft, &user, identity) else { return Ok(()) };
        draft.check_subject(&subject)?;
        draft.set_last_login(user.clone(), groups);
        if draft.last_logins.len() > MAX_LAST_LOGINS {
            let others = draft.last_logins.values().filter(|login| login.user != user);
            let others: Vec<_> = others.filter(|login| login.user.seen_by() == user.seen_by()).collect();
            let oldest = others.iter().copied().min_by_key(|login| login.at).cloned();
            if let Some(oldest) = oldest.filter(|_| others.len() >= MAX_LAST_LOGINS) {
                draft.remove(oldest);
            }
        }
        draft.commit().await
    }

    async fn note_proxy(&self, user: SubjectId) -> Result<(), Error> {
        if self.directory().proxy_uses.contains_key(&user) {
            return Ok(());
        }
        let mut draft = self.draft().await;
        draft.check_subject(&user)?;
        draft.put(ProxyUse { user });
        draft.commit().await
    }

    fn note_token_use(&self, id: &str) {
        if !token::is_id(id) {
            return;
        }
        let mut uses = self.0.token_uses.lock();
        uses.unsaved.insert(id.into(), time::now());
        if std::mem::replace(&mut uses.is_being_saved, true) {
            return;
        }
        let shared = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            while let Some(users) = shared.upgrade().map(Users).filter(Users::keeps_saving) {
                if let Err(error) = users.save_token_uses().await {
                    tracing::warn!(%error, "cannot store when tokens were last used");
                }
                drop(users);
                tokio::time::sleep(TOKEN_USE_INTERVAL).await;
            }
        });
    }

    fn keeps_saving(&self) -> bool {
        let mut uses = self.0.token_uses.lock();
        uses.is_being_saved = !uses.unsaved.is_empty();
        uses.is_being_saved
    }
}

fn subject_of(identity: &Identity) -> Option<SubjectId> {
    match identity.stored_id() {
        Some(id) => Some(SubjectId::User(id)),
        None if identity.is_root() || identity.is_dev_guest() => None,
        None => Some(SubjectId::Outside(identity.name().into())),
    }
}

/// The ids of the groups that `identity` asserts, unless they are noted already.
fn groups_to_note(directory: &Directory, user: &SubjectId, identity: &Identity) -> Option<Vec<u64>> {
    let groups: Vec<_> = identity.groups().iter().filter_map(|name| Some(directory.group(name).ok()?.id)).collect();
    let is_noted = directory.last_logins.get(user).map_or(groups.is_empty(), |login| {
        login.groups == groups && login.at.elapsed().is_ok_and(|age| age < LAST_LOGIN_PRECISION)
    });
    (!is_noted).then_some(groups)
}

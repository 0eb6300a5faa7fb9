//! The service.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use wardmq_access::{Access, DEFAULT_NAMESPACE};
use wardmq_sasl::{ScramHash, ScramVerifier};
use zeroize::Zeroizing;

use crate::checker::Checker;
use crate::directory::checked;
use crate::password::Verifier;
use crate::pool::{Memory, Pool};
use crate::record::{BUILT_IN_GROUPS, Installation, TokenUse};
use crate::writer::{Writer, blocking};
use crate::{
    Directory, Draft, Error, Group, MAX_PASSWORD_BYTES, Namespace, Password, PasswordHash, Snapshot, User, UserStore,
    random,
};

/// The users of one broker. Clones share everything.
///
/// It is also the `UserDirectory` of login modules, and a `LoginObserver` that notes each token's last use and each
/// user's last asserted groups.
#[derive(Clone, derive_more::Debug)]
#[debug("Users({:?})", self.directory())]
pub struct Users(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    directory: Arc<ArcSwap<Directory>>,
    writer: Arc<tokio::sync::Mutex<Writer>>,
    pool: Arc<Pool>,
    pub(crate) checker: Checker,
    pub(crate) scram: Vec<ScramHash>,
    pub(crate) token_uses: Mutex<TokenUses>,
    /// The users whose passwords are being rehashed.
    pub(crate) upgrading: Mutex<HashSet<u64>>,
}

#[derive(Default)]
pub(crate) struct TokenUses {
    pub(crate) unsaved: HashMap<String, SystemTime>,
    pub(crate) is_being_saved: bool,
}

impl Users {
    /// Loads the store, fills a new one with the namespace `/` and the groups `admins` and `apps`, and installs the
    /// policy into `access`. Passwords get SCRAM verifiers for the hashes in `scram`, and no others.
    pub async fn open(mut store: Box<dyn UserStore>, access: Arc<Access>, scram: &[ScramHash]) -> Result<Self, Error> {
        let (store, directory) = blocking(|| {
            let directory = checked(&store.load()?)?;
            // Refusing would keep a broker from opening what it stored itself.
            let empty = Directory::default();
            for error in directory.records().filter_map(|record| empty.check_ends(&record).err()) {
                tracing::warn!("in the user store, {error}");
            }
            Ok((store, directory))
        })
        .await?;
        let pool = Pool::new();
        let writer = Writer { store: Some(store), access, in_force: Arc::default() };
        writer.publish(directory, true);
        let users = Self(Arc::new(Shared {
            directory: writer.in_force.clone(),
            writer: Arc::new(tokio::sync::Mutex::new(writer)),
            checker: Checker::new(pool.clone()),
            pool,
            scram: scram.iter().copied().collect::<std::collections::BTreeSet<_>>().into_iter().collect(),
            token_uses: Mutex::default(),
            upgrading: Mutex::default(),
        }));

        let mut draft = users.draft().await;
        if draft.records().next().is_none() {
            draft.put(Namespace::new(DEFAULT_NAMESPACE));
            BUILT_IN_GROUPS.into_iter().for_each(|(id, name)| draft.put(Group::built_in(id, name)));
        }
        if draft.installation.is_none() {
            draft.put(Installation::new());
        }
        draft.commit().await?;
        Ok(users)
    }

    /// The state that is in force.
    pub fn directory(&self) -> Arc<Directory> {
        self.0.directory.load_full()
    }

    /// Starts a change, once the one before it has ended.
    pub async fn draft(&self) -> Draft {
        Draft::new(self.0.writer.clone().lock_owned().await, None)
    }

    /// Reads what others have written to the backend, such as an edit of the user file. Committing the draft puts it
    /// in force. `None` means that there is nothing new.
    pub async fn reload(&self) -> Result<Option<Draft>, Error> {
        let mut writer = self.0.writer.clone().lock_owned().await;
        blocking(move || {
            let edited = writer.store()?.read_edits()?.as_deref().map(checked).transpose()?;
            let before = writer.in_force.load_full();
            edited.iter().flat_map(Directory::records).try_for_each(|record| before.check_ends(&record))?;
            Ok(edited.map(|directory| Draft::new(writer, Some(directory))))
        })
        .await
    }

    /// A consistent copy of everything, for a backup.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.directory().records().collect())
    }

    /// Hashes a password for the user of that name, who need not exist yet. One that the user has already keeps its
    /// [id](Password::id), so the result tells whether a guess is right: ask only for someone who may set it.
    pub async fn hash_password(&self, name: &str, password: &[u8]) -> Result<Password, Error> {
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
            return Err(Error::Invalid(format!("a password must have 1 to {MAX_PASSWORD_BYTES} bytes")));
        }
        if password.contains(&0) {
            return Err(Error::Invalid("a password cannot hold a NUL, which SASL PLAIN does not carry".into()));
        }
        let held: Vec<_> =
            self.directory().user(name).into_iter().flat_map(User::passwords).map(|held| held.hash.clone()).collect();
        self.make_password(name, password, |password, memory| {
            match held.into_iter().find(|hash| hash.matches(password, memory)) {
                Some(same) if !same.is_imported() => Ok(same),
                same => PasswordHash::compute(password, same.as_ref(), memory),
            }
        })
        .await
    }

    /// When the token with that id last logged in.
    pub fn token_last_use(&self, id: &str) -> Option<SystemTime> {
        let unsaved = self.0.token_uses.lock().unsaved.get(id).copied();
        unsaved.max(self.directory().token_uses.get(id).map(|used| used.at))
    }

    /// Removes the SCRAM verifiers that are not enabled, as they are cheaper to crack than Argon2id.
    pub async fn drop_unused_verifiers(&self) -> Result<(), Error> {
        let is_used = |verifier: &Verifier| self.0.scram.contains(&verifier.hash);
        let mut draft = self.draft().await;
        draft.update_users_where(
            |user| !user.password.iter().chain(&user.old_password).flat_map(|password| &password.scram).all(is_used),
            |user| user.passwords_mut().for_each(|password| password.scram.retain(is_used)),
        )?;
        draft.commit().await
    }

    /// Saves the tokens' last uses and closes the backend. Later changes fail.
    pub async fn close(&self) -> Result<(), Error> {
        let saved = self.save_token_uses().await;
        let store = self.0.writer.lock().await.store.take();
        blocking(|| {
            drop(store);
            saved
        })
        .await
    }

    pub(crate) async fn save_token_uses(&self) -> Result<(), Error> {
        let mut draft = self.draft().await;
        let saving = self.0.token_uses.lock().unsaved.clone();
        for (token, &at) in &saving {
            if draft.token(token).is_ok() {
                draft.put(TokenUse { token: token.clone(), at });
            }
        }
        draft.commit().await?;
        self.0.token_uses.lock().unsaved.retain(|token, at| saving.get(token) != Some(at));
        Ok(())
    }

    /// Runs `hash` in the pool, and adds the verifiers that are enabled.
    pub(crate) async fn make_password(
        &self,
        name: &str,
        password: &[u8],
        hash: impl FnOnce(&[u8], &mut Memory) -> Result<PasswordHash, Error> + Send + 'static,
    ) -> Result<Password, Error> {
        let directory = self.directory();
        let salts: Vec<_> =
            self.0.scram.iter().map(|&kind| (kind, scram_salt(directory.user(name).ok(), kind))).collect();
        let password = Zeroizing::new(password.to_vec());
        let (reply, answer) = oneshot::channel();
        self.0.pool.submit(self.0.pool.end_of_line(), move |memory| {
            let _ = reply.send(hash(&password, memory).map(|hash| {
                let derive = |(kind, salt): (_, Vec<u8>)| {
                    let keys = ScramVerifier::derive(kind, &password, &salt, ScramVerifier::ITERATIONS);
                    Verifier { password: hash.id(), hash: kind, keys }
                };
                Password { scram: salts.into_iter().map(derive).collect(), expires: None, hash }
            }));
        })?;
        answer.await.map_err(|_| Error::Busy)?
    }
}

/// A client is told one salt, so both passwords of a rotation must share it.
fn scram_salt(user: Option<&User>, kind: ScramHash) -> Vec<u8> {
    let known = user.into_iter().flat_map(User::passwords).find_map(|password| password.verifier(kind));
    known.map_or_else(|| random::bytes::<{ ScramVerifier::SALT_BYTES }>().into(), |verifier| verifier.salt.clone())
}

//! The service.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use wardmq_access::{Access, DEFAULT_NAMESPACE};
use wardmq_sasl::{ScramHash, ScramVerifier};
use zeroize::Zeroizing;

use crate::checker::Checker;
use crate::login::TokenUses;
use crate::password::Verifier;
use crate::pool::{Memory, Pool};
use crate::record::{BUILT_IN_GROUPS, Installation};
use crate::{
    Directory, Draft, Error, Group, MAX_PASSWORD_BYTES, Namespace, Password, PasswordHash, Record, Snapshot, User,
    UserStore, random,
};

/// The users of one broker. Clones share everything.
///
/// It is also the `UserDirectory` of login modules, and a `LoginObserver` that notes each token's last use and each
/// user's last asserted groups.
#[derive(Clone)]
pub struct Users(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    access: Arc<Access>,
    directory: ArcSwap<Directory>,
    writer: Arc<tokio::sync::Mutex<Writer>>,
    pool: Arc<Pool>,
    pub(crate) checker: Checker,
    pub(crate) scram: Vec<ScramHash>,
    pub(crate) token_uses: Mutex<TokenUses>,
    /// The users whose passwords are being rehashed.
    pub(crate) upgrading: Mutex<HashSet<u64>>,
}

/// The backend, until it is closed.
pub(crate) struct Writer(Option<Box<dyn UserStore>>);

impl Writer {
    pub(crate) fn store(&mut self) -> Result<&mut Box<dyn UserStore>, Error> {
        self.0.as_mut().ok_or_else(|| Error::Backend("it has been closed".into()))
    }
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
        let users = Self(Arc::new(Shared {
            access,
            directory: ArcSwap::default(),
            writer: Arc::new(tokio::sync::Mutex::new(Writer(Some(store)))),
            checker: Checker::new(pool.clone()),
            pool,
            scram: scram.iter().copied().collect::<std::collections::BTreeSet<_>>().into_iter().collect(),
            token_uses: Mutex::default(),
            upgrading: Mutex::default(),
        }));
        users.publish(directory, true);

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
        Draft::new(self.clone(), self.0.writer.clone().lock_owned().await, None)
    }

    /// Reads what others have written to the backend, such as an edit of the user file. Committing the draft puts it
    /// in force. `None` means that there is nothing new.
    pub async fn reload(&self) -> Result<Option<Draft>, Error> {
        let mut writer = self.0.writer.clone().lock_owned().await;
        let users = self.clone();
        blocking(move || {
            let edited = writer.store()?.read_edits()?.as_deref().map(checked).transpose()?;
            let before = users.directory();
            edited.iter().flat_map(Directory::records).try_for_each(|record| before.check_ends(&record))?;
            Ok(edited.map(|directory| Draft::new(users, writer, Some(directory))))
        })
        .await
    }

    /// A consistent copy of everything, for a backup.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(self.directory().records().collect())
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
        let store = self.0.writer.lock().await.0.take();
        blocking(|| {
            drop(store);
            saved
        })
        .await
    }

    pub(crate) fn publish(&self, directory: Directory, affects_policy: bool) {
        let directory = Arc::new(directory);
        // The policy goes first, or a login could prove a new credential that the policy does not know yet.
        if affects_policy {
            self.0.access.install(directory.policy().clone());
        }
        self.0.directory.store(directory);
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
        self.0.pool.submit(name, move |memory| {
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

pub(crate) fn checked(records: &[Record]) -> Result<Directory, Error> {
    Directory::from_records(records)
        .map_err(|fault| Error::Backend(format!("the record {:?} is not valid: {}", fault.0.key(), fault.1.error)))
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Backend(error.to_string()))?
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Users").field(&self.directory()).finish()
    }
}

//! One suite for both backends, and what is particular to each.

mod file;
mod scopes;
mod sled;
mod suite;

use std::path::Path;
use std::sync::Arc;

use tempfile::TempDir;
use wardmq_access::{Access, Policy, Scope};
use wardmq_sasl::{Check, ScramHash, UserDirectory};
use wardmq_user_store::{Error, FileStore, SledStore, UserStore, Users};

type Backend = fn(&Path) -> Result<Box<dyn UserStore>, Error>;

const FILE: Backend = |folder| Ok(Box::new(FileStore::new(&folder.join("users.toml"))));
const SLED: Backend = |folder| Ok(Box::new(SledStore::open(&folder.join("users"))?));

struct Fixture {
    users: Users,
    access: Arc<Access>,
    backend: Backend,
    scram: Vec<ScramHash>,
    folder: TempDir,
}

async fn open(backend: Backend, folder: &Path) -> Result<Users, Error> {
    Users::open(backend(folder)?, Access::new(Policy::default()), &[]).await
}

impl Fixture {
    async fn new(backend: Backend) -> Self {
        let (folder, access) = (TempDir::new().unwrap(), Access::new(Policy::default()));
        let users = Users::open(backend(folder.path()).unwrap(), access.clone(), &[]).await.unwrap();
        Self { users, access, backend, scram: Vec::new(), folder }
    }

    async fn reopen(&mut self) {
        self.users.close().await.unwrap();
        self.access = Access::new(Policy::default());
        let store = (self.backend)(self.folder.path()).unwrap();
        self.users = Users::open(store, self.access.clone(), &self.scram).await.unwrap();
    }

    async fn add_user(&self, name: &str) -> u64 {
        let mut draft = self.users.draft().await;
        let id = draft.add_user(name).unwrap();
        draft.commit().await.unwrap();
        id
    }

    async fn update_user(&self, name: &str, change: impl FnOnce(&mut wardmq_user_store::User)) {
        let mut draft = self.users.draft().await;
        draft.update_user(name, change).unwrap();
        draft.commit().await.unwrap();
    }

    async fn set_password(&self, name: &str, password: &str, keep_old: Option<std::time::Duration>) {
        let password = self.users.hash_password(name, password.as_bytes()).await.unwrap();
        self.update_user(name, |user| user.set_password(Some(password), keep_old)).await;
    }

    /// The credential id, if the password is right.
    async fn log_in(&self, name: &str, password: &str) -> Option<String> {
        match self.users.check_password(name, password.as_bytes()).await.unwrap() {
            Check::Valid(credential) => Some(credential.id),
            _ => None,
        }
    }

    fn live_credentials(&self, id: u64) -> Vec<String> {
        self.access.policy().user(id).unwrap().credentials.iter().map(|(id, _)| id.clone()).collect()
    }
}

fn scope(text: &str) -> Scope {
    text.parse().unwrap()
}

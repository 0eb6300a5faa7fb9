//! Stored users, made up for a test.

use async_trait::async_trait;

use crate::{Check, Outage, ScramHash, ScramVerifier, Secret, StoredCredential, StoredUser, UserDirectory};

/// A user directory in memory. Users get the ids 1, 2, 3 in the order in which they are added.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MemoryDirectory {
    users: Vec<StoredUser>,
    passwords: Vec<Entry>,
    tokens: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    user: usize,
    id: String,
    secret: Secret,
}

impl MemoryDirectory {
    /// No users.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a user, or one more password to a user. Passwords get the ids `password:1`, `password:2` and so on.
    pub fn with_user(mut self, name: &str, password: impl Into<Vec<u8>>) -> Self {
        let (user, id) = (self.position(name), format!("password:{}", self.passwords.len() + 1));
        self.passwords.push(Entry { user, id, secret: Secret::new(password) });
        self
    }

    /// Adds a token, and its user if need be. Tokens get the ids `token:1`, `token:2` and so on.
    pub fn with_token(mut self, name: &str, token: impl Into<Vec<u8>>) -> Self {
        let (user, id) = (self.position(name), format!("token:{}", self.tokens.len() + 1));
        self.tokens.push(Entry { user, id, secret: Secret::new(token) });
        self
    }

    /// Changes a user, say to disable it.
    pub fn with_change(mut self, name: &str, change: impl FnOnce(&mut StoredUser)) -> Self {
        let user = self.position(name);
        change(&mut self.users[user]);
        self
    }

    fn position(&mut self, name: &str) -> usize {
        self.users.iter().position(|user| user.name == name).unwrap_or_else(|| {
            self.users.push(StoredUser::new(self.users.len() as u64 + 1, name));
            self.users.len() - 1
        })
    }

    fn passwords_of(&self, name: &str) -> impl Iterator<Item = &Entry> {
        self.passwords.iter().filter(move |entry| self.users[entry.user].name == name)
    }

    fn credential(&self, entry: &Entry) -> StoredCredential {
        StoredCredential::new(self.users[entry.user].clone(), &entry.id)
    }
}

#[async_trait]
impl UserDirectory for MemoryDirectory {
    async fn user(&self, name: &str) -> Result<Option<StoredUser>, Outage> {
        Ok(self.users.iter().find(|user| user.name == name).cloned())
    }

    async fn check_password(&self, name: &str, password: &[u8]) -> Result<Check, Outage> {
        let failure = if self.user(name).await?.is_some() { Check::Wrong } else { Check::Unknown };
        let entry = self.passwords_of(name).find(|entry| entry.secret.matches(password));
        Ok(entry.map_or(failure, |entry| Check::Valid(self.credential(entry))))
    }

    async fn check_token(&self, token: &[u8]) -> Result<Check, Outage> {
        let entry = self.tokens.iter().find(|entry| entry.secret.matches(token));
        Ok(entry.map_or(Check::Unknown, |entry| Check::Valid(self.credential(entry))))
    }

    async fn scram_verifiers(
        &self,
        name: &str,
        hash: ScramHash,
    ) -> Result<Vec<(ScramVerifier, StoredCredential)>, Outage> {
        /// Far too few for a real verifier, and quick in an unoptimised test.
        const ITERATIONS: u32 = 16;
        let derive = |entry: &Entry| ScramVerifier::derive(hash, entry.secret.expose(), name.as_bytes(), ITERATIONS);
        Ok(self.passwords_of(name).map(|entry| (derive(entry), self.credential(entry))).collect())
    }
}

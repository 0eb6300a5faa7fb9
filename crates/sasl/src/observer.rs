//! Who is told of logins.

use async_trait::async_trait;

use crate::{Finding, Identity, Outage, Peer};

/// Is told of every login and renewal, for an audit log or a record of last use.
#[async_trait]
pub trait LoginObserver: Send + Sync + 'static {
    /// The chain has succeeded, and the client does not know yet. An error refuses the login after all.
    async fn accepted(&self, identity: &Identity, peer: &Peer) -> Result<(), Outage>;

    /// A login was refused. `name` is a known user's, a placeholder in brackets, or empty. It is never a secret.
    fn refused(&self, name: &str, reason: &str, peer: &Peer);

    /// A re-check has ended a user's logins, or changed their groups. After an error it is told of the groups again.
    async fn rechecked(&self, _finding: &Finding<'_>) -> Result<(), Outage> {
        Ok(())
    }

    /// A proxy, given by its name and its connection, logged in as itself, and the client that it named was refused.
    fn refused_via(&self, _proxy: (&str, &Peer), name: &str, reason: &str, peer: &Peer) {
        self.refused(name, reason, peer);
    }
}

//! The modules in real chains. Those that need a server are tested against one in `integration-tests/login/`.

mod jwt;
mod local;
mod options;

use wardmq_sasl::testing::{Kit, MemoryDirectory, block_on};
use wardmq_sasl::{Authenticator, Credentials, Identity, Peer, SetupError};

const SECRET: &str = "0123456789abcdef0123456789abcdef0123456789abcdef";

/// A chain of inline tables, in a folder that holds the files `secret` and `other`.
fn build(tables: &str, other: &str) -> Result<Authenticator, SetupError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("secret"), format!("{SECRET}\n")).unwrap();
    std::fs::write(folder.path().join("other"), other).unwrap();
    let users = MemoryDirectory::new().with_user("alice", "wonderland").with_token("alice", "wmq_alice");
    let kit = Kit::new().register(wardmq_login_modules::register).directory(users).base_dir(folder.path());
    kit.build(&format!("login.default = [{tables}]"))
}

fn chain(tables: &str) -> Authenticator {
    build(tables, "").unwrap()
}

fn outcome(chain: &Authenticator, peer: &Peer, credentials: Credentials) -> Result<Identity, String> {
    block_on(chain.trial(peer, credentials)).outcome
}

/// The name that logged in, or the reason for the refusal.
fn said(chain: &Authenticator, peer: &Peer, credentials: Credentials) -> String {
    outcome(chain, peer, credentials).map_or_else(|reason| reason, |identity| identity.name().into())
}

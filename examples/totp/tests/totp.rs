//! The module in a real chain, through the test kit.

use std::time::SystemTime;

use wardmq_sasl::testing::{Kit, MemoryDirectory, block_on, peer};
use wardmq_sasl::{Authenticator, SetupError};
use wardmq_totp::{Totp, code};

const KEY: &[u8] = b"12345678901234567890";
const ENROLLED: &str = "# name and key\nalice GEZDGNBVGY3TQOJQGEZDGNBVGY3TQOJQ\n";
const CHAIN: &str = r#"
    [[login.default]]
    module = "totp"
    flag = "required"
    secrets_file = "totp.secrets"

    [[login.default]]
    module = "password"
    flag = "required"
"#;

fn chain(secrets: &str) -> Result<Authenticator, SetupError> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("totp.secrets"), secrets).unwrap();
    let users = MemoryDirectory::new().with_user("alice", "wonderland").with_user("bob", "builder");
    Kit::new().module("totp", Totp::new).directory(users).base_dir(folder.path()).build(CHAIN)
}

/// The name that logged in, or the reason for the refusal.
fn try_login(chain: &Authenticator, name: &str, password: &str, code: &str) -> String {
    match block_on(chain.password(&peer(), name, format!("{password}{code}").as_bytes())) {
        Ok(login) => login.identity().name().into(),
        Err(refusal) => refusal.reason().into(),
    }
}

fn code_aged(seconds: u64) -> String {
    code(KEY, SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - seconds)
}

#[test]
fn codes_agree_with_rfc_6238() {
    assert_eq!([59, 1111111109, 20000000000].map(|time| code(KEY, time)), ["287082", "081804", "353130"]);
}

#[test]
fn a_code_is_spent_by_a_login_and_not_by_a_mistyped_password() {
    let (chain, code) = (chain(ENROLLED).unwrap(), code_aged(0));
    assert_eq!(try_login(&chain, "alice", "blunderland", &code), "password: wrong password");
    assert_eq!(try_login(&chain, "alice", "wonderland", &code), "alice");
    assert_eq!(try_login(&chain, "alice", "wonderland", &code), "totp: the code was used already");
}

#[test]
fn a_password_is_not_enough() {
    let chain = chain(ENROLLED).unwrap();
    assert_eq!(try_login(&chain, "alice", "wonderland", &code_aged(120)), "totp: wrong code");
    assert_eq!(try_login(&chain, "alice", "wonderland", ""), "totp: wrong code; password: wrong password");
    assert_eq!(try_login(&chain, "bob", "builder", &code_aged(0)), "totp: the user is not enrolled");
}

#[test]
fn a_bad_line_is_named_and_not_quoted() {
    let error = chain("\nalice hunter2\n").unwrap_err().to_string();
    assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
}

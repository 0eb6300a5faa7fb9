//! Damage to the sled backend.

use std::fs;

use crate::*;

#[tokio::test]
async fn damage_is_never_taken_for_an_earlier_state() {
    let it = Fixture::new(SLED).await;
    it.add_user("alice").await;
    it.update_user("alice", |user| user.enabled = false).await;
    it.users.close().await.unwrap();

    let path = it.folder.path().join("users/db/db");
    let mut bytes = fs::read(&path).unwrap();
    let position = bytes.windows(15).rposition(|window| window == br#""enabled":false"#).unwrap();
    bytes[position] ^= 1;
    fs::write(&path, bytes).unwrap();
    for _ in 0..2 {
        let error = open(SLED, it.folder.path()).await.unwrap_err();
        assert!(matches!(error, Error::Damaged { .. }), "{error}");
    }
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    let folder = TempDir::new().unwrap();
    let users = folder.path().join("users");
    fs::create_dir(&users).unwrap();
    fs::write(users.join("format"), "2\n").unwrap();
    assert!(open(SLED, folder.path()).await.unwrap_err().to_string().contains("it has format 2"));
    assert_eq!(fs::read_dir(users).unwrap().count(), 1);
}

#[tokio::test]
async fn large_records_survive_a_restart() {
    let mut it = Fixture::new(SLED).await;
    it.add_user("alice").await;
    it.update_user("alice", |user| user.scopes.extend((0..3000).map(|n| scope(&format!("queues:get on q{n}"))))).await;
    it.reopen().await;
    assert_eq!(it.users.directory().user("alice").unwrap().scopes.len(), 3000);
}

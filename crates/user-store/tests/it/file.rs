//! The user file as people edit it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use wardmq_access::SubjectId;
use wardmq_sasl::testing::IdentityBuilder;
use wardmq_sasl::{LoginObserver, Peer};

use crate::*;

impl Fixture {
    fn path(&self) -> PathBuf {
        self.folder.path().join("users.toml")
    }

    fn text(&self) -> String {
        fs::read_to_string(self.path()).unwrap()
    }

    fn append(&self, text: &str) {
        fs::write(self.path(), self.text() + text).unwrap();
    }

    async fn reload(&self) -> Result<(), Error> {
        self.users.reload().await?.expect("the file has changed").commit().await
    }
}

#[tokio::test]
async fn a_user_added_by_hand_gets_an_id_that_lasts() {
    let mut it = Fixture::new(FILE).await;
    assert_eq!(fs::metadata(it.path()).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(it.users.reload().await.unwrap().is_none());
    let without_carol = it.text();
    it.append("\n[users.carol]\ngroups = [\"apps\"]\n");
    it.reload().await.unwrap();
    let id = it.users.directory().user("carol").unwrap().id();
    assert_eq!(it.access.policy().user(id).unwrap().groups, [SubjectId::APPS_ID]);
    it.reopen().await;
    assert_eq!(it.users.directory().user("carol").unwrap().id(), id);

    fs::write(it.path(), without_carol + "\n[users.carol]\n").unwrap();
    it.reopen().await;
    assert_ne!(it.users.directory().user("carol").unwrap().id(), id);
}

#[tokio::test]
async fn an_edit_is_not_overwritten_until_it_is_loaded() {
    let it = Fixture::new(FILE).await;
    it.append("\n[users.carol]\n");
    let edited = it.text();
    drop(it.users.reload().await.unwrap());

    let mut draft = it.users.draft().await;
    let id = draft.add_user("dave").unwrap();
    assert!(matches!(draft.commit().await, Err(Error::Edited { .. })));
    assert!(it.access.policy().user(id).is_none());
    let outsider = IdentityBuilder::outside("corp/bob").groups(["apps"]).build();
    it.users.accepted(&outsider, &Peer::default()).await.unwrap();
    assert_eq!(it.text(), edited);

    it.reload().await.unwrap();
    it.add_user("dave").await;
    assert_eq!(it.users.directory().users().count(), 2);
}

#[tokio::test]
async fn a_hash_replaced_by_hand_ends_the_old_password_everywhere() {
    let mut it = Fixture::new(FILE).await;
    it.scram = vec![ScramHash::Sha256];
    it.reopen().await;
    let id = it.add_user("alice").await;
    it.set_password("alice", "old", None).await;
    let old = it.log_in("alice", "old").await.unwrap();

    let old_hash = String::from(it.users.directory().user("alice").unwrap().password().unwrap().hash().clone());
    let new_hash = String::from(it.users.hash_password("alice", b"new").await.unwrap().hash().clone());
    fs::write(it.path(), it.text().replace(&old_hash, &new_hash)).unwrap();
    it.reload().await.unwrap();
    assert!(!it.live_credentials(id).contains(&old));
    assert_eq!(it.users.scram_verifiers("alice", ScramHash::Sha256).await.unwrap(), []);
    assert_eq!(it.log_in("alice", "old").await, None);
    assert!(it.log_in("alice", "new").await.is_some());
}

#[tokio::test]
async fn faults_name_their_line_and_change_nothing() {
    let it = Fixture::new(FILE).await;
    let before = it.users.snapshot();
    for (text, line, message) in [
        ("[users.a]\nenabled = tru", 2, ""),
        ("[users.a]\n\n[users.a]", 3, "duplicate"),
        ("[users.a]\ngrops = []", 2, "did you mean `groups`?"),
        ("[users.a]\ngroups = [\n'apps',\n'nope']", 4, "there is no group \"nope\""),
        ("[users.a]\nscopes = [\n'queues:get',\n'queues:fly']", 4, "fly"),
        ("[users.a]\nscopes = [\n'queues:get',\n'queues:get in gone']", 4, "there is no namespace \"gone\""),
        ("[users.a]\npassword_hash = 'hunter2'", 2, "not a usable password hash"),
        ("[users.a]\npassword = 'hunter2'", 2, "did you mean `password_hash`?"),
        ("[users.a]\naddresses = ['10.0.0.0/33']", 2, "not an address range"),
        ("[users.a]\nid = 70000\n[users.b]\nid = 70000", 4, "the same id"),
        ("\n[users.'a/b']", 2, "cannot hold / or :"),
        ("\n[outside_users.bob]", 2, "REALM/NAME"),
        ("[groups.admins]\nid = 5", 2, "always 1"),
        ("[[reservations]]\npattern = 'a'\nowner = 'nobody'", 3, "there is no user"),
        ("[[reservations]]\npattern = 'a'\nowner = 'x/y'\n[[reservations]]\npattern = 'a'\nowner = 'x/z'", 4, "twice"),
    ] {
        fs::write(it.path(), text).unwrap();
        for error in [it.reload().await.unwrap_err(), open(FILE, it.folder.path()).await.unwrap_err()] {
            let error = error.to_string();
            assert!(
                error.contains(&format!("users.toml, line {line}: ")) && error.contains(message),
                "{text}\n{error}"
            );
            assert!(!error.contains("hunter2"));
        }
        assert_eq!((it.text().as_str(), &it.users.snapshot()), (text, &before));
    }
}

#[tokio::test]
async fn a_lost_or_newer_file_is_not_replaced() {
    let it = Fixture::new(FILE).await;
    for (text, message) in
        [("", "missing or empty"), ("format = 2\nnovelty = 1", "it has format 2"), ("a\0=\0", "UTF-8")]
    {
        fs::write(it.path(), text).unwrap();
        assert!(open(FILE, it.folder.path()).await.unwrap_err().to_string().contains(message));
        assert_eq!(it.text(), text);
    }
    fs::remove_file(it.path()).unwrap();
    assert!(it.reload().await.unwrap_err().to_string().contains("missing or empty"));
    assert!(!it.path().exists());
}

#[tokio::test]
async fn reads_the_file_as_windows_saves_it() {
    let mut it = Fixture::new(FILE).await;
    suite::fill(&it).await;
    let before = it.users.snapshot();
    fs::write(it.path(), format!("\u{feff}{}", it.text().replace("\"audit\"", "\"Audit\"").replace('\n', "\r\n")))
        .unwrap();
    it.reopen().await;
    assert_eq!(it.users.snapshot(), before);
}

#[tokio::test]
async fn comments_and_links_survive_a_rewrite() {
    let it = Fixture::new(FILE).await;
    let real = it.folder.path().join("real.toml");
    let text = "# 1\nformat = 1\n\n# 2\n[users.carol] # 3\n# 4\ngroups = ['apps'] # 5\nlimits = { queues = 1 } # 6\n\
                scopes = [\n  # 7\n  'queues:get',\n  'queues:purge', # 8\n]\n# 9\n";
    fs::write(&real, text).unwrap();
    fs::remove_file(it.path()).unwrap();
    std::os::unix::fs::symlink(&real, it.path()).unwrap();
    it.reload().await.unwrap();
    it.add_user("dave").await;

    let text = fs::read_to_string(real).unwrap();
    assert!(text.contains("[users.dave]"));
    for comment in 1..=9 {
        assert_eq!(text.matches(&format!("# {comment}\n")).count(), 1, "{comment} in {text}");
    }
    FileStore::check(&it.path()).unwrap();
}

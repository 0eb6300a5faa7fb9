//! What holds for every backend.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use wardmq_access::{Limits, Mode, Modes, NamespaceSettings, SubjectId};
use wardmq_sasl::testing::IdentityBuilder;
use wardmq_sasl::{LoginObserver, Peer};
use wardmq_user_store::{PasswordHash, Permission, Scopes, Snapshot, Token, TopicPermission};

use crate::*;

macro_rules! on_both_backends {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn file() {
                super::$test(crate::Fixture::new(crate::FILE).await).await;
            }

            #[tokio::test]
            async fn sled() {
                super::$test(crate::Fixture::new(crate::SLED).await).await;
            }
        }
    )*};
}

on_both_backends!(
    starts_with_the_built_in_groups_and_namespace,
    everything_survives_a_restart_and_a_backup,
    nothing_changes_without_a_commit,
    bad_changes_are_refused,
    a_name_used_again_inherits_nothing,
    deleting_takes_references_along,
    a_rotation_keeps_the_old_password_for_a_time,
    an_imported_hash_is_replaced_at_first_login,
    tokens_are_checked_and_their_use_is_noted,
    verifiers_are_kept_only_while_enabled,
    the_policy_follows_random_scope_changes,
);

const HOUR: Duration = Duration::from_secs(3600);
/// Of "test12", with the salt 908DC60A.
const RABBITMQ_HASH: &str = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR";

async fn starts_with_the_built_in_groups_and_namespace(mut it: Fixture) {
    let decoy_key = it.users.decoy_key().unwrap();
    it.reopen().await;
    let (policy, initial) = (it.access.policy(), Policy::initial());
    for group in [SubjectId::ADMINS, SubjectId::APPS] {
        assert_eq!(policy.scopes_of(&group).collect::<BTreeSet<_>>(), initial.scopes_of(&group).collect());
    }
    assert!(policy.namespace("/").is_some());
    assert_eq!(it.users.directory().users().count(), 0);
    assert_eq!(it.users.decoy_key(), Some(decoy_key));
}

/// One of everything, with names that need quoting.
pub(crate) async fn fill(it: &Fixture) {
    let password = it.users.hash_password("a.l \"ice\"", b"new").await.unwrap();
    let mut draft = it.users.draft().await;
    let (team, proxy) = (draft.add_group("t\u{e9}am #1").unwrap(), draft.add_user("edge").unwrap());
    draft.add_namespace("shop/eu west").unwrap();
    let settings = NamespaceSettings::new(true, Modes::both(Mode::Audit), Limits::new(Some(5), Some(0)))
        .with_queue_type(wardmq_access::QueueType::Quorum);
    draft
        .update_namespace("shop/eu west", |shop| (shop.settings, shop.description) = (settings, "two\nlines".into()))
        .unwrap();
    draft.add_user("a.l \"ice\"").unwrap();
    let change = |user: &mut wardmq_user_store::User| {
        user.set_password(Some(PasswordHash::from_rabbitmq("sha256", RABBITMQ_HASH).unwrap().into()), None);
        user.set_password(Some(password), Some(HOUR));
        user.enabled = false;
        user.groups.extend([team, SubjectId::APPS_ID]);
        user.scopes = Scopes::from_iter(
            [r#"deny exchanges:publish in "shop/eu west" on re:^a\.b key x.*"#, "users:get"].map(scope),
        );
        user.addresses = vec!["10.10.103.*".parse().unwrap(), "fd00::/8".parse().unwrap()];
        user.limits = Limits::new(Some(3), None);
        user.tags = vec!["monitoring".into(), "custom".into()];
        let (namespace, write, read) = (String::from("/"), String::from(r"^amq\.default$"), String::new());
        user.permissions.push(Permission {
            namespace: namespace.clone(),
            configure: ".*".into(),
            write: write.clone(),
            read: read.clone(),
        });
        user.topic_permissions.push(TopicPermission { namespace, exchange: "amq.topic".into(), write, read });
        let (mut token, _) = Token::generate();
        (token.expires, token.only, token.via) = (Some(SystemTime::now() + HOUR), Some(vec![]), Some(proxy));
        user.tokens.extend([token, Token::generate().0]);
    };
    draft.update_user("a.l \"ice\"", change).unwrap();
    draft.update_scopes(&SubjectId::APPS, |scopes| scopes.retain(|_| false)).unwrap();
    draft.update_scopes(&SubjectId::Outside("corp/bob".into()), |scopes| scopes.push(scope("queues:*"))).unwrap();
    draft.reserve("shop/eu west", "orders.*".parse().unwrap(), SubjectId::Group(team)).unwrap();
    draft.reserve("*", "bob.*".parse().unwrap(), SubjectId::Outside("corp/bob".into())).unwrap();
    draft.delete_namespace("/x").unwrap_err();
    draft.mark_started();
    draft.commit().await.unwrap();
    let bob = IdentityBuilder::outside("corp/bob").groups(["apps", "unknown"]).build();
    it.users.accepted(&bob, &Peer::default()).await.unwrap();
}

async fn everything_survives_a_restart_and_a_backup(mut it: Fixture) {
    fill(&it).await;
    let before = it.users.snapshot();
    assert!(format!("{before:?}").contains(r#"LastLogin { user: Outside("corp/bob"), groups: [2]"#));
    assert!(!format!("{before:?}").contains(RABBITMQ_HASH));
    it.reopen().await;
    assert_eq!(it.users.snapshot(), before);

    let backup = it.folder.path().join("backup");
    before.save(&backup).unwrap();
    for backend in [FILE, SLED] {
        let folder = TempDir::new().unwrap();
        let mut store = backend(folder.path()).unwrap();
        Snapshot::read(&backup).unwrap().restore(&mut *store).unwrap();
        assert!(before.restore(&mut *store).unwrap_err().to_string().contains("not empty"));
        assert_eq!(Snapshot::of(&mut *store).unwrap(), before);
    }
    std::fs::write(&backup, std::fs::read_to_string(&backup).unwrap().replace("false", "true")).unwrap();
    assert!(Snapshot::read(&backup).unwrap_err().to_string().contains("checksum"));
}

async fn nothing_changes_without_a_commit(mut it: Fixture) {
    let mut draft = it.users.draft().await;
    draft.update_group("apps", |_| ()).unwrap();
    assert!(!draft.is_changed());
    let id = draft.add_user("alice").unwrap();
    assert!(draft.policy().user(id).is_some() && it.access.policy().user(id).is_none());
    drop(draft);
    it.reopen().await;
    assert!(it.users.directory().user("alice").is_err());
}

async fn bad_changes_are_refused(it: Fixture) {
    let alice = SubjectId::User(it.add_user("alice").await);
    let mut draft = it.users.draft().await;
    for name in ["", "a/b", "a:b", " a", "a\n", "a\u{202e}b", "wmq_a", &"a".repeat(256)] {
        assert!(matches!(draft.add_user(name), Err(Error::Invalid(_))), "{name:?}");
        assert!(matches!(draft.add_group(name), Err(Error::Invalid(_))), "{name:?}");
    }
    assert!(matches!(draft.add_user("alice"), Err(Error::Exists { .. })));
    assert!(matches!(draft.add_group("apps"), Err(Error::Exists { .. })));
    assert!(matches!(draft.add_namespace("/"), Err(Error::Exists { .. })));
    assert!(matches!(draft.add_namespace("*"), Err(Error::Invalid(_))));
    assert!(matches!(draft.delete_group("admins", &alice), Err(Error::Invalid(_))));
    assert!(matches!(draft.delete_user("alice", &alice), Err(Error::Invalid(_))));
    assert!(matches!(draft.update_user("alice", |user| user.groups.insert(99)), Err(Error::NotFound { .. })));
    let elsewhere = draft.update_scopes(&alice, |scopes| scopes.push(scope("queues:get in nowhere")));
    assert!(matches!(elsewhere, Err(Error::NotFound { what: "namespace", .. })));
    assert!(matches!(draft.reserve("/", "a".parse().unwrap(), SubjectId::User(99)), Err(Error::NotFound { .. })));
    assert!(!draft.is_changed());
    for password in [&b""[..], b"a\0b", &[b'a'; 1025]] {
        assert!(matches!(it.users.hash_password("alice", password).await, Err(Error::Invalid(_))));
    }
}

async fn a_name_used_again_inherits_nothing(mut it: Fixture) {
    let first = it.add_user("alice").await;
    it.set_password("alice", "secret", None).await;
    it.update_user("alice", |user| user.scopes.extend([scope("queues:get")])).await;
    assert!(it.log_in("alice", "secret").await.is_some());

    let mut draft = it.users.draft().await;
    draft.delete_user("alice", &SubjectId::ADMINS).unwrap();
    let second = draft.add_user("alice").unwrap();
    draft.commit().await.unwrap();
    assert_ne!(first, second);
    assert_eq!(it.log_in("alice", "secret").await, None);
    it.reopen().await;
    let policy = it.access.policy();
    assert!(policy.user(first).is_none() && policy.user(second).is_some());
    assert_eq!(policy.scopes_of(&SubjectId::User(second)).count(), 0);
}

async fn deleting_takes_references_along(mut it: Fixture) {
    fill(&it).await;
    let mut draft = it.users.draft().await;
    draft.delete_group("t\u{e9}am #1", &SubjectId::ADMINS).unwrap();
    assert!(draft.reservations().any(|reserved| reserved.owner == SubjectId::ADMINS));
    draft.delete_user("edge", &SubjectId::ADMINS).unwrap();
    draft.delete_namespace("shop/eu west").unwrap();
    draft.delete_namespace("/").unwrap();
    draft.commit().await.unwrap();
    it.reopen().await;

    let directory = it.users.directory();
    let user = directory.user("a.l \"ice\"").unwrap();
    assert_eq!((&user.groups, &user.scopes), (&[SubjectId::APPS_ID].into(), &Scopes::from_iter([scope("users:get")])));
    assert_eq!((user.tokens.len(), user.permissions.len(), user.topic_permissions.len()), (1, 0, 0));
    assert_eq!(
        (directory.namespaces().count(), directory.outsiders().count(), directory.reservations().count()),
        (0, 0, 1)
    );
}

async fn a_rotation_keeps_the_old_password_for_a_time(it: Fixture) {
    let id = it.add_user("alice").await;
    assert_eq!(it.users.check_password("alice", b"").await.unwrap(), Check::Wrong);
    assert_eq!(it.users.check_password("nobody", b"one").await.unwrap(), Check::Unknown);
    it.set_password("alice", "one", None).await;
    let one = it.log_in("alice", "one").await.unwrap();

    it.set_password("alice", "two", Some(HOUR)).await;
    let Check::Valid(old) = it.users.check_password("alice", b"one").await.unwrap() else { panic!("refused") };
    assert!(old.id == one && old.expires.is_some());
    assert_eq!(it.live_credentials(id), [it.log_in("alice", "two").await.unwrap(), one]);

    it.set_password("alice", "three", Some(Duration::ZERO)).await;
    assert_eq!((it.log_in("alice", "one").await, it.log_in("alice", "two").await), (None, None));
    assert_eq!(it.live_credentials(id), [it.log_in("alice", "three").await.unwrap()]);
}

async fn an_imported_hash_is_replaced_at_first_login(mut it: Fixture) {
    let id = it.add_user("alice").await;
    let hash = PasswordHash::from_rabbitmq("rabbit_password_hashing_sha256", RABBITMQ_HASH).unwrap();
    it.update_user("alice", |user| user.set_password(Some(hash.into()), None)).await;
    let is_imported =
        |it: &Fixture| it.users.directory().user("alice").unwrap().password().unwrap().hash().is_imported();
    assert!(it.log_in("alice", "test13").await.is_none() && is_imported(&it));

    let credential = it.log_in("alice", "test12").await.unwrap();
    eventually(|| !is_imported(&it)).await;
    it.reopen().await;
    assert!(!is_imported(&it));
    assert_eq!(it.log_in("alice", "test12").await, Some(credential.clone()));
    assert_eq!(it.live_credentials(id), [credential]);
}

async fn eventually(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

async fn tokens_are_checked_and_their_use_is_noted(mut it: Fixture) {
    let (alice, proxy) = (it.add_user("alice").await, it.add_user("edge").await);
    let ((mut token, text), (mut for_proxy, proxy_text)) = (Token::generate(), Token::generate());
    (token.only, for_proxy.via) = (Some(vec!["queues:publish in /".into()]), Some(proxy));
    it.update_user("alice", |user| user.tokens.extend([token.clone(), for_proxy])).await;

    let Check::Valid(found) = it.users.check_token(text.as_bytes()).await.unwrap() else { panic!("refused") };
    assert_eq!((found.user.id, found.id.as_str(), &found.narrowing), (alice, token.id(), &token.only));
    assert_eq!(it.users.check_token(&text.as_bytes()[..text.len() - 1]).await.unwrap(), Check::Wrong);
    assert_eq!(it.users.check_token(proxy_text.as_bytes()).await.unwrap(), Check::Wrong);
    assert_eq!(it.users.token_last_use(token.id()), None);

    let identity = IdentityBuilder::stored(alice, "alice").stored_credential(token.id()).build();
    it.users.accepted(&identity, &Peer::default()).await.unwrap();
    it.reopen().await;
    assert!(it.users.token_last_use(token.id()).is_some());

    it.update_user("alice", |user| user.tokens.clear()).await;
    assert_eq!(it.users.check_token(text.as_bytes()).await.unwrap(), Check::Unknown);
    assert_eq!((it.users.token_last_use(token.id()), it.live_credentials(alice)), (None, vec![]));
    assert!(!it.users.directory().token(&text).unwrap_err().to_string().contains(&*text));
}

async fn verifiers_are_kept_only_while_enabled(mut it: Fixture) {
    let verifiers = async |it: &Fixture| it.users.scram_verifiers("alice", ScramHash::Sha256).await.unwrap();
    it.add_user("alice").await;
    it.set_password("alice", "one", None).await;
    assert_eq!(verifiers(&it).await, []);

    it.scram = vec![ScramHash::Sha256];
    it.reopen().await;
    let before = it.users.snapshot();
    it.log_in("alice", "one").await.unwrap();
    eventually(|| it.users.snapshot() != before).await;
    it.set_password("alice", "two", Some(HOUR)).await;
    it.reopen().await;
    let [(new, _), (old, _)] = verifiers(&it).await.try_into().unwrap();
    assert_eq!(old, wardmq_sasl::ScramVerifier::derive(ScramHash::Sha256, b"one", &new.salt, new.iterations));
    assert_eq!(it.users.scram_verifiers("alice", ScramHash::Sha512).await.unwrap(), []);

    it.scram.clear();
    it.reopen().await;
    it.users.drop_unused_verifiers().await.unwrap();
    assert_eq!(verifiers(&it).await, []);
}

async fn the_policy_follows_random_scope_changes(it: Fixture) {
    let mut seed = 7_usize;
    let mut below = |limit: usize| {
        seed = seed.wrapping_mul(1_103_515_245).wrapping_add(12_345);
        (seed >> 16) % limit
    };
    let mut draft = it.users.draft().await;
    for _ in 0..500 {
        let change = |held: &mut Scopes| {
            let mut scopes: Vec<_> = held.iter().cloned().collect();
            for _ in 0..below(4) {
                match (below(3), scopes.len()) {
                    (0, len @ 1..) => drop(scopes.remove(below(len))),
                    (1, len @ 1..) => scopes.swap(below(len), below(len)),
                    (_, len) => scopes.insert(below(len + 1), scope(&format!("queues:get on q{}", below(12)))),
                }
            }
            *held = scopes.into_iter().collect();
        };
        draft.update_scopes(&SubjectId::APPS, change).unwrap();
        let mut stored: Vec<_> = draft.scopes(&SubjectId::APPS).iter().collect();
        let mut in_force: Vec<_> = draft.policy().scopes_of(&SubjectId::APPS).collect();
        stored.sort();
        in_force.sort();
        assert_eq!(in_force, stored);
    }
}

//! How claims become an identity.

use std::time::{Duration, SystemTime};

use wardmq_sasl::testing::{authenticator, peer};
use wardmq_sasl::{AddressRange, Credentials, Identity, Peer};

use crate::scripted::{chain, users};

async fn outcome(modules: &[&str]) -> Result<Identity, String> {
    let login = chain(modules).0.password(&peer(), "whoever", b"x").await;
    login.map(|login| login.identity().clone()).map_err(|refusal| refusal.reason().into())
}

#[tokio::test]
async fn an_outside_user_is_never_the_stored_one_unless_the_realm_is_local() {
    let outside = outcome(&["flag = 'required', realm = 'corp', names = 'alice'"]).await.unwrap();
    assert_eq!((outside.name(), outside.stored_id()), ("corp/alice", None));
    let bound = outcome(&["flag = 'required', realm = 'local', names = 'alice'"]).await.unwrap();
    assert_eq!((bound.name(), bound.stored_id(), bound.stored_credentials()), ("alice", Some(1), &[][..]));
}

#[tokio::test]
async fn a_stored_user_must_exist_be_enabled_and_come_from_an_allowed_address() {
    for (name, reason) in [("carol", "no such stored user"), ("off", "disabled"), ("office", "this address")] {
        let refusal = outcome(&[&format!("flag = 'required', realm = 'local', names = '{name}'")]).await.unwrap_err();
        assert!(refusal.ends_with(reason), "{refusal}");
    }
    let (authenticator, office) = (authenticator(users()), Peer::new("[::ffff:10.10.103.7]:1".parse().unwrap()));
    assert!(authenticator.password(&office, "office", b"hours").await.is_ok());
    assert!(authenticator.password(&peer(), "office", b"hours").await.is_err());
    assert!(authenticator.password(&Peer::default(), "office", b"hours").await.is_err());
    assert!(authenticator.password(&peer(), "off", b"duty").await.is_err());
}

#[tokio::test]
async fn a_chain_must_name_exactly_one_person() {
    assert_eq!(outcome(&["flag = 'required'"]).await.unwrap_err(), "no module named a user");
    for second in ["names = 'bob'", "names = 'alice', realm = 'other'", "names = 'alice', realm = 'local'"] {
        let refusal = outcome(&["flag = 'required', names = 'alice'", &format!("flag = 'optional', {second}")]).await;
        assert!(refusal.unwrap_err().contains("two different users"), "{second}");
    }
}

#[tokio::test]
async fn unusable_names_and_expired_claims_are_rejected() {
    for claim in
        ["names = ''", r#"names = "a\nb""#, &format!("names = '{}'", "a".repeat(254)), "names = 'a', expires_at = 1"]
    {
        assert!(outcome(&[&format!("flag = 'required', {claim}")]).await.is_err(), "{claim}");
    }
}

#[tokio::test]
async fn mapped_groups_add_up_while_expiry_and_narrowing_only_shrink() {
    let identity = outcome(&[
        "flag = 'required', names = 'a', asserts = ['dev', 'admins'], groups = { dev = 'apps' }, expires_at = 9000000001, only = ['x', 'y']",
        "flag = 'optional', asserts = ['ops'], groups = { ops = 'pager' }, expires_at = 9000000000, only = ['y', 'z']",
        "flag = 'optional', does = 'reject', asserts = ['root'], groups = { root = 'admins' }",
    ]);
    let identity = identity.await.unwrap();
    assert_eq!(identity.groups(), ["apps", "pager"]);
    assert_eq!(identity.expires(), Some(SystemTime::UNIX_EPOCH + Duration::from_secs(9_000_000_000)));
    assert_eq!(identity.narrowing().unwrap(), ["y"]);
}

#[tokio::test]
async fn a_required_module_cannot_be_skipped_by_sending_nothing_for_it() {
    let configuration = "login.default = [{ module = 's', flag = 'required', names = 'a' }, { module = 'password', flag = 'required' }]";
    let refusal = crate::scripted::kit().0.build(configuration).unwrap().bearer(&peer(), b"x").await.unwrap_err();
    assert_eq!(refusal.reason(), "password: no password was presented");
}

#[test]
fn secrets_do_not_print() {
    let printed = format!("{:?} {:?}", Credentials::password("alice", "hunter2"), Credentials::password("wmq_abc", ""));
    assert!(printed.contains("alice") && !["hunter2", "104", "wmq_"].iter().any(|part| printed.contains(part)));
}

#[test]
fn address_ranges_parse_strictly() {
    let normal = |text: &str| text.parse::<AddressRange>().ok().map(|range| range.to_string());
    for (text, range) in [
        ("10.10.103.*", "10.10.103.0/24"),
        ("10.*", "10.0.0.0/8"),
        ("10.1.*.*", "10.1.0.0/16"),
        ("10.1.2.3/16", "10.1.0.0/16"),
        ("10.0.0.7", "10.0.0.7"),
        ("fd00::/8", "fd00::/8"),
        ("::ffff:10.0.0.0/104", "10.0.0.0/8"),
    ] {
        assert_eq!(normal(text).as_deref(), Some(range));
    }
    for text in ["", "*", "10.*.3.4", "10.1*", "10.1.2.3.*", "300.*", "10.0.0.0/33", "host"] {
        assert_eq!(normal(text), None, "{text}");
    }
}

//! `password`, `token`, `network`, `anonymous` and `certificate`.

use std::time::{Duration, SystemTime};

use wardmq_sasl::testing::{Kit, MemoryDirectory, peer};
use wardmq_sasl::{AltName, ClientCertificate, Credentials, Peer, Proof};

use crate::{chain, outcome, said};

fn from(address: &str) -> Peer {
    Peer::new(format!("{address}:1").parse().unwrap())
}

fn alice() -> Credentials {
    Credentials::password("alice", "wonderland")
}

#[test]
fn the_default_chain_takes_a_token_or_a_password() {
    let users = MemoryDirectory::new().with_user("alice", "wonderland").with_token("alice", "wmq_alice");
    let chain = Kit::new().register(wardmq_login_modules::register).directory(users).build("login = {}").unwrap();
    let credential = |credentials| outcome(&chain, &peer(), credentials).unwrap().stored_credentials().concat();
    assert_eq!(credential(alice()), "password:1");
    for token in [
        Credentials::password("alice", "wmq_alice"),
        Credentials::password("", "wmq_alice"),
        Credentials::bearer("wmq_alice"),
    ] {
        assert_eq!(credential(token), "token:1");
    }
    assert!(said(&chain, &peer(), Credentials::password("bob", "wmq_alice")).contains("belongs to another user"));
    assert_eq!(said(&chain, &peer(), Credentials::password("alice", "wrong")), "password: wrong password");
    assert_eq!(said(&chain, &peer(), Credentials::bearer("wmq_other")), "token: no such token");
    assert!(outcome(&chain, &peer(), Credentials::bearer("wonderland")).is_err());
}

#[test]
fn a_network_gate_admits_nobody_by_itself_and_deny_wins() {
    let chain = chain(
        "{ module = 'network', flag = 'requisite', allow = ['10.10.103.*', 'fd00::/8'], deny = ['10.10.103.9'] },
         { module = 'password', flag = 'sufficient' }",
    );
    assert_eq!(said(&chain, &from("10.10.103.1"), alice()), "alice");
    assert_eq!(said(&chain, &from("[fd00::1]"), alice()), "alice");
    assert_eq!(said(&chain, &from("10.10.103.9"), alice()), "network: 10.10.103.9 is denied");
    assert_eq!(said(&chain, &from("10.10.104.1"), alice()), "network: 10.10.104.1 is not allowed");
    assert_eq!(said(&chain, &Peer::default(), alice()), "network: the client's address is unknown");
    assert!(
        said(&chain, &from("10.10.103.1"), Credentials::password("alice", "wrong")).ends_with("no module named a user")
    );
}

#[test]
fn a_trusted_range_names_its_user_and_an_empty_one_nobody() {
    let trusted =
        |ranges| chain(&format!("{{ module = 'network', flag = 'sufficient', allow = {ranges}, user = 'till' }}"));
    assert_eq!(said(&trusted("['10.*']"), &from("10.1.2.3"), alice()), "network/till");
    assert!(outcome(&trusted("['10.*']"), &from("11.1.2.3"), alice()).is_err());
    assert!(outcome(&trusted("[]"), &from("10.1.2.3"), alice()).is_err());
}

#[test]
fn a_wrong_password_does_not_fall_through_to_anonymous() {
    let chain = chain(
        "{ module = 'password', flag = 'sufficient' }, { module = 'anonymous', flag = 'sufficient', user = 'visitor' }",
    );
    assert_eq!(said(&chain, &peer(), Credentials::new("", Proof::Anonymous)), "anonymous/visitor");
    assert_eq!(said(&chain, &peer(), Credentials::password("alice", "wrong")), "password: wrong password");
}

fn holder(not_after: SystemTime) -> Peer {
    let mut certificate = ClientCertificate::default();
    certificate.subject = "CN=alice,O=Shop".into();
    certificate.common_name = Some("alice".into());
    certificate.alt_names = vec![AltName::Uri("spiffe://shop/a".into()), AltName::Dns("a.shop".into())];
    certificate.not_after = Some(not_after);
    peer().with_certificate(certificate)
}

#[test]
fn a_certificate_names_its_holder_until_it_expires() {
    let (tomorrow, external) =
        (SystemTime::now() + Duration::from_secs(86_400), || Credentials::new("", Proof::External));
    let by = |part| {
        chain(&format!("{{ module = 'certificate', flag = 'sufficient', realm = 'pki', name_from = '{part}' }}"))
    };
    for (part, name) in [
        ("cn", "pki/alice"),
        ("dn", "pki/CN=alice,O=Shop"),
        ("san_dns", "pki/a.shop"),
        ("san_uri", "pki/spiffe://shop/a"),
        ("san_email", "certificate: the certificate has no alternative name of that kind"),
    ] {
        assert_eq!(said(&by(part), &holder(tomorrow), external()), name);
    }
    assert_eq!(outcome(&by("cn"), &holder(tomorrow), external()).unwrap().expires(), Some(tomorrow));
    assert!(said(&by("cn"), &holder(SystemTime::now()), external()).ends_with("has expired"));
    assert!(outcome(&by("cn"), &peer().with_tls(), external()).is_err());
    assert!(outcome(&by("cn"), &holder(tomorrow), alice()).is_err());
}

#[test]
fn a_chain_can_demand_both_a_certificate_and_a_password() {
    let chain = chain(
        "{ module = 'certificate', flag = 'required', realm = 'local' }, { module = 'password', flag = 'required' }",
    );
    let holder = holder(SystemTime::now() + Duration::from_secs(86_400));
    assert_eq!(outcome(&chain, &holder, alice()).unwrap().credential(), "password:1");
    assert!(outcome(&chain, &peer(), alice()).is_err());
    assert!(outcome(&chain, &holder, Credentials::new("", Proof::External)).is_err());
}

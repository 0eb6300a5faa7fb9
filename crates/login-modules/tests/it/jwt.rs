//! `jwt` with a shared secret.

use std::time::{Duration, SystemTime};

use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp as now};
use serde_json::{Value, json};
use wardmq_sasl::testing::peer;
use wardmq_sasl::{Credentials, Identity};

use crate::{SECRET, chain, outcome};

/// A good token, but for `changes`. A null removes the claim.
fn token(algorithm: Algorithm, secret: &str, changes: Value) -> String {
    let mut claims = json!({ "iss": "sso", "aud": "wardmq", "sub": "ann", "exp": now() + 600 });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    jsonwebtoken::encode(&Header::new(algorithm), &claims, &EncodingKey::from_secret(secret.as_bytes()).unwrap())
        .unwrap()
}

fn present(options: &str, token: String) -> Result<Identity, String> {
    let chain = chain(&format!(
        "{{ module = 'jwt', flag = 'required', realm = 'sso', issuer = 'sso', audience = 'wardmq', \
         secret_file = 'secret', groups = {{ dev = 'apps' }}, {options} }}"
    ));
    outcome(&chain, &peer(), Credentials::password("ignored", token))
}

fn judge(options: &str, changes: Value) -> Result<Identity, String> {
    present(options, token(Algorithm::HS256, SECRET, changes))
}

#[test]
fn a_good_token_gives_a_name_groups_an_id_and_an_expiry() {
    let expiry = now() + 60;
    let claims = json!({ "exp": expiry, "jti": "7", "groups": ["dev", "admins", 3], "aud": ["other", "wardmq"] });
    let identity = judge("", claims).unwrap();
    assert_eq!(
        (identity.name(), identity.credential(), identity.groups()),
        ("sso/ann", "jwt:7", &["apps".to_owned()][..])
    );
    assert_eq!(identity.expires(), Some(SystemTime::UNIX_EPOCH + Duration::from_secs(expiry)));
    assert!(judge("", json!({ "exp": u64::MAX, "nbf": now() + 10 })).is_ok());
}

#[test]
fn every_registered_claim_is_checked() {
    for (changes, reason) in [
        (json!({ "iss": "other" }), "another issuer"),
        (json!({ "iss": null }), "another issuer"),
        (json!({ "aud": "other" }), "another audience"),
        (json!({ "aud": null }), "aud is missing"),
        (json!({ "exp": null }), "exp is missing"),
        (json!({ "exp": "never" }), "exp is missing"),
        (json!({ "exp": now() - 1 }), "has expired"),
        (json!({ "exp": now() - 600 }), "has expired"),
        (json!({ "nbf": now() + 300 }), "not valid yet"),
        (json!({ "sub": null }), "no text claim"),
        (json!({ "sub": "" }), "the name is empty"),
    ] {
        let refusal = judge("", changes.clone()).unwrap_err();
        assert!(refusal.contains(reason), "{changes}: {refusal}");
    }
}

#[test]
fn the_signature_and_the_algorithm_are_checked() {
    let forged = token(Algorithm::HS256, &SECRET.to_uppercase(), json!({}));
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", forged.split('.').nth(1).unwrap());
    assert_eq!(present("", forged).unwrap_err(), "jwt: no known key has signed the token");
    assert_eq!(present("", unsigned).unwrap_err(), "jwt: the token's algorithm is not allowed");
    assert!(judge("algorithms = ['HS384']", json!({})).unwrap_err().ends_with("algorithm is not allowed"));
    assert!(present("algorithms = ['HS384']", token(Algorithm::HS384, SECRET, json!({}))).is_ok());
}

#[test]
fn names_and_groups_can_come_from_other_claims() {
    let nested = judge(
        "name_claim = 'login', groups_claim = 'access.roles'",
        json!({ "login": "b", "access": { "roles": ["dev"] } }),
    );
    assert_eq!(nested.map(|identity| (identity.name().to_owned(), identity.groups().len())), Ok(("sso/b".into(), 1)));
    assert_eq!(judge("groups_claim = 'scope'", json!({ "scope": "openid dev" })).unwrap().groups(), ["apps"]);
    assert!(judge("", json!({ "groups": "not dev" })).unwrap().groups().is_empty());
}

#[test]
fn a_path_may_have_dots_within_its_keys() {
    let pod = json!({ "kubernetes.io": { "namespace": "dev" } });
    let client = json!({ "resource_access": { "mq": { "roles": [] }, "mq.example.com": { "roles": ["dev"] } } });
    for (path, claims) in [
        ("'kubernetes.io.namespace'", pod.clone()),
        ("['kubernetes.io', 'namespace']", pod),
        ("'resource_access.mq.example.com.roles'", client),
    ] {
        assert_eq!(judge(&format!("groups_claim = {path}"), claims).unwrap().groups(), ["apps"], "{path}");
    }
}

#[test]
fn groups_that_cannot_be_fully_known_refuse_the_login() {
    let too_many = json!({ "_claim_names": { "groups": "src1" } });
    for (options, claims, reason) in [
        ("", too_many.clone(), "past 200 groups"),
        ("", json!({ "hasgroups": true }), "past 200 groups"),
        ("", json!({ "hasgroups": true, "groups": ["dev"] }), "past 200 groups"),
        ("groups_claim = 'roles'", too_many, "past 200 groups"),
        ("groups_claim = 'a.b'", json!({ "_claim_names": { "a": "src1" } }), "out of the token"),
        ("", json!({ "groups": { "dev": true } }), "or a list of them"),
        ("", json!({ "groups": ["dev", { "name": "banned" }] }), "or a list of them"),
        ("groups_claim = 'a.b'", json!({ "a": [{ "b": "dev" }] }), "no object"),
        ("groups_claim = ['a', 'b']", json!({ "a": "b" }), "no object"),
        ("groups_claim = 'a.b.c'", json!({ "a": { "b.c": "dev" }, "a.b": { "c": "banned" } }), "several claims"),
        ("require_groups_claim = true", json!({}), "groups are not known"),
    ] {
        let refusal = judge(options, claims.clone()).unwrap_err();
        assert!(refusal.contains(reason), "{claims}: {refusal}");
    }
    assert_eq!(
        judge("groups_claim = 'roles'", json!({ "hasgroups": true, "roles": ["dev"] })).unwrap().groups(),
        ["apps"]
    );
    assert!(judge("require_groups_claim = true", json!({ "groups": [] })).unwrap().groups().is_empty());
}

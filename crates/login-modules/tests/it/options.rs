//! Options that make no sense, or are unsafe, are refused at start.

use crate::build;

const JWT: &str = "module = 'jwt', realm = 'r', issuer = 'i', audience = 'a'";
const LDAP: &str = "module = 'ldap', realm = 'r', user_base = 'dc=x'";

#[test]
fn each_mistake_is_named() {
    for (module, options, message) in [
        ("module = 'jwt'", "realm = 'r', issuer = 'i', secret_file = 'secret'", "missing option `audience`"),
        (JWT, "", "write the issuer's https URL"),
        (JWT, "secret_file = 'secret', key_file = 'other'", "at most one of"),
        (JWT, "secret_file = 'secret', groups_claim = []", "must name a claim"),
        (JWT, "secret_file = 'secret', jwks_token_file = 'secret'", "no effect with `secret_file`"),
        (JWT, "jwks_url = 'http://sso.example', jwks_allow_http = true, jwks_token_file = 'secret'", "in the clear"),
        (JWT, "secret_flie = 'secret'", "did you mean `secret_file`?"),
        (JWT, "secret_file = 'absent'", "absent: No such file"),
        (JWT, "secret_file = 'other'", "belongs in `key_file`"),
        (JWT, "secret_file = 'secret', algorithms = ['RS256']", "choose among [HS256, HS384]"),
        (JWT, "key_file = 'secret'", "holds no RSA"),
        (JWT, "key_file = 'other'", "holds a private key"),
        (JWT, "jwks_url = 'http://sso.example/keys'", "use https"),
        (JWT, "jwks_url = 'http://localhost/keys', algorithms = ['HS256']", "choose among [RS256"),
        ("module = 'http'", "url = 'https://auth.example'", "`realm` is missing"),
        ("module = 'http'", "realm = 'r', url = 'https://a:hunter2@auth.example'", "secrets come from files"),
        ("module = 'http'", "realm = 'r', url = 'ftp://auth.example'", "write https://HOST"),
        ("module = 'http'", "realm = 'r', url = 'https://auth.example', ca_file = 'secret'", "no PEM certificate"),
        (LDAP, "url = 'ldap:nowhere'", "write ldaps://HOST"),
        (LDAP, "url = 'ldaps://h', starttls = true", "has TLS already"),
        (LDAP, "url = 'ldap://h', ca_file = 'other'", "needs ldaps://"),
        (LDAP, "url = 'ldaps://h', bind_dn = 'cn=x'", "go together"),
        (LDAP, "url = 'ldaps://h', user_filter = '(uid=alice)'", "must hold {user}"),
        (LDAP, "url = 'ldaps://h', user_filter = '(uid={user}'", "not an LDAP filter"),
        (LDAP, "url = 'ldaps://h', group_filter = '(member={dn})'", "needs `group_base`"),
        (LDAP, "url = []", "the list is empty"),
        (LDAP, "url = 389", "a URL, or a list of URLs"),
        (LDAP, "url = ['ldap://h', 'h2']", "`url`"),
        (LDAP, "url = 'ldap://h', groups = { ops = 'admins' }", "write the group's whole DN"),
        (LDAP, "url = 'ldap://h', group_base = 'groups'", "`group_base`: is not a DN"),
        (LDAP, "url = 'ldap://h', group_base = 'ou=a', groups = { 'cn=x,ou=b' = 'x' }", "not under `group_base`"),
        (LDAP, "url = 'ldap://h', name_attribute = 'user id'", "not the name of an attribute"),
        ("module = 'ldap'", "realm = 'r', url = 'ldap://h', user_base = 'example.org'", "`user_base`: is not a DN"),
        ("module = 'network'", "", "set `allow`"),
        ("module = 'network'", "user = 'u', deny = ['10.*']", "needs `allow`"),
        ("module = 'network'", "allow = ['10.*.1.1']", "not an address range"),
        ("module = 'anonymous'", "", "missing option `user`"),
        ("module = 'certificate'", "name_from = 'san'", "expected one of `cn`"),
    ] {
        let table = format!("{{ flag = 'required', {module}, {options} }}");
        let error = build(&table, "-----BEGIN PRIVATE KEY-----").unwrap_err().to_string();
        assert!(error.contains(message) && !error.contains("hunter2"), "{table}: {error}");
    }
}

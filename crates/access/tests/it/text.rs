//! Patterns, and the text and stored forms.

use proptest::prelude::*;
use wardmq_access::*;

use crate::world::*;

#[test]
fn patterns_match_as_documented() {
    for (pattern, text, expected) in [
        ("orders.*", "orders.eu.new", true),
        ("orders.*", "ordersX", false),
        ("orders", "orders.new", false),
        ("*.new", "a.new.new", true),
        ("a?c", "aéc", true),
        ("q[0-4x]", "qx", true),
        ("q[!0-4]", "q3", false),
        (r"a\*", "ab", false),
        (r"\re:x", "re:x", true),
        ("", "", true),
        ("re:ord", "my.orders", true),
        ("re:^ord$", "orders", false),
        ("re:^secret.*$", "secret\nx", true),
        ("not:re:^a", "abc", false),
        ("not:a*", "b", true),
        ("{user}.*", "a*.b.x", true),
        ("{user}.*", "aZ.b.x", false),
        (r"re:^{user}-{namespace}$", "a*.b-ns", true),
        (r"re:^{user}-{namespace}$", "aaxb-ns", false),
    ] {
        assert_eq!(
            pattern.parse::<Pattern>().unwrap().matches(text, "a*.b", "ns"),
            Ok(expected),
            "{pattern} on {text:?}"
        );
    }
}

#[test]
fn white_space_in_a_name_counts_even_in_free_spacing() {
    let pattern: Pattern = "re:(?x) ^ {user} / {namespace} $".parse().unwrap();
    assert_eq!(pattern.matches("a b/c\u{2003}d", "a b", "c\u{2003}d"), Ok(true));
    assert_eq!(pattern.matches("ab/cd", "a b", "c\u{2003}d"), Ok(false));
}

#[test]
fn bad_scopes_name_their_cause() {
    for (text, cause) in [
        ("queues", "write KIND:ACTION"),
        ("cues:get", "unknown kind"),
        ("queues:eat", "unknown action"),
        ("exchanges:consume", "no scope exchanges:consume"),
        ("queues:get on", "needs a value"),
        ("queues:get on a on b", "given twice"),
        ("queues:get where a", "unexpected"),
        ("queues:get on \"a", "not closed"),
        ("queues:get on re:(", "without closing parenthesis"),
        ("queues:get on {usr}.*", "only {user} and {namespace}"),
        ("queues:get on [a", "not closed"),
        ("queues:get on [z-a]", "backwards"),
        ("queues:consume key a", "only publish and bind"),
        ("users:get in /", "whole broker"),
        ("audit:get on a", "cannot be narrowed"),
        ("deny queues:create unowned", "only a scope that allows create"),
        ("resources:grant", "two scopes"),
    ] {
        let error = text.parse::<Scope>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn shorthands_expand() {
    let both = Scope::parse("resources:grant on a*", "ns").unwrap();
    assert_eq!(both, [scope("queue:grant in ns on a*"), scope("exchanges:grant in ns on a*")]);
    assert_eq!(scope("users:*").actions().to_string(), "get,update");
    assert!(!scope("queues:*").actions().contains(Action::Proxy));
    assert_eq!(name("bob"), name("user:bob"));
    assert!(["", "group:", "a:b", "group:a/b", "/a", "a/"].iter().all(|text| text.parse::<SubjectName>().is_err()));
}

#[test]
fn the_first_stored_formats_still_read() {
    let json = r#"{"owner":"user:7","grants":{"group:3":["publish","consume"]},"replies":["outside:corp/al"]}"#;
    let acl: Acl = serde_json::from_str(json).unwrap();
    assert_eq!(acl.granted(&SubjectId::Group(3)).to_string(), "publish,consume");
    assert_eq!(serde_json::to_string(&acl).unwrap(), json);

    let json = concat!(
        r#"{"version":1,"who":{"subject":"user:7"},"name":"al","narrowing":["queues:bind in / on a*"],"#,
        r#""via":{"version":1,"who":{"subject":"user:8"},"name":"edge"},"pins":[{"action":"bind","kind":"exchanges","#,
        r#""namespace":"/","name":"x","owner":"group:1","only_keys":[["a*"]],"denied_keys":["ab"]}]}"#
    );
    assert_eq!(serde_json::to_string(&serde_json::from_str::<Actor>(json).unwrap()).unwrap(), json);
}

#[test]
fn an_author_that_is_not_understood_is_refused() {
    for json in [
        r#"{"version":2,"who":"root","name":"root"}"#,
        r#"{"version":1,"name":"al"}"#,
        r#"{"version":1,"who":"root","name":"root","only_on":"sundays"}"#,
    ] {
        assert!(serde_json::from_str::<Actor>(json).is_err(), "{json}");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_scope_reads_back_from_its_text(namespace in "[a \"/é]{1,4}", name in "(re:|not:)?[ab \"*\\\\{\\[\n]{0,5}", deny: bool) {
        let literal = Pattern::literal(&name).unwrap();
        prop_assert_eq!(literal.matches(&name, "", ""), Ok(true));
        prop_assert_eq!(literal.matches(&format!("{name}a"), "", ""), Ok(false));
        let allow = Scope::new(Kind::Exchanges, Some(Action::Bind), &namespace).unwrap();
        let allow = allow.on(literal.clone()).unwrap().key(literal).unwrap();
        let scope = if deny { allow.deny() } else { allow };
        prop_assert_eq!(scope.to_string().parse(), Ok(scope));
    }

    #[test]
    fn a_glob_agrees_with_its_regular_expression(glob in "[abé*?]{0,6}", text in "[abé]{0,6}") {
        let regex = format!("re:^{}$", glob.replace('?', ".").replace('*', ".*"));
        let matches = |pattern: &str| pattern.parse::<Pattern>().unwrap().matches(&text, "", "");
        prop_assert_eq!(matches(&glob), matches(&regex));
    }

    #[test]
    fn the_index_finds_what_a_scan_finds(globs in prop::collection::btree_set("[ab]{0,4}[*?]?", 0..40), text in "[ab]{0,5}") {
        let world = World::new();
        let patterns: Vec<Pattern> = globs.iter().map(|glob| glob.parse().unwrap()).collect();
        world.edit(|policy| patterns.iter().for_each(|pattern| policy.reserve("/", pattern.clone(), SubjectId::APPS)));
        let matching = patterns.iter().filter(|pattern| pattern.matches(&text, "", "") == Ok(true));
        let policy = world.access.policy();
        let found = policy.reservation_for("/", &text, "").unwrap().map(|reservation| &reservation.pattern);
        prop_assert_eq!(found, matching.max_by_key(|pattern| (pattern.as_str().len(), *pattern)));
    }
}

#[test]
fn only_the_random_part_of_a_name_becomes_a_wildcard() {
    for (name, pattern) in [
        ("reply_9f86d081884c7d659a2feaa0c55ad015", "reply_*"),
        ("celeryev.1b4e28ba-2fa1-11d2-883f-0016d3cca427", "celeryev.*"),
        ("1b4e28ba-2fa1-11d2-883f-0016d3cca427.reply.celery.pidbox", "*.reply.celery.pidbox"),
        ("1b4e28ba-2fa1-11d2-883f-0016d3cca427", "????????-????-????-????-????????????"),
        ("amq.gen-Jz_ty20BRgKO-HjmUJj0wL", "amq.gen-*"),
        ("worker-1767225600", "worker-*"),
        ("orders.v2.deadbeef", "orders.v2.deadbeef"),
        ("re:a*", r"\re:a\*"),
    ] {
        assert_eq!(Pattern::like(name).unwrap().as_str(), pattern);
    }
}

//! Patterns, scopes, No climbing and topic bindings, against slow and obvious matchers.
//!
//! The first byte chooses what the fields are.

use std::collections::BTreeSet;

use wardmq_access::{
    Access, Action, Kind, NamespaceSettings, Pattern, Policy, Scope, SubjectId, SubjectName, UserEntry,
};
use wardmq_sasl::testing::IdentityBuilder;

use crate::SEPARATOR;

#[path = "../../../../crates/broker/src/matching/matched.rs"]
#[allow(dead_code, reason = "routing reads what matching found")]
mod matched;
#[path = "../../../../crates/broker/src/matching/members.rs"]
#[allow(dead_code, reason = "other kinds of exchange use the rest")]
mod members;
#[path = "../../../../crates/broker/src/matching/topic.rs"]
mod topic;

/// Pieces of valid input.
pub const WORDS: &[&[u8]] = &[
    b"re:",
    b"not:",
    b"{user}",
    b"{namespace}",
    b"[a-c]",
    b"[!a]",
    b".*",
    b"(?i)",
    b"(?x)",
    b"\xc3\xa9",
    b"deny ",
    b" in ",
    b" on ",
    b" key ",
    b" unowned",
    b"\"\"",
    b"resources:grant",
    b"users:",
    b":*",
    b".#",
    b"#.",
];

/// Each kind of input.
pub fn seeds() -> Vec<Vec<u8>> {
    [
        "p{user}.[a-c]?*\\*{namespace}|a*|n|a*.bxyz*n|a.b",
        "pnot:*[!]a-]|u|n|x]|xb",
        "pre:^{user}-(a+){namespace}$|a b|n.|a b-aan.|ab-anx",
        "pre:(?x) ^{user}$|a b|n|a b|ab",
        "pre:(?x) ^{user}\x0bb|a|n|ab|a\x0bb",
        "sdeny exchanges:publish in \"a \"\"b\" on re:^x key not:{user}.*",
        "squeue:create on a* unowned",
        "c{user}.*|*.s|al.{namespace}?x|al|bo|n|al.nax|al.s",
        "c*|{user}*|{user}[a-c]|al|bo|n|boa|ala",
        "cre:^a|not:a*|ab|al|bo|n|ab|b",
        "ta.b..c|a.#|#.*.c|*.*.*.*|#.#|",
    ]
    .map(crate::seed)
    .into()
}

/// Matching is what the manual says, text reads back, and nobody hands out a name that they lack.
pub fn check(input: &[u8]) {
    // A longer pattern is refused, once it is escaped.
    let Some((kind, fields)) = input.split_first().filter(|_| input.len() < 2000) else { return };
    let fields: Result<Vec<_>, _> = fields.split(|byte| *byte == SEPARATOR).take(12).map(str::from_utf8).collect();
    match (kind, &fields.unwrap_or_default()[..]) {
        (b'p', [pattern, user, namespace, names @ ..]) => check_pattern(pattern, user, namespace, names),
        (b's', [scope]) => check_scope(scope),
        (b'c', [held, denied, wanted, giver, taker, namespace, names @ ..]) => {
            _ = check_climbing([held, denied, wanted], [giver, taker], namespace, names);
        }
        (b't', [key, bindings @ ..]) => check_topic(key, bindings),
        _ => {}
    }
}

fn check_pattern(text: &str, user: &str, namespace: &str, names: &[&str]) {
    for name in names {
        let (literal, start) = (Pattern::literal(text).unwrap(), Pattern::starting_with(text).unwrap());
        assert_eq!(literal.matches(text, user, namespace), Ok(true));
        assert_eq!(literal.matches(name, user, namespace), Ok(*name == text));
        assert_eq!(start.matches(name, user, namespace), Ok(name.starts_with(text)));
    }
    let (negated, body) = text.strip_prefix("not:").map_or((false, text), |body| (true, body));
    let (pattern, expression) = (text.parse::<Pattern>(), body.strip_prefix("re:"));
    let glob = parse_glob(body, user, namespace).filter(|_| !body.starts_with("not:"));
    assert!(expression.is_some() || pattern.is_ok() == glob.is_some(), "{pattern:?}");
    let Ok(pattern) = pattern else { return };

    // However a name is spelled, it is only text.
    let spelled =
        |name: &str| format!("(?:{})", String::from_iter(name.chars().map(|c| format!(r"\U{:08x}", c as u32))));
    // The `regex` crate has no possessive repetition, and skips more kinds of white space in more places.
    let is_read_alike = |source: &&str| {
        let packed = source.replace(char::is_whitespace, "");
        let is_possessive = ["++", "*+", "?+", "}+"].iter().any(|pair| packed.contains(pair));
        let has_odd_space = source.contains(|c: char| c.is_whitespace() && !" \t\r\n".contains(c));
        let has_space = packed != *source || source.contains('#');
        !(is_possessive
            || has_odd_space
            || has_space && source.replace("{user}", "").replace("{namespace}", "").contains(['[', '{']))
    };
    let regex = expression.filter(is_read_alike).and_then(|source| {
        let source = source.replace("{user}", &spelled(user)).replace("{namespace}", &spelled(namespace));
        regex::RegexBuilder::new(&source).dot_matches_new_line(true).build().ok()
    });
    for name in names {
        let expected = match (&regex, &glob) {
            (Some(regex), _) => regex.is_match(name),
            (None, Some(glob)) if expression.is_none() => slowly_matches(glob, &Vec::from_iter(name.chars())),
            _ => return,
        };
        let found = pattern.matches(name, user, namespace);
        assert!(found == Ok(expected != negated) || (found.is_err() && regex.is_some()), "{pattern} on {name:?}");
    }
}

enum Token<T> {
    Any,
    One(Box<dyn Fn(&T) -> bool>),
}

fn exactly<T: PartialEq + 'static>(expected: T) -> Token<T> {
    Token::One(Box::new(move |found| *found == expected))
}

/// Keeps every place in `items` that the tokens so far can reach.
fn slowly_matches<T>(tokens: &[Token<T>], items: &[T]) -> bool {
    let places = tokens.iter().fold(BTreeSet::from([0]), |places: BTreeSet<usize>, token| match token {
        Token::Any => places.first().into_iter().flat_map(|&first| first..=items.len()).collect(),
        Token::One(fits) => places.into_iter().filter(|&at| items.get(at).is_some_and(fits)).map(|at| at + 1).collect(),
    });
    places.contains(&items.len())
}

fn parse_glob(text: &str, user: &str, namespace: &str) -> Option<Vec<Token<char>>> {
    let (chars, mut tokens) = (Vec::from_iter(text.chars()), Vec::new());
    let mut rest = &chars[..];
    let member = |rest: &mut &[char]| match *rest.split_off_first()? {
        '\\' => rest.split_off_first().copied(),
        plain => Some(plain),
    };
    while let Some(first) = rest.first() {
        if !"*?[{".contains(*first) {
            tokens.push(exactly(member(&mut rest)?));
            continue;
        }
        match rest.split_off_first()? {
            '*' => tokens.push(Token::Any),
            '?' => tokens.push(Token::One(Box::new(|_| true))),
            '{' => {
                let name = String::from_iter(rest.split_off(..=rest.iter().position(|c| *c == '}')?)?);
                let (_, value) =
                    [("user}", user), ("namespace}", namespace)].into_iter().find(|pair| pair.0 == name)?;
                tokens.extend(value.chars().map(exactly));
            }
            _ => {
                let (negated, mut ranges) = (matches!(rest, ['!' | '^', ..]), Vec::new());
                rest = &rest[usize::from(negated)..];
                while ranges.is_empty() || rest.first() != Some(&']') {
                    let from = member(&mut rest)?;
                    let is_range = matches!(rest, ['-', next, ..] if *next != ']');
                    let to = if is_range { rest.split_off_first().and_then(|_| member(&mut rest))? } else { from };
                    ranges.push((from <= to).then_some(from..=to)?);
                }
                rest = &rest[1..];
                tokens.push(Token::One(Box::new(move |c| ranges.iter().any(|range| range.contains(c)) != negated)));
            }
        }
    }
    Some(tokens)
}

fn check_scope(text: &str) {
    for scope in Scope::parse(text, "some where").unwrap_or_default() {
        assert_eq!(scope.to_string().parse(), Ok(scope));
    }
}

fn check_climbing(patterns: [&str; 3], users: [&str; 2], namespace: &str, names: &[&str]) -> Option<()> {
    let ids = [10, 11];
    let subjects = users.map(|user| user.parse().ok().filter(|name| *name == SubjectName::user(user)));
    let [Some(_), Some(taker)] = subjects else { return None };
    if users[0] == users[1] || users.concat().contains('/') || matches!(namespace, "" | "*") {
        return None;
    }
    // The length of a name that the fuzzer is free to choose decides where each scope holds.
    let scope = |index: usize| {
        let place = if namespace.len() >> index & 1 == 0 { "*" } else { namespace };
        Scope::new(Kind::Policies, Some(Action::Update), place).ok()?.on(patterns[index].parse().ok()?).ok()
    };
    let (held, denied, wanted) = (scope(0)?, scope(1)?.deny(), scope(2)?);
    let mut policy = Policy::initial();
    policy.put_namespace(namespace, NamespaceSettings::default());
    ids.into_iter().zip(users).for_each(|(id, user)| policy.put_user(id, UserEntry::new(user)));
    for (id, scope) in [(ids[0], "scopes:update in *".parse().unwrap()), (ids[0], held), (ids[0], denied)] {
        policy.add_scope(SubjectId::User(id), scope);
    }
    policy.add_scope(SubjectId::User(ids[1]), wanted.clone());
    let access = Access::new(policy);
    let actors = [0, 1].map(|at| access.admit(&IdentityBuilder::stored(ids[at], users[at]).build()).unwrap());

    let may_give = access.authority(&actors[0]).may_add_scope(&taker, &wanted).is_ok();
    // Names that are likely to match, which the fuzzer would be slow to find.
    let expanded = patterns[2].replace("{user}", users[1]).replace("{namespace}", namespace);
    let likely = ["", "x", users[0], patterns[1]].map(|filling| expanded.replace('*', filling).replace('?', "x"));
    for name in names.iter().copied().chain(likely.iter().map(String::as_str)) {
        let [giver_may, taker_may] =
            actors.each_ref().map(|who| access.authority(who).allows(Kind::Policies, Action::Update, namespace, name));
        assert_eq!(taker_may, wanted.names()?.matches(name, users[1], namespace) == Ok(true), "{wanted} on {name:?}");
        assert!(giver_may || !(may_give && taker_may), "{wanted} gives {name:?}");
    }
    Some(())
}

fn check_topic(key: &str, bindings: &[&str]) {
    let words = |text: &str| Vec::from_iter(text.split('.').filter(|_| !text.is_empty()).map(String::from));
    let token = |word: String| match &*word {
        "#" => Token::Any,
        "*" => Token::One(Box::new(|_| true)),
        _ => exactly(word),
    };
    let matches =
        |index: &usize| slowly_matches(&Vec::from_iter(words(bindings[*index]).into_iter().map(token)), &words(key));
    let mut expected = Vec::from_iter((0..bindings.len()).filter(matches));
    let mut trie = topic::Trie::default();
    bindings.iter().enumerate().for_each(|(index, binding)| trie.insert(binding.as_bytes(), index as u64, index));
    for (removed, binding) in bindings.iter().enumerate() {
        let mut found = Vec::new();
        trie.matches(key.as_bytes(), |&index| found.push(index));
        found.sort_unstable();
        assert_eq!(found, expected);
        trie.remove(binding.as_bytes(), removed as u64);
        expected.retain(|&index| index != removed);
    }
}

//! RabbitMQ's regular expressions, which are PCRE, as patterns that match the same names.

use wardmq_access::Pattern;

/// A longer expression is refused unread: it could not become a pattern, and reading it takes quadratic time.
const MAX_EXPRESSION_BYTES: usize = 4096;

/// What PCRE has and our expressions lack.
const UNSUPPORTED: [&str; 12] = ["(?=", "(?!", "(?<=", "(?<!", "(?>", "(?#", "(*", r"\1", r"\2", r"\Q", r"\K", r"\Z"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Matcher {
    Nothing,
    Everything,
    Some(Pattern),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Untranslatable {
    #[error("the expression {0:?} uses `{1}`, which WardMQ does not support")]
    Unsupported(String, String),
    #[error("{0:?} is not a regular expression: {1}")]
    Invalid(String, wardmq_access::Invalid),
    #[error("an expression may be at most {MAX_EXPRESSION_BYTES} bytes long")]
    TooLong,
}

impl Matcher {
    /// Over names of queues and exchanges, none of which is empty.
    pub(crate) fn of_names(expression: &str) -> Result<Self, Untranslatable> {
        Self::of_stored_names(expression).and_then(|matcher| refuse_misread(expression).map(|()| matcher))
    }

    /// Over routing keys, where RabbitMQ expands two variables.
    pub(crate) fn of_keys(expression: &str) -> Result<Self, Untranslatable> {
        Self::of_stored_keys(expression).and_then(|matcher| refuse_misread(expression).map(|()| matcher))
    }

    /// What is stored must always give the same scopes, or clearing the permission would leave the old ones behind.
    pub(crate) fn of_stored_names(expression: &str) -> Result<Self, Untranslatable> {
        if matches!(expression, "" | "^$") { Ok(Self::Nothing) } else { Self::of(expression, &[]) }
    }

    pub(crate) fn of_stored_keys(expression: &str) -> Result<Self, Untranslatable> {
        let expression = if expression.is_empty() { "^$" } else { expression };
        Self::of(expression, &[("{username}", "{user}"), ("{vhost}", "{namespace}")])
    }

    fn of(expression: &str, variables: &[(&str, &str)]) -> Result<Self, Untranslatable> {
        if expression.len() > MAX_EXPRESSION_BYTES {
            return Err(Untranslatable::TooLong);
        }
        if matches!(expression, ".*" | "^.*" | ".*$" | "^.*$" | "^") {
            return Ok(Self::Everything);
        }
        let text = match excluded_start(expression) {
            Some(start) => format!("not:re:^(?:{})", translate(start, variables)),
            None => format!("re:{}", translate(expression, variables)),
        };
        text.parse().map(Self::Some).map_err(|error| match UNSUPPORTED.iter().find(|piece| text.contains(*piece)) {
            Some(&piece) => Untranslatable::Unsupported(expression.into(), piece.into()),
            None => Untranslatable::Invalid(expression.into(), error),
        })
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        match self {
            Self::Some(pattern) => pattern.matches(name, "", "") == Ok(true),
            other => *other == Self::Everything,
        }
    }

    /// What it does not match.
    pub(crate) fn inverted(&self) -> Result<Self, wardmq_access::Invalid> {
        Ok(match self {
            Self::Nothing => Self::Everything,
            Self::Everything => Self::Nothing,
            Self::Some(pattern) => match pattern.as_str().strip_prefix("not:") {
                Some(inner) => Self::Some(inner.parse()?),
                None => Self::Some(format!("not:{pattern}").parse()?),
            },
        })
    }
}

/// Whether an expression does without what only PCRE has.
pub(super) fn is_plain(expression: &str) -> bool {
    match regex::Regex::new(expression) {
        Ok(_) => refuse_misread(expression).is_ok(),
        Err(_) => !UNSUPPORTED.iter().any(|piece| expression.contains(piece)),
    }
}

/// Refuses what is valid in both syntaxes, means something else in each, and is not rewritten.
pub(crate) fn refuse_misread(expression: &str) -> Result<(), Untranslatable> {
    if expression.len() > MAX_EXPRESSION_BYTES {
        return Err(Untranslatable::TooLong);
    }
    let mut previous = "";
    for Piece { read, rest, in_class, .. } in pieces(expression, &[]) {
        let and_then = |count: usize| Some(String::from_iter(read.chars().chain(rest.chars().take(count))));
        let leading = |wanted: fn(char) -> bool| &rest[..rest.len() - rest.trim_start_matches(wanted).len()];
        let misread = match read {
            // Any vertical space, and here only a vertical tab.
            r"\v" => and_then(0),
            // A range, and here a difference of sets or two plain characters.
            "-" if in_class && rest.starts_with('-') => and_then(1),
            "[]" | "[^]" if rest.starts_with('-') && !rest.starts_with("-]") => and_then(2),
            _ if in_class && read.starts_with("[:") => and_then(0).filter(|_| !is_posix_class(read)),
            _ if in_class => None,
            // Recursion, and free spacing, which here also applies inside a class.
            "?" if previous == "(" => {
                let flags = leading(|c| c == '-' || c.is_ascii_alphabetic());
                flags.contains(['R', 'x']).then(|| format!("(?{flags}"))
            }
            // Possessive, and here a repetition of a repetition, which matches more.
            "+" if matches!(previous, "*" | "+" | "?") || is_repetition(previous) => Some(format!("{previous}+")),
            // Text or a repetition, depending on the version of PCRE.
            "{" => {
                let counts = leading(|c| matches!(c, '0'..='9' | ',' | ' '));
                let is_count = counts.contains(|c: char| c.is_ascii_digit()) && rest[counts.len()..].starts_with('}');
                and_then(counts.len() + 1).filter(|_| is_count)
            }
            _ => None,
        };
        if let Some(piece) = misread {
            return Err(Untranslatable::Unsupported(expression.into(), piece));
        }
        previous = read;
    }
    Ok(())
}

fn is_posix_class(text: &str) -> bool {
    const NAMES: &str = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
    let name = text.strip_prefix("[:^").or(text.strip_prefix("[:")).and_then(|name| name.strip_suffix(":]"));
    NAMES.split(' ').any(|known| Some(known) == name)
}

/// The `X` of `^(?!X).*`, the usual way to write "all but X", and the one look-ahead that we can express.
fn excluded_start(expression: &str) -> Option<&str> {
    let rest = expression.strip_prefix("^(?!")?;
    let inner = [").*$", ").*", ")"].iter().find_map(|end| rest.strip_suffix(end))?;
    // In `^(?!a)(b).*` the last parenthesis is not the look-ahead's, and `a)(b` is no expression by itself.
    format!("re:{}", translate(inner, &[])).parse::<Pattern>().is_ok().then_some(inner)
}

/// Rewrites what the two syntaxes read differently.
fn translate(expression: &str, variables: &[(&str, &str)]) -> String {
    pieces(expression, variables).map(|piece| piece.written).collect()
}

/// A character, an escape, a count or a named class of an expression.
struct Piece<'a> {
    read: &'a str,
    /// The same in our syntax.
    written: &'a str,
    rest: &'a str,
    in_class: bool,
}

fn pieces<'a>(mut rest: &'a str, variables: &'a [(&'a str, &'a str)]) -> impl Iterator<Item = Piece<'a>> {
    let mut in_class = false;
    std::iter::from_fn(move || {
        let first = rest.chars().next()?;
        let up_to = |end: &str| rest.find(end).map_or(rest, |at| &rest[..at + end.len()]);
        let same = |piece| (piece, piece);
        let one = &rest[..first.len_utf8()];
        let (read, written): (&str, &str) = match first {
            '\\' => {
                let escape = &rest[..1 + rest[1..].chars().next().map_or(0, char::len_utf8)];
                match escape {
                    // These are ASCII in RabbitMQ, and would be Unicode here.
                    r"\w" => (escape, "[[:word:]]"),
                    r"\W" => (escape, "[[:^word:]]"),
                    r"\d" => (escape, "[[:digit:]]"),
                    r"\D" => (escape, "[[:^digit:]]"),
                    r"\s" => (escape, "[[:space:]]"),
                    r"\S" => (escape, "[[:^space:]]"),
                    r"\<" | r"\>" => (escape, &escape[1..]),
                    r"\{" => (escape, r"\x7b"),
                    r"\p" | r"\P" | r"\x" if rest[2..].starts_with('{') => same(up_to("}")),
                    _ => same(escape),
                }
            }
            '{' => match variables.iter().find(|(name, _)| rest.starts_with(name)) {
                Some(variable) => *variable,
                None if !in_class && is_repetition(up_to("}")) => same(up_to("}")),
                // Written so that `{user}` stays literal, and is not taken for our placeholder.
                None => (one, r"\x7b"),
            },
            '[' if in_class && rest.starts_with("[:") => same(up_to(":]")),
            '[' if in_class => (one, r"\["),
            '[' => {
                in_class = true;
                same(["[^]", "[]"].into_iter().find(|start| rest.starts_with(start)).unwrap_or(one))
            }
            ']' => {
                in_class = false;
                same(one)
            }
            '&' if in_class => (one, r"\&"),
            '~' if in_class => (one, r"\~"),
            _ => same(one),
        };
        rest = &rest[read.len()..];
        Some(Piece { read, written, rest, in_class })
    })
}

fn is_repetition(text: &str) -> bool {
    let counts = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).unwrap_or_default();
    counts.starts_with(|c: char| c.is_ascii_digit()) && counts.chars().all(|c| c.is_ascii_digit() || c == ',')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_what_pcre_does() {
        for (expression, yes, no) in [
            ("audit", "shop.audit.log", "Audit"),
            (r"^billing\.|^shop\.events$", "shop.events", "shop.events2"),
            (r"^[\w-]+$", "a-b_1", "caf\u{e9}"),
            (r"^\d{2,3}$", "123", "\u{661}\u{662}"),
            (r"^{user}\{namespace}$", "{user}{namespace}", ""),
            (r"^[a[&&]+$", "a[&", "b"),
            (r"^[]a]\<$", "]<", "a"),
            (r"^(?!amq\.|secret).*", "orders.secret", "secret.plans"),
            (r"^(?!(a|b)$).*$", "ab", "b"),
        ] {
            let matcher = Matcher::of_names(expression).unwrap();
            assert!(matcher.matches(yes) && !matcher.matches(no), "{expression}: {matcher:?}");
            let inverted = matcher.inverted().unwrap();
            assert!(!inverted.matches(yes) && inverted.matches(no), "{expression}: {inverted:?}");
        }
    }

    #[test]
    fn what_would_match_other_names_than_in_pcre_is_refused() {
        let expressions = r"a++a a*+a a?+a a{1,2}+a \v [+--] [a--b] [--a] []-a] [[:<:]]a [a[:b]c] (?x)a (?iR) a{,2}";
        for expression in expressions.split(' ') {
            assert!(Matcher::of_stored_names(expression).is_ok(), "{expression}");
            for matcher in [Matcher::of_names(expression), Matcher::of_keys(expression)] {
                assert!(matches!(matcher, Err(Untranslatable::Unsupported(..))), "{expression}");
            }
        }
        for expression in r"\++ [*+]+ a+? (?i)x (?:R)+ [a-] []-] [[:^word:]-] a--b {,} \x{41}+ (?<xR>a)".split(' ') {
            assert!(Matcher::of_names(expression).is_ok(), "{expression}");
        }
        assert!(!is_plain("a++a") && is_plain("a+"));
    }

    #[test]
    fn a_long_expression_is_refused_unread() {
        let expression = "{".repeat(MAX_EXPRESSION_BYTES + 1);
        assert!(matches!(Matcher::of_names(&expression), Err(Untranslatable::TooLong)));
    }

    #[test]
    fn keys_have_variables() {
        let Ok(Matcher::Some(pattern)) = Matcher::of_keys("^{vhost}-{username}-{client_id}$") else { panic!() };
        assert_eq!(pattern.matches("shop-a.b-{client_id}", "a.b", "shop"), Ok(true));
        assert_eq!(pattern.matches("shop-axb-{client_id}", "a.b", "shop"), Ok(false));
    }

    #[test]
    fn tells_what_we_lack_from_what_is_wrong() {
        for expression in ["^(?!a)(b).*", "^(?!a)b", "(?<!a)b", r"(a)\1"] {
            assert!(matches!(Matcher::of_names(expression), Err(Untranslatable::Unsupported(..))), "{expression}");
        }
        for expression in ["(", "*", "[a", "\\", "a{2,1}", "\\x{"] {
            assert!(matches!(Matcher::of_names(expression), Err(Untranslatable::Invalid(..))), "{expression}");
        }
    }
}

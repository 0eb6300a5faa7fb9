//! RabbitMQ's regular expressions, which are PCRE, as patterns that match the same names.

use wardmq_access::Pattern;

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
    Unsupported(String, &'static str),
    #[error("{0:?} is not a regular expression: {1}")]
    Invalid(String, wardmq_access::Invalid),
}

impl Matcher {
    /// Over names of queues and exchanges, none of which is empty.
    pub(crate) fn of_names(expression: &str) -> Result<Self, Untranslatable> {
        if matches!(expression, "" | "^$") { Ok(Self::Nothing) } else { Self::of(expression, &[]) }
    }

    /// Over routing keys, where RabbitMQ expands two variables.
    pub(crate) fn of_keys(expression: &str) -> Result<Self, Untranslatable> {
        let expression = if expression.is_empty() { "^$" } else { expression };
        Self::of(expression, &[("{username}", "{user}"), ("{vhost}", "{namespace}")])
    }

    fn of(expression: &str, variables: &[(&str, &str)]) -> Result<Self, Untranslatable> {
        if matches!(expression, ".*" | "^.*" | ".*$" | "^.*$" | "^") {
            return Ok(Self::Everything);
        }
        let text = match excluded_start(expression) {
            Some(start) => format!("not:re:^(?:{})", translate(start, variables)),
            None => format!("re:{}", translate(expression, variables)),
        };
        text.parse().map(Self::Some).map_err(|error| match UNSUPPORTED.iter().find(|piece| text.contains(*piece)) {
            Some(piece) => Untranslatable::Unsupported(expression.into(), piece),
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
    regex::Regex::new(expression).is_ok() || !UNSUPPORTED.iter().any(|piece| expression.contains(piece))
}

/// The `X` of `^(?!X).*`, the usual way to write "all but X", and the one look-ahead that we can express.
fn excluded_start(expression: &str) -> Option<&str> {
    let rest = expression.strip_prefix("^(?!")?;
    let inner = [").*$", ").*", ")"].iter().find_map(|end| rest.strip_suffix(end))?;
    // In `^(?!a)(b).*` the last parenthesis is not the look-ahead's, and `a)(b` is no expression by itself.
    format!("re:{}", translate(inner, &[])).parse::<Pattern>().is_ok().then_some(inner)
}

/// Rewrites what the two syntaxes read differently.
fn translate(mut rest: &str, variables: &[(&str, &str)]) -> String {
    let mut out = String::with_capacity(rest.len());
    let mut in_class = false;
    while let Some(first) = rest.chars().next() {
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
        out.push_str(written);
        rest = &rest[read.len()..];
    }
    out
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

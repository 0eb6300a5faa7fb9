//! RabbitMQ's regular expressions, which are PCRE, as patterns that match the same names.

use wardmq_access::{Pattern, Regex};

/// A longer expression is refused unread: it could not become a pattern, and reading it takes quadratic time.
const MAX_EXPRESSION_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Matcher {
    Nothing,
    Everything,
    Some(Pattern),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Untranslatable {
    #[error("the expression {0:?} cannot be used: {1}")]
    Unsupported(String, wardmq_access::Unsupported),
    #[error("{0:?} is not a regular expression: {1}")]
    Invalid(String, wardmq_access::Invalid),
    #[error("an expression may be at most {MAX_EXPRESSION_BYTES} bytes long")]
    TooLong,
}

impl Matcher {
    /// Over names of queues and exchanges, none of which is empty.
    ///
    /// An expression must always give the same scopes, or clearing its permission would leave the old ones behind.
    pub(crate) fn of_names(expression: &str) -> Result<Self, Untranslatable> {
        if matches!(expression, "" | "^$") { Ok(Self::Nothing) } else { Self::of(expression, &[]) }
    }

    /// Over routing keys, where RabbitMQ expands two variables.
    pub(crate) fn of_keys(expression: &str) -> Result<Self, Untranslatable> {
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
        let respelled = Regex::respell(expression, variables)
            .map_err(|error| Untranslatable::Unsupported(expression.into(), error))?;
        let text = match excluded_start(&respelled) {
            Some(start) => format!("not:re:^(?:{start})"),
            None => format!("re:{respelled}"),
        };
        Pattern::exactly(&text).map(Self::Some).map_err(|error| Untranslatable::Invalid(expression.into(), error))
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
                Some(inner) => Self::Some(Pattern::exactly(inner)?),
                None => Self::Some(Pattern::exactly(&format!("not:{pattern}"))?),
            },
        })
    }
}

/// The `X` of `^(?!X).*`, the usual way to write "all but X". As `not:`, it needs no backtracking.
fn excluded_start(expression: &str) -> Option<&str> {
    let rest = expression.strip_prefix("^(?!")?;
    let inner = [").*$", ").*", ")"].iter().find_map(|end| rest.strip_suffix(end))?;
    // In `^(?!a)(b).*` the last parenthesis is not the look-ahead's, and `a)(b` is no expression by itself.
    format!("re:{inner}").parse::<Pattern>().is_ok().then_some(inner)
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
            (r"^(?!a)(b).*", "b", "c"),
            (r".*(?<!\.failed)$", "jobs", "jobs.failed"),
            (r"^((?!secret).)*$", "a.b", "a.secret.b"),
            (r"^(a|b)\1$", "aa", "ab"),
            (r"^a++a|^b", "b", "aa"),
            (r"^\Qa.{user}\E+$", "a.{user}}", "ab{user}"),
            (r"^\h\v$", " \n", "a\u{b}"),
            (r"(?x) ^a [ ] b$", "a b", "ab"),
            (r"^a{2}{3}$", "aaaaaa", "aa{3}"),
            (r"^a(?#[)[b]$", "ab", "a["),
        ] {
            let matcher = Matcher::of_names(expression).unwrap();
            assert!(matcher.matches(yes) && !matcher.matches(no), "{expression}: {matcher:?}");
            let inverted = matcher.inverted().unwrap();
            assert!(!inverted.matches(yes) && inverted.matches(no), "{expression}: {inverted:?}");
        }
    }

    #[test]
    fn what_would_match_other_names_than_in_pcre_is_refused() {
        for expression in r"[+--] [a--b] [--a] []-a] [[:<:]]a [a[:b]c] a(?R)? (*ANY)a a{,2}".split(' ') {
            for matcher in [Matcher::of_names(expression), Matcher::of_keys(expression)] {
                assert!(matches!(matcher, Err(Untranslatable::Unsupported(..))), "{expression}");
            }
        }
        for expression in r"\++ [*+]+ a+? (?i)x (?:R)+ [a-] []-] [[:^word:]-] a--b {,} \x{41}+ [(*]".split(' ') {
            assert!(Matcher::of_names(expression).is_ok(), "{expression}");
        }
    }

    #[test]
    fn the_scopes_of_stored_permissions_keep_their_text() {
        for (expression, text) in [
            (r"^[\w&~[-]+\d{2,3}\<$", r"re:^[[[:word:]]\&\~\[-]+[[:digit:]]{2,3}<$"),
            (r"^(?!amq\.|{username}).*", r"not:re:^(?:amq\.|{user})"),
            (r"[]-]\{a}{b}\p{L}", r"re:[]-]\x7ba}\x7bb}\p{L}"),
        ] {
            assert_eq!(Matcher::of_keys(expression).unwrap(), Matcher::Some(text.parse().unwrap()));
        }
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
    fn what_is_no_expression_is_invalid() {
        for expression in ["(", "*", "[a", "\\", "a{2,1}", "\\x{"] {
            assert!(matches!(Matcher::of_names(expression), Err(Untranslatable::Invalid(..))), "{expression}");
        }
    }
}

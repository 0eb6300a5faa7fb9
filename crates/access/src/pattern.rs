//! Patterns over names and routing keys.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::{cmp::Ordering, str::FromStr, sync::Arc};

use parking_lot::Mutex;

use crate::error::invalid;
use crate::glob::{self, Glob};
use crate::{Invalid, Regex, check_pattern_ends};

/// A longer pattern is refused.
const MAX_PATTERN_BYTES: usize = 4096;
const MAX_GRANT_PATTERN_BYTES: usize = 512;
/// A regular expression with placeholders keeps compiled expansions of this weight, then starts afresh.
const MAX_EXPANSION_BYTES: usize = 4 << 20;

/// A glob over the whole name (`*`, `?`, `[a-z]`, `\` to escape), or `re:` and a regular expression, which matches
/// anywhere in the name unless it is anchored. `not:` in front of either inverts it.
///
/// `{user}` and `{namespace}` expand as literal text. Patterns compare by their text.
#[derive(Clone, derive_more::Display, derive_more::Debug)]
#[display("{}", _0.text)]
#[debug("{:?}", _0.text)]
pub struct Pattern(Arc<Parsed>);

struct Parsed {
    text: Box<str>,
    negated: bool,
    /// Space at its ends is meant: it was quoted, or was made from a name.
    exact: bool,
    form: Form,
}

enum Form {
    Glob(Glob),
    Regex(Arc<Regex>),
    Template { source: Box<str>, weight: usize, expansions: Box<Mutex<HashMap<String, Arc<Regex>>>> },
}

impl Pattern {
    /// The pattern that matches exactly `name`.
    pub fn literal(name: &str) -> Result<Self, Invalid> {
        Self::from_glob_text("", &glob::escape(name))
    }

    /// The pattern that matches every name that starts with `prefix`.
    pub fn starting_with(prefix: &str) -> Result<Self, Invalid> {
        Self::from_glob_text("", &format!("{}*", glob::escape(prefix)))
    }

    pub(crate) fn from_glob_text(negation: &str, glob: &str) -> Result<Self, Invalid> {
        let escape = if glob.starts_with("re:") || glob.starts_with("not:") { "\\" } else { "" };
        Self::exactly(&format!("{negation}{escape}{glob}"))
    }

    /// Reads a text whose ends are meant as they are, such as one in quotes.
    pub fn exactly(text: &str) -> Result<Self, Invalid> {
        Self::parse(text, true)
    }

    fn parse(text: &str, exact: bool) -> Result<Self, Invalid> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(invalid!("a pattern may be at most {MAX_PATTERN_BYTES} bytes long"));
        }
        let inverted = text.strip_prefix("not:");
        let form = parse_form(inverted.unwrap_or(text)).map_err(|cause| invalid!("bad pattern {text:?}: {cause}"))?;
        Ok(Self(Arc::new(Parsed { text: text.into(), negated: inverted.is_some(), exact, form })))
    }

    /// Refuses a space or an invisible character at either end that was neither quoted nor escaped.
    pub fn check_ends(&self) -> Result<(), Invalid> {
        if self.0.exact { Ok(()) } else { check_pattern_ends(self.as_str()) }
    }

    /// A note for a glob that looks like a binding key or a regular expression, and so would match next to nothing.
    pub fn likely_mistake(&self) -> Option<String> {
        let text = self.plain_glob().map(|_| self.as_str())?;
        if text.split('.').any(|word| word == "#") {
            Some(format!("`#` in {text} matches only itself; did you mean {}?", text.replace('#', "*")))
        } else {
            text.starts_with('^').then(|| format!("{text} is read as a glob; for a regular expression write re:{text}"))
        }
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// An estimate of the memory of its compiled regular expression. A glob has none.
    #[doc(hidden)]
    pub fn weight(&self) -> usize {
        match &self.0.form {
            Form::Glob(_) => 0,
            Form::Regex(regex) => regex.weight(),
            Form::Template { weight, .. } => *weight,
        }
    }

    /// The one name that it matches, if there is only one.
    pub fn single_name(&self) -> Option<&str> {
        self.plain_glob()?.literal()
    }

    /// Whether it is `group:NAME`. Where names of users are matched, that stands for the group's members.
    pub(crate) fn is_group(&self) -> bool {
        self.single_name().is_some_and(|name| name.starts_with("group:"))
    }

    /// Any user can give a grant, so its patterns have to be quick to match.
    pub(crate) fn check_for_grant(&self) -> Result<(), Invalid> {
        if self.as_str().len() > MAX_GRANT_PATTERN_BYTES {
            return Err(invalid!("the pattern of a grant may be at most {MAX_GRANT_PATTERN_BYTES} bytes long"));
        }
        if self.backtracks() {
            return Err(invalid!("the pattern of a grant cannot look ahead or behind, or refer back: {self:?}"));
        }
        Ok(())
    }

    fn backtracks(&self) -> bool {
        match &self.0.form {
            Form::Glob(_) => false,
            Form::Regex(regex) => regex.backtracks(),
            Form::Template { source, .. } => Regex::of_pattern(&expand_regex(source, Some("user"), Some("namespace")))
                .map_or(true, |regex| regex.backtracks()),
        }
    }

    /// Whether `text` matches, for this user in this namespace. It fails if a regular expression takes too much
    /// backtracking to tell, or does not compile once its placeholders are expanded.
    pub fn matches(&self, text: &str, user: &str, namespace: &str) -> Result<bool, Invalid> {
        let found = match &self.0.form {
            Form::Glob(glob) => Some(glob.matches(text, user, namespace)),
            Form::Regex(regex) => regex.matches(text),
            Form::Template { source, expansions, .. } => {
                let source = expand_regex(source, Some(user), Some(namespace));
                let known = expansions.lock().get(&source).cloned();
                let regex = match known {
                    Some(regex) => regex,
                    None => {
                        let regex = Regex::of_pattern(&source)?;
                        let mut expansions = expansions.lock();
                        if expansions.len() * regex.weight() >= MAX_EXPANSION_BYTES {
                            expansions.clear();
                        }
                        expansions.insert(source, regex.clone());
                        regex
                    }
                };
                regex.matches(text)
            }
        };
        let found = found.ok_or_else(|| invalid!("the pattern {self:?} takes too long to match {text:?}"))?;
        Ok(found != self.0.negated)
    }

    /// This pattern with the given placeholders replaced.
    pub(crate) fn expand(&self, user: Option<&str>, namespace: Option<&str>) -> Result<Self, Invalid> {
        let negation = if self.0.negated { "not:" } else { "" };
        match &self.0.form {
            Form::Glob(glob) if glob.has_placeholder() => {
                Self::from_glob_text(negation, &glob.expanded(user, namespace))
            }
            Form::Template { source, .. } => format!("{negation}re:{}", expand_regex(source, user, namespace)).parse(),
            _ => Ok(self.clone()),
        }
    }

    /// The text that every match starts with.
    pub(crate) fn prefix(&self) -> &str {
        self.plain_glob().map_or("", Glob::prefix)
    }

    pub(crate) fn matches_everything(&self) -> bool {
        match &self.0.form {
            _ if self.0.negated => false,
            Form::Glob(glob) => glob.matches_everything(),
            Form::Regex(_) => matches!(self.as_str(), "re:.*" | "re:^.*" | "re:^.*$"),
            Form::Template { .. } => false,
        }
    }

    /// Whether every match of `inner` is certainly a match of this pattern. In doubt, no.
    pub fn contains(&self, inner: &Self) -> bool {
        self == inner
            || self.matches_everything()
            || self.verdict_on_literal(inner) == Some(true)
            || self.plain_glob().zip(inner.plain_glob()).is_some_and(|(outer, inner)| outer.contains(inner))
    }

    /// Whether some name might match both. In doubt, yes.
    pub fn may_overlap(&self, other: &Self) -> bool {
        if let Some(verdict) = self.verdict_on_literal(other).or_else(|| other.verdict_on_literal(self)) {
            return verdict;
        }
        self.plain_glob().zip(other.plain_glob()).is_none_or(|(a, b)| {
            (a.prefix().starts_with(b.prefix()) || b.prefix().starts_with(a.prefix()))
                && (a.suffix().ends_with(b.suffix()) || b.suffix().ends_with(a.suffix()))
        })
    }

    /// If `other` is a single name and this pattern has no placeholders: whether it matches that name.
    fn verdict_on_literal(&self, other: &Self) -> Option<bool> {
        let name = other.plain_glob()?.literal()?;
        match &self.0.form {
            Form::Template { .. } => None,
            Form::Glob(glob) if glob.has_placeholder() => None,
            _ => self.matches(name, "", "").ok(),
        }
    }

    fn plain_glob(&self) -> Option<&Glob> {
        match &self.0.form {
            Form::Glob(glob) if !self.0.negated => Some(glob),
            _ => None,
        }
    }
}

fn expand_regex(source: &str, user: Option<&str>, namespace: Option<&str>) -> String {
    // Escaping breaks up any braces in the user's name, so the second round finds no placeholder in it.
    [("{user}", user), ("{namespace}", namespace)].into_iter().fold(
        source.to_owned(),
        |source, (placeholder, value)| match value {
            Some(value) => source.replace(placeholder, &format!("(?:{})", as_literal(value))),
            None => source,
        },
    )
}

/// White space is spelled out, since `(?x)` would drop it: `a b` would stand for the user `ab`.
fn as_literal(text: &str) -> String {
    let spell = |c: char| match c {
        _ if c.is_whitespace() => format!(r"\u{:04x}", u32::from(c)),
        _ if r"\.+*?()|[]{}^$#&-~".contains(c) => format!(r"\{c}"),
        _ => c.into(),
    };
    text.chars().map(spell).collect()
}

fn parse_form(body: &str) -> Result<Form, Invalid> {
    match body.strip_prefix("re:") {
        None if body.starts_with("not:") => Err(invalid!("not: can be given only once")),
        None => Glob::parse(body).map(Form::Glob),
        Some(source) if source.contains("{user}") || source.contains("{namespace}") => {
            let weight = Regex::of_pattern(&expand_regex(source, Some("user"), Some("namespace")))?.weight();
            Ok(Form::Template { source: source.into(), weight, expansions: Box::default() })
        }
        Some(source) => Regex::of_pattern(source).map(Form::Regex),
    }
}

impl FromStr for Pattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse(text, false)
    }
}

wardmq_sasl::serde_as_text!(Pattern);

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Pattern {}

impl PartialOrd for Pattern {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Pattern {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

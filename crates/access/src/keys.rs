//! The part of a decision that depends on each message's routing key.

use std::sync::Arc;

use crate::{Pattern, Rule};

/// A pattern over routing keys, with its placeholders already expanded, and the rule that it comes from.
#[derive(Clone, Debug)]
pub(crate) struct KeyRule {
    pub pattern: Pattern,
    pub rule: Rule,
}

/// A key passes if it matches nothing in `denied`, and something in each list of `only`.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyFilter {
    pub only: Vec<Vec<KeyRule>>,
    pub denied: Vec<KeyRule>,
}

impl KeyFilter {
    pub(crate) fn passes_everything(&self) -> bool {
        self.only.is_empty() && self.denied.is_empty()
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        self.only.extend(other.only);
        self.denied.extend(other.denied);
        self
    }

    /// The rule that refuses `key`, if one does.
    pub(crate) fn refusal(&self, key: &[u8]) -> Option<Rule> {
        // A stray byte must not get a key past a wildcard, so it counts as one unknown character.
        let key = String::from_utf8_lossy(key);
        let matches = |entry: &KeyRule| entry.pattern.matches(&key, "", "");
        if let Some(entry) = self.denied.iter().find(|entry| matches(entry) != Ok(false)) {
            return Some(entry.rule.clone());
        }
        let unmet = self.only.iter().find(|list| !list.iter().any(|entry| matches(entry) == Ok(true)))?;
        Some(Rule::OtherKeys(Arc::new(unmet.first().map_or(Rule::Nothing, |entry| entry.rule.clone()))))
    }

    /// The keys that pass, in words.
    pub(crate) fn describe(&self) -> Option<String> {
        let list =
            |rules: &[KeyRule]| rules.iter().map(|entry| entry.pattern.as_str()).collect::<Vec<_>>().join(" or ");
        let mut parts: Vec<_> = self.only.iter().map(|rules| format!("match {}", list(rules))).collect();
        let is_negated = |entry: &KeyRule| entry.pattern.as_str().starts_with("not:");
        let (negated, plain): (Vec<_>, Vec<_>) = self.denied.iter().cloned().partition(is_negated);
        parts.extend(negated.iter().map(|entry| entry.pattern.as_str().replacen("not:", "match ", 1)));
        if !plain.is_empty() {
            parts.push(format!("do not match {}", list(&plain)));
        }
        (!parts.is_empty()).then(|| format!("only routing keys that {}", parts.join(" and ")))
    }
}

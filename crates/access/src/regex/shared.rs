//! One compiled expression for all the patterns with its text: each login and each route parses its own scopes.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Regex;
use crate::Invalid;

static IN_USE: Mutex<InUse> = Mutex::new(InUse { by_source: BTreeMap::new(), sweep_at: 0 });

struct InUse {
    by_source: BTreeMap<Box<str>, Weak<Regex>>,
    /// At this many entries, those that nobody holds are removed.
    sweep_at: usize,
}

impl Regex {
    /// Reads what follows `re:` in a pattern.
    pub(crate) fn of_pattern(source: &str) -> Result<Arc<Self>, Invalid> {
        if let Some(regex) = IN_USE.lock().by_source.get(source).and_then(Weak::upgrade) {
            return Ok(regex);
        }
        // A line break in a name must not slip past the `.*` of a deny.
        let regex = Arc::new(Self::compile(source, true)?);
        let mut in_use = IN_USE.lock();
        if in_use.by_source.len() >= in_use.sweep_at {
            in_use.by_source.retain(|_, regex| regex.strong_count() > 0);
            in_use.sweep_at = 2 * in_use.by_source.len();
        }
        in_use.by_source.insert(source.into(), Arc::downgrade(&regex));
        Ok(regex)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_is_compiled_once_while_it_is_held() {
        let held = Regex::of_pattern("^shared").unwrap();
        assert!(Arc::ptr_eq(&held, &Regex::of_pattern("^shared").unwrap()));
        let weak = Arc::downgrade(&held);
        drop(held);
        assert!(weak.upgrade().is_none());
    }
}

//! Finds the few rules that can match a name, however many there are.

use std::sync::Arc;

use imbl::OrdMap;

use crate::ALL_NAMESPACES;

type ByPrefix<T> = OrdMap<Arc<[u8]>, Vec<T>>;

/// Rules, filed by namespace and by the literal text that their pattern starts with. Clones share their memory.
#[derive(Clone)]
pub(crate) struct RuleIndex<T>(OrdMap<Arc<str>, ByPrefix<T>>);

impl<T> Default for RuleIndex<T> {
    fn default() -> Self {
        Self(OrdMap::new())
    }
}

impl<T: Clone + Ord> RuleIndex<T> {
    pub(crate) fn insert(&mut self, namespace: &str, prefix: &str, rule: T) -> bool {
        let rules = self.0.entry(namespace.into()).or_default().entry(prefix.as_bytes().into()).or_default();
        let Err(position) = rules.binary_search(&rule) else { return false };
        if rules.is_empty() {
            rules.reserve_exact(1);
        }
        rules.insert(position, rule);
        true
    }

    pub(crate) fn remove(&mut self, namespace: &str, prefix: &str, is_it: impl Fn(&T) -> bool) -> Option<T> {
        let by_prefix = self.0.get_mut(namespace)?;
        let rules = by_prefix.get_mut(prefix.as_bytes())?;
        let removed = rules.remove(rules.iter().position(is_it)?);
        if rules.is_empty() {
            by_prefix.remove(prefix.as_bytes());
        }
        if by_prefix.is_empty() {
            self.0.remove(namespace);
        }
        Some(removed)
    }

    pub(crate) fn has_namespace(&self, namespace: &str) -> bool {
        self.0.contains_key(namespace)
    }

    pub(crate) fn remove_namespace(&mut self, namespace: &str) {
        self.0.remove(namespace);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values().flat_map(OrdMap::values).flatten()
    }

    /// The rules that hold in `namespace`.
    pub(crate) fn within<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.places(namespace).flat_map(OrdMap::values).flatten()
    }

    /// The rules that hold in `namespace` and whose prefix `name` starts with, longer prefixes first.
    pub(crate) fn candidates<'a>(&'a self, namespace: &str, name: &'a str) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.places(namespace).flat_map(move |by_prefix| prefixes_of(by_prefix, name.as_bytes())).flatten()
    }

    fn places<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a ByPrefix<T>> + use<'a, T> {
        let own = self.0.get(namespace).filter(|_| namespace != ALL_NAMESPACES);
        own.into_iter().chain(self.0.get(ALL_NAMESPACES))
    }
}

/// Walks back through the keys. A key that is no prefix of the name still tells how much of the name the next
/// one can share, so each step shortens the name and skips everything between.
fn prefixes_of<'a, T>(by_prefix: &'a ByPrefix<T>, name: &'a [u8]) -> impl Iterator<Item = &'a Vec<T>> {
    let mut rest = Some(name);
    std::iter::from_fn(move || {
        loop {
            let name = rest?;
            let (prefix, rules) = by_prefix.get_prev(name)?;
            let shared = prefix.iter().zip(name).take_while(|(a, b)| a == b).count();
            if shared == prefix.len() {
                rest = shared.checked_sub(1).map(|shorter| &name[..shorter]);
                return Some(rules);
            }
            rest = Some(&name[..shared]);
        }
    })
}

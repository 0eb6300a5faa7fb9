//! Topic patterns in a trie of words.

use foldhash::HashMap;
use smallvec::SmallVec;

pub(crate) struct Trie<T> {
    words: HashMap<Box<[u8]>, Trie<T>>,
    one_word: Option<Box<Trie<T>>>,
    any_words: Option<Box<Trie<T>>>,
    values: Vec<T>,
}

impl<T> Default for Trie<T> {
    fn default() -> Self {
        Self { words: HashMap::default(), one_word: None, any_words: None, values: Vec::new() }
    }
}

type Nodes<'a, T> = SmallVec<[&'a Trie<T>; 16]>;

/// The empty key has no words, rather than one empty word.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').skip(usize::from(key.is_empty()))
}

impl<T> Trie<T> {
    pub(crate) fn insert(&mut self, pattern: &[u8], value: T) {
        let node = words(pattern).fold(self, |node, word| match word {
            b"*" => node.one_word.get_or_insert_default(),
            b"#" => node.any_words.get_or_insert_default(),
            _ => node.words.entry(word.into()).or_default(),
        });
        node.values.push(value);
    }

    pub(crate) fn remove(&mut self, pattern: &[u8], is_it: impl Fn(&T) -> bool) {
        self.remove_along(&mut words(pattern), &is_it);
    }

    /// Returns whether nothing is left in or below this node.
    fn remove_along(&mut self, path: &mut dyn Iterator<Item = &[u8]>, is_it: &dyn Fn(&T) -> bool) -> bool {
        match path.next() {
            None => self.values.retain(|value| !is_it(value)),
            Some(wildcard @ (b"*" | b"#")) => {
                let child = if wildcard == b"*" { &mut self.one_word } else { &mut self.any_words };
                child.take_if(|child| child.remove_along(path, is_it));
            }
            Some(word) => {
                if self.words.get_mut(word).is_some_and(|child| child.remove_along(path, is_it)) {
                    self.words.remove(word);
                }
            }
        }
        self.is_empty()
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty() && self.words.is_empty() && self.one_word.is_none() && self.any_words.is_none()
    }

    /// Visits each value whose pattern matches, once. All candidates advance together, word by word, because
    /// backtracking takes exponential time on patterns such as `#.a.#.a.#`.
    pub(crate) fn matches(&self, key: &[u8], mut visit: impl FnMut(&T)) {
        // A `#` node matches whatever follows, so it stays a candidate to the end.
        let mut lasting = Nodes::new();
        let (mut current, mut next) = (&mut Nodes::new(), &mut Nodes::new());
        current.push(self);
        self.enter_any_words(&mut lasting);
        for word in words(key) {
            for node in current.iter().chain(&lasting) {
                next.extend(node.words.get(word));
                next.extend(node.one_word.as_deref());
            }
            next.iter().for_each(|node| node.enter_any_words(&mut lasting));
            std::mem::swap(&mut current, &mut next);
            next.clear();
        }
        current.iter().chain(&lasting).flat_map(|node| &node.values).for_each(&mut visit);
    }

    fn enter_any_words<'a>(&'a self, lasting: &mut Nodes<'a, T>) {
        let mut node = self;
        while let Some(child) = node.any_words.as_deref() {
            if lasting.iter().any(|&known| std::ptr::eq(known, child)) {
                return;
            }
            lasting.push(child);
            node = child;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn obviously_matches(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            ([], _) => key.is_empty(),
            (["#", rest @ ..], _) => (0..=key.len()).any(|skipped| obviously_matches(rest, &key[skipped..])),
            ([word, rest @ ..], [first, others @ ..]) => {
                (*word == "*" || word == first) && obviously_matches(rest, others)
            }
            (_, []) => false,
        }
    }

    fn matching(trie: &Trie<usize>, key: &str) -> Vec<usize> {
        let mut found = Vec::new();
        trie.matches(key.as_bytes(), |&index| found.push(index));
        found.sort_unstable();
        found
    }

    fn phrase(words: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(prop::sample::select(words), 0..6)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_trie_agrees_with_backtracking_and_empties_out(
            patterns in prop::collection::vec(phrase(&["a", "b", "*", "#"]), 1..20),
            key in phrase(&["a", "b", "*"]),
        ) {
            let mut trie = Trie::default();
            for (index, pattern) in patterns.iter().enumerate() {
                trie.insert(pattern.join(".").as_bytes(), index);
            }
            for (removed, pattern) in patterns.iter().enumerate() {
                let expected: Vec<_> = (removed..patterns.len()).filter(|&i| obviously_matches(&patterns[i], &key)).collect();
                prop_assert_eq!(matching(&trie, &key.join(".")), expected);
                trie.remove(pattern.join(".").as_bytes(), |&index| index == removed);
            }
            prop_assert!(trie.is_empty());
        }
    }

    #[test]
    fn a_pattern_that_defeats_backtracking_is_decided() {
        let mut trie = Trie::default();
        trie.insert(format!("{}b", "#.a.".repeat(60)).as_bytes(), 7);
        assert_eq!(matching(&trie, &format!("{}c", "a.".repeat(125))), [0_usize; 0]);
        assert_eq!(matching(&trie, &format!("{}b", "a.".repeat(125))), [7]);
    }
}

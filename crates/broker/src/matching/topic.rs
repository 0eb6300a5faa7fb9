//! Topic patterns in a trie of words.

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::matched::Matched;
use super::members::Members;
use crate::sparse::shrink_if_sparse;

pub(crate) struct Trie<T> {
    words: HashMap<Box<[u8]>, Trie<T>>,
    one_word: Option<Box<Trie<T>>>,
    any_words: Option<Box<Trie<T>>>,
    values: Members<T>,
}

impl<T> Default for Trie<T> {
    fn default() -> Self {
        Self { words: HashMap::default(), one_word: None, any_words: None, values: Members::default() }
    }
}

type Nodes<'a, T> = SmallVec<[&'a Trie<T>; 16]>;

/// The `#` nodes that a key has reached. They match whatever follows, so they stay candidates to the end.
struct Lasting<'a, T> {
    nodes: Nodes<'a, T>,
    /// Those past the first few, which are simply searched.
    later: Option<HashSet<*const Trie<T>>>,
}

impl<'a, T> Lasting<'a, T> {
    /// Returns whether it is new.
    fn insert(&mut self, node: &'a Trie<T>) -> bool {
        let few = self.nodes.inline_size();
        let is_new = !self.nodes.iter().take(few).any(|&known| std::ptr::eq(known, node))
            && (self.nodes.len() < few || self.later.get_or_insert_default().insert(node));
        if is_new {
            self.nodes.push(node);
        }
        is_new
    }
}

/// The empty key has no words, rather than one empty word.
fn words(key: &[u8]) -> Words<'_> {
    Words(Some(key).filter(|key| !key.is_empty()))
}

/// What is left of a key.
#[derive(Clone, Copy)]
struct Words<'a>(Option<&'a [u8]>);

impl<'a> Iterator for Words<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = self.0?;
        let (word, after) = rest.split_at(first_dot(rest));
        self.0 = after.get(1..);
        Some(word)
    }
}

/// Its place, or the length. It looks at eight bytes at a time, since words are too short for `memchr` to pay.
#[inline(always)]
fn first_dot(key: &[u8]) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let (chunks, tail) = key.as_chunks();
    for (index, chunk) in chunks.iter().enumerate() {
        let zero_at_dots = u64::from_le_bytes(*chunk) ^ (ONES * u64::from(b'.'));
        let marks = zero_at_dots.wrapping_sub(ONES) & !zero_at_dots & (ONES << 7);
        if marks != 0 {
            return 8 * index + marks.trailing_zeros() as usize / 8;
        }
    }
    8 * chunks.len() + tail.iter().position(|&byte| byte == b'.').unwrap_or(tail.len())
}

impl<T> Trie<T> {
    pub(crate) fn insert(&mut self, pattern: &[u8], id: u64, value: T) {
        let node = words(pattern).fold(self, |node, word| match word {
            b"*" => node.one_word.get_or_insert_default(),
            b"#" => node.any_words.get_or_insert_default(),
            _ => node.words.entry(word.into()).or_default(),
        });
        node.values.push(id, value);
    }

    pub(crate) fn remove(&mut self, pattern: &[u8], id: u64) {
        self.remove_along(&mut words(pattern), id);
    }

    /// Returns whether nothing is left in or below this node.
    fn remove_along(&mut self, path: &mut dyn Iterator<Item = &[u8]>, id: u64) -> bool {
        match path.next() {
            None => _ = self.values.remove(id),
            Some(wildcard @ (b"*" | b"#")) => {
                let child = if wildcard == b"*" { &mut self.one_word } else { &mut self.any_words };
                child.take_if(|child| child.remove_along(path, id));
            }
            Some(word) => {
                if self.words.get_mut(word).is_some_and(|child| child.remove_along(path, id)) {
                    self.words.remove(word);
                    shrink_if_sparse(&mut self.words);
                }
            }
        }
        self.is_empty()
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty() && self.is_leaf()
    }

    fn is_leaf(&self) -> bool {
        self.words.is_empty() && self.one_word.is_none() && self.any_words.is_none()
    }

    /// Visits each value whose pattern matches, once.
    #[inline]
    pub(crate) fn matches(&self, key: &[u8], mut visit: impl FnMut(&T)) -> Matched {
        self.descend(words(key), &mut visit)
    }

    /// Above the first `#` that a pattern goes on after, there is one way to each node, so no lists are needed.
    fn descend(&self, mut words: Words, visit: &mut impl FnMut(&T)) -> Matched {
        let (mut node, mut matched) = (self, Matched::without_key(0));
        loop {
            match node.any_words.as_deref() {
                Some(last) if last.is_leaf() => matched.steps += last.visit_values(visit),
                Some(_) => return matched.and(Matched::by_whole_key(node.advance_together(words, visit))),
                None => {}
            }
            if words.0.is_none() {
                return matched.and(Matched::by_whole_key(node.visit_values(visit)));
            }
            let goes_on = !node.words.is_empty() || node.one_word.is_some();
            let Some(word) = goes_on.then(|| words.next()).flatten() else { break };
            matched.steps += 1;
            node = match (node.words.get(word), node.one_word.as_deref()) {
                (None, None) => break,
                (Some(only), None) | (None, Some(only)) => only,
                (Some(named), Some(any)) => {
                    matched = matched.and(named.descend(words, visit));
                    any
                }
            };
        }
        matched.and(Matched { steps: 0, unread: words.0.map_or(0, <[u8]>::len) })
    }

    #[inline(always)]
    fn visit_values(&self, visit: &mut impl FnMut(&T)) -> usize {
        self.values.iter().for_each(visit);
        self.values.span()
    }

    /// All candidates advance word by word, because backtracking takes exponential time on patterns such as `#.a.#.a.#`.
    #[inline(never)]
    fn advance_together(&self, words: Words, visit: &mut impl FnMut(&T)) -> usize {
        let mut steps = 0;
        let mut lasting = Lasting { nodes: Nodes::new(), later: None };
        let (mut current, mut next) = (&mut Nodes::new(), &mut Nodes::new());
        current.push(self);
        self.enter_any_words(&mut lasting);
        for word in words {
            steps += current.len() + lasting.nodes.len();
            for node in current.iter().chain(&lasting.nodes) {
                next.extend(node.words.get(word));
                next.extend(node.one_word.as_deref());
            }
            next.iter().for_each(|node| node.enter_any_words(&mut lasting));
            std::mem::swap(&mut current, &mut next);
            next.clear();
        }
        steps + current.iter().chain(&lasting.nodes).map(|node| node.visit_values(visit)).sum::<usize>()
    }

    fn enter_any_words<'a>(&'a self, lasting: &mut Lasting<'a, T>) {
        let mut node = self;
        while let Some(child) = node.any_words.as_deref().filter(|child| lasting.insert(child)) {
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
                trie.insert(pattern.join(".").as_bytes(), index as u64, index);
            }
            for (removed, pattern) in patterns.iter().enumerate() {
                let expected: Vec<_> = (removed..patterns.len()).filter(|&i| obviously_matches(&patterns[i], &key)).collect();
                let whole = key.join(".");
                let read = &whole[..whole.len().saturating_sub(trie.matches(whole.as_bytes(), |_| ()).unread)];
                for other_end in ["a", ".", "b.a.b"].into_iter().filter(|_| read != whole) {
                    prop_assert_eq!(&matching(&trie, &format!("{read}{other_end}")), &expected);
                }
                prop_assert_eq!(matching(&trie, &whole), expected);
                trie.remove(pattern.join(".").as_bytes(), removed as u64);
            }
            prop_assert!(trie.is_empty());
        }
    }

    #[test]
    fn a_dot_is_found_wherever_it_stands() {
        for (place, filler) in (0..20).flat_map(|place| [b'-', b'/', 0, 0xAE].map(|filler| (place, filler))) {
            let word = vec![filler; place];
            assert_eq!(first_dot(&word), place);
            assert_eq!(first_dot(&[&word[..], b"./.-....."].concat()), place);
        }
    }

    #[test]
    fn a_pattern_that_defeats_backtracking_is_decided() {
        let mut trie = Trie::default();
        trie.insert(format!("{}b", "#.a.".repeat(60)).as_bytes(), 1, 7);
        assert_eq!(matching(&trie, &format!("{}c", "a.".repeat(125))), [0_usize; 0]);
        assert_eq!(matching(&trie, &format!("{}b", "a.".repeat(125))), [7]);
    }
}

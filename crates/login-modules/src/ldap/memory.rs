//! Recent answers about groups.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// When so many DNs have been put in, all is forgotten. That bounds it to some tens of megabytes.
const MAX_DNS: usize = 50_000;

pub(super) struct Memory<K, V>(Mutex<Held<K, V>>);

struct Held<K, V> {
    answers: HashMap<K, (Instant, V)>,
    dns: usize,
}

impl<K: Eq + Hash, V: Clone> Memory<K, V> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Held { answers: HashMap::new(), dns: 0 }))
    }

    pub(super) fn get(&self, question: &K, max_age: Duration) -> Option<V> {
        let held = self.0.lock();
        held.answers.get(question).filter(|(asked, _)| asked.elapsed() < max_age).map(|(_, answer)| answer.clone())
    }

    /// `dns` is how many the question and the answer hold.
    pub(super) fn put(&self, question: K, answer: V, asked: Instant, dns: usize) {
        let mut held = self.0.lock();
        if held.dns >= MAX_DNS {
            *held = Held { answers: HashMap::new(), dns: 0 };
        }
        held.dns += dns;
        held.answers.insert(question, (asked, answer));
    }
}

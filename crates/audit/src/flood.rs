//! Sums up floods, in bounded memory.
//!
//! Within one window, the first of each event is recorded at once, and its repeats become one summary. A source
//! that causes too many different events has the rest counted under its name alone, so it cannot crowd out others.

use std::{collections::HashMap, net::SocketAddr, time::SystemTime};

use serde_json::json;

use crate::chain::Entry;
use crate::{Event, names};

/// In one window. Past it, events are counted by source.
const MAX_DISTINCT: usize = 8192;
/// From one source in one window. Past it, its events are only counted.
const MAX_DISTINCT_PER_SOURCE: usize = 1024;
/// In one window. Past it, events are counted by their name alone.
const MAX_SOURCES: usize = 4096;

#[derive(Default)]
pub(crate) struct Flood {
    events: HashMap<Event, Tally>,
    sources: HashMap<Event, Source>,
}

#[derive(Default)]
struct Source {
    distinct: usize,
    overflow: Tally,
}

#[derive(Default)]
struct Tally {
    count: u64,
    last: Option<SystemTime>,
}

impl Tally {
    fn add(&mut self, time: SystemTime) {
        (self.count, self.last) = (self.count + 1, Some(time));
    }

    fn take(&mut self, event: impl FnOnce() -> Event) -> Option<Entry> {
        let Self { count, last } = std::mem::take(self);
        Some(Entry { time: last?, event: event(), count: Some(count) })
    }
}

impl Flood {
    /// Returns the event if it is to be recorded by itself.
    pub(crate) fn admit(&mut self, mut event: Event, time: SystemTime) -> Option<Entry> {
        // Every connection has another port, which does not make it another event.
        let address = event.address;
        event.address = address.map(|address| SocketAddr::new(address.ip(), 0));
        if let Some(tally) = self.events.get_mut(&event) {
            tally.add(time);
            return None;
        }
        let mut key = source_of(&event);
        if self.sources.len() >= MAX_SOURCES && !self.sources.contains_key(&key) {
            key = Event::new(&event.event);
        }
        let source = self.sources.entry(key).or_default();
        if source.distinct >= MAX_DISTINCT_PER_SOURCE || self.events.len() >= MAX_DISTINCT {
            source.overflow.add(time);
            return None;
        }
        source.distinct += 1;
        self.events.insert(event.clone(), Tally::default());
        Some(Entry { event: Event { address, ..event }, time, count: None })
    }

    /// What has been counted since the last call, oldest first.
    pub(crate) fn summaries(&mut self) -> Vec<Entry> {
        let repeats = self.events.iter_mut().filter_map(|(event, tally)| tally.take(|| event.clone()));
        let overflows = self.sources.iter_mut().filter_map(|(event, source)| {
            source.overflow.take(|| event.clone().with_details(json!({ "various": true })))
        });
        let mut entries: Vec<_> = repeats.chain(overflows).collect();
        entries.sort_by_key(|entry| entry.time);
        entries
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }
}

/// The name in a refused login is the client's to invent, so there the source is the address.
fn source_of(event: &Event) -> Event {
    let mut source = Event::new(&event.event);
    if event.event == names::LOGIN_REFUSED {
        source.address = event.address;
    } else {
        source.actor.clone_from(&event.actor);
    }
    source
}

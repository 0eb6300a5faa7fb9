//! Counting a batch's publishes in plain integers, to be added to the shared figures when it is committed.

use std::sync::atomic::Ordering::Relaxed;

use super::router::Router;
use crate::activity::{Counts, Event, SIZE_BOUNDS, SIZE_CLASSES};
use crate::meter::Inflow;

#[derive(Default)]
pub(crate) struct Receipts {
    sizes: [u64; SIZE_CLASSES],
    bytes: u64,
    returned: u64,
    current: Stretch,
    earlier: Vec<Stretch>,
}

/// Neighbouring publishes to one exchange.
#[derive(Clone, Copy, Default)]
struct Stretch {
    /// By slot. `None` is the default exchange.
    exchange: Option<u32>,
    inflow: Inflow,
}

impl Receipts {
    /// The publishes from here on go to this exchange.
    #[inline]
    pub(super) fn turn_to(&mut self, exchange: Option<u32>) {
        if self.current.exchange != exchange {
            let ended = std::mem::replace(&mut self.current, Stretch { exchange, ..Stretch::default() });
            self.earlier.extend(Some(ended).filter(|ended| ended.inflow.published > 0));
        }
    }

    #[inline(always)]
    pub(super) fn note(&mut self, size: usize) {
        let class = SIZE_BOUNDS.iter().position(|&bound| size as u64 <= bound).unwrap_or(SIZE_BOUNDS.len());
        self.sizes[class] += 1;
        self.bytes += size as u64;
        self.current.inflow.published += 1;
    }

    /// Of the publish that was noted last.
    pub(super) fn note_unroutable(&mut self, is_returned: bool) {
        self.current.inflow.unroutable += 1;
        self.returned += u64::from(is_returned);
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.current.inflow.published == 0 && self.earlier.is_empty()
    }

    /// Call it under the hold of the topology's lock that the batch was gathered under, and then clear it.
    #[inline]
    pub(crate) fn book(&mut self, Router { namespace, topology, .. }: Router, counts: &Counts) {
        if self.is_empty() {
            return;
        }
        counts.add_sizes(&self.sizes);
        counts.add(Event::ByteReceived, self.bytes);
        self.earlier.push(self.current);
        self.earlier.sort_unstable_by_key(|stretch| stretch.exchange);
        let mut unroutable = 0;
        for stretches in self.earlier.chunk_by(|one, next| one.exchange == next.exchange) {
            let inflow = stretches.iter().fold(Inflow::default(), |sum, stretch| sum + stretch.inflow);
            unroutable += inflow.unroutable;
            let Some(slot) = stretches[0].exchange else {
                topology.default_inflow.add(inflow);
                continue;
            };
            let exchange = topology.exchange_at(slot).0;
            exchange.inflow.add(inflow);
            exchange.listed.ensure(&topology.stirred_exchanges, slot);
        }
        if unroutable > 0 {
            counts.add(Event::UnroutableDropped, unroutable - self.returned);
            counts.add(Event::UnroutableReturned, self.returned);
            namespace.unroutable_dropped.fetch_add(unroutable - self.returned, Relaxed);
            namespace.unroutable_returned.fetch_add(self.returned, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.earlier.clear();
        (self.sizes, self.bytes, self.returned, self.current) = Default::default();
    }
}

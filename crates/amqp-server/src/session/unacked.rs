//! A channel's unacknowledged deliveries, as ranges of tags. The messages themselves stay in the store.

use std::collections::BTreeMap;

use wardmq_broker::{Held, refuse};
use wardmq_protocol::Refusal;

/// Neighbouring tags that stand for neighbouring messages.
#[derive(Clone)]
pub(super) struct Span {
    pub(super) first_tag: u64,
    pub(super) held: Held,
    pub(super) times_out_at: Option<u64>,
}

impl Span {
    pub(super) fn count(&self) -> u64 {
        self.held.count()
    }

    fn last_tag(&self) -> u64 {
        self.first_tag + self.count() - 1
    }

    /// Takes `next` in, if it carries on where this one ends.
    pub(super) fn absorb(&mut self, next: &Self) -> bool {
        self.last_tag() + 1 == next.first_tag && self.held.absorb(&next.held)
    }

    /// Removes and returns the tags before `tag`.
    fn split_before(&mut self, tag: u64) -> Self {
        let held = self.held.split_front(tag - self.first_tag);
        Self { first_tag: std::mem::replace(&mut self.first_tag, tag), held, times_out_at: self.times_out_at }
    }
}

#[derive(Default)]
pub(super) struct Unacked {
    /// By last tag, so that acking from the front changes no key.
    spans: BTreeMap<u64, Span>,
    count: u64,
}

impl Unacked {
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn insert(&mut self, span: Span) {
        self.count += span.count();
        self.spans.insert(span.last_tag(), span);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Span> {
        self.spans.values()
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Span> + use<> {
        std::mem::take(self).spans.into_values()
    }

    /// Removes what an ack, nack or reject names, oldest first.
    pub(super) fn take(&mut self, tag: u64, multiple: bool, mut each: impl FnMut(Span)) -> Result<(), Refusal> {
        if multiple && tag == 0 {
            self.take_all().for_each(each);
            return Ok(());
        }
        let Some((&last_tag, span)) = self.spans.range_mut(tag..).next().filter(|(_, span)| span.first_tag <= tag)
        else {
            return Err(refuse::precondition(format_args!("unknown delivery tag {tag}")));
        };
        let mut named = span.split_before(tag + 1);
        self.count -= named.count();
        if tag == last_tag {
            self.spans.remove(&last_tag);
        }
        if multiple {
            while let Some(earlier) = self.spans.first_entry().filter(|first| *first.key() < tag) {
                self.count -= earlier.get().count();
                each(earlier.remove());
            }
        } else if named.first_tag < tag {
            self.insert(named.split_before(tag));
        }
        each(named);
        Ok(())
    }
}

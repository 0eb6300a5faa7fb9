//! Publisher confirms. They leave in order, once the store's commit point has passed their batch.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use wardmq_broker::Committed;
use wardmq_message_store::Lsn;
use wardmq_protocol::{ChannelId, write};

#[derive(Default)]
pub(super) struct Confirms {
    /// The publishes of the batch that is being gathered.
    open: Vec<(ChannelId, RangeInclusive<u64>)>,
    waiting: VecDeque<Confirm>,
}

struct Confirm {
    channel: ChannelId,
    tags: RangeInclusive<u64>,
    accepted: bool,
    lsn: Lsn,
}

impl Confirms {
    #[inline]
    pub(super) fn add(&mut self, channel: ChannelId, tag: u64) {
        match self.open.last_mut() {
            Some((last, tags)) if *last == channel => *tags = *tags.start()..=tag,
            _ => self.open.push((channel, tag..=tag)),
        }
    }

    /// How many publishes the open batch has.
    #[inline]
    pub(super) fn in_batch(&self) -> u64 {
        self.open.iter().map(|(_, tags)| tags.end() - tags.start() + 1).sum()
    }

    /// Only the last message of a batch can have been turned away; `last_is_confirmed` says if it is one of these.
    pub(super) fn close_batch(&mut self, committed: Committed, last_is_confirmed: bool) {
        let lsn = committed.lsn;
        let refused = self.open.pop_if(|_| committed.met_full_queue && last_is_confirmed);
        self.waiting.extend(self.open.drain(..).map(|(channel, tags)| Confirm { channel, tags, accepted: true, lsn }));
        if let Some((channel, tags)) = refused {
            let (first, last) = tags.into_inner();
            if first < last {
                self.waiting.push_back(Confirm { channel, tags: first..=last - 1, accepted: true, lsn });
            }
            self.waiting.push_back(Confirm { channel, tags: last..=last, accepted: false, lsn });
        }
    }

    pub(super) fn is_one_awaited(&self) -> bool {
        self.waiting.len() == 1 && self.waiting[0].tags.start() == self.waiting[0].tags.end()
    }

    pub(super) fn awaited(&self) -> Option<Lsn> {
        self.waiting.front().map(|confirm| confirm.lsn)
    }

    /// Returns how many publishes it has accepted.
    pub(super) fn send_committed(&mut self, committed: Lsn, out: &mut Vec<u8>) -> u64 {
        let mut count = 0;
        while let Some(Confirm { channel, tags, accepted, .. }) =
            self.waiting.pop_front_if(|next| next.lsn <= committed)
        {
            let (first, mut last) = tags.into_inner();
            let continues =
                |next: &mut Confirm| next.lsn <= committed && next.channel == channel && next.accepted == accepted;
            while let Some(next) = self.waiting.pop_front_if(continues) {
                last = *next.tags.end();
            }
            match accepted {
                true => write::ack(out, channel, last, first < last),
                false => write::nack(out, channel, last, first < last),
            }
            count += if accepted { last - first + 1 } else { 0 };
        }
        count
    }

    pub(super) fn waiting_on(&self, channel: ChannelId) -> u64 {
        let tags = self.waiting.iter().filter(|confirm| confirm.channel == channel).map(|confirm| &confirm.tags);
        tags.map(|tags| tags.end() - tags.start() + 1).sum()
    }

    pub(super) fn keep_only(&mut self, is_open: impl Fn(ChannelId) -> bool) {
        self.waiting.retain(|confirm| is_open(confirm.channel));
    }
}

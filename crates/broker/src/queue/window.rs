//! How many unacked messages the consumers of one channel may hold together, whichever queues they read.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};

use wardmq_protocol::ChannelId;

use super::mailbox::{Mailbox, Parcel};

/// The prefetch limit that the consumers of one channel share.
pub struct ChannelWindow {
    channel: ChannelId,
    /// What the client asked for; 0 if it did not.
    prefetch: AtomicU16,
    /// The broker's own limit.
    ceiling: u64,
    used: AtomicU64,
    /// Whether word that it has room is on its way to the channel.
    is_announced: AtomicBool,
}

impl ChannelWindow {
    /// The number of its channel.
    #[inline]
    pub fn channel(&self) -> ChannelId {
        self.channel
    }

    /// With no limit but `ceiling`.
    pub fn new(channel: ChannelId, ceiling: u32) -> Self {
        Self { channel, prefetch: 0.into(), ceiling: ceiling.into(), used: 0.into(), is_announced: false.into() }
    }

    /// 0 is no limit.
    pub fn set_prefetch(&self, prefetch: u16, mailbox: &Mailbox) {
        self.prefetch.store(prefetch, SeqCst);
        self.announce(mailbox);
    }

    /// What the client asked for.
    pub fn prefetch(&self) -> u16 {
        self.prefetch.load(SeqCst)
    }

    fn limit(&self) -> u64 {
        match self.prefetch() {
            0 => self.ceiling,
            prefetch => self.ceiling.min(prefetch.into()),
        }
    }

    /// Whether another message fits.
    pub fn has_room(&self) -> bool {
        self.used.load(SeqCst) < self.limit()
    }

    /// Takes up to `wanted` places.
    pub(super) fn reserve(&self, wanted: u32) -> u32 {
        let limit = self.limit();
        let share = |used: u64| limit.saturating_sub(used).min(wanted.into());
        let (Ok(before) | Err(before)) = self.used.fetch_update(SeqCst, SeqCst, |used| Some(used + share(used)));
        share(before) as u32
    }

    /// If it was full, a queue may have found it so, and has to be asked again.
    pub(super) fn refund(&self, count: u64, mailbox: &Mailbox) {
        if self.used.fetch_sub(count, SeqCst) >= self.limit() {
            self.announce(mailbox);
        }
    }

    fn announce(&self, mailbox: &Mailbox) {
        if !self.is_announced.swap(true, SeqCst) {
            mailbox.post(Parcel::WindowOpened(self.channel));
        }
    }

    /// Call before offering the room, so that a later refund is announced again.
    pub fn take_announcement(&self) {
        self.is_announced.store(false, SeqCst);
    }
}

//! How much work one go at dead letters or delayed messages may be, before others go next.
//!
//! The unit is a step of routing, which takes some tens of nanoseconds. Counting needs no clock, and repeats exactly.

use wardmq_message_store::{Body, Log, Store};
use wardmq_protocol::Properties;

use crate::message::Envelope;

/// How often a message is tried that [lacks room](lacks_room_for), or whose target holds too much.
pub(crate) const RETRY_MS: u64 = 100;
/// A few milliseconds.
const STEPS: usize = 100_000;
/// Rewriting one message's headers, and removing it from where it was.
const STEPS_PER_MOVE: usize = 96;
const STEPS_PER_APPEND: usize = 16;
const BYTES_PER_STEP: usize = 16;
/// Loading and checking a block of the store.
const STEPS_PER_BLOCK: usize = 1024;
const BLOCK_BYTES: u64 = 64 << 10;
/// What moves is written to the WAL, and then to a segment.
const WRITES: u64 = 2;

/// The first message always fits, and may take as many steps as a publish.
#[derive(Default)]
pub(crate) struct Turn {
    spent: usize,
    /// What the moves since the last commit will take of the disk.
    staged_bytes: u64,
}

/// Whether dead letters and delayed messages may be written.
pub(crate) fn may_move(store: &Store) -> bool {
    store.has_room_to_move() && !store.is_behind()
}

/// Whether records of so many bytes may move at once.
pub(crate) fn fits_on_disk(store: &Store, bytes: usize) -> bool {
    WRITES * bytes as u64 <= store.room_to_move()
}

/// Whether a message has to wait although others may move. A large body is written only when it first reaches a durable
/// log, and then all at once.
pub(crate) fn lacks_room_for(store: &Store, source: &Log, record: &[u8], body: Option<&Body>) -> bool {
    let is_persistent = || Some(Properties::parse(Envelope::decode(record)?.properties).ok()?.is_persistent());
    body.is_some_and(|body| !source.is_durable() && body.size() > store.room_to_move() && is_persistent() == Some(true))
}

impl Turn {
    pub(crate) fn spent(&self) -> usize {
        self.spent
    }

    pub(crate) fn is_over(&self) -> bool {
        self.spent >= STEPS
    }

    /// Whether one more message may join those that are staged.
    pub(crate) fn takes_more(&self, store: &Store) -> bool {
        !self.is_over() && (self.staged_bytes == 0 || self.staged_bytes < store.room_to_move())
    }

    pub(crate) fn spend(&mut self, steps: usize) {
        self.spent = self.spent.saturating_add(steps);
    }

    pub(crate) fn spend_on_bytes(&mut self, bytes: usize) {
        self.spend(bytes / BYTES_PER_STEP);
    }

    /// For reading a record of `bytes` that lies `gap` records from the one read before it.
    pub(crate) fn spend_on_read(&mut self, bytes: usize, gap: u64) {
        let passed = gap.saturating_mul(bytes as u64).min(BLOCK_BYTES);
        self.spend(STEPS_PER_APPEND + STEPS_PER_BLOCK * passed as usize / BLOCK_BYTES as usize);
        self.spend_on_bytes(bytes);
    }

    /// For staging a record of `bytes`. It needs no `appends` of its own if it goes where the one before it does.
    pub(crate) fn spend_on_move(&mut self, bytes: usize, appends: usize) {
        self.spend(STEPS_PER_MOVE + STEPS_PER_APPEND * appends);
        self.spend_on_bytes(bytes);
        self.staged_bytes += (WRITES + appends as u64) * bytes as u64;
    }

    /// The store counts what is committed.
    pub(crate) fn note_commit(&mut self) {
        self.staged_bytes = 0;
    }
}

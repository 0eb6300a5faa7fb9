//! Room in memory and on disk for a client's large publishes, taken before their bytes are read.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use wardmq_message_store::Reservation;

use super::Client;
use crate::memory::Claim;
use crate::services::{Backpressure, Services};

/// A lease of up to this many bytes is no cause of memory being short.
const HARMLESS: usize = 4 << 20;
/// One who finds no room on the disk asks again well within this time.
const DISK_WANTED_MS: u64 = 1_000;

/// Room for one client's unfinished publishes, until it is dropped.
pub struct Lease {
    services: Arc<Services>,
    nudge: Waker,
    memory: Claim,
    disk: Option<Reservation>,
}

/// Why a [`Lease`] cannot grow yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// All publishers are held back.
    Backpressure,
    /// Others go first. The client's mailbox is nudged when it is to ask again.
    Turn,
    /// The disk has no room for so much.
    Disk,
}

impl Client {
    /// An empty lease.
    pub fn lease(&self) -> Lease {
        let memory = Claim::new(&self.services.memory.intake, self.actor.subject().cloned());
        Lease { services: Arc::clone(&self.services), nudge: Arc::clone(&self.mailbox).into(), memory, disk: None }
    }
}

impl Lease {
    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    /// Makes it cover `wanted` bytes. What has begun goes on during an alarm, since only its end frees its memory.
    pub fn cover(&mut self, wanted: usize) -> Result<(), Shortage> {
        let (services, is_new) = (&self.services, self.bytes() == 0);
        if wanted > self.bytes() {
            let backpressure = services.backpressure().filter(|_| is_new);
            // The store may still be writing out the last one's message.
            if !self.memory.grow(wanted, backpressure.is_none(), &self.nudge) {
                return Err(backpressure.map_or(Shortage::Turn, |_| Shortage::Backpressure));
            }
            self.disk = None;
        }
        if self.disk.is_none() {
            self.disk = services.store.reserve(self.memory.bytes() as u64);
        }
        if self.disk.is_some() {
            return Ok(());
        }
        services.memory.disk_wanted_until.store(services.clock.now() + DISK_WANTED_MS, Relaxed);
        if is_new {
            self.memory.give_up();
        }
        Err(Shortage::Disk)
    }

    /// For a client that waits for something else, and would keep those behind it waiting too.
    pub fn leave_line(&mut self) {
        self.memory.leave_line();
    }

    /// Whether others wait for its memory.
    pub fn is_memory_awaited(&self) -> bool {
        self.memory.is_awaited() || (self.bytes() > HARMLESS && self.services.memory.is_short())
    }

    /// Whether others wait for room on the disk.
    pub fn is_disk_awaited(&self) -> bool {
        let Services { memory, clock, .. } = &*self.services;
        clock.now() < memory.disk_wanted_until.load(Relaxed)
            || (!memory.is_over() && matches!(self.services.backpressure(), Some(Backpressure::Alarm(_))))
    }
}

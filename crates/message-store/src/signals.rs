//! Back-pressure and failure, as flags that cost one load to check.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::Error;

/// Why publishers should wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pressure {
    /// The disk has not kept up. It passes by itself, and soon.
    Behind,
    /// The disk is full, or has less room than [`Options::min_free_disk`](crate::Options).
    Disk,
    /// The store has failed or is closed. It does not pass.
    Failed,
}

/// Each flag is lowered by one thread alone.
#[derive(Clone, Copy)]
pub(crate) enum Flag {
    WriterBehind = 1,
    SpillerBehind = 1 << 1,
    CheckpointBehind = 1 << 2,
    LowSpace = 1 << 3,
    WriterFull = 1 << 4,
    SpillerFull = 1 << 5,
    MaintenanceFull = 1 << 6,
    Failed = 1 << 7,
    Closed = 1 << 8,
}

fn pressure_of(flags: u16) -> Option<Pressure> {
    match flags {
        0 => None,
        _ if flags >= Flag::Failed as u16 => Some(Pressure::Failed),
        _ if flags >= Flag::LowSpace as u16 => Some(Pressure::Disk),
        _ => Some(Pressure::Behind),
    }
}

/// Waiting tasks, each with the lowest number that it waits for. A task that polls again is not added again.
#[derive(Default)]
pub(crate) struct Waiters(Mutex<BTreeMap<(usize, usize), (u64, Waker)>>);

impl Waiters {
    pub(crate) fn add(&self, number: u64, waker: &Waker) {
        let task = (waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr());
        let mut waiters = self.0.lock();
        let entry = waiters.entry(task).or_insert_with(|| (number, waker.clone()));
        entry.0 = entry.0.min(number);
    }

    pub(crate) fn wake_through(&self, number: u64) {
        let due: Vec<_> = self.0.lock().extract_if(.., |_, entry| entry.0 <= number).collect();
        due.into_iter().for_each(|(_, (_, waker))| waker.wake());
    }
}

#[derive(Default)]
pub(crate) struct Signals {
    pub is_member: AtomicBool,
    flags: AtomicU16,
    failure: OnceLock<Error>,
    pub awaiting_commit: Waiters,
    awaiting_relief: Waiters,
    awaiting_failure: Waiters,
}

impl Signals {
    #[inline]
    pub(crate) fn pressure(&self) -> Option<Pressure> {
        pressure_of(self.flags.load(SeqCst))
    }

    pub(crate) fn is_raised(&self, flag: Flag) -> bool {
        self.flags.load(SeqCst) & flag as u16 != 0
    }

    /// Returns whether that changed the flag.
    pub(crate) fn set(&self, flag: Flag, raised: bool) -> bool {
        if self.is_raised(flag) == raised {
            return false;
        }
        let bit = flag as u16;
        let before = if raised { self.flags.fetch_or(bit, SeqCst) } else { self.flags.fetch_and(!bit, SeqCst) };
        let after = if raised { before | bit } else { before & !bit };
        if pressure_of(before) != pressure_of(after) {
            self.awaiting_relief.wake_through(0);
        }
        before != after
    }

    /// A member stops at any damage. The others have what it has lost, and would else be told to drop that too.
    pub(crate) fn note_read_error(&self, error: &Error) {
        if error.is_damage() && self.is_member.load(SeqCst) {
            self.fail(error.clone());
        }
    }

    /// Stops the store for good: nothing is committed after this.
    pub(crate) fn fail(&self, error: Error) {
        if self.failure.set(error.clone()).is_ok() && !matches!(error, Error::Closed) {
            tracing::error!(%error, "the message store has failed, and confirms nothing more");
        }
        self.set(Flag::Failed, true);
        self.awaiting_commit.wake_through(u64::MAX);
        self.awaiting_failure.wake_through(0);
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub(crate) fn poll_relief(&self, cx: &mut Context) -> Poll<()> {
        if self.pressure().is_some() {
            self.awaiting_relief.add(0, cx.waker());
        }
        if self.pressure().is_some() { Poll::Pending } else { Poll::Ready(()) }
    }

    pub(crate) fn poll_failure(&self, cx: &mut Context) -> Poll<Error> {
        self.awaiting_failure.add(0, cx.waker());
        match self.check() {
            Ok(()) | Err(Error::Closed) => Poll::Pending,
            Err(error) => Poll::Ready(error),
        }
    }
}

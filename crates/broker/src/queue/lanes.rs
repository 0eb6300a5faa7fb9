//! A queue's messages: one log for each level of priority.

use std::sync::OnceLock;

use wardmq_message_store::{Log, Txn};

use crate::side_log::{Role, SideLog};

/// A quorum queue's levels, and that of a message without a priority, as in RabbitMQ.
const QUORUM_LEVELS: usize = 32;
const QUORUM_USUAL: u8 = 4;

pub(crate) struct Lanes {
    /// Those that were made with the queue, lowest first.
    declared: Box<[Log]>,
    /// Whether it has a quorum queue's levels. The only declared log is then the usual one.
    is_graded: bool,
    unusual: OnceLock<Box<[OnceLock<Log>; QUORUM_LEVELS]>>,
}

impl Lanes {
    pub(crate) fn new(declared: Box<[Log]>, is_graded: bool) -> Self {
        Self { declared, is_graded, unusual: OnceLock::new() }
    }

    /// For a log that was stored. Returns whether the level was free.
    pub(crate) fn restore(&self, level: u8, log: Log) -> bool {
        let place = self.unusual.get_or_init(Box::default).get(usize::from(level));
        self.is_graded && level != QUORUM_USUAL && place.is_some_and(|place| place.set(log).is_ok())
    }

    pub(crate) fn declared(&self) -> &[Log] {
        &self.declared
    }

    pub(super) fn made_later(&self) -> impl Iterator<Item = &Log> {
        self.unusual.get().into_iter().flat_map(|logs| logs.iter().filter_map(OnceLock::get))
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Log> {
        self.declared.iter().chain(self.made_later())
    }

    /// Highest first.
    #[inline]
    pub(crate) fn levels(&self) -> impl Iterator<Item = (u8, &Log)> {
        let levels = match (self.is_graded, self.unusual.get()) {
            (false, _) => 0..self.declared.len(),
            (true, None) => usize::from(QUORUM_USUAL)..usize::from(QUORUM_USUAL) + 1,
            (true, Some(_)) => 0..QUORUM_LEVELS,
        };
        levels.rev().filter_map(|level| Some((level as u8, self.find(level as u8)?)))
    }

    #[inline]
    fn find(&self, level: u8) -> Option<&Log> {
        match self.is_graded {
            false => self.declared.get(usize::from(level)),
            true if level == QUORUM_USUAL => self.declared.first(),
            true => self.unusual.get()?.get(usize::from(level))?.get(),
        }
    }

    /// For a level that messages have come from.
    #[inline]
    pub(crate) fn at(&self, level: u8) -> &Log {
        self.find(level).unwrap_or(&self.declared[0])
    }

    /// Where a message of the queue `id` goes.
    #[inline]
    pub(super) fn for_priority(&self, priority: Option<u8>, id: u64, txn: &mut Txn) -> &Log {
        match priority {
            Some(priority) if self.is_graded && priority != QUORUM_USUAL => {
                self.unusual_lane(priority.min(QUORUM_LEVELS as u8 - 1), id, txn)
            }
            Some(priority) => &self.declared[usize::from(priority).min(self.declared.len() - 1)],
            None => &self.declared[0],
        }
    }

    fn unusual_lane(&self, level: u8, id: u64, txn: &mut Txn) -> &Log {
        self.unusual.get_or_init(Box::default)[usize::from(level)].get_or_init(|| {
            let log = SideLog { of: id, role: Role::Priority(level) }.create(txn, true);
            log.count_returns();
            log.count_with(&self.declared[0]);
            log
        })
    }
}

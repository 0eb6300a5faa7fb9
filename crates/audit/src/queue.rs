//! What waits to be written, and the thread that writes it.

use std::mem;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde_json::json;
use tokio::sync::oneshot;

use crate::chain::Entry;
use crate::event::Mark;
use crate::flood::Flood;
use crate::writer::Writer;
use crate::{Error, Event, names};

/// How long repeats are counted before they are summed up.
const FLOOD_WINDOW: Duration = Duration::from_secs(10);
/// How long a record that nobody waits for may stay unsynced, and how long after a failed write comes the next try.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// Events that may wait for the disk. Further ones are counted as lost. The changes of each share have as much room
/// again, which those below them cannot take, and past that they fail.
pub(crate) const MAX_WAITING: usize = 16_384;

#[derive(Default)]
pub(crate) struct Shared {
    pub queue: Mutex<Queue>,
    pub work: Condvar,
}

/// No I/O happens under its lock.
#[derive(Default)]
pub(crate) struct Queue {
    pub entries: Vec<Entry>,
    pub flood: Flood,
    pub lost: u64,
    /// How often each of [`names::ALL`] was passed to [`Audit::record`].
    pub counts: [u64; names::ALL.len()],
    pub waiters: Vec<oneshot::Sender<Result<(), Error>>>,
    pub closing: bool,
    /// The last change that a cluster has shared with this log.
    pub last_shared: Option<Mark>,
    /// How many letters wait to be shared.
    pub in_outbox: usize,
}

impl Shared {
    pub(crate) fn run(&self, mut writer: Writer) -> Result<(), Error> {
        let (mut window_start, mut last_sync, mut failing) = (Instant::now(), Instant::now(), false);
        let mut queue = self.queue.lock();
        loop {
            let is_urgent = |queue: &Queue| queue.closing || !queue.waiters.is_empty();
            let has_nothing = |queue: &mut Queue| !is_urgent(queue) && (failing || queue.entries.is_empty());
            if queue.flood.is_empty() && writer.is_synced() && !failing && queue.lost == 0 {
                self.work.wait_while(&mut queue, has_nothing);
                window_start = Instant::now();
            } else {
                self.work.wait_while_for(&mut queue, has_nothing, SYNC_INTERVAL);
            }

            let (closing, waiters) = (queue.closing, mem::take(&mut queue.waiters));
            let mut entries = mem::take(&mut queue.entries);
            // While the disk fails, counting goes on instead, which takes no more memory.
            let mut flood = Flood::default();
            if closing || (!failing && window_start.elapsed() >= FLOOD_WINDOW) {
                (flood, window_start) = (mem::take(&mut queue.flood), Instant::now());
            }
            if queue.lost > 0 && (closing || !failing) {
                let event = Event::new(names::LOG).with_details(json!({ "lost_events": mem::take(&mut queue.lost) }));
                entries.push(Entry { event, time: SystemTime::now(), count: None });
            }

            let outcome = MutexGuard::unlocked(&mut queue, || {
                entries.extend(flood.summaries());
                drop(flood);
                writer.append(&mut entries)?;
                if closing || !waiters.is_empty() || last_sync.elapsed() >= SYNC_INTERVAL {
                    writer.sync()?;
                    last_sync = Instant::now();
                }
                Ok(())
            });
            queue.entries.splice(..0, entries);
            MutexGuard::unlocked(&mut queue, || {
                match (&outcome, failing) {
                    (Err(error), false) => tracing::error!(%error, "cannot write the audit log; trying again"),
                    (Ok(()), true) => tracing::info!("the audit log is being written again"),
                    _ => {}
                }
                waiters.into_iter().for_each(|waiter| drop(waiter.send(outcome.clone())));
            });
            failing = outcome.is_err();
            if closing {
                return outcome;
            }
        }
    }
}

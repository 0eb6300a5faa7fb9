//! The handle that records events, and the thread behind it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant, SystemTime};
use std::{mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::oneshot;
use wardmq_access::{Access, Actor, Denied, Observer, SubjectId};

use crate::chain::Entry;
use crate::error::{Error, at};
use crate::flood::Flood;
use crate::retention::Share;
use crate::writer::Writer;
use crate::{Event, Reader, names};

/// How long repeats are counted before they are summed up.
const FLOOD_WINDOW: Duration = Duration::from_secs(10);
/// How long a record that nobody waits for may stay unsynced, and how long after a failed write comes the next try.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// Events that may wait for the disk. Further ones are counted as lost. The changes of each share have as much room
/// again, which those below them cannot take, and past that they fail.
const MAX_WAITING: usize = 16_384;
const MIN_CHANGE_BYTES: u64 = 64 << 10;
const MIN_FILE_BYTES: u64 = 1024;

/// How much of the log is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A new file is begun once one has reached this size.
    pub file_bytes: u64,
    /// How many files are kept. The oldest is deleted to make room.
    pub files: u32,
    /// The room for the changes from deleted files. Administrators, delegates and users each have this much.
    pub change_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { file_bytes: 16 << 20, files: 16, change_bytes: 32 << 20 }
    }
}

impl Settings {
    /// Checks the ranges, as [`Audit::open`] does.
    pub fn check(&self) -> Result<(), Error> {
        if self.file_bytes < MIN_FILE_BYTES || self.files < 2 {
            return Err(Error::Setting(format!(
                "the audit log needs at least 2 files of at least {MIN_FILE_BYTES} bytes"
            )));
        }
        if self.change_bytes < MIN_CHANGE_BYTES {
            return Err(Error::Setting(format!("`change_bytes` must be at least {MIN_CHANGE_BYTES}")));
        }
        Ok(())
    }
}

/// An open audit log. Clones share it, and it closes with the last of them.
///
/// As an [`Observer`] it records refusals.
#[derive(Clone, derive_more::Debug)]
#[debug("Audit({:?})", _0.dir)]
pub struct Audit(Arc<Handle>);

struct Handle {
    dir: PathBuf,
    shared: Arc<Shared>,
    /// Weak, since it holds this log as its observer.
    access: OnceLock<Weak<Access>>,
    thread: Mutex<Option<thread::JoinHandle<Result<(), Error>>>>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    work: Condvar,
}

/// No I/O happens under its lock.
#[derive(Default)]
struct Queue {
    entries: Vec<Entry>,
    flood: Flood,
    lost: u64,
    /// How often each of [`names::ALL`] was passed to [`Audit::record`].
    counts: [u64; names::ALL.len()],
    waiters: Vec<oneshot::Sender<Result<(), Error>>>,
    closing: bool,
}

impl Audit {
    /// Opens the log in `dir`, creating it if need be. The caller sees to it that only one process does.
    pub fn open(dir: &Path, settings: Settings) -> Result<Self, Error> {
        settings.check()?;
        let (writer, torn) = Writer::open(dir, settings)?;
        let shared = Arc::new(Shared::default());
        let for_thread = shared.clone();
        let thread =
            thread::Builder::new().name("audit".into()).spawn(move || for_thread.run(writer)).map_err(at(dir))?;
        let audit = Self(Arc::new(Handle {
            dir: dir.into(),
            shared,
            access: OnceLock::new(),
            thread: Mutex::new(Some(thread)),
        }));
        if torn > 0 {
            audit.record(Event::new(names::LOG).with_details(json!({ "half_written_bytes_removed": torn })));
        }
        Ok(audit)
    }

    /// Tells the log, once, where to look up who is in `admins`. Until then only root counts as an administrator.
    pub fn consult(&self, access: &Arc<Access>) {
        _ = self.0.access.set(Arc::downgrade(access));
    }

    /// Records an event without waiting. Repeats and floods are summed up, but lasting changes never are. Those are
    /// kept as an ordinary user's, whoever makes them, since an application may make any number.
    pub fn record(&self, event: Event) {
        let (event, time) = (event.trimmed(), SystemTime::now());
        let mut queue = self.0.shared.queue.lock();
        if let Some(index) = names::ALL.iter().position(|name| *name == event.event) {
            queue.counts[index] += 1;
        }
        if queue.closing || queue.entries.len() >= MAX_WAITING {
            queue.lost += 1;
            return;
        }
        let entry = match Share::of(&event) {
            Some(_) => Some(Entry { event, time, count: None }),
            None => queue.flood.admit(event, time),
        };
        if let Some(entry) = entry {
            queue.entries.push(entry);
            self.0.shared.work.notify_one();
        }
    }

    /// How many events of that name have been passed to [`record`](Self::record) since the log was opened.
    pub fn count(&self, event: &str) -> u64 {
        names::ALL.iter().position(|name| *name == event).map_or(0, |index| self.0.shared.queue.lock().counts[index])
    }

    /// Records an event by itself, never summed up: for changes. It takes its place in the log at once, whether or
    /// not the result is awaited, and the result is ready when it is synced. After a failed write it is tried again.
    pub fn commit(&self, mut event: Event) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        event.admin = event.author.as_ref().is_some_and(|who| self.is_admin(who));
        let event = event.trimmed();
        let room = match Share::of(&event) {
            Some(Share::Admins) => 4 * MAX_WAITING,
            Some(Share::Delegates) => 3 * MAX_WAITING,
            Some(Share::Users) | None => 2 * MAX_WAITING,
        };
        self.push_and_sync(room, Some(Entry { event, time: SystemTime::now(), count: None }))
    }

    /// A narrowed token is one that an administrator has handed to something less trusted.
    fn is_admin(&self, who: &Actor) -> bool {
        let access = self.0.access.get().and_then(Weak::upgrade);
        who.narrowing().is_none()
            && (who.is_root() || access.is_some_and(|access| access.owns(who, &SubjectId::ADMINS)))
    }

    /// Writes and syncs all that has been recorded, with the repeats counted so far. Await it before reading.
    pub fn flush(&self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        self.push_and_sync(2 * MAX_WAITING, None)
    }

    /// Reads this log.
    pub fn reader(&self) -> Reader {
        Reader::new(&self.0.dir)
    }

    /// Writes and syncs what is left, and blocks until that is done. Later events are dropped.
    pub fn close(&self) -> Result<(), Error> {
        self.0.close()
    }

    /// Without a `change`, it pushes the repeats counted so far.
    fn push_and_sync(&self, room: usize, change: Option<Entry>) -> impl Future<Output = Result<(), Error>> + use<> {
        let (sender, receiver) = oneshot::channel();
        let mut queue = self.0.shared.queue.lock();
        if queue.entries.len().max(queue.waiters.len()) >= room {
            let _ = sender.send(Err(Error::Behind));
        } else if !queue.closing {
            let entries = change.map_or_else(|| queue.flood.summaries(), |entry| vec![entry]);
            queue.entries.extend(entries);
            queue.waiters.push(sender);
            self.0.shared.work.notify_one();
        }
        async { receiver.await.unwrap_or(Err(Error::Closed)) }
    }
}

impl Observer for Audit {
    fn refused(&self, denied: &Denied) {
        self.record(Event::refusal(names::REFUSED, denied));
    }

    fn would_refuse(&self, denied: &Denied) {
        self.record(Event::refusal(names::WOULD_REFUSE, denied));
    }
}

impl Handle {
    fn close(&self) -> Result<(), Error> {
        self.shared.queue.lock().closing = true;
        self.shared.work.notify_one();
        self.thread.lock().take().map_or(Ok(()), |thread| thread.join().unwrap_or(Err(Error::Closed)))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // The thread has logged any failure.
        let _ = self.close();
    }
}

impl Shared {
    fn run(&self, mut writer: Writer) -> Result<(), Error> {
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

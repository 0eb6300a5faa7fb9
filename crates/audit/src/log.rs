//! The handle that records events, and the thread behind it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use wardmq_access::{Access, Actor, Denied, Observer, SubjectId};

use crate::chain::Entry;
use crate::error::{Error, at};
use crate::event::Mark;
use crate::queue::{MAX_WAITING, Queue, Shared};
use crate::retention::Share;
use crate::sharing::{Change, Letter, Outbox, Waiter};
use crate::writer::Writer;
use crate::{Event, Reader, Settings, names};

/// An open audit log. Clones share it, and it closes with the last of them.
///
/// As an [`Observer`] it records refusals.
#[derive(Clone, derive_more::Debug)]
#[debug("Audit({:?})", _0.dir)]
pub struct Audit(Arc<Handle>, Arc<Engine>);

/// What belongs to one engine. A member of a cluster has one log, and a new engine each time that it leads.
#[derive(Default)]
struct Engine {
    /// Weak, since it holds this log as its observer.
    access: OnceLock<Weak<Access>>,
    outbox: Mutex<Option<mpsc::UnboundedSender<Letter>>>,
}

struct Handle {
    dir: PathBuf,
    shared: Arc<Shared>,
    thread: Mutex<Option<thread::JoinHandle<Result<(), Error>>>>,
}

impl Audit {
    /// Opens the log in `dir`, creating it if need be. The caller sees to it that only one process does.
    pub fn open(dir: &Path, settings: Settings) -> Result<Self, Error> {
        settings.check()?;
        let (writer, torn) = Writer::open(dir, settings)?;
        let shared = Arc::new(Shared::default());
        shared.queue.lock().last_shared = writer.last_shared();
        let for_thread = shared.clone();
        let thread =
            thread::Builder::new().name("audit".into()).spawn(move || for_thread.run(writer)).map_err(at(dir))?;
        let audit =
            Self(Arc::new(Handle { dir: dir.into(), shared, thread: Mutex::new(Some(thread)) }), Arc::default());
        if torn > 0 {
            audit.record(Event::new(names::LOG).with_details(json!({ "half_written_bytes_removed": torn })));
        }
        Ok(audit)
    }

    /// Tells the log, once, where to look up who is in `admins`. Until then only root counts as an administrator.
    pub fn consult(&self, access: &Arc<Access>) {
        _ = self.1.access.set(Arc::downgrade(access));
    }

    /// Records an event without waiting. Repeats and floods are summed up, but lasting changes never are. Those are
    /// kept as an ordinary user's, whoever makes them, since an application may make any number.
    pub fn record(&self, event: Event) {
        let (event, time) = (event.trimmed(), SystemTime::now());
        let mut queue = self.0.shared.queue.lock();
        if let Some(index) = names::ALL.iter().position(|name| *name == event.event) {
            queue.counts[index] += 1;
        }
        if queue.closing || queue.entries.len() + queue.in_outbox >= MAX_WAITING {
            queue.lost += 1;
            return;
        }
        let entry = match Share::of(&event) {
            Some(_) => self
                .post(&mut queue, Some(Change { time, event }), None)
                .and_then(|letter| letter.change)
                .map(Entry::from),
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
        self.push_and_sync(room, Some(Change { time: SystemTime::now(), event }))
    }

    /// A narrowed token is one that an administrator has handed to something less trusted.
    fn is_admin(&self, who: &Actor) -> bool {
        let access = self.1.access.get().and_then(Weak::upgrade);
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

    /// The same log for a leader's engine. Lasting changes go to the outbox until [`Self::stop_sharing`], and reach the
    /// log through [`Self::append_shared`].
    pub fn for_sharing(&self) -> (Self, Outbox) {
        let (sender, letters) = mpsc::unbounded_channel();
        let engine = Engine { access: OnceLock::new(), outbox: Mutex::new(Some(sender)) };
        (Self(self.0.clone(), Arc::new(engine)), Outbox { letters, log: self.0.shared.clone() })
    }

    /// Closes the outbox.
    pub fn stop_sharing(&self) {
        self.1.outbox.lock().take();
    }

    /// Appends the changes in a [parcel](crate::Parcel::json) of `cluster`, but for those that the log has. `before` is
    /// how many the cluster had shared until then. Returns how many it has now.
    pub fn append_shared(&self, cluster: u64, before: u64, parcel: &str) -> u64 {
        let changes: Vec<Change> = serde_json::from_str(parcel).unwrap_or_default();
        let (total, queue) = (before + changes.len() as u64, &mut *self.0.shared.queue.lock());
        let known = queue.last_shared.filter(|last| last.cluster == cluster).map_or(0, |last| last.number);
        // What finds no room shows as a gap later.
        if total <= known || queue.entries.len() >= 4 * MAX_WAITING {
            return total;
        }
        let gap = (known < before).then(|| {
            let event = Event::new(names::LOG).with_details(json!({ "missed_changes": before - known }));
            (Change { time: SystemTime::now(), event }, before)
        });
        for (mut change, number) in gap.into_iter().chain(changes.into_iter().zip(before + 1..)) {
            if number > known {
                change.event.shared = Some(Mark { cluster, number });
                queue.entries.push(change.into());
            }
        }
        queue.last_shared = Some(Mark { cluster, number: total });
        self.0.shared.work.notify_one();
        total
    }

    /// Syncs what has been appended.
    pub fn sync(&self) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let (sender, receiver) = oneshot::channel();
        let mut queue = self.0.shared.queue.lock();
        if !queue.closing {
            queue.waiters.push(sender);
            self.0.shared.work.notify_one();
        }
        async { receiver.await.unwrap_or(Err(Error::Closed)) }
    }

    /// Puts a letter into the outbox, or hands it back if there is none.
    fn post(&self, queue: &mut Queue, change: Option<Change>, waiter: Option<Waiter>) -> Option<Letter> {
        let letter = Letter { change, waiter };
        match &*self.1.outbox.lock() {
            Some(outbox) => outbox.send(letter).map(|()| queue.in_outbox += 1).err().map(|unsent| unsent.0),
            None => Some(letter),
        }
    }

    /// Without a `change`, it pushes the repeats counted so far.
    fn push_and_sync(&self, room: usize, change: Option<Change>) -> impl Future<Output = Result<(), Error>> + use<> {
        let (sender, receiver) = oneshot::channel();
        let queue = &mut *self.0.shared.queue.lock();
        if queue.entries.len().max(queue.waiters.len()) + queue.in_outbox >= room {
            let _ = sender.send(Err(Error::Behind));
        } else if !queue.closing {
            if change.is_none() {
                let summaries = queue.flood.summaries();
                queue.entries.extend(summaries);
            }
            let here = match change {
                Some(change) if Share::of(&change.event).is_none() => {
                    Some(Letter { change: Some(change), waiter: Some(sender) })
                }
                change => self.post(queue, change, Some(sender)),
            };
            if let Some(Letter { change, waiter }) = here {
                queue.entries.extend(change.map(Entry::from));
                queue.waiters.extend(waiter);
            }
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

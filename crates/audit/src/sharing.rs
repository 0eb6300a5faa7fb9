//! In a cluster, lasting changes go from the leader's engine to every member's log, the leader's too. Each gets the next
//! number of its cluster, so a log can tell those that it has from those that it lacks.

use std::mem::take;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::chain::Entry;
use crate::event::Mark;
use crate::queue::{MAX_WAITING, Shared};
use crate::{Error, Event, Reader, Record, files, kept_changes, names};

/// Keeps a parcel within about a MiB.
const CHANGES_IN_A_PARCEL: usize = 128;

#[derive(Serialize, Deserialize)]
pub(crate) struct Change {
    pub time: SystemTime,
    pub event: Event,
}

impl From<Change> for Entry {
    fn from(Change { time, event }: Change) -> Self {
        Self { event, time, count: None }
    }
}

pub(crate) type Waiter = oneshot::Sender<Result<(), Error>>;

/// Without a change, it only waits for those before it.
pub(crate) struct Letter {
    pub change: Option<Change>,
    pub waiter: Option<Waiter>,
}

/// The changes that an engine has recorded, and that no log has yet.
#[derive(derive_more::Debug)]
#[debug("Outbox")]
pub struct Outbox {
    pub(crate) letters: mpsc::UnboundedReceiver<Letter>,
    pub(crate) log: Arc<Shared>,
}

/// Changes that travel together.
#[derive(derive_more::Debug)]
#[debug("Parcel")]
pub struct Parcel {
    changes: Vec<Change>,
    waiters: Vec<Waiter>,
    log: Arc<Shared>,
}

impl Outbox {
    /// `None` once the engine's log is closed, and all has been taken.
    pub async fn next(&mut self) -> Option<Parcel> {
        let mut letters = Vec::new();
        self.letters.recv_many(&mut letters, CHANGES_IN_A_PARCEL).await;
        self.log.queue.lock().in_outbox -= letters.len();
        let (changes, waiters): (Vec<_>, Vec<_>) = letters.into_iter().map(|it| (it.change, it.waiter)).unzip();
        (!changes.is_empty()).then(|| Parcel {
            changes: changes.into_iter().flatten().collect(),
            waiters: waiters.into_iter().flatten().collect(),
            log: self.log.clone(),
        })
    }
}

impl Parcel {
    /// What every member passes to [`Audit::append_shared`](crate::Audit::append_shared), if there is anything.
    pub fn json(&self) -> Option<String> {
        (!self.changes.is_empty()).then(|| to_json(&self.changes))
    }

    /// This node has appended it. Whoever waits is answered at the next sync.
    pub fn delivered(self) {
        self.log.queue.lock().waiters.extend(self.waiters);
        self.log.work.notify_one();
    }

    /// It may or may not reach the others. This node's log takes it, and whoever waits gets an error.
    pub fn undelivered(self) {
        let entries = self.changes.into_iter().map(Entry::from);
        let mut queue = self.log.queue.lock();
        let room = (4 * MAX_WAITING).saturating_sub(queue.entries.len());
        queue.entries.extend(entries.take(room));
        self.log.work.notify_one();
        self.waiters.into_iter().for_each(|waiter| drop(waiter.send(Err(Error::NotShared))));
    }
}

impl Reader {
    /// Gives `put` the changes that `cluster` has shared, oldest first, as the last two arguments of
    /// [`Audit::append_shared`](crate::Audit::append_shared). It stops when that returns `false`.
    pub fn each_shared(&self, cluster: u64, mut put: impl FnMut(u64, String) -> bool) -> Result<(), Error> {
        let (mut run, mut last, mut goes_on) = (Vec::new(), 0, true);
        let mut send =
            |run: &mut Vec<Change>, last: u64| run.is_empty() || put(last - run.len() as u64, to_json(&take(run)));
        let mut visit = |line: &[u8]| {
            let Some(Record { time, event, .. }) = goes_on.then(|| serde_json::from_slice(line).ok()).flatten() else {
                return;
            };
            let is_next = |mark: &Mark| mark.cluster == cluster && mark.number > last && event.event == names::CHANGE;
            let (Some(mark), Ok(time)) = (event.shared.filter(is_next), humantime::parse_rfc3339(&time)) else {
                return;
            };
            if mark.number > last + 1 || run.len() == CHANGES_IN_A_PARCEL {
                goes_on = send(&mut run, last);
            }
            run.push(Change { time, event });
            last = mark.number;
        };
        if let Some((path, file)) = kept_changes::open_newest(&self.dir)? {
            files::each_line_of(&path, file, &mut visit)?;
        }
        files::list(&self.dir)?.iter().try_for_each(|(_, path)| files::each_line(path, &mut visit).map(drop))?;
        _ = goes_on && send(&mut run, last);
        Ok(())
    }
}

fn to_json(changes: &[Change]) -> String {
    serde_json::to_string(changes).expect("keys are text")
}

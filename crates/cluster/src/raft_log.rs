//! openraft's log, on the store's [`EntryLog`]. The newest entries are also in memory, where they can be read at once.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use futures_util::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use wardmq_message_store::{EntryLog, Options};

use crate::Error;
use crate::encoding::{Ballot, Place, convert, decode, encode, from_json, to_json};
use crate::error::{Failure, blocking};
use crate::log_writer::{Job, LogWriter, Progress};
use crate::types::{Entry, LogId, NodeId, Types, Vote, ops_of, random_id};

/// Past either of these, entries that are synced leave memory.
const RECENT_BYTES: usize = 8 << 20;
const RECENT_ENTRIES: usize = 1024;
/// About how much is read, or sent to a follower, at once.
const READ_BYTES: usize = 2 << 20;

/// What a node keeps beside its entries.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub node: NodeId,
    pub cluster: Option<u64>,
    pub is_founder: bool,
    pub vote: Option<Ballot>,
    pub purged: Option<Place>,
}

impl State {
    pub(crate) fn first_kept(&self) -> u64 {
        convert::<_, LogId>(self.purged).next_index()
    }
}

/// Clones are the same log.
#[derive(Clone)]
pub(crate) struct RaftLog(Arc<Inner>);

struct Inner {
    disk: EntryLog,
    jobs: mpsc::Sender<Job>,
    progress: Arc<Progress>,
    failure: Failure,
    memory: Mutex<Memory>,
}

struct Memory {
    state: State,
    /// The last entries. All before them are on the disk.
    recent: VecDeque<Entry>,
    recent_bytes: usize,
    /// No entry before this one was ever appended.
    start: u64,
    end: u64,
    /// Past the last entry that the store had at opening.
    committed_at_start: u64,
}

impl Memory {
    fn first_recent(&self) -> u64 {
        self.end - self.recent.len() as u64
    }

    fn forget_while(&mut self, should_go: impl Fn(&Self) -> bool) {
        while should_go(self)
            && let Some(entry) = self.recent.pop_front()
        {
            self.recent_bytes -= ops_of(&entry).len();
        }
    }
}

impl RaftLog {
    pub(crate) fn open(store_dir: &Path, options: Options, failure: Failure) -> Result<Self, Error> {
        let (disk, stored) = EntryLog::open(store_dir, options)?;
        let state = match &stored[..] {
            [] => State { node: random_id()?, ..State::default() },
            json => from_json(json).ok_or(Error::Damaged("the state of the cluster's log cannot be read".into()))?,
        };
        let first_kept = state.first_kept();
        if disk.range().end < first_kept {
            disk.write(first_kept, &[])?;
        }
        if disk.range().start > first_kept {
            return Err(Error::Damaged(format!("the cluster's log lacks entry {first_kept}")));
        }
        let (end, progress, (jobs, queue)) = (disk.range().end, Arc::<Progress>::default(), mpsc::channel());
        progress.synced_end.send_replace(end);
        let writer = LogWriter { log: disk.clone(), progress: progress.clone(), failure: failure.clone(), first_kept };
        std::thread::Builder::new().name("cluster-log".into()).spawn(|| writer.run(queue)).map_err(Error::fatal)?;
        let memory = Memory { state, recent: VecDeque::new(), recent_bytes: 0, start: 0, end, committed_at_start: 0 };
        Ok(Self(Arc::new(Inner { disk, jobs, progress, failure, memory: Mutex::new(memory) })))
    }

    pub(crate) fn disk(&self) -> &EntryLog {
        &self.0.disk
    }

    /// The state, which may not be on the disk yet.
    pub(crate) fn state(&self) -> State {
        self.0.memory.lock().state
    }

    pub(crate) fn end(&self) -> u64 {
        self.0.memory.lock().end
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.0.progress.is_stalled()
    }

    /// Raft must know these to be committed from the start, or it could cut off entries that the store replays.
    pub(crate) fn set_committed_at_start(&self, end: u64) {
        self.0.memory.lock().committed_at_start = end;
    }

    pub(crate) async fn change_state(&self, edit: impl FnOnce(&mut State)) -> io::Result<()> {
        self.queue_state(&mut self.0.memory.lock(), edit);
        self.settle().await
    }

    /// Waits until all entries before `end` are on the disk.
    pub(crate) async fn synced(&self, end: u64) {
        _ = self.0.progress.synced_end.subscribe().wait_for(|synced| *synced >= end).await;
    }

    /// Frees the files of purged entries. When `is_thrifty`, also spare files and memory.
    pub(crate) fn trim(&self, is_thrifty: bool) {
        let synced = *self.0.progress.synced_end.borrow();
        self.0.memory.lock().forget_while(|it| is_thrifty && it.first_recent() < synced);
        _ = self.0.jobs.send(Job::Trim { is_thrifty });
    }

    /// Waits for the jobs that are queued.
    pub(crate) async fn settle(&self) -> io::Result<()> {
        let (answer, answered) = oneshot::channel();
        _ = self.0.jobs.send(Job::Answer(answer));
        answered.await.map_err(|_| io::Error::other("the cluster's log cannot be written"))
    }

    /// From now on a full disk is not waited out.
    pub(crate) fn begin_closing(&self) {
        self.0.progress.is_closing.store(true, SeqCst);
    }

    fn queue_state(&self, memory: &mut Memory, edit: impl FnOnce(&mut State)) {
        edit(&mut memory.state);
        _ = self.0.jobs.send(Job::SaveState { state: to_json(&memory.state), first_kept: memory.state.first_kept() });
    }

    /// The start of what the log has of `wanted`.
    async fn read_some(&self, wanted: Range<u64>) -> io::Result<Vec<Entry>> {
        let on_disk = {
            let memory = self.0.memory.lock();
            let (start, end) =
                (wanted.start.max(memory.start).max(memory.state.first_kept()), wanted.end.min(memory.end));
            if start >= end {
                return Ok(Vec::new());
            }
            if let Some(skipped) = start.checked_sub(memory.first_recent()) {
                let (entries, mut bytes) = (memory.recent.range(skipped as usize..).take((end - start) as usize), 0);
                let fits = |entry: &&Entry| (bytes < READ_BYTES, bytes += ops_of(entry).len()).0;
                return Ok(entries.take_while(fits).cloned().collect());
            }
            start..end.min(memory.first_recent())
        };
        let (disk, first) = (self.0.disk.clone(), on_disk.start);
        let read = blocking(move || {
            let entries = disk.read(on_disk, READ_BYTES as u64)?.into_iter().map(decode).collect::<Option<_>>();
            entries.ok_or(Error::Fatal("the cluster's log has an entry from a newer version; upgrade WardMQ".into()))
        });
        match read.await {
            // It was cut off or purged meanwhile.
            Err(_) if first < self.state().first_kept() || !self.0.disk.range().contains(&first) => Ok(Vec::new()),
            outcome => outcome.map_err(|error| self.0.failure.raise(error)),
        }
    }

    fn stream(&self, wanted: Range<u64>) -> impl Stream<Item = io::Result<Entry>> + Send + use<> {
        let pieces = stream::try_unfold((self.clone(), wanted), |(log, wanted)| async move {
            let entries = log.read_some(wanted.clone()).await?;
            let rest = entries.last().map(|last| last.log_id.index + 1..wanted.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(entries.into_iter().map(Ok)), (log, rest))))
        });
        pieces.try_flatten()
    }

    async fn id_before(&self, end: u64) -> io::Result<Option<LogId>> {
        Ok(self.read_some(end.saturating_sub(1)..end).await?.first().map(|entry| entry.log_id))
    }
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let edge = |bound: Bound<&u64>, included, excluded, open| match bound {
        Bound::Included(index) => index.saturating_add(included),
        Bound::Excluded(index) => index.saturating_add(excluded),
        Bound::Unbounded => open,
    };
    edge(range.start_bound(), 0, 1, 0)..edge(range.end_bound(), 1, 0, u64::MAX)
}

impl RaftLogReader<Types> for RaftLog {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.stream(half_open(range)).try_collect().await
    }

    async fn entries_stream<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<Entry>> + Send {
        self.stream(half_open(range))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read_some(start..end).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(convert(self.state().vote))
    }
}

impl RaftLogStorage<Types> for RaftLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = convert(self.state().purged);
        Ok(LogState { last_purged_log_id, last_log_id: self.id_before(self.end()).await?.or(last_purged_log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.change_state(|state| state.vote = Some((*vote).into())).await
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        let end = self.0.memory.lock().committed_at_start;
        self.id_before(end).await
    }

    async fn append<I: IntoIterator<Item = Entry, IntoIter: Send> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let (entries, synced): (Vec<_>, _) = (entries.into_iter().collect(), *self.0.progress.synced_end.borrow());
        let memory = &mut *self.0.memory.lock();
        let first = entries.first().map_or(memory.end, |entry| entry.log_id.index);
        let job = Job::Write { first, entries: entries.iter().map(encode).collect(), flushed: Some(flushed) };
        if first != memory.end {
            memory.start = if first > memory.end { first } else { memory.start.min(first) };
            memory.forget_while(|_| true);
        }
        memory.end = first + entries.len() as u64;
        memory.recent_bytes += entries.iter().map(|entry| ops_of(entry).len()).sum::<usize>();
        memory.recent.extend(entries);
        let is_full = |it: &Memory| it.recent_bytes > RECENT_BYTES || it.recent.len() > RECENT_ENTRIES;
        memory.forget_while(|it| is_full(it) && it.first_recent() < synced);
        self.0.jobs.send(job).map_err(|_| io::Error::other("the cluster's log cannot be written"))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        // Once the writer is idle, all entries are on the disk, and its progress cannot be for ones that are gone.
        self.settle().await?;
        {
            let memory = &mut *self.0.memory.lock();
            memory.forget_while(|_| true);
            memory.end = memory.end.min(last.next_index().max(memory.state.first_kept()));
            _ = self.0.jobs.send(Job::Write { first: memory.end, entries: Vec::new(), flushed: None });
        }
        self.settle().await
    }

    /// It does not wait for the disk, since Raft answers no heartbeat meanwhile. Later writes come after it.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let memory = &mut *self.0.memory.lock();
        self.queue_state(memory, |state| state.purged = Some(last.into()));
        memory.forget_while(|it| it.first_recent() <= last.index);
        if memory.end <= last.index {
            memory.end = last.index + 1;
            _ = self.0.jobs.send(Job::Write { first: memory.end, entries: Vec::new(), flushed: None });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;

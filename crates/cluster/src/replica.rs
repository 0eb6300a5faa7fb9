//! This node's copy of the data: the store, which follows the log or leads it, and what else entries have changed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use openraft::{EntryPayload, LogIdOptionExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;
use wardmq_audit::Audit;
use wardmq_message_store::{Follower, Options, Recovered, Replicator, Store};

use crate::encoding::{Seating, convert, from_json, to_json};
use crate::error::blocking;
use crate::lease::{Lease, Phase};
use crate::raft_log::RaftLog;
use crate::settings::SILENCE;
use crate::types::{Command, Entry, LogId, ops_of};
use crate::wire::Applied;
use crate::{Error, Settings, incoming};

const WAIT_FOR_THE_STORE: Duration = Duration::from_millis(2);

enum Role {
    Following(Box<Follower>),
    /// The store is an engine's, and has made every entry since the engine began.
    Leading(Arc<Lease>),
    Closed,
}

pub(crate) struct Replica {
    pub dir: PathBuf,
    pub applied: watch::Sender<Applied>,
    /// That of the last engine.
    pub lease: Mutex<Option<Arc<Lease>>>,
    options: Options,
    log: RaftLog,
    pub audit: Audit,
    role: Arc<tokio::sync::Mutex<Role>>,
    store: Mutex<Store>,
    /// What the store's note says. It is locked while the note is written, and while the store is replaced.
    noted: Mutex<Applied>,
    /// How many changes the audit log had been given when it was last synced.
    synced_records: AtomicU64,
    is_closing: AtomicBool,
}

impl Applied {
    /// Those of the roster, and of members that have left it and still have a seat.
    pub(crate) fn addresses(&self) -> BTreeMap<String, String> {
        let seated = self.roster.leaving.iter().filter(|(name, _)| self.seats.names.values().any(|it| it == *name));
        seated.chain(&self.roster.members).map(|(name, address)| (name.clone(), address.clone())).collect()
    }

    /// The number of entries.
    pub(crate) fn end(&self) -> u64 {
        convert::<_, LogId>(self.last).next_index()
    }
}

impl Replica {
    pub(crate) fn open(settings: &Settings, log: RaftLog, audit: Audit) -> Result<Arc<Self>, Error> {
        let (dir, options) = (settings.store_dir.clone(), settings.store_options.clone());
        let follower = Follower::open(&dir, options.clone(), log.disk().clone(), 0)?;
        let store = follower.store().clone();
        let applied: Applied =
            from_json(&store.note()).ok_or(Error::Damaged("the store's note of the cluster cannot be read".into()))?;
        log.set_committed_at_start(follower.next_entry());
        Ok(Arc::new(Self {
            dir,
            applied: watch::Sender::new(applied.clone()),
            lease: Mutex::default(),
            options,
            log,
            audit,
            role: Arc::new(Role::Following(Box::new(follower)).into()),
            store: Mutex::new(store),
            synced_records: applied.records.into(),
            noted: Mutex::new(applied),
            is_closing: AtomicBool::new(false),
        }))
    }

    /// The store of the moment. It is closed when the node stops leading or installs a snapshot.
    pub(crate) fn store(&self) -> Store {
        self.store.lock().clone()
    }

    /// The number of entries that are applied.
    pub(crate) fn end(&self) -> u64 {
        self.applied.borrow().end()
    }

    pub(crate) fn awaits_commit(&self) -> bool {
        self.log.end() > self.end()
    }

    pub(crate) fn end_engine(&self) {
        self.lease.lock().iter().for_each(|lease| lease.enter(Phase::Ended));
    }

    pub(crate) async fn reach(&self, end: u64) -> Applied {
        let mut applied = self.applied.subscribe();
        applied.wait_for(|applied| applied.end() >= end).await.expect("the sender is in `self`").clone()
    }

    pub(crate) async fn apply(self: &Arc<Self>, entries: Vec<Entry>) -> Result<(), Error> {
        // The store may only rest on entries that it would find after a crash.
        self.log.synced(entries.last().map(|last| last.log_id).next_index()).await;
        let mut role = self.role.clone().lock_owned().await;
        if matches!(&*role, Role::Leading(lease) if entries.iter().all(|it| it.log_id.leader_id == lease.leader)) {
            entries.iter().for_each(|entry| self.take_note(entry));
            return Ok(());
        }
        let this = self.clone();
        blocking(move || {
            let follower = this.follow(&mut role)?;
            for entry in &entries {
                // On a full disk the log takes no more, and only these entries can free space.
                let store = follower.store();
                while store.is_behind() && !store.is_disk_full() && !store.has_stopped() && !this.is_closing() {
                    std::thread::sleep(WAIT_FOR_THE_STORE);
                }
                follower.apply(entry.log_id.index, ops_of(entry))?;
                this.take_note(entry);
            }
            Ok(())
        })
        .await
    }

    fn is_closing(&self) -> bool {
        self.is_closing.load(SeqCst)
    }

    fn take_note(&self, entry: &Entry) {
        self.applied.send_modify(|applied| {
            applied.last = Some(entry.log_id.into());
            match &entry.payload {
                EntryPayload::Membership(seats) => {
                    (applied.seats_since, applied.seats) = (applied.last, Seating::from(seats));
                }
                EntryPayload::Normal(Command::Roster(roster)) => applied.roster = roster.clone(),
                EntryPayload::Normal(Command::Records(json)) => applied.records = self.share(applied.records, json),
                EntryPayload::Blank | EntryPayload::Normal(Command::Batch(_) | Command::Barrier) => {}
            }
        });
    }

    pub(crate) fn cluster(&self) -> u64 {
        self.log.state().cluster.unwrap_or_default()
    }

    pub(crate) fn share(&self, before: u64, records: &str) -> u64 {
        self.audit.append_shared(self.cluster(), before, records)
    }

    /// An engine's store may hold what will never be committed, so it is thrown away and opened again.
    fn follow<'a>(&self, role: &'a mut Role) -> Result<&'a mut Follower, Error> {
        if let Role::Leading(_) = role {
            let _noted = self.noted.lock();
            self.stop(role);
            self.reopen(role, self.end())?;
        }
        match role {
            Role::Following(follower) => Ok(follower),
            _ => Err(Error::Fatal("the store is closed".into())),
        }
    }

    fn stop(&self, role: &mut Role) {
        if let Role::Leading(lease) = role {
            lease.enter(Phase::Ended);
        }
        self.store().abandon();
        *role = Role::Closed;
    }

    fn reopen(&self, role: &mut Role, committed: u64) -> Result<(), Error> {
        let follower = Follower::open(&self.dir, self.options.clone(), self.log.disk().clone(), committed)?;
        *self.store.lock() = follower.store().clone();
        *role = Role::Following(Box::new(follower));
        Ok(())
    }

    async fn with_role<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Role) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (this, mut role) = (self.clone(), self.role.clone().lock_owned().await);
        blocking(move || work(&this, &mut role)).await
    }

    /// Gives the store to an engine, unless another leader's entry has come. All earlier entries must be applied.
    pub(crate) async fn lead(
        self: &Arc<Self>,
        lease: Arc<Lease>,
        replicator: impl Replicator,
    ) -> Result<Option<(Store, Recovered)>, Error> {
        self.with_role(move |this, role| {
            this.follow(role)?;
            let last: Option<LogId> = convert(this.applied.borrow().last);
            if last.is_none_or(|last| last.leader_id != lease.leader) || lease.phase() == Phase::Ended {
                return Ok(None);
            }
            match std::mem::replace(role, Role::Leading(lease)) {
                Role::Following(follower) => Ok(Some(follower.lead(replicator))),
                _ => Ok(None),
            }
        })
        .await
    }

    /// Takes the store back from the engine, if one has it. Afterwards that engine proposes nothing more.
    pub(crate) async fn step_down(self: &Arc<Self>) -> Result<(), Error> {
        self.with_role(|this, role| this.follow(role).map(drop)).await
    }

    /// Replaces the store with the one that was received, which stands for `applied`.
    pub(crate) async fn install(self: &Arc<Self>, applied: Applied) -> Result<(), Error> {
        self.with_role(move |this, role| {
            let mut noted = this.noted.lock();
            this.stop(role);
            incoming::put_in_place(&this.dir)?;
            this.reopen(role, applied.end())?;
            this.share(applied.records, "[]");
            noted.clone_from(&applied);
            this.applied.send_replace(applied);
            incoming::tidy(&this.dir)
        })
        .await
    }

    /// Makes what is applied durable, so that the log before it is no longer needed to find it again.
    pub(crate) async fn save_note(self: &Arc<Self>) -> Result<Applied, Error> {
        let (this, applied) = (self.clone(), self.applied.borrow().clone());
        // An audit log that cannot be written must not keep the disk full. What it misses shows there as a gap.
        if self.synced_records.swap(applied.records, SeqCst) != applied.records {
            _ = timeout(SILENCE, self.audit.sync()).await;
        }
        blocking(move || {
            let mut noted = this.noted.lock();
            if applied.end() > noted.end() {
                this.store().save_note(&to_json(&applied), applied.end())?;
                *noted = applied;
            }
            Ok(noted.clone())
        })
        .await
    }

    /// From now on no entry waits for the store.
    pub(crate) fn begin_closing(&self) {
        self.is_closing.store(true, SeqCst);
    }

    pub(crate) async fn close(self: &Arc<Self>) -> Result<(), Error> {
        let saved = self.save_note().await;
        self.with_role(|this, role| {
            this.stop(role);
            Ok(())
        })
        .await?;
        saved.map(drop)
    }
}

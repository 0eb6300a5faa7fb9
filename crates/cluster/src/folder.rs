//! What can be done with the files of a node that does not run. The caller holds the data folder's lock.

use std::collections::BTreeMap;
use std::path::Path;

use wardmq_message_store::{self as store, EntryLog, Follower, Options};

use crate::encoding::{decode, from_json, to_json};
use crate::error::Failure;
use crate::raft_log::{RaftLog, State};
use crate::{Error, Settings, incoming};

/// The name of the log's folder, which lies beside the store's.
pub const LOG_FOLDER: &str = "cluster";

/// Whether the store in `store_dir` is that of a cluster's member.
pub fn is_member(store_dir: &Path) -> Result<bool, Error> {
    incoming::tidy(store_dir)?;
    Ok(store::is_member(store_dir)?)
}

pub(crate) fn open_log(
    Settings { store_dir, store_options, .. }: &Settings,
    failure: &Failure,
) -> Result<RaftLog, Error> {
    let (is_member, folder) = (is_member(store_dir)?, store_dir.with_file_name(LOG_FOLDER));
    if is_member && !folder.exists() {
        return Err(Error::Damaged(format!("{} is missing", folder.display())));
    }
    let open = || RaftLog::open(store_dir, store_options.clone(), failure.clone());
    let log = open()?;
    match (log.state().cluster, is_member) {
        (Some(_), _) => Ok(log),
        (None, true) => Err(Error::Fatal("`wardmq cluster recover --force` was cut short; run it again".into())),
        // Entries that a recovery has left behind belong to a cluster that is no more.
        (None, false) => incoming::remove(&folder).and_then(|()| open()),
    }
}

/// How far a member's log reaches. The one with the highest term, and then the most entries, has lost the least.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Reach {
    /// That of the last entry.
    pub term: u64,
    /// How many there have been.
    pub entries: u64,
}

/// Reads how far the log of the member's store in `store_dir` reaches.
pub fn reach(store_dir: &Path, options: Options) -> Result<Reach, Error> {
    let (log, state) = EntryLog::open(store_dir, options)?;
    let last = match log.range().last() {
        Some(last) => log.read(last..last + 1, 0)?.pop().and_then(decode).map(|entry| entry.log_id),
        None => from_json::<State>(&state).and_then(|state| state.purged).map(Into::into),
    };
    Ok(last.map_or_else(Reach::default, |last| Reach { term: last.leader_id.term, entries: last.index + 1 }))
}

/// Turns a member's store, with every entry in its log, into a standalone one. Before that is final, `keep` gets its
/// catalog. If this is cut short, the node does not start until it is run again.
pub fn recover(
    store_dir: &Path,
    options: Options,
    keep: impl FnOnce(&BTreeMap<Vec<u8>, Vec<u8>>) -> Result<(), String>,
) -> Result<(), Error> {
    let (log, state) = EntryLog::open(store_dir, options.clone())?;
    // First of all: entries that may never have been committed are about to count, so it must not rejoin.
    log.save_state(&to_json(&State { cluster: None, ..from_json(&state).unwrap_or_default() }))?;
    let follower = Follower::open(store_dir, options, log.clone(), log.range().end)?;
    keep(follower.catalog()).map_err(Error::Fatal)?;
    follower.leave()?;
    incoming::remove(&store_dir.with_file_name(LOG_FOLDER))
}

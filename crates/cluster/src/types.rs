//! What openraft replicates for us.

use std::collections::BTreeMap;

use bytes::Bytes;
use openraft::type_config::alias::{EntryOf, StoredMembershipOf};
use openraft::{EntryPayload, Membership};
use serde::{Deserialize, Serialize};

use crate::Error;

// A node is known by a number that its data folder has drawn, and labelled with its name.
openraft::declare_raft_types!(pub(crate) Types: D = Command, R = (), Node = String);

pub(crate) type NodeId = u64;
pub(crate) type Entry = EntryOf<Types>;
pub(crate) type LeaderId = openraft::impls::leader_id_adv::LeaderId<u64, NodeId>;
pub(crate) type LogId = openraft::LogId<LeaderId>;
pub(crate) type Vote = openraft::Vote<LeaderId>;
pub(crate) type Seats = Membership<NodeId, String>;
pub(crate) type StoredSeats = StoredMembershipOf<Types>;

/// openraft may log a command, so it never shows its content.
#[derive(Clone, PartialEq, Eq, derive_more::Debug, derive_more::Display)]
#[display("a command")]
pub(crate) enum Command {
    /// Transactions of the leader's store.
    Batch(#[debug(skip)] Bytes),
    /// Changes for the audit log.
    Records(#[debug(skip)] String),
    Roster(Roster),
    /// Its commit shows that the leader still led, and that all before it is committed.
    Barrier,
}

/// Who should be in the cluster. The leader brings Raft's seats in line with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// The address of each, by name.
    pub members: BTreeMap<String, String>,
    /// Those of the last members to be removed, whose votes may still be needed.
    pub leaving: BTreeMap<String, String>,
    /// All first members have become voters. Until then nobody is served.
    pub is_formed: bool,
}

pub(crate) fn ops_of(entry: &Entry) -> &[u8] {
    match &entry.payload {
        EntryPayload::Normal(Command::Batch(ops)) => ops,
        _ => &[],
    }
}

/// A new id for a node or a cluster. It is never 0, and fits the numbers of any JSON reader.
pub(crate) fn random_id() -> Result<u64, Error> {
    Ok(getrandom::u64().map_err(Error::fatal)? >> 16 | 1 << 48)
}

//! Our own forms of openraft's types, for the disk and the wire. Its own may change with any release.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use openraft::EntryPayload;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wardmq_message_store::Entry as StoredEntry;

use crate::types::{Command, Entry, LeaderId, LogId, NodeId, Roster, Seats, StoredSeats, Vote};

/// An entry's term, the node that led in it, and its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place(u64, NodeId, u64);

/// A term, the node that was voted for, and whether a majority has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ballot(u64, NodeId, bool);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seating {
    /// Two sets while the voters change.
    pub voters: Vec<BTreeSet<NodeId>>,
    pub names: BTreeMap<NodeId, String>,
}

/// The head of a stored entry is its place and this, in JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Blank,
    Seats(Seating),
    Batch,
    Records(String),
    Roster(Roster),
    Barrier,
}

impl From<LogId> for Place {
    fn from(LogId { leader_id, index }: LogId) -> Self {
        Self(leader_id.term, leader_id.node_id, index)
    }
}

impl From<Place> for LogId {
    fn from(Place(term, node_id, index): Place) -> Self {
        Self::new(LeaderId { term, node_id }, index)
    }
}

impl From<Vote> for Ballot {
    fn from(vote: Vote) -> Self {
        Self(vote.leader_id.term, vote.leader_id.node_id, vote.committed)
    }
}

impl From<Ballot> for Vote {
    fn from(Ballot(term, node_id, committed): Ballot) -> Self {
        Self { leader_id: LeaderId { term, node_id }, committed }
    }
}

impl From<&Seats> for Seating {
    fn from(seats: &Seats) -> Self {
        let names = seats.nodes().map(|(id, name)| (*id, name.clone())).collect();
        Self { voters: seats.get_joint_config().clone(), names }
    }
}

impl Seating {
    fn into_seats(self) -> Seats {
        if self.voters.is_empty() { Seats::default() } else { Seats::new(self.voters, self.names).unwrap_or_default() }
    }

    pub(crate) fn since(self, place: Option<Place>) -> StoredSeats {
        StoredSeats::new(convert(place), self.into_seats())
    }

    pub(crate) fn is_voter(&self, node: NodeId) -> bool {
        self.voters.iter().any(|set| set.contains(&node))
    }
}

pub(crate) fn convert<A, B: From<A>>(value: Option<A>) -> Option<B> {
    value.map(B::from)
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("keys are text or numbers")
}

pub(crate) fn from_json<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    serde_json::from_slice(json).ok()
}

pub(crate) fn encode(entry: &Entry) -> StoredEntry {
    let mut ops = Bytes::new();
    let kind = match entry.payload.clone() {
        EntryPayload::Blank => Kind::Blank,
        EntryPayload::Membership(seats) => Kind::Seats(Seating::from(&seats)),
        EntryPayload::Normal(Command::Batch(batch)) => {
            ops = batch;
            Kind::Batch
        }
        EntryPayload::Normal(Command::Records(records)) => Kind::Records(records),
        EntryPayload::Normal(Command::Roster(roster)) => Kind::Roster(roster),
        EntryPayload::Normal(Command::Barrier) => Kind::Barrier,
    };
    StoredEntry { head: to_json(&(Place::from(entry.log_id), kind)).into(), ops }
}

pub(crate) fn decode(StoredEntry { head, ops }: StoredEntry) -> Option<Entry> {
    let (place, kind): (Place, Kind) = from_json(&head)?;
    let payload = match kind {
        Kind::Blank => EntryPayload::Blank,
        Kind::Seats(seating) => EntryPayload::Membership(seating.into_seats()),
        Kind::Batch => EntryPayload::Normal(Command::Batch(ops)),
        Kind::Records(records) => EntryPayload::Normal(Command::Records(records)),
        Kind::Roster(roster) => EntryPayload::Normal(Command::Roster(roster)),
        Kind::Barrier => EntryPayload::Normal(Command::Barrier),
    };
    Some(Entry { log_id: place.into(), payload })
}

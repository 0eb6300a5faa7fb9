//! What nodes say to each other. The caller sends a [`Hello`], and gets a [`Welcome`]. Then it sends [`Request`]s and gets
//! [`Reply`]s, or the link carries a client's bytes.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use wardmq_sasl::Peer;
use wardmq_transport::describe_certificate;

use crate::encoding::{Ballot, Place, Seating};
use crate::types::{NodeId, Roster};

/// The oldest and newest version of this protocol, and of the entries that it carries, that this build speaks.
pub(crate) const VERSIONS: [u32; 2] = [1, 1];

#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub versions: [u32; 2],
    pub cluster: Option<u64>,
    /// The name that the caller takes the other node to have.
    pub to: String,
    pub purpose: Purpose,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    /// For [`Request::Report`] and [`Request::Invite`], which need no common cluster.
    Enquiry,
    /// For Raft, with the node that has this id.
    Raft(NodeId),
    Relay(Caller),
}

/// An error is a reason.
pub(crate) type Welcome = Result<(), String>;

/// A client as the node that it has connected to sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// The kind of listener that it came to.
    pub door: Door,
    /// Its address, unless it came to the control socket.
    address: Option<SocketAddr>,
    is_tls: bool,
    /// Its verified certificate, in DER, and how revocation lists name its chain.
    certificate: Option<(Vec<u8>, String)>,
}

impl Caller {
    /// The client `peer` of a listener of the kind `door`.
    pub fn new(door: Door, peer: &Peer) -> Self {
        let certificate =
            peer.certificate().map(|certificate| (certificate.der.clone(), certificate.revocation_note.clone()));
        Self { door, address: peer.address(), is_tls: peer.is_tls(), certificate }
    }

    /// What login modules are shown. `None` if the certificate cannot be read.
    pub fn peer(&self) -> Option<Peer> {
        let peer = self.address.map_or_else(Peer::default, Peer::new);
        Some(match &self.certificate {
            Some((der, note)) => {
                let mut certificate = describe_certificate(der)?;
                certificate.revocation_note.clone_from(note);
                peer.with_certificate(certificate)
            }
            None if self.is_tls => peer.with_tls(),
            None => peer,
        })
    }
}

/// What the leader must know of a listener to treat its clients as its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields are those of a listener in the configuration")]
pub enum Door {
    Amqp { chain: String, mechanisms: Vec<String> },
    Http { chain: String },
    Control,
}

impl Door {
    /// Each kind has room of its own, so that a flood of AMQP logins does not hold up a revocation.
    pub(crate) const KINDS: usize = 3;

    pub(crate) fn kind(&self) -> usize {
        match self {
            Self::Amqp { .. } => 0,
            Self::Http { .. } => 1,
            Self::Control => 2,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Report,
    /// The leader asks the node with this id to join its cluster.
    Invite {
        cluster: u64,
        node: NodeId,
    },
    /// The head and the ops of each entry are attached.
    Append {
        vote: Ballot,
        previous: Option<Place>,
        committed: Option<Place>,
        entries: usize,
    },
    Vote {
        vote: Ballot,
        last: Option<Place>,
        sent_by: Option<Ballot>,
        is_trial: bool,
    },
    Transfer {
        from: Ballot,
        to: NodeId,
        last: Option<Place>,
    },
    /// Begins a snapshot, of which each part is attached to a [`Self::Part`].
    Snapshot {
        vote: Ballot,
    },
    Part,
    /// Changes for the audit log are attached, which follow on the first `before` of the cluster.
    Changes {
        before: u64,
    },
    /// The sender is at work on the next part.
    Wait,
    /// Ends a snapshot, and says how far it reaches.
    Install(Box<Applied>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    Report(Box<Report>),
    Done,
    Refused(String),
    /// The real reply comes later.
    Working,
    /// To a heartbeat: the node follows the sender, but its disk keeps it from saying more.
    Busy,
    Appended(Option<Place>),
    Conflict {
        at: Place,
        hint: Option<Vec<Place>>,
    },
    HigherVote(Ballot),
    Voted {
        vote: Ballot,
        last: Option<Place>,
        is_granted: bool,
    },
    Installed(Ballot),
    /// The snapshot holds damage, which must be in the sender's store.
    Damaged(String),
}

/// What the entries up to one have made of all that is not in the store. It is kept as the store's note.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Applied {
    pub last: Option<Place>,
    pub seats_since: Option<Place>,
    pub seats: Seating,
    pub roster: Roster,
    /// How many changes have been given to the audit log.
    pub records: u64,
}

/// How a node is doing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub node: NodeId,
    pub cluster: Option<u64>,
    pub version: String,
    pub has_standalone_data: bool,
    /// The names in its configuration.
    pub configured: Vec<String>,
    /// Of each part of the configuration that all nodes should agree on.
    pub digests: BTreeMap<String, String>,
    pub wall_ms: u64,
    pub term: u64,
    /// The number of entries that it has applied.
    pub applied: u64,
    pub free_disk: u64,
    pub is_stalled: bool,
    /// Only while it leads and has its lease.
    pub lead: Option<Lead>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Lead {
    pub is_serving: bool,
    pub roster: Roster,
    pub seats: Seating,
    /// The first entry that any member lacks. Followers keep it too, since one of them may lead next.
    pub first_needed: u64,
    pub broker_ms: Option<u64>,
}

impl Report {
    pub(crate) fn obstacle_to_joining(&self, cluster: Option<u64>) -> Option<&'static str> {
        match self.cluster {
            Some(_) if self.cluster != cluster => Some("it belongs to another cluster; empty its data folder"),
            None if self.has_standalone_data => Some("it has a standalone broker's data; empty its data folder"),
            _ => None,
        }
    }
}

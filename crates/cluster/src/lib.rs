//! Replication and failover: one Raft group, on openraft, whose log takes the place of the message store's WAL.
//!
//! The leader runs the broker's engine on its store, and each batch of that store is one entry. Every other member
//! applies the entries to a live store, and relays its clients. To an engine a failover is a crash: it is thrown away,
//! and the next leader opens a new one.
//!
//! A program starts a [`Cluster`], and then loops: [`Cluster::take_office`] gives it the store, it opens an engine and
//! lets clients in with [`Office::open`], and on [`Office::closing`] it closes the engine and calls [`Office::leave`].
//! On every node, it hands each client to [`Cluster::find_way`].
//!
//! # Why an old leader leaks nothing
//! An engine writes to a client only while it has a *lease*, which runs for a fixed time from when the leader sent
//! something that a majority then answered. One of that majority voted for the next leader afterwards. So the next
//! leader, by waiting out one lease from its election, knows that the old one has fallen silent. It confirms no
//! administrator's change before that.
//!
//! Modules use only those beside them or in earlier rows.
//!
//! | modules | their job |
//! |---|---|
//! | `error`, `uptime`, `types`, `encoding`, `wire`, `secret`, `settings`, `link` | Plain data, and connections |
//! | `log_writer`, `raft_log`, `lease`, `incoming`, `replica`, `machine`, `folder` | One node's storage, for openraft |
//! | `peers`, `answers`, `snapshots`, `network`, `member` | Calling other nodes, and Raft itself |
//! | `leading`, `enrolment`, `reconcile`, `failover`, `housekeeping`, `answering` | A member's duties |
//! | `node`, `lobby`, `port`, `relay`, `office`, `status`, `cluster` | The process, and what a program sees |

mod answering;
mod answers;
mod cluster;
mod encoding;
mod enrolment;
mod error;
mod failover;
mod folder;
mod housekeeping;
mod incoming;
mod leading;
mod lease;
mod link;
mod lobby;
mod log_writer;
mod machine;
mod member;
mod network;
mod node;
mod office;
mod peers;
mod port;
mod raft_log;
mod reconcile;
mod relay;
mod replica;
mod secret;
mod settings;
mod snapshots;
mod status;
mod types;
mod uptime;
mod wire;

pub use cluster::{Cluster, WAIT_FOR_A_LEADER};
pub use enrolment::RosterChange;
pub use error::Error;
pub use folder::{LOG_FOLDER, Reach, is_member, reach, recover};
pub use lobby::Conversion;
pub use node::Entrance;
pub use office::Office;
pub use port::DESCRIPTORS;
pub use relay::Way;
pub use secret::Secret;
pub use settings::{MAX_MEMBERS, Settings, check_address, check_name};
pub use status::{Figures, MemberStatus, Role, Status, size_warning};
pub use wire::{Caller, Door};

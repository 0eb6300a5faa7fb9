//! WardMQ's durable log: a catalog of opaque entries, and any number of logs of opaque records.
//!
//! # Design
//! A [`Log`] keeps its newest records in memory and the rest in checksummed segment files. What is ready, taken or
//! settled is held as ranges of sequence numbers, so a backlog needs no index in memory. A run that goes to many logs is
//! written once, and so is a large [`Body`], whatever records it passes through.
//!
//! Every durable change goes through a [`Txn`] into one shared write-ahead log (WAL). Three threads do all the writing:
//!
//! - The *writer* appends whatever has gathered as one batch, and syncs it. That is the group commit.
//! - The *spiller* moves records from memory to segments when a log or the whole store holds too many.
//! - *Maintenance* spills idle logs, deletes and compacts segments, and makes checkpoints: it syncs the segments that
//!   hold unsettled records, adds what has changed to the snapshot, and drops the WAL before it.
//!
//! A record that is consumed promptly is thus written at most once, an idle log costs nothing, and a restart reads the
//! snapshot and the WAL but no segment. *Written* means handed to the kernel, *synced* means on the disk, and an [`Lsn`]
//! is *committed* when it and all before it are synced.
//!
//! In a cluster an [`EntryLog`] takes the WAL's place. The leader's writer hands each batch to a [`Replicator`], and every
//! other member applies it to a [`Follower`], which spills and makes checkpoints by itself.
//!
//! Locks are taken in this order: maintenance, segment writer, WAL file, pending batch, one log.
//!
//! Modules use only those beside them or in earlier rows. A lower one leaves work for a higher one by a flag, a list or
//! a wake-up, and never calls it.
//!
//! | modules | their job |
//! |---|---|
//! | `disk`, `folder`, `codec`, `ranges`, `signals`, `wakeup` | Files, numbers and signals |
//! | `block`, `wal`, `twin`, `image`, `format1`, `op` | The file formats, each described in its module |
//! | `entry_index`, `entry_log`, `floor`, `member` | What a member of a cluster has in place of the WAL |
//! | `segment`, `buffer`, `body`, `run`, `shared`, `reservation` | Records, and the disk and memory that they take |
//! | `taken`, `ledger`, `tail`, `storage`, `log` | One log: the state of each record, and where it is |
//! | `hollowing`, `journal`, `segment_writer`, `packing`, `spill`, `listing`, `engine`, `txn` | Writing the WAL and segments |
//! | `snapshot`, `checkpoint`, `compaction`, `rewriting`, `maintenance` | Freeing space |
//! | `replay`, `revival`, `recovery`, `backup`, `verify`, `repair` | Reading a whole store |
//! | `store`, `follower`, `run_builder`, `simulation` | The handle with its threads, and what takes one |
//!
//! # Example
//! ```
//! use wardmq_message_store::{Options, RunBuilder, Store};
//!
//! # let folder = tempfile::tempdir()?;
//! let (store, _recovered) = Store::open(folder.path(), Options::default())?;
//! let mut builder = RunBuilder::default();
//! builder.push(5, |payload| payload.extend_from_slice(b"hello"));
//!
//! let mut txn = store.begin();
//! let log = txn.create_log(true);
//! txn.append(&log, &builder.finish(&store), true);
//! store.wait_blocking(txn.commit())?;
//!
//! let taken = log.take(10, 4096)?.expect("one record is ready");
//! assert_eq!(taken.run.records().next(), Some(&b"hello"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backup;
mod block;
mod body;
mod buffer;
mod checkpoint;
mod codec;
mod compaction;
mod disk;
mod engine;
mod entry_index;
mod entry_log;
mod error;
mod floor;
mod folder;
mod follower;
mod format1;
mod gauge;
mod hollowing;
mod image;
mod journal;
mod ledger;
mod listing;
mod log;
mod maintenance;
mod member;
mod op;
mod options;
mod packing;
mod ranges;
mod recovery;
mod repair;
mod replay;
mod reservation;
mod revival;
mod rewriting;
mod run;
mod run_builder;
mod segment;
mod segment_writer;
mod shared;
mod signals;
#[cfg(any(test, fuzzing, feature = "simulation"))]
pub mod simulation;
mod snapshot;
mod spill;
mod stats;
mod storage;
mod store;
mod tail;
mod taken;
mod twin;
mod txn;
mod verify;
mod wakeup;
mod wal;

#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code, reason = "the fuzz target needs only a part of the tests' tools"))]
mod tests;

pub use backup::{Backup, Copy};
pub use body::{Body, BodyReader};
pub use entry_log::{Entry, EntryLog};
pub use error::{Damage, Error};
pub use follower::{Follower, is_member, make_member};
pub use gauge::Gauge;
pub use journal::Lsn;
pub use ledger::Aside;
pub use log::{Log, Taken};
pub use member::Replicator;
pub use options::Options;
pub use recovery::Recovered;
pub use repair::repair;
pub use reservation::Reservation;
pub use run::{Mark, Run};
pub use run_builder::RunBuilder;
pub use signals::Pressure;
pub use stats::Stats;
pub use store::Store;
#[cfg(fuzzing)]
pub use tests::fuzz;
pub use txn::Txn;
pub use verify::{Report, verify};

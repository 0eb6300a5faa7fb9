//! The logs that a queue or an exchange gets at first need. The catalog has one entry for each, `side/LOG`.

use serde::{Deserialize, Serialize};
use wardmq_message_store::{Log, Report, Txn};

/// What a side log holds.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    /// A quorum queue's messages of one priority.
    Priority(u8),
    /// The keys that deduplication remembers.
    Keys,
    /// When the messages that wait for a retry are due.
    Retries,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SideLog {
    /// The id of the queue or exchange.
    pub(crate) of: u64,
    pub(crate) role: Role,
}

impl SideLog {
    pub(crate) fn create(&self, txn: &mut Txn, is_stored: bool) -> Log {
        let log = txn.create_log(is_stored);
        if is_stored {
            txn.put(&Self::key(log.id()), &serde_json::to_vec(self).expect("it has no map"));
        }
        log
    }

    pub(crate) fn key(log: u64) -> Vec<u8> {
        format!("side/{log:016x}").into_bytes()
    }
}

/// How many of a store's messages are whole, and how many are lost. The records of some side logs are no messages.
pub fn count_messages(report: &Report) -> (u64, u64) {
    let holds_messages = |log: u64| {
        let side = report.catalog.get(&SideLog::key(log)).and_then(|side| serde_json::from_slice::<SideLog>(side).ok());
        side.is_none_or(|side| matches!(side.role, Role::Priority(_)))
    };
    let counts = report.logs.iter().filter(|(log, _)| holds_messages(**log)).map(|(_, counts)| counts);
    counts.fold((0, 0), |(whole, lost), its| (whole + its.0, its.1.saturating_add(lost)))
}

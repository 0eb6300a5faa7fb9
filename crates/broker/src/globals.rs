//! Global parameters: named JSON values of the whole broker. Only its own name means anything to it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use wardmq_message_store::{Lsn, Store, Txn};
use wardmq_protocol::Refusal;

use crate::catalog::global_entry;
use crate::names::check_name;
use crate::refuse;

/// The global parameter by which other brokers tell this one apart. It is the same on all nodes of a cluster.
pub const CLUSTER_NAME: &str = "cluster_name";
const MOST: usize = 1000;
const MOST_BYTES: usize = 64 << 10;
/// It is part of the names of a federation link's queue and exchange.
const LONGEST_NAME: usize = 100;

#[derive(Default)]
pub(crate) struct Globals(Mutex<BTreeMap<String, String>>);

impl Globals {
    /// A broker without a name gets one that no other has, and that tells nothing of its machine.
    pub(crate) fn restore(&self, mut stored: BTreeMap<String, String>, txn: &mut Txn) {
        stored.entry(CLUSTER_NAME.into()).or_insert_with(|| {
            let value = format!("\"wardmq-{:08x}\"", getrandom::u32().unwrap_or_else(|_| std::process::id()));
            let entry = global_entry(CLUSTER_NAME, &value);
            txn.put(&entry.key, &entry.value);
            value
        });
        *self.0.lock() = stored;
    }

    pub(crate) fn all(&self) -> BTreeMap<String, String> {
        self.0.lock().clone()
    }

    pub(crate) fn cluster_name(&self) -> String {
        self.0.lock().get(CLUSTER_NAME).and_then(|value| serde_json::from_str(value).ok()).unwrap_or_default()
    }

    /// Whether there is room for it after `more` other new ones.
    pub(crate) fn check(&self, name: &str, value: Option<&str>, more: usize) -> Result<(), Refusal> {
        check_name("a parameter's name", name)?;
        let is_a_name = |text: String| (1..=LONGEST_NAME).contains(&text.len()) && !text.contains(char::is_control);
        if name == CLUSTER_NAME && !value.and_then(|value| serde_json::from_str(value).ok()).is_some_and(is_a_name) {
            return Err(refuse::precondition(format_args!(
                "{CLUSTER_NAME} must be a text of 1 to {LONGEST_NAME} bytes"
            )));
        }
        let all = self.0.lock();
        if value.is_some_and(|value| value.len() > MOST_BYTES || (all.len() + more >= MOST && !all.contains_key(name)))
        {
            return Err(refuse::precondition(format_args!(
                "there are at most {MOST} global parameters of {MOST_BYTES} bytes"
            )));
        }
        Ok(())
    }

    /// `None` deletes it. Also returns whether it was there.
    pub(crate) fn set(&self, store: &Store, name: &str, value: Option<&str>) -> Result<(bool, Lsn), Refusal> {
        self.check(name, value, 0)?;
        let mut all = self.0.lock();
        let (entry, mut txn) = (global_entry(name, value.unwrap_or_default()), store.begin());
        let old = match value {
            Some(value) => {
                txn.put(&entry.key, &entry.value);
                all.insert(name.into(), value.into())
            }
            None => all.remove(name).inspect(|_| txn.delete(&entry.key)),
        };
        Ok((old.is_some(), txn.commit()))
    }
}

/// Sets a global parameter, whose `value` is JSON, in a store that no broker has open.
pub fn put_global_parameter(store: &Store, name: &str, value: &str) {
    let (entry, mut txn) = (global_entry(name, value), store.begin());
    txn.put(&entry.key, &entry.value);
    txn.commit();
}

//! Making the catalog fit together again after a repair, which may have taken transactions from the middle of its past.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::de::DeserializeOwned;
use wardmq_access::{Acl, SubjectId};
use wardmq_message_store::{Log, Recovered, Store, Txn};

use super::sorted::{Entries, Sorted, sort};
use super::{StoredBinding, StoredDestination, StoredExchange, StoredPolicy, StoredQueue, entry, key};
use crate::error::Error;
use crate::side_log::{Role, SideLog};

/// Messages whose queue is unknown may be anyone's, so they go where nobody has rights yet.
const RESCUE_NAMESPACE: &str = "recovered";

/// Changes a repaired store so that a broker can open it, and returns a sentence for each change. A store that fits
/// together is left as it is. The changes are durable once the store is closed.
pub fn mend_topology(store: &Store, Recovered { catalog, logs, .. }: Recovered) -> Result<Vec<String>, Error> {
    let sorted = sort(catalog)?;
    let mut next_id = sorted.last_id() + 1;
    let Sorted { queues, exchanges, bindings, policies, mut parked, side_logs, places, .. } = sorted;
    let side_logs = parse::<SideLog>("side", side_logs)?;
    let (queues, exchanges) = (parse::<StoredQueue>("queue", queues)?, parse::<StoredExchange>("exchange", exchanges)?);
    let bindings = parse::<StoredBinding>("binding", bindings)?;
    let policies = parse::<StoredPolicy>("policy", policies)?;
    let logs = logs.into_iter().map(|log| (log.id(), log)).collect();
    let mut mender = Mender { txn: store.begin(), logs, names: HashMap::new(), notes: Vec::new() };

    // Newest first: of two with one name, the older had been deleted.
    for (id, mut queue) in queues.into_iter().rev() {
        let parked_log = parked.remove(&id).and_then(|value| serde_json::from_slice::<u64>(&value).ok());
        let stays = mender.admit("queue", id, &queue.namespace, &queue.name);
        if mender.claim(&mut queue.logs, stays) {
            mender.put("queue", id, &queue);
        }
        if let Some(mut log) = parked_log {
            if mender.claim(std::slice::from_mut(&mut log), stays) {
                mender.put("parked", id, &log);
            } else if !stays {
                mender.txn.delete(&key("parked", id));
            }
        }
    }
    parked.keys().for_each(|&id| mender.txn.delete(&key("parked", id)));
    for (id, mut exchange) in exchanges.into_iter().rev() {
        let stays = mender.admit("exchange", id, &exchange.namespace, &exchange.name);
        if mender.claim(exchange.delay_log.as_mut_slice(), stays) {
            mender.put("exchange", id, &exchange);
        }
    }
    let staying: HashSet<u64> = mender.names.values().copied().collect();
    side_logs.iter().for_each(|(log, side)| mender.side_log(*log, side, staying.contains(&side.of)));
    for (stream, places) in places.iter().filter(|(stream, _)| !staying.contains(stream)) {
        places.iter().for_each(|(reader, _)| {
            mender.txn.delete(&[&key("place", *stream), &b"/"[..], reader.as_bytes()].concat())
        });
    }
    for (id, policy) in policies.iter().rev() {
        // No name has a line break, so the two kinds never collide.
        let name = format!("{}{}", policy.name, if policy.is_operator { "\n" } else { "" });
        mender.admit("policy", *id, &policy.namespace, &name);
    }
    mender.bindings(&bindings);
    for log in std::mem::take(&mut mender.logs).into_values().filter(|log| !log.is_empty()) {
        mender.rescue(next_id, &log);
        next_id += 1;
    }
    Ok(mender.notes)
}

fn parse<T: DeserializeOwned>(kind: &str, entries: Entries) -> Result<Vec<(u64, T)>, Error> {
    let parse_one = |(id, value): (u64, Vec<u8>)| match serde_json::from_slice(&value) {
        Ok(stored) => Ok((id, stored)),
        Err(why) => Err(Error::Catalog { key: format!("{kind}/{id:016x}"), why: why.to_string() }),
    };
    entries.into_iter().map(parse_one).collect()
}

struct Mender<'a> {
    txn: Txn<'a>,
    /// Those that nothing has claimed yet.
    logs: BTreeMap<u64, Log>,
    /// The id of what stays, by kind, namespace and name.
    names: HashMap<(&'static str, String, String), u64>,
    notes: Vec<String>,
}

impl Mender<'_> {
    fn put(&mut self, kind: &str, id: u64, stored: &impl serde::Serialize) {
        let entry = entry(key(kind, id), stored);
        self.txn.put(&entry.key, &entry.value);
    }

    /// Returns whether it stays, which it does unless its name is taken.
    fn admit(&mut self, kind: &'static str, id: u64, namespace: &str, name: &str) -> bool {
        let stays = *self.names.entry((kind, namespace.into(), name.into())).or_insert(id) == id;
        if !stays {
            self.txn.delete(&key(kind, id));
            self.notes.push(format!("Deleted an earlier {kind} {name:?} in {namespace:?}, whose deletion was lost."));
        }
        stays
    }

    /// Drops the logs of what does not stay, and else replaces the missing ones. Returns whether any was replaced.
    fn claim(&mut self, ids: &mut [u64], stays: bool) -> bool {
        let mut replaced = false;
        for id in ids {
            match self.logs.remove(id) {
                Some(log) if !stays => self.txn.drop_log(&log),
                None if stays => (*id, replaced) = (self.txn.create_log(true).id(), true),
                _ => {}
            }
        }
        replaced
    }

    /// One that is missing is made again at need. Messages that have lost their queue are left to be rescued.
    fn side_log(&mut self, id: u64, side: &SideLog, has_holder: bool) {
        if !has_holder || !self.logs.contains_key(&id) {
            self.txn.delete(&SideLog::key(id));
        }
        if has_holder || !matches!(side.role, Role::Priority(_)) {
            self.logs.remove(&id).filter(|_| !has_holder).inspect(|log| self.txn.drop_log(log));
        }
    }

    fn bindings(&mut self, bindings: &[(u64, StoredBinding)]) {
        let mut seen = HashSet::new();
        for (id, binding) in bindings.iter().rev() {
            let StoredBinding { namespace, source, .. } = binding;
            let (kind, destination) = match &binding.destination {
                StoredDestination::Queue(name) => ("queue", name),
                StoredDestination::Exchange(name) => ("exchange", name),
            };
            // An end that is newer than the binding is another resource, which only has the same name.
            let exists = |kind, name: &String| match self.names.get(&(kind, namespace.clone(), name.clone())) {
                Some(end) => end < id,
                None => kind == "exchange" && name.starts_with("amq."),
            };
            let is_whole = exists("exchange", source) && exists(kind, destination);
            if !is_whole || !seen.insert((namespace, source, kind, destination, &binding.key, &binding.arguments)) {
                self.txn.delete(&key("binding", *id));
                self.notes
                    .push(format!("Deleted a stale binding from {source:?} to {destination:?} in {namespace:?}."));
            }
        }
    }

    fn rescue(&mut self, id: u64, log: &Log) {
        let name = format!("log-{}", log.id());
        self.notes.push(format!(
            "Put {} messages whose queue was lost into the queue {name} of group:admins; \
             reach it with `wardmq namespace add {RESCUE_NAMESPACE}`.",
            log.ready()
        ));
        let queue = StoredQueue {
            namespace: RESCUE_NAMESPACE.into(),
            name,
            auto_delete: false,
            arguments: String::new(),
            acl: Acl::owned_by(SubjectId::ADMINS),
            creator: None,
            dead_letter_authors: None,
            policy: None,
            logs: vec![log.id()],
        };
        self.put("queue", id, &queue);
    }
}

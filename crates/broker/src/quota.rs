//! Counting each user's connections and queues against their limits.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use parking_lot::Mutex;
use wardmq_access::SubjectId;

#[derive(Default)]
pub(crate) struct Quotas {
    pub(crate) connections: Tally,
    /// By creator rather than by owner, or giving queues away would lift the limit.
    pub(crate) queues: Tally,
}

#[derive(Default)]
pub(crate) struct Tally(Mutex<HashMap<SubjectId, u32>>);

impl Tally {
    /// Counts one more, or returns the limit that has been reached.
    pub(crate) fn take(&self, subject: &SubjectId, limit: Option<u32>) -> Result<(), u32> {
        let mut counts = self.0.lock();
        let count = counts.get(subject).copied().unwrap_or(0);
        if let Some(limit) = limit.filter(|&limit| count >= limit) {
            return Err(limit);
        }
        counts.insert(subject.clone(), count + 1);
        Ok(())
    }

    pub(crate) fn give_back(&self, subject: &SubjectId) {
        if let Entry::Occupied(mut count) = self.0.lock().entry(subject.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub(crate) fn has(&self, subject: &SubjectId) -> bool {
        self.0.lock().contains_key(subject)
    }
}

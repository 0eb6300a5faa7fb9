//! Counting what each subject has, against a limit.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use parking_lot::Mutex;
use wardmq_access::SubjectId;

/// A count for each subject.
#[derive(Default)]
pub struct Tally(Mutex<HashMap<SubjectId, u32>>);

impl Tally {
    /// Counts one more, or returns the limit that has been reached.
    pub fn take(&self, subject: &SubjectId, limit: Option<u32>) -> Result<(), u32> {
        let mut counts = self.0.lock();
        let count = counts.get(subject).copied().unwrap_or(0);
        if let Some(limit) = limit.filter(|&limit| count >= limit) {
            return Err(limit);
        }
        counts.insert(subject.clone(), count + 1);
        Ok(())
    }

    /// Counts one fewer.
    pub fn give_back(&self, subject: &SubjectId) {
        if let Entry::Occupied(mut count) = self.0.lock().entry(subject.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub(crate) fn of(&self, subject: &SubjectId) -> u32 {
        self.0.lock().get(subject).copied().unwrap_or(0)
    }

    pub(crate) fn has(&self, subject: &SubjectId) -> bool {
        self.0.lock().contains_key(subject)
    }
}

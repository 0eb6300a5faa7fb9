//! A client's end. What it has made goes in steps, so that the namespace is never locked for long.

use super::Client;
use crate::edit::Edit;
use crate::namespace::VISITED_AT_ONCE;
use crate::queue::Outcome;

impl Client {
    /// Ends its consumers and deletes its exclusive queues. Dropping it does this too.
    pub fn leave(&mut self) {
        self.begin_leaving();
        while self.is_leaving() {
            self.go_on_leaving();
        }
    }

    /// Does the first step of [`leave`](Self::leave), which for most clients is all of it.
    pub fn begin_leaving(&mut self) {
        let consumers = std::mem::take(self.consumers.get_mut());
        self.release(consumers.into_values().map(|(consumer, _)| consumer).collect(), Vec::new(), Outcome::Failed);
        self.namespace.mailboxes.lock().remove(&self.id);
        self.doomed.extend(std::mem::take(&mut self.exclusive_queues).into_values());
        // The last slots go first, so that the namespace's table of them can shrink.
        self.doomed.sort_unstable_by_key(|queue| queue.slot);
        self.go_on_leaving();
    }

    /// Whether it has begun to leave, and steps remain.
    #[inline]
    pub fn is_leaving(&self) -> bool {
        !self.doomed.is_empty()
    }

    /// Does the next step, if one remains.
    pub fn go_on_leaving(&mut self) {
        if !self.is_leaving() {
            return;
        }
        Edit::tidy(&self.services, &self.namespace, |edit| {
            let mut left = VISITED_AT_ONCE;
            while let Some(queue) = self.doomed.last() {
                left -= edit.unbind_some(queue, left);
                if left == 0 {
                    return;
                }
                edit.delete_queue_if(queue, |_| true);
                self.doomed.pop();
                left -= 1;
            }
        });
    }
}

//! Wakes a background thread, at once or in a while.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(crate) struct Bell {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    rung: bool,
    nudged: bool,
    /// The thread waits with no timeout.
    asleep: bool,
}

impl Bell {
    /// Ends the wait now.
    pub(crate) fn ring(&self) {
        if !std::mem::replace(&mut self.state.lock().rung, true) {
            self.changed.notify_one();
        }
    }

    /// Ends the wait within its delay. While the thread is busy this makes no system call.
    pub(crate) fn nudge(&self) {
        let mut state = self.state.lock();
        state.nudged = true;
        if std::mem::take(&mut state.asleep) {
            self.changed.notify_one();
        }
    }

    /// Waits for a ring or a nudge. With neither, the thread sleeps for good.
    pub(crate) fn wait(&self, delay: Duration) {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while_for(&mut state, |state| !state.rung, delay);
            if state.rung || state.nudged {
                *state = State::default();
                return;
            }
            state.asleep = true;
            self.changed.wait_while(&mut state, |state| !state.rung && !state.nudged);
        }
    }
}

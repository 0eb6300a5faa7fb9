//! Wakes a background thread, at once or in a while.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(crate) struct Wakeup {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    now: bool,
    soon: bool,
    /// The thread waits with no timeout.
    asleep: bool,
}

impl Wakeup {
    /// Ends the wait now.
    pub(crate) fn wake_now(&self) {
        if !std::mem::replace(&mut self.state.lock().now, true) {
            self.changed.notify_one();
        }
    }

    /// Ends the wait within its delay. While the thread is busy this makes no system call.
    pub(crate) fn wake_soon(&self) {
        let mut state = self.state.lock();
        state.soon = true;
        if std::mem::take(&mut state.asleep) {
            self.changed.notify_one();
        }
    }

    /// Waits to be woken, however long that takes. `delay` is how long "soon" may be.
    pub(crate) fn wait(&self, delay: Duration) {
        let mut state = self.state.lock();
        loop {
            self.changed.wait_while_for(&mut state, |state| !state.now, delay);
            if state.now || state.soon {
                *state = State::default();
                return;
            }
            state.asleep = true;
            self.changed.wait_while(&mut state, |state| !state.now && !state.soon);
        }
    }
}

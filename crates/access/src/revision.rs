//! Telling those who cache answers that the answers may have changed.

use std::sync::{Arc, Weak};

use parking_lot::RwLock;

type Callback = dyn Fn() + Send + Sync;

/// Keeps a callback of [`Access::on_change`](crate::Access::on_change) registered until it is dropped.
#[must_use]
pub struct ChangeListener {
    _callback: Arc<Callback>,
}

/// Lets a custom controller say that its answers have changed.
#[derive(Clone, Debug)]
pub struct Revision(pub(crate) Weak<Listeners>);

impl Revision {
    /// Has every cached permit, consumer and route judged again. On return the change is in force.
    ///
    /// The controller is asked from within this call, so hold none of its locks, and never call this while deciding.
    pub fn advance(&self) {
        if let Some(listeners) = self.0.upgrade() {
            listeners.announce_change();
        }
    }
}

#[derive(Default)]
pub(crate) struct Listeners(RwLock<Vec<Weak<Callback>>>);

impl Listeners {
    pub(crate) fn add(&self, callback: Arc<Callback>) -> ChangeListener {
        let mut callbacks = self.0.write();
        callbacks.retain(|known| known.strong_count() > 0);
        callbacks.push(Arc::downgrade(&callback));
        ChangeListener { _callback: callback }
    }

    pub(crate) fn announce_change(&self) {
        let callbacks = self.0.read().clone();
        callbacks.iter().filter_map(Weak::upgrade).for_each(|callback| callback());
    }
}

//! The one way to change the store and what is in force.

use std::sync::Arc;

use arc_swap::ArcSwap;
use wardmq_access::Access;

use crate::{Directory, Error, UserStore};

pub(crate) struct Writer {
    /// The backend, until it is closed.
    pub(crate) store: Option<Box<dyn UserStore>>,
    pub(crate) access: Arc<Access>,
    pub(crate) in_force: Arc<ArcSwap<Directory>>,
}

impl Writer {
    pub(crate) fn store(&mut self) -> Result<&mut Box<dyn UserStore>, Error> {
        self.store.as_mut().ok_or_else(|| Error::Backend("it has been closed".into()))
    }

    pub(crate) fn publish(&self, directory: Directory, affects_policy: bool) {
        // The policy goes first, or a login could prove a new credential that the policy does not know yet.
        if affects_policy {
            self.access.install(directory.policy().clone());
        }
        self.in_force.store(Arc::new(directory));
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Backend(error.to_string()))?
}

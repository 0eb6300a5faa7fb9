//! Administration runs on threads of its own. Among a thousand busy connections, each step of a revocation would wait
//! for a turn of all of them.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

/// One can stay free for a revocation while the other builds a long listing.
const THREADS: usize = 2;

/// The runtime is gone only while this is being dropped.
pub(crate) struct AdminThreads(Option<Runtime>);

impl AdminThreads {
    pub(crate) fn start() -> io::Result<Self> {
        Ok(Self(Some(Builder::new_multi_thread().worker_threads(THREADS).thread_name("admin").enable_all().build()?)))
    }

    /// For those who start work here later.
    pub(crate) fn handle(&self) -> Handle {
        self.within(Handle::current)
    }

    /// The sockets that `work` opens and the tasks that it spawns belong to these threads.
    pub(crate) fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.0.as_ref().map(Runtime::enter);
        work()
    }
}

impl Drop for AdminThreads {
    fn drop(&mut self) {
        // An ordinary drop would block, which async code must not.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

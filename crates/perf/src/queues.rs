//! The queues that a run has to delete, however it ends.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::client::Client;
use crate::target::Target;
use crate::{Error, Options};

/// Another thread may [`delete`](Self::delete) them while the run goes on.
#[derive(Default)]
pub struct Queues(Mutex<State>);

#[derive(Default)]
struct State {
    names: Vec<String>,
    are_deleted: bool,
}

impl Queues {
    /// `declare` is given a name that is free, and returns that of its queue.
    pub(crate) fn add(&self, declare: impl FnOnce(String) -> Result<String, Error>) -> Result<String, Error> {
        let mut state = self.lock();
        if state.are_deleted {
            return Err(Error::Interrupted);
        }
        let name = declare(format!("load.{}.{}", std::process::id(), state.names.len()))?;
        state.names.push(name.clone());
        Ok(name)
    }

    /// The run can declare no more after this.
    pub fn delete(&self, options: &Options) -> Result<(), Error> {
        let mut state = self.lock();
        state.are_deleted = true;
        if state.names.is_empty() {
            return Ok(());
        }
        let mut client = Client::open(&Target::of(options)?)?;
        state.names.drain(..).try_for_each(|queue| client.delete(&queue))?;
        client.close()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! What keeps one caller who has logged in from taking all of a listener, or all of the memory.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::Request;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, Problem, Result};

/// How many requests of one user a listener works on at once, which is half its connections. More get 503.
const MAX_REQUESTS_PER_USER: usize = 256;
/// How many files for `import` and `apply` a listener holds at once. Further ones wait, unread.
const MAX_FILES: usize = 4;

/// The requests in progress on one listener.
pub(crate) struct RequestLimits {
    requests: Mutex<HashMap<String, usize>>,
    files: Arc<Semaphore>,
}

/// One request, counted until this is dropped.
pub(crate) struct RequestSlot {
    request_limits: Arc<RequestLimits>,
    user: String,
}

impl RequestLimits {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { requests: Mutex::default(), files: Arc::new(Semaphore::new(MAX_FILES)) })
    }

    pub(crate) fn take(self: &Arc<Self>, user: &str) -> Result<RequestSlot> {
        let mut requests = self.requests.lock();
        let count = requests.entry(user.into()).or_default();
        if *count >= MAX_REQUESTS_PER_USER {
            let reason = format_args!("a user can have {MAX_REQUESTS_PER_USER} requests in progress");
            return Err(Error::new(Problem::Unavailable, reason).hint("try again when some of them are answered"));
        }
        *count += 1;
        Ok(RequestSlot { request_limits: Arc::clone(self), user: user.into() })
    }
}

impl Drop for RequestSlot {
    fn drop(&mut self) {
        let mut requests = self.request_limits.requests.lock();
        match requests.get_mut(&self.user) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = requests.remove(&self.user),
        }
    }
}

/// Waits until the request's file may be read. Keep the result for as long as the file is in memory.
pub fn room_for_file(request: &Request) -> impl Future<Output = Option<OwnedSemaphorePermit>> + use<> {
    let files =
        request.extensions().get::<Arc<RequestLimits>>().map(|request_limits| Arc::clone(&request_limits.files));
    async { files?.acquire_owned().await.ok() }
}

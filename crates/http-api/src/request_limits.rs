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
/// How many pages of metrics a listener gathers or sends for one user at once. More get 503.
const MAX_SCRAPES_PER_USER: usize = 8;

/// The requests in progress on one listener.
pub(crate) struct RequestLimits {
    requests: Arc<Counts>,
    scrapes: Arc<Counts>,
    files: Arc<Semaphore>,
}

/// By user.
type Counts = Mutex<HashMap<String, usize>>;

/// One request, counted until this is dropped.
pub(crate) struct RequestSlot {
    counts: Arc<Counts>,
    user: String,
}

impl RequestLimits {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { requests: Arc::default(), scrapes: Arc::default(), files: Arc::new(Semaphore::new(MAX_FILES)) })
    }

    pub(crate) fn take(&self, user: &str) -> Result<RequestSlot> {
        RequestSlot::take(&self.requests, user, MAX_REQUESTS_PER_USER, "requests")
    }

    pub(crate) fn take_scrape(&self, user: &str) -> Result<RequestSlot> {
        RequestSlot::take(&self.scrapes, user, MAX_SCRAPES_PER_USER, "scrapes")
    }
}

impl RequestSlot {
    fn take(counts: &Arc<Counts>, user: &str, most: usize, of_what: &str) -> Result<Self> {
        let mut locked = counts.lock();
        let count = locked.entry(user.into()).or_default();
        if *count >= most {
            let reason = format_args!("a user can have {most} {of_what} in progress");
            return Err(Error::new(Problem::Unavailable, reason).hint("try again when some of them are answered"));
        }
        *count += 1;
        Ok(Self { counts: Arc::clone(counts), user: user.into() })
    }
}

impl Drop for RequestSlot {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        match counts.get_mut(&self.user) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = counts.remove(&self.user),
        }
    }
}

/// Waits until the request's file may be read. Keep the result for as long as the file is in memory.
pub fn room_for_file(request: &Request) -> impl Future<Output = Option<OwnedSemaphorePermit>> + use<> {
    let files =
        request.extensions().get::<Arc<RequestLimits>>().map(|request_limits| Arc::clone(&request_limits.files));
    async { files?.acquire_owned().await.ok() }
}

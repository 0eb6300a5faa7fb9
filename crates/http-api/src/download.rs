//! An archive can take hours to send, so its connection is kept for as long as it moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::body::Body;
use axum::http::header;
use axum::response::Response;
use futures_util::StreamExt;
use wardmq_transport::Slot;

pub(crate) const ARCHIVE_TYPE: &str = "application/x-tar";

/// Whether a connection has sent some of an archive.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    has_begun: Arc<AtomicBool>,
    has_moved: Arc<AtomicBool>,
}

impl Progress {
    /// Any other answer is left as it is.
    pub(crate) fn watch(self, response: Response, slot: Option<Slot>) -> Response {
        if response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != ARCHIVE_TYPE) {
            return response;
        }
        self.has_begun.store(true, Relaxed);
        let hold = slot.as_ref().map(Slot::hold);
        let note = move |_: &_| {
            let _held_to_the_end = &hold;
            self.has_moved.store(true, Relaxed);
        };
        response.map(|body| Body::from_stream(body.into_data_stream().inspect(note)))
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    /// Since the last call.
    pub(crate) fn has_moved(&self) -> bool {
        self.has_moved.swap(false, Relaxed)
    }
}

//! The parts of an open store that transactions, maintenance and backups work on.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::RwLock;

use crate::Body;
use crate::body::Home;
use crate::buffer::Buffer;
use crate::image::BodyImage;
use crate::journal::Journal;
use crate::log::WorkLists;
use crate::shared::Shared;
use crate::signals::Flag;
use crate::spill::Spiller;

pub(crate) struct Engine {
    pub shared: Arc<Shared>,
    pub lists: Arc<WorkLists>,
    pub next_log: AtomicU64,
    pub journal: Journal,
    pub spiller: Spiller,
    /// A backup holds this for reading, and meanwhile no file that a snapshot needs is deleted.
    pub deletions: RwLock<()>,
}

impl Engine {
    pub(crate) fn add_body(&self, id: u64, bytes: Vec<u8>) -> Body {
        let (shared, image) = (&*self.shared, BodyImage { id, size: bytes.len() as u64 });
        let body = Body::new(image, Home::Memory(Buffer::of_body(bytes, &shared.meter), shared.options.tuning.block));
        self.lists.bodies.lock().push((body.downgrade(), 0));
        shared.maintenance_wakeup.wake_soon();
        shared.check_memory();
        body
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.signals.set(Flag::Closed, true);
        self.lists.clear();
    }
}

//! Large bodies, which are kept apart from their records.
//!
//! However many records carry a body, it is written once to the WAL and once to an extent, as one block for each piece.
//! It is read a piece at a time, so a reader holds none of it in memory.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::block::BLOCK_HEADER;
use crate::buffer::Buffer;
use crate::image::BodyImage;
use crate::segment::Extent;
use crate::{Damage, Error};

/// Bytes that belong to a record and lie outside it; see [`Run::with_body`](crate::Run::with_body). Clones share them.
#[derive(Clone)]
pub struct Body(Arc<Inner>);

struct Inner {
    image: BodyImage,
    home: Mutex<Home>,
    /// The records with this body that a restart must bring back. It changes only under the journal's lock.
    keepers: AtomicU64,
    has_met_damage: AtomicBool,
}

#[derive(Clone)]
pub(crate) enum Home {
    /// With the size of its pieces.
    Memory(Arc<Buffer>, usize),
    Disk(Arc<Extent>),
    /// Recovery has not found it.
    Missing(Box<Damage>),
}

impl Body {
    /// A smaller body is cheaper to keep in its record.
    pub const SMALLEST: usize = (128 << 10) + 1;

    pub(crate) fn new(image: BodyImage, home: Home) -> Self {
        let (keepers, has_met_damage) = Default::default();
        Self(Arc::new(Inner { image, home: Mutex::new(home), keepers, has_met_damage }))
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.0.image.size
    }

    /// Reads it from the start. Its file stays for as long as the reader lives.
    pub fn reader(&self) -> BodyReader {
        BodyReader { body: self.clone(), pieces: 0, done: 0 }
    }

    /// All of it, in memory.
    pub fn to_vec(&self) -> Result<Vec<u8>, Error> {
        let (mut bytes, mut reader) = (Vec::new(), self.reader());
        while !reader.is_done() {
            reader.next_piece(|piece| bytes.extend_from_slice(piece))?;
        }
        Ok(bytes)
    }

    pub(crate) fn image(&self) -> BodyImage {
        self.0.image
    }

    pub(crate) fn home(&self) -> Home {
        self.0.home.lock().clone()
    }

    pub(crate) fn move_to(&self, home: Home) {
        let _freed_without_the_lock = std::mem::replace(&mut *self.0.home.lock(), home);
    }

    /// Whether a restart must bring it back, in which case the WAL or the snapshot has it.
    pub(crate) fn is_kept(&self) -> bool {
        self.0.keepers.load(SeqCst) > 0
    }

    /// Fails if it is known to be damaged, so that it is not handed out once more.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let mut reader = self.reader();
        while (self.0.has_met_damage.load(SeqCst) || matches!(self.home(), Home::Missing(_))) && !reader.is_done() {
            reader.next_piece(|_| ())?;
        }
        self.0.has_met_damage.store(false, SeqCst);
        Ok(())
    }

    pub(crate) fn downgrade(&self) -> WeakBody {
        WeakBody(Arc::downgrade(&self.0))
    }
}

#[derive(Clone)]
pub(crate) struct WeakBody(Weak<Inner>);

impl WeakBody {
    pub(crate) fn upgrade(&self) -> Option<Body> {
        self.0.upgrade().map(Body)
    }
}

/// A record's hold on its body.
pub(crate) struct Attachment {
    pub body: Body,
    pub is_kept: bool,
}

impl Attachment {
    pub(crate) fn new(body: &Body, is_kept: bool) -> Self {
        body.0.keepers.fetch_add(is_kept.into(), SeqCst);
        Self { body: body.clone(), is_kept }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.body.0.keepers.fetch_sub(self.is_kept.into(), SeqCst);
    }
}

/// A place in a [`Body`].
#[derive(Debug)]
pub struct BodyReader {
    body: Body,
    pieces: u64,
    done: u64,
}

impl BodyReader {
    /// The bytes that have not been read yet.
    pub fn remaining(&self) -> u64 {
        self.body.size() - self.done
    }

    /// Whether all has been read.
    pub fn is_done(&self) -> bool {
        self.remaining() == 0
    }

    /// Gives `take` the next piece, of at most 64 KiB. It may read the disk; after an error it can be called again.
    pub fn next_piece(&mut self, take: impl FnOnce(&[u8])) -> Result<(), Error> {
        let (home, read);
        let piece = match self.body.home() {
            Home::Memory(buffer, size) => {
                home = buffer;
                home.bytes()[self.done as usize..].chunks(size).next().unwrap_or_default()
            }
            Home::Disk(extent) => {
                let note = |error: &Error| _ = self.body.0.has_met_damage.fetch_or(error.is_damage(), SeqCst);
                read = self.read_from(&extent).inspect_err(note)?;
                &read
            }
            Home::Missing(damage) => return Err(Error::Damaged(*damage)),
        };
        take(piece);
        (self.pieces, self.done) = (self.pieces + 1, self.done + piece.len() as u64);
        Ok(())
    }

    fn read_from(&self, extent: &Extent) -> Result<Vec<u8>, Error> {
        let (open, offset) = (extent.open()?, self.done + self.pieces * BLOCK_HEADER as u64);
        let block = open.blocks.block_at(offset)?.filter(|block| block.seqs.start == self.pieces);
        let piece = block.map(|block| open.blocks.read(&block)).transpose()?;
        piece
            .filter(|piece| (1..=self.remaining()).contains(&(piece.len() as u64)))
            .ok_or_else(|| open.blocks.damaged(offset, "a part of a body is missing"))
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("size", &self.size()).finish()
    }
}

//! A small file that is overwritten in place, so that changing it needs no free space.
//!
//! It has its content twice, at 0 and at 16 KiB. Each copy is the file header, a `u32` length, the content, and a CRC-32
//! of the length and the content. The first copy is synced before the second is written. So if the first is bad, the
//! second is either the same or the content before a write that never ended.

use std::path::Path;

use crate::Error;
use crate::codec::{FILE_HEADER, check_file_header, file_header, u32_at};
use crate::disk::Mode;
use crate::folder::{File, Folder};

const MAGIC: &[u8; 8] = b"WardMQtw";
const SECOND_COPY: usize = 16 << 10;

pub(crate) struct TwinFile(File);

impl TwinFile {
    /// Makes `path`, which appears whole or not at all.
    pub(crate) fn create(folder: &Folder, path: &Path, content: &[u8]) -> Result<(), Error> {
        let next = path.with_extension("next");
        let file = folder.open(&next, Mode::Create)?;
        file.write_at(&[0; 2 * SECOND_COPY], 0)?;
        Self(file).write(content)?;
        folder.rename(&next, path)?;
        folder.sync_parent(path)
    }

    /// `None` if there is no such file.
    pub(crate) fn read(folder: &Folder, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        match folder.open(path, Mode::Read) {
            Err(error) if error.is_not_found() => Ok(None),
            file => Ok(Some(whole_copy(&file?)?.1)),
        }
    }

    /// Also makes what it has read durable in both copies.
    pub(crate) fn open(folder: &Folder, path: &Path) -> Result<(Self, Vec<u8>), Error> {
        let twin = Self(folder.open(path, Mode::Write)?);
        let (offset, content) = whole_copy(&twin.0)?;
        folder.sync_parent(path)?;
        [offset, SECOND_COPY - offset].into_iter().try_for_each(|offset| twin.write_copy(offset, &content))?;
        Ok((twin, content))
    }

    pub(crate) fn write(&self, content: &[u8]) -> Result<(), Error> {
        [0, SECOND_COPY].into_iter().try_for_each(|offset| self.write_copy(offset, content))
    }

    fn write_copy(&self, offset: usize, content: &[u8]) -> Result<(), Error> {
        let mut copy = [&file_header(MAGIC)[..], &(content.len() as u32).to_le_bytes(), content].concat();
        copy.extend(crc32fast::hash(&copy[FILE_HEADER..]).to_le_bytes());
        if copy.len() > SECOND_COPY {
            return Err(Error::io("write", self.0.path(), std::io::ErrorKind::FileTooLarge.into()));
        }
        self.0.write_at(&copy, offset as u64)?;
        self.0.sync()
    }
}

/// The offset and content of the first copy that is whole.
fn whole_copy(file: &File) -> Result<(usize, Vec<u8>), Error> {
    let bytes = file.read_all()?;
    for (offset, copy) in [0, SECOND_COPY].into_iter().zip(bytes.chunks_exact(SECOND_COPY)) {
        match check_file_header(copy, MAGIC, file.path()) {
            Err(Error::Damaged(_)) => continue,
            checked => checked?,
        }
        let end = FILE_HEADER + 4 + u32_at(copy, FILE_HEADER) as usize;
        if end + 4 <= copy.len() && crc32fast::hash(&copy[FILE_HEADER..end]) == u32_at(copy, end) {
            return Ok((offset, copy[FILE_HEADER + 4..end].to_vec()));
        }
    }
    Err(Error::damaged(file.path(), 0, "neither copy can be read"))
}

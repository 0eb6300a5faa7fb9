//! Disk space that is set aside for the users.
//!
//! On a full disk a backend is lent this space, so that rights can be revoked. sled also needs to write in order to
//! open, and has to be opened again after a write has failed, so there a write that might not fit is never begun.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::Error;

const FILE: &str = "reserve";
const RESERVE_BYTES: u64 = 2 << 20;
/// Changes leave this much of it, for the next start.
const KEPT_FOR_OPENING: u64 = 1 << 20;
/// sled writes whole pages anew, so a batch can take this many times its own size.
const AMPLIFICATION: u64 = 3;

/// While this lives, the reserve is free space if the disk is short of that. Then as much as there is, is taken back.
pub(crate) struct Loan {
    folder: PathBuf,
    file: PathBuf,
}

impl Loan {
    pub(crate) fn for_opening(folder: &Path) -> Self {
        Self::of(folder, folder.join(FILE), RESERVE_BYTES)
    }

    /// Fails if even the reserve does not make room for a batch of this size.
    pub(crate) fn for_writing(folder: &Path, bytes: usize) -> Result<Self, Error> {
        let needed = KEPT_FOR_OPENING + AMPLIFICATION * bytes as u64;
        let loan = Self::of(folder, folder.join(FILE), needed);
        if free_space(folder) < needed {
            let advice = "the disk is full, so nothing was changed; make room and try again";
            return Err(Error::io(folder)(io::Error::new(io::ErrorKind::StorageFull, advice)));
        }
        Ok(loan)
    }

    /// For replacing the user file at `path`. The old file's space comes back, so this can be repeated without end.
    pub(crate) fn for_replacing(path: &Path) -> Self {
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Self::of(folder, path.with_added_extension(FILE), RESERVE_BYTES)
    }

    fn of(folder: &Path, file: PathBuf, needed: u64) -> Self {
        if free_space(folder) < needed {
            let _ = fs::remove_file(&file);
        }
        Self { folder: folder.into(), file }
    }

    fn take_back(&self) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.file)?;
        let held = file.metadata()?.len();
        let more = RESERVE_BYTES.saturating_sub(held).min(free_space(&self.folder));
        if more > 0 {
            fallocate(&file, FallocateFlags::empty(), held, more)?;
        }
        Ok(())
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // A file system that cannot allocate ahead goes without a reserve.
        let _ = self.take_back();
    }
}

/// A file system that does not tell is taken to have room.
fn free_space(folder: &Path) -> u64 {
    let stats = statvfs(folder).ok().filter(|stats| stats.f_blocks > 0);
    stats.map_or(u64::MAX, |stats| stats.f_bavail.saturating_mul(stats.f_frsize))
}

//! All file I/O goes through these two traits, so that tests can put a failing disk in its place.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

/// The free space of a disk that has no size.
const UNLIMITED: u64 = 1 << 53;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    Write,
    /// Makes the file, or empties it.
    Create,
    /// Opens a folder, to sync its entries.
    Folder,
}

pub(crate) trait Disk: Send + Sync {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn DiskFile>>;
    /// Makes a folder unless it exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn free_space(&self, path: &Path) -> io::Result<u64>;
}

pub(crate) trait DiskFile: Send {
    /// Fills the whole buffer, or fails.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all the bytes, or fails having written any part of them.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Takes up `size` bytes of the disk.
    fn allocate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// The operating system's files, readable by their owner alone.
pub(crate) struct SystemDisk;

impl SystemDisk {
    /// The size of the disk that `path` is on or will be on, if it has one.
    pub(crate) fn size(path: &Path) -> Option<u64> {
        let stats = std::path::absolute(path).ok()?.ancestors().find_map(|path| rustix::fs::statvfs(path).ok())?;
        Some(stats.f_blocks.saturating_mul(stats.f_frsize)).filter(|&size| size > 0)
    }
}

struct SystemFile {
    file: fs::File,
    is_folder: bool,
}

impl Disk for SystemDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Box<dyn DiskFile>> {
        let create = mode == Mode::Create;
        let write = create || mode == Mode::Write;
        let file = OpenOptions::new().read(true).write(write).create(create).truncate(create).mode(0o600).open(path)?;
        Ok(Box::new(SystemFile { file, is_folder: mode == Mode::Folder }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn free_space(&self, path: &Path) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(path)?;
        // Some file systems, such as a tmpfs without a size, report no blocks at all.
        Ok(if stats.f_blocks == 0 { UNLIMITED } else { stats.f_bavail.saturating_mul(stats.f_frsize).min(UNLIMITED) })
    }
}

impl DiskFile for SystemFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), 0, size)?)
    }

    fn sync(&self) -> io::Result<()> {
        if self.is_folder { self.file.sync_all() } else { self.file.sync_data() }
    }
}

//! The names of the store's files, and file operations whose errors carry those names.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Error;
use crate::disk::{Disk, DiskFile, Mode};

/// The two numbers in a segment's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentId {
    /// The log that has it to itself, or zero.
    pub log: u64,
    pub number: u64,
}

/// The folder that holds a store.
#[derive(Clone)]
pub(crate) struct Folder {
    disk: Arc<dyn Disk>,
    root: PathBuf,
}

impl Folder {
    pub(crate) fn new(disk: Arc<dyn Disk>, root: &Path) -> Self {
        Self { disk, root: root.to_owned() }
    }

    /// Another folder on the same disk.
    pub(crate) fn sibling(&self, root: &Path) -> Self {
        Self::new(Arc::clone(&self.disk), root)
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn snapshot(&self) -> PathBuf {
        self.root.join("snapshot")
    }

    pub(crate) fn next_snapshot(&self) -> PathBuf {
        self.root.join("snapshot.next")
    }

    pub(crate) fn changes(&self, number: u64) -> PathBuf {
        self.root.join(format!("changes-{number}"))
    }

    pub(crate) fn reserve(&self) -> PathBuf {
        self.root.join("reserve")
    }

    pub(crate) fn wal_dir(&self) -> PathBuf {
        self.root.join("wal")
    }

    pub(crate) fn wal(&self, number: u64) -> PathBuf {
        self.wal_dir().join(format!("{number:010}.wal"))
    }

    pub(crate) fn spare_wal(&self) -> PathBuf {
        self.wal_dir().join("spare")
    }

    pub(crate) fn floor(&self) -> PathBuf {
        self.root.join("floor")
    }

    /// The folder of a member's entries. It lies beside the store's, which can thus be replaced as a whole.
    pub(crate) fn cluster(&self) -> Self {
        self.sibling(&self.root.with_file_name("cluster"))
    }

    pub(crate) fn entry_file(&self, number: u64) -> PathBuf {
        self.root.join(format!("{number:010}.log"))
    }

    pub(crate) fn spare_entry_file(&self) -> PathBuf {
        self.root.join("spare")
    }

    pub(crate) fn entry_state(&self) -> PathBuf {
        self.root.join("state")
    }

    pub(crate) fn entry_files(&self) -> Result<Vec<u64>, Error> {
        self.numbers(&self.root, |name| name.strip_suffix(".log"))
    }

    pub(crate) fn segment_dir(&self) -> PathBuf {
        self.root.join("segments")
    }

    pub(crate) fn segment(&self, SegmentId { log, number }: SegmentId) -> PathBuf {
        self.segment_dir().join(format!("{log}-{number:010}.seg"))
    }

    /// The numbers of the WAL files, in order.
    pub(crate) fn wal_numbers(&self) -> Result<Vec<u64>, Error> {
        self.numbers(&self.wal_dir(), |name| name.strip_suffix(".wal"))
    }

    pub(crate) fn changes_numbers(&self) -> Result<Vec<u64>, Error> {
        self.numbers(&self.root, |name| name.strip_prefix("changes-"))
    }

    fn numbers(&self, dir: &Path, digits: fn(&str) -> Option<&str>) -> Result<Vec<u64>, Error> {
        let mut numbers: Vec<u64> = self.list(dir)?.iter().filter_map(|name| digits(name)?.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(crate) fn segment_files(&self) -> Result<Vec<PathBuf>, Error> {
        let dir = self.segment_dir();
        Ok(self.list(&dir)?.iter().filter(|name| name.ends_with(".seg")).map(|name| dir.join(name)).collect())
    }

    /// The names in a folder; none if it is missing.
    pub(crate) fn list(&self, dir: &Path) -> Result<Vec<String>, Error> {
        match self.disk.list(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            names => names.map_err(|error| Error::io("list", dir, error)),
        }
    }

    /// Makes the store's folders, durably.
    pub(crate) fn create(&self) -> Result<(), Error> {
        for dir in [self.root.clone(), self.wal_dir(), self.segment_dir()] {
            self.create_dir(&dir)?;
        }
        self.sync_dir(&self.root)?;
        self.sync_parent(&self.root)
    }

    pub(crate) fn sync_parent(&self, path: &Path) -> Result<(), Error> {
        match path.parent() {
            Some(parent) if parent.as_os_str().is_empty() => self.sync_dir(Path::new(".")),
            Some(parent) => self.sync_dir(parent),
            None => Ok(()),
        }
    }

    pub(crate) fn create_dir(&self, dir: &Path) -> Result<(), Error> {
        self.disk.create_dir(dir).map_err(|error| Error::io("create", dir, error))
    }

    pub(crate) fn open(&self, path: &Path, mode: Mode) -> Result<File, Error> {
        let file = self.disk.open(path, mode).map_err(|error| Error::io("open", path, error))?;
        Ok(File { file, path: path.to_owned() })
    }

    /// Opens a file that the store wrote, and so should find.
    pub(crate) fn open_expected(&self, path: &Path) -> Result<File, Error> {
        self.open(path, Mode::Read)
            .map_err(|error| if error.is_not_found() { Error::damaged(path, 0, "the file is missing") } else { error })
    }

    pub(crate) fn sync_dir(&self, dir: &Path) -> Result<(), Error> {
        self.open(dir, Mode::Folder)?.sync()
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<(), Error> {
        self.disk.rename(from, to).map_err(|error| Error::io("rename", from, error))
    }

    /// Deletes a file if it exists.
    pub(crate) fn remove(&self, path: &Path) -> Result<(), Error> {
        match self.disk.remove(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io("delete", path, error)),
            _ => Ok(()),
        }
    }

    pub(crate) fn free_space(&self) -> Result<u64, Error> {
        self.disk.free_space(&self.root).map_err(|error| Error::io("measure the free space of", &self.root, error))
    }
}

/// An open file.
pub(crate) struct File {
    file: Box<dyn DiskFile>,
    path: PathBuf,
}

impl File {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), Error> {
        self.file.read_at(buffer, offset).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Error::damaged(&self.path, offset, "the file ends too soon"),
            _ => Error::io("read", &self.path, error),
        })
    }

    pub(crate) fn read_all(&self) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; self.size()? as usize];
        self.read_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    pub(crate) fn write_at(&self, bytes: &[u8], offset: u64) -> Result<(), Error> {
        self.file.write_at(bytes, offset).map_err(|error| Error::io("write", &self.path, error))
    }

    /// Writes the bytes that `source` has in `range` to the same place in this file.
    pub(crate) fn copy_from(&self, source: &File, range: std::ops::Range<u64>) -> Result<(), Error> {
        const CHUNK: u64 = 256 << 10;
        let mut buffer = Vec::new();
        for offset in range.clone().step_by(CHUNK as usize) {
            buffer.resize(CHUNK.min(range.end - offset) as usize, 0);
            source.read_at(&mut buffer, offset)?;
            self.write_at(&buffer, offset)?;
        }
        Ok(())
    }

    pub(crate) fn size(&self) -> Result<u64, Error> {
        self.file.size().map_err(|error| Error::io("measure", &self.path, error))
    }

    pub(crate) fn truncate(&self, size: u64) -> Result<(), Error> {
        self.file.truncate(size).map_err(|error| Error::io("truncate", &self.path, error))
    }

    pub(crate) fn allocate(&self, size: u64) -> Result<(), Error> {
        self.file.allocate(size).map_err(|error| Error::io("allocate", &self.path, error))
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.file.sync().map_err(|error| Error::Sync { path: self.path.clone(), cause: Arc::new(error) })
    }
}

//! Writing files so that a crash leaves the old content or the new, and never a mixture.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// New content for a file, synced beside it and not yet in its place. Dropping it leaves the file as it was.
pub(crate) struct Staged {
    temporary: PathBuf,
    target: PathBuf,
}

impl Staged {
    pub(crate) fn write(path: &Path, content: &[u8]) -> io::Result<Self> {
        // A rename onto a symbolic link would replace the link, and leave the file that people edit behind.
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let staged = Self { temporary: target.with_added_extension("new"), target };
        if_there(fs::remove_file(&staged.temporary))?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&staged.temporary)?;
        file.write_all(content)?;
        file.sync_all()?;
        Ok(staged)
    }

    /// After an error the file may hold either content.
    pub(crate) fn put_in_place(self) -> io::Result<()> {
        fs::rename(&self.temporary, &self.target)?;
        sync_parent(&self.target)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.temporary);
    }
}

/// Writes a file whole or not at all, for its owner alone, and syncs its folder.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    Staged::write(path, content)?.put_in_place()
}

/// Makes the folder entry of `path` durable.
pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    File::open(parent.unwrap_or(Path::new(".")))?.sync_all()
}

pub(crate) fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if_there(fs::read(path))
}

pub(crate) fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

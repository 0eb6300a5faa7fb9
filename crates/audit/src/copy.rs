//! Copying a log that is being written.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::error::at;
use crate::files::{self, HEAD_FILE, Head};
use crate::{Error, Reader, kept_changes};

impl Reader {
    /// Copies the log, durably, to the folder `to`, which must not exist. The copy has all that was synced before.
    pub fn copy_to(&self, to: &Path) -> Result<(), Error> {
        DirBuilder::new().mode(0o700).create(to).map_err(at(to))?;
        for (path, mut file) in self.open_all()? {
            let path = to.join(path.file_name().unwrap_or_default());
            let copy = files::private().write(true).open(&path);
            copy.and_then(|mut copy| io::copy(&mut file, &mut copy).and_then(|_| copy.sync_all()))
                .map_err(at(&path))?;
        }
        files::sync_folder(to)
    }

    /// Opens every file of the log, for a copy.
    ///
    /// The head is opened first, since the log must never be behind it. An open file outlives its rotation.
    pub fn open_all(&self) -> Result<Vec<(PathBuf, File)>, Error> {
        let oldest = || Ok::<_, Error>(Head::read(&self.dir)?.map(|head| head.first));
        let open = |path: PathBuf| match File::open(&path) {
            Ok(file) => Some(Ok((path, file))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => Some(Err(at(&path)(error))),
        };
        loop {
            let before = oldest()?;
            let head = open(self.dir.join(HEAD_FILE));
            let logs = files::list(&self.dir)?
                .into_iter()
                .chain(kept_changes::list(&self.dir)?)
                .filter_map(|(_, path)| open(path));
            let opened = head.into_iter().chain(logs).collect();
            if oldest()? == before {
                return opened;
            }
        }
    }
}

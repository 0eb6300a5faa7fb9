//! The folder into which a snapshot is received, and how it takes the store's place whatever crash comes between.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::Error;

pub(crate) fn folder(store_dir: &Path) -> PathBuf {
    store_dir.with_extension("incoming")
}

fn replaced(store_dir: &Path) -> PathBuf {
    store_dir.with_extension("old")
}

/// Puts the received store, which is whole and synced, in the place of the closed one, if there is one.
pub(crate) fn put_in_place(store_dir: &Path) -> Result<(), Error> {
    if store_dir.exists() {
        rename(store_dir, &replaced(store_dir))?;
    }
    rename(&folder(store_dir), store_dir)
}

/// Finishes a replacement that was cut short, and removes what is left of any.
pub(crate) fn tidy(store_dir: &Path) -> Result<(), Error> {
    if !store_dir.exists() && replaced(store_dir).exists() {
        rename(&folder(store_dir), store_dir)?;
    }
    remove(&replaced(store_dir))?;
    remove(&folder(store_dir))
}

pub(crate) fn remove(folder: &Path) -> Result<(), Error> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(Error::Fatal(format!("cannot remove {}: {error}", folder.display())))
        }
        _ => Ok(()),
    }
}

fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    let renamed = fs::rename(from, to).and_then(|()| File::open(to.join(".."))?.sync_all());
    renamed.map_err(|error| Error::Fatal(format!("cannot rename {} to {}: {error}", from.display(), to.display())))
}

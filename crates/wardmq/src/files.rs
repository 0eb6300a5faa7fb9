//! Durable file operations, for the owner's eyes only.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Context;

/// Writes a file that must not exist yet, and syncs it but not its folder.
pub(crate) fn write_new(path: &Path, mut content: impl Read) -> anyhow::Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| io::copy(&mut content, &mut file).and_then(|_| file.sync_all()))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub(crate) fn sync_folder(path: &Path) -> anyhow::Result<()> {
    File::open(path).and_then(|folder| folder.sync_all()).with_context(|| format!("cannot sync {}", path.display()))
}

pub(crate) fn copy_folder(from: &Path, to: &Path) -> anyhow::Result<()> {
    DirBuilder::new().mode(0o700).create(to).with_context(|| format!("cannot create {}", to.display()))?;
    for name in names_in(from)? {
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() {
            copy_folder(&from, &to)?;
        } else {
            write_new(&to, File::open(&from).with_context(|| format!("cannot read {}", from.display()))?)?;
        }
    }
    sync_folder(to)
}

/// What is in a folder, apart from what a fresh file system has.
pub(crate) fn names_in(folder: &Path) -> anyhow::Result<Vec<std::ffi::OsString>> {
    let names = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = names.with_context(|| format!("cannot list {}", folder.display()))?;
    names.retain(|name| name != "lost+found");
    Ok(names)
}

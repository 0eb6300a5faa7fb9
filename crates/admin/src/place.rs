//! Telling whether a path means the same to two processes. Private mounts and containers can make it differ.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// What an absolute path leads to for this process: the device and inode of its deepest part that exists, and how
/// many parts lie below that.
pub fn place_of(path: &Path) -> io::Result<String> {
    for (missing, part) in path.ancestors().enumerate() {
        match part.metadata() {
            Ok(found) => return Ok(format!("{}:{}+{missing}", found.dev(), found.ino())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

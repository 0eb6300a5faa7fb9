//! The `[audit]` table.

use serde::{Deserialize, Serialize};

use crate::Error;

const MIN_CHANGE_BYTES: u64 = 64 << 10;
const MIN_FILE_BYTES: u64 = 1024;

/// How much of the log is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A new file is begun once one has reached this size.
    pub file_bytes: u64,
    /// How many files are kept. The oldest is deleted to make room.
    pub files: u32,
    /// The room for the changes from deleted files. Administrators, delegates and users each have this much.
    pub change_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { file_bytes: 16 << 20, files: 16, change_bytes: 32 << 20 }
    }
}

impl Settings {
    /// Checks the ranges, as opening the log does.
    pub fn check(&self) -> Result<(), Error> {
        if self.file_bytes < MIN_FILE_BYTES || self.files < 2 {
            return Err(Error::Setting(format!(
                "the audit log needs at least 2 files of at least {MIN_FILE_BYTES} bytes"
            )));
        }
        if self.change_bytes < MIN_CHANGE_BYTES {
            return Err(Error::Setting(format!("`change_bytes` must be at least {MIN_CHANGE_BYTES}")));
        }
        Ok(())
    }
}

//! A copy of a store that any backend can be filled from.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::directory::checked;
use crate::{Change, Directory, Error, Record, UserStore, durable};

const FORMAT: u32 = 1;

/// Every record at one moment. Its methods block.
///
/// As a file it is two lines of JSON: the format's number with the SHA-256 of the rest, and the records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot(pub(crate) Vec<Record>);

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    #[serde(default)]
    sha256: String,
}

impl Snapshot {
    /// Reads and checks all that `store` holds.
    pub fn of(store: &mut dyn UserStore) -> Result<Self, Error> {
        Ok(Self(checked(&store.load()?)?.records().collect()))
    }

    /// Its users, groups and namespaces.
    pub fn directory(&self) -> Result<Directory, Error> {
        checked(&self.0)
    }

    /// Writes it durably to a file that only its owner can read.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        durable::replace(path, &self.encode()?).map_err(Error::io(path))
    }

    /// What [`save`](Self::save) writes.
    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        let records = json_line(&self.0)?;
        let header = json_line(&Header { format: FORMAT, sha256: hex::encode(Sha256::digest(&records)) })?;
        Ok([header, records].concat())
    }

    /// Reads and checks a file that [`save`](Self::save) wrote.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = std::fs::read(path).map_err(Error::io(path))?;
        Self::decode(path, &bytes).and_then(|snapshot| checked(&snapshot.0).map(|_| snapshot))
    }

    /// Fills an empty store with it, in one batch.
    pub fn restore(&self, store: &mut dyn UserStore) -> Result<(), Error> {
        if !store.load()?.is_empty() {
            return Err(Error::Invalid("the user store is not empty; restore into a new data folder".into()));
        }
        self.overwrite(store)
    }

    /// Makes these the only records of `store`, in one batch.
    pub fn overwrite(&self, store: &mut dyn UserStore) -> Result<(), Error> {
        let mut records: BTreeMap<_, _> = store.load()?.iter().map(|old| (old.key(), None)).collect();
        records.extend(self.0.iter().map(|record| (record.key(), Some(record.clone()))));
        store.apply(&records.into_iter().map(|(key, record)| Change { key, record }).collect::<Vec<_>>())
    }

    /// Checks the file, but not how its records fit together.
    pub(crate) fn decode(path: &Path, bytes: &[u8]) -> Result<Self, Error> {
        let damaged = |why: &dyn std::fmt::Display| Error::damaged(path, None, format!("it is damaged: {why}"));
        let (header, records) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        let header: Header = serde_json::from_slice(header).map_err(|error| damaged(&error))?;
        if header.format != FORMAT {
            return Err(Error::newer(path, header.format, FORMAT));
        }
        if header.sha256 != hex::encode(Sha256::digest(records)) {
            return Err(damaged(&"its checksum does not match"));
        }
        serde_json::from_slice(records).map(Self).map_err(|error| damaged(&error))
    }
}

fn json_line(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut line = serde_json::to_vec(value).map_err(|error| Error::Invalid(error.to_string()))?;
    line.push(b'\n');
    Ok(line)
}

//! How the store of a cluster's member hangs on its [`EntryLog`].
//!
//! The snapshot lacks records whose removal comes later in the log, and segments are deleted for the same reason. So
//! opening must replay at least up to the *floor*, before which every entry is committed and on this disk.
//!
//! `floor` is a [twin file](crate::twin), and makes a store a member's. It holds the floor, two cuts, and a byte string that
//! belongs to the caller. A cut is the number of a WAL file, and the first entry to replay after a snapshot that names it.

use std::ops::Range;

use crate::codec::{Reader, put_bytes, put_numbers};
use crate::folder::Folder;
use crate::twin::TwinFile;
use crate::{EntryLog, Error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cut {
    pub wal: u64,
    pub entry: u64,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Floor {
    pub end: u64,
    /// That of the snapshot, and that of the layer which may have been added to it.
    pub cuts: [Cut; 2],
    pub note: Vec<u8>,
}

/// The entries that follow a snapshot and its WAL.
#[derive(Clone)]
pub(crate) struct Sequel {
    pub log: EntryLog,
    pub entries: Range<u64>,
}

impl Floor {
    /// `None` for a store that is no member's.
    pub(crate) fn read(folder: &Folder) -> Result<Option<Self>, Error> {
        TwinFile::read(folder, &folder.floor())?.map(|bytes| Self::decode(folder, &bytes)).transpose()
    }

    /// For what only a store that stands alone can do.
    pub(crate) fn require_none(folder: &Folder) -> Result<(), Error> {
        match Self::read(folder) {
            Ok(Some(_)) | Err(Error::Damaged(_)) => Err(Error::InCluster { path: folder.root().to_owned() }),
            other => other.map(drop),
        }
    }

    pub(crate) fn decode(folder: &Folder, bytes: &[u8]) -> Result<Self, Error> {
        let cut = |reader: &mut Reader| Some(Cut { wal: reader.number()?, entry: reader.number()? });
        let floor = |reader: &mut Reader| {
            Some(Self { end: reader.number()?, cuts: [cut(reader)?, cut(reader)?], note: reader.bytes()?.to_vec() })
        };
        floor(&mut Reader(bytes)).ok_or_else(|| Error::damaged(&folder.floor(), 0, "it is malformed"))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let (mut bytes, [old, new]) = (Vec::new(), self.cuts);
        put_numbers(&mut bytes, &[self.end, old.wal, old.entry, new.wal, new.entry]);
        put_bytes(&mut bytes, &self.note);
        bytes
    }

    /// What has to be replayed after a snapshot that names the WAL file `wal`.
    pub(crate) fn sequel(&self, folder: &Folder, wal: u64, log: EntryLog) -> Result<Sequel, Error> {
        let cut = self.cuts.iter().find(|cut| cut.wal == wal);
        let cut = cut.ok_or_else(|| Error::damaged(&folder.floor(), 0, "it does not belong to the snapshot"))?;
        Ok(Sequel { log, entries: cut.entry..self.end })
    }
}

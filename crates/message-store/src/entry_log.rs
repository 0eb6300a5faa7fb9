//! The log that a member of a cluster keeps in place of a WAL.
//!
//! Its files, `N.log`, are framed as [WAL files](crate::wal). A batch is the number of its first entry, and then two byte
//! strings for each entry: its head and its ops. Files are only added to: a batch replaces all entries from its first on.
//! `state` is a [twin file](crate::twin) whose content belongs to the caller.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::codec::{Reader, put_bytes, put_number};
use crate::disk::SystemDisk;
use crate::entry_index::EntryIndex;
use crate::folder::Folder;
use crate::twin::TwinFile;
use crate::wal::{BATCH_HEADER, FIRST_BATCH, Item, Tail, WalReader, WalWriter};
use crate::{Error, Options};

/// Up to this size, copying a batch together is cheaper than writing its parts.
const SMALL_BATCH: usize = 32 << 10;
const READ_AT_ONCE: u64 = 1 << 20;
/// Under load, so many files that are done with wait to be written over, which makes syncs cheaper.
const SPARE_FILES: u64 = 8;

/// One step in the history that the members of a cluster agree on.
#[derive(Clone, derive_more::Debug, Default, PartialEq, Eq)]
#[debug("Entry({} bytes)", ops.len())]
pub struct Entry {
    /// What the caller has to say about it.
    pub head: Bytes,
    /// The transactions that a [`Replicator`](crate::Replicator) was given, if any.
    pub ops: Bytes,
}

/// Numbered entries on the disk. Clones are the same log. Its methods block.
#[derive(Clone, derive_more::Debug)]
#[debug("EntryLog({:?})", self.range())]
pub struct EntryLog(Arc<Inner>);

struct Inner {
    folder: Folder,
    index: Mutex<EntryIndex>,
    /// The store would replay from this entry on.
    needed_from: AtomicU64,
    /// `None` for a log that is only read.
    writer: Mutex<Option<Writer>>,
}

struct Writer {
    wal: WalWriter,
    state: TwinFile,
    file_size: u64,
    oldest_file: u64,
    first_needed_file: u64,
    /// The next file may be there already, so the present one must not grow.
    must_move_on: bool,
    /// The last write succeeded, and had no entry.
    ends_with_mark: bool,
}

impl EntryLog {
    /// Opens or makes the log of the store in `store_dir`, and also returns its state. It lies in `cluster`, beside that.
    pub fn open(store_dir: &Path, options: Options) -> Result<(Self, Vec<u8>), Error> {
        Self::open_in(&Folder::new(Arc::new(SystemDisk), store_dir), &options.fitted_to(store_dir))
    }

    pub(crate) fn open_in(store: &Folder, options: &Options) -> Result<(Self, Vec<u8>), Error> {
        let folder = store.cluster();
        if TwinFile::read(&folder, &folder.entry_state())?.is_none() && folder.entry_files()?.is_empty() {
            folder.create_dir(folder.root())?;
            folder.sync_parent(folder.root())?;
            TwinFile::create(&folder, &folder.entry_state(), &[])?;
        }
        let (state, content) = TwinFile::open(&folder, &folder.entry_state())?;
        let (log, end) = Self::scan(store)?;
        let wal = match end {
            Some((tail, last_batch)) => WalWriter::resume(&folder, &folder.entry_file(tail.number), tail, last_batch)?,
            None => WalWriter::create_from(&folder, &folder.spare_entry_file(), &folder.entry_file(1), 1)?,
        };
        let oldest_file = folder.entry_files()?.first().copied().unwrap_or(1);
        *log.0.writer.lock() = Some(Writer {
            wal,
            state,
            file_size: options.tuning.reserve,
            oldest_file,
            first_needed_file: oldest_file,
            must_move_on: false,
            ends_with_mark: false,
        });
        Ok((log, content))
    }

    /// Reads and checks every file, and changes none. Also returns where the last one ends, and its last batch begins.
    pub(crate) fn scan(store: &Folder) -> Result<(Self, Option<(Tail, u64)>), Error> {
        let (folder, mut index, mut end) = (store.cluster(), EntryIndex::default(), None);
        let numbers = folder.entry_files()?;
        // A power cut can bring back an old file, and keep a later one deleted.
        let files = numbers.chunk_by(|one, next| one + 1 == *next).next_back().unwrap_or_default();
        for &number in files {
            let (path, mut last_batch) = (folder.entry_file(number), FIRST_BATCH);
            let mut reader = WalReader::open_at(&folder, &path, number)?;
            loop {
                match reader.next()? {
                    (offset, Item::Batch(batch)) => {
                        let (first, entries) = decode(batch).ok_or_else(|| Error::damaged(&path, offset, MALFORMED))?;
                        index.add(first..first + entries.len() as u64, number, offset..reader.tail.offset);
                        last_batch = offset;
                    }
                    (_, Item::End) => break,
                    (_, Item::TornTail) if Some(&number) == files.last() => break,
                    (offset, _) => return Err(Error::damaged(&path, offset, BAD_CHECKSUM)),
                }
            }
            end = Some((reader.tail, last_batch));
        }
        let inner = Inner { folder, index: Mutex::new(index), needed_from: 0.into(), writer: Mutex::default() };
        Ok((Self(Arc::new(inner)), end))
    }

    /// The entries that can be read.
    pub fn range(&self) -> Range<u64> {
        self.0.index.lock().range()
    }

    /// About how many bytes the entries from `first` on take.
    pub fn bytes_from(&self, first: u64) -> u64 {
        self.0.index.lock().bytes_from(first)
    }

    /// Durably replaces all entries from `first` on, or all if that leaves a gap. On a full disk it can be called again.
    pub fn write(&self, first: u64, entries: &[Entry]) -> Result<(), Error> {
        self.with_writer(|writer| self.append(writer, first, entries))
    }

    /// Durably replaces the state, of at most 16,000 bytes.
    pub fn save_state(&self, state: &[u8]) -> Result<(), Error> {
        self.with_writer(|writer| writer.state.write(state))
    }

    /// The start of `wanted`: about `bytes` of it, and at least one entry.
    pub fn read(&self, wanted: Range<u64>, bytes: u64) -> Result<Vec<Entry>, Error> {
        let (folder, places) = (&self.0.folder, self.0.index.lock().find(&wanted, bytes));
        let mut found = Vec::new();
        for places in places.chunk_by(|(one, _), (next, _)| one.file == next.file) {
            let path = folder.entry_file(places[0].0.file);
            let mut reader = WalReader::open_at(folder, &path, places[0].0.file)?;
            for (place, end) in places {
                reader.tail.offset = place.offset;
                let (_, Item::Batch(batch)) = reader.next()? else {
                    return Err(Error::damaged(&path, place.offset, BAD_CHECKSUM));
                };
                let (first, entries) = decode(batch).ok_or_else(|| Error::damaged(&path, place.offset, MALFORMED))?;
                let entries = (first..*end).zip(entries).filter(|(number, _)| wanted.contains(number));
                found.extend(entries.map(|(_, parts)| {
                    let [head, ops] = parts.map(Bytes::copy_from_slice);
                    Entry { head, ops }
                }));
            }
        }
        if found.is_empty() {
            Err(Error::damaged(folder.root(), 0, "an entry of the log is missing"))
        } else {
            Ok(found)
        }
    }

    /// Calls `visit` with the ops of each entry.
    pub(crate) fn each(
        &self,
        mut wanted: Range<u64>,
        mut visit: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while !wanted.is_empty() {
            let entries = self.read(wanted.clone(), READ_AT_ONCE)?;
            wanted.start += entries.len() as u64;
            entries.iter().try_for_each(|entry| visit(&entry.ops))?;
        }
        Ok(())
    }

    pub(crate) fn keep_from(&self, first: u64) {
        self.0.needed_from.store(first, SeqCst);
    }

    /// The first entry that the store would replay.
    pub fn needed_from(&self) -> u64 {
        self.0.needed_from.load(SeqCst)
    }

    /// Lets go of the entries before `first`, as far as the store has no need of them. When `is_thrifty`, it keeps no
    /// spare file, and marks the end of the log, so that damage to its last batch cannot be taken for a torn tail.
    pub fn trim(&self, first: u64, is_thrifty: bool) -> Result<(), Error> {
        self.with_writer(|writer| {
            let forget = || self.0.index.lock().forget_before(first.min(self.needed_from()));
            writer.first_needed_file = forget();
            self.delete_files(writer, if is_thrifty { 0 } else { SPARE_FILES })?;
            if is_thrifty {
                let is_mostly_waste = writer.wal.tail.offset > 2 * self.bytes_from(0) + writer.file_size / 16;
                writer.must_move_on |= is_mostly_waste && writer.ends_with_mark;
                if writer.must_move_on || !writer.ends_with_mark {
                    self.append(writer, self.range().end, &[])?;
                }
                writer.first_needed_file = forget();
                self.delete_files(writer, 0)?;
            }
            Ok(())
        })
    }

    fn delete_files(&self, writer: &mut Writer, spares: u64) -> Result<(), Error> {
        while writer.oldest_file + spares < writer.first_needed_file {
            self.0.folder.remove(&self.0.folder.entry_file(writer.oldest_file))?;
            writer.oldest_file += 1;
        }
        Ok(())
    }

    fn with_writer(&self, work: impl FnOnce(&mut Writer) -> Result<(), Error>) -> Result<(), Error> {
        self.0.writer.lock().as_mut().map_or(Err(Error::Closed), work)
    }

    fn append(&self, writer: &mut Writer, first: u64, entries: &[Entry]) -> Result<(), Error> {
        writer.ends_with_mark = false;
        if writer.must_move_on || writer.wal.tail.offset >= writer.file_size {
            self.move_on(writer)?;
        }
        let mut number = Vec::new();
        put_number(&mut number, first);
        let front = |entry: &Entry| {
            let mut front = Vec::new();
            put_bytes(&mut front, &entry.head);
            put_number(&mut front, entry.ops.len() as u64);
            front
        };
        let fronts: Vec<_> = entries.iter().map(front).collect();
        let pairs = fronts.iter().zip(entries).flat_map(|(front, entry)| [&front[..], &entry.ops]);
        let mut parts: Vec<_> = [&number[..]].into_iter().chain(pairs).collect();
        let (mut batch, offset) = (vec![0; BATCH_HEADER], writer.wal.tail.offset);
        if entries.iter().map(|entry| entry.ops.len()).sum::<usize>() <= SMALL_BATCH * entries.len() {
            parts.drain(..).for_each(|part| batch.extend_from_slice(part));
        }
        writer.wal.append(&mut batch, &parts)?;
        let Tail { number: file, offset: end, .. } = writer.wal.tail;
        self.0.index.lock().add(first..first + entries.len() as u64, file, offset..end);
        writer.ends_with_mark = entries.is_empty();
        Ok(())
    }

    fn move_on(&self, writer: &mut Writer) -> Result<(), Error> {
        let (folder, number) = (&self.0.folder, writer.wal.tail.number + 1);
        writer.must_move_on = true;
        if writer.oldest_file < writer.first_needed_file {
            match folder.rename(&folder.entry_file(writer.oldest_file), &folder.spare_entry_file()) {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => writer.oldest_file += 1,
            }
            // Or a power cut could leave the old name on the new content.
            folder.sync_dir(folder.root())?;
        }
        writer.wal = WalWriter::create_from(folder, &folder.spare_entry_file(), &folder.entry_file(number), number)?;
        writer.must_move_on = false;
        Ok(())
    }
}

const MALFORMED: &str = "a batch is malformed";
const BAD_CHECKSUM: &str = "a batch fails its checksum";

/// The number of the first entry, and the head and ops of each.
fn decode(batch: &[u8]) -> Option<(u64, Vec<[&[u8]; 2]>)> {
    let (mut reader, mut entries) = (Reader(batch), Vec::new());
    let first = reader.number()?;
    while !reader.0.is_empty() {
        entries.push([reader.bytes()?, reader.bytes()?]);
    }
    Some((first, entries))
}

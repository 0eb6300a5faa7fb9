//! The places of a stream's named readers. The catalog has one entry for each, `place/QUEUE/NAME`, all in JSON.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wardmq_access::SubjectId;
use wardmq_message_store::Txn;
use wardmq_protocol::Refusal;

use super::StreamOffset;
use super::reader::{Progress, Reader, Reading};
use crate::clock;
use crate::memory::{Charge, Memory};
use crate::queue::{Consumer, Locked, Outcome};
use crate::refuse::{self, describe};

/// For each user, on one stream.
const MOST_NAMES: usize = 1000;
/// An estimate of a place's memory here and in the catalog, besides its tag.
const PLACE_BYTES: usize = 512;

/// Each user has names of their own. Root is no user.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReaderName {
    pub(crate) user: Option<SubjectId>,
    pub(crate) tag: Arc<str>,
}

impl ReaderName {
    pub(crate) fn bytes(&self) -> usize {
        PLACE_BYTES + 4 * self.tag.len()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    offset: u64,
    /// When it was made, as long as it has neither been asked for nor used twice. Many clients make up a new tag for
    /// each consumer, so such a place gives way to a new one.
    on_trial_since: Option<u64>,
}

struct Place {
    stored: Stored,
    key: Vec<u8>,
    /// The consumer that came last under this name, and alone moves the place.
    holder: Option<u64>,
    _charge: Charge,
}

impl Place {
    fn new(queue: u64, name: &ReaderName, stored: Stored, memory: &Memory) -> Self {
        let key = format!("place/{queue:016x}/{}", to_json(name)).into_bytes();
        Self { stored, key, holder: None, _charge: memory.charge(name.user.as_ref(), name.bytes()) }
    }

    fn put(&self, txn: &mut Txn) {
        txn.put(&self.key, to_json(&self.stored).as_bytes());
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it has no map")
}

#[derive(Default)]
pub(crate) struct Places(BTreeMap<ReaderName, Place>);

impl Places {
    pub(crate) fn restore(&mut self, queue: u64, name: &str, value: &[u8], memory: &Memory) -> serde_json::Result<()> {
        let name = serde_json::from_str(name)?;
        let place = Place::new(queue, &name, serde_json::from_slice(value)?, memory);
        self.0.insert(name, place);
        Ok(())
    }

    /// After a start. A repair may have taken the end of the stream, and no reader may miss what comes in its place.
    pub(super) fn keep_within(&mut self, end: u64) {
        self.0.values_mut().for_each(|place| place.stored.offset = place.stored.offset.min(end));
    }

    pub(in crate::queue) fn into_keys(self) -> impl Iterator<Item = Vec<u8>> {
        self.0.into_values().map(|place| place.key)
    }

    fn of_user(&self, user: Option<&SubjectId>) -> impl Iterator<Item = (&ReaderName, &Place)> {
        let first = ReaderName { user: user.cloned(), tag: "".into() };
        self.0.range(first..).take_while(move |(name, _)| name.user.as_ref() == user)
    }
}

impl Locked<'_> {
    /// For the consumer `id`, which is about to be added. A remembered place wins over the offset that it asks for.
    pub(crate) fn open_reader(
        &mut self,
        id: u64,
        Reading { from, filter, name, insists }: Reading,
        now: clock::Reading,
        memory: &Memory,
    ) -> Result<Reader, Refusal> {
        let (queue, log) = (self.queue, self.queue.lane(0));
        let next = match name.as_ref().and_then(|name| self.places()?.0.get(name)) {
            Some(place) => place.stored.offset,
            None => from.unwrap_or(StreamOffset::Next).find(log, now).map_err(|error| queue.unreadable(&error))?,
        };
        let Some(name) = name else { return Ok(Reader { next, filter, progress: None }) };
        let (mut txn, mut stored) = (self.store.begin(), Stored { offset: next, on_trial_since: None });
        if self.places().is_none_or(|places| !places.0.contains_key(&name)) {
            self.make_way_for(&mut txn, &name)?;
            stored.on_trial_since = (!insists).then_some(self.now);
        }
        let place = Place { holder: Some(id), ..Place::new(queue.id, &name, stored, memory) };
        place.put(&mut txn);
        self.state.stream.get_or_insert_default().places.0.insert(name.clone(), place);
        Ok(Reader { next, filter, progress: Some(Progress::new(name, next)) })
    }

    fn places(&self) -> Option<&Places> {
        self.state.stream.as_ref().map(|stream| &stream.places)
    }

    fn make_way_for(&mut self, txn: &mut Txn, new: &ReaderName) -> Result<(), Refusal> {
        let theirs = || self.places().into_iter().flat_map(|places| places.of_user(new.user.as_ref()));
        if theirs().count() < MOST_NAMES {
            return Ok(());
        }
        let is_in_use = |place: &Place| place.holder.is_some_and(|id| self.state.consumers.has(id));
        let unused = theirs().filter(|(_, place)| !is_in_use(place));
        let Some((_, oldest)) = unused.filter_map(|(name, it)| Some((it.stored.on_trial_since?, name.clone()))).min()
        else {
            return Err(refuse::precondition(format_args!(
                "a user has at most {MOST_NAMES} named readers on {}; remove some with `wardmq queue forget`",
                describe(self.queue)
            )));
        };
        self.forget_places(txn, |name| *name == oldest);
        Ok(())
    }

    /// Returns how many there were. A reader that is still there goes on, and is no longer remembered.
    pub(crate) fn forget_places(&mut self, txn: &mut Txn, is_meant: impl Fn(&ReaderName) -> bool) -> usize {
        let Some(stream) = &mut self.state.stream else { return 0 };
        stream.places.0.extract_if(.., |name, _| is_meant(name)).map(|(_, place)| txn.delete(&place.key)).count()
    }

    /// Each name, its place, and whether a consumer has it now.
    pub(crate) fn named_readers(&self) -> impl Iterator<Item = (&ReaderName, u64, bool)> {
        let all = self.places().into_iter().flat_map(|places| &places.0);
        all.map(|(name, it)| (name, it.stored.offset, it.holder.is_some_and(|id| self.state.consumers.has(id))))
    }

    pub(in crate::queue) fn settle_read(&mut self, txn: &mut Txn, by: &Consumer, seqs: Range<u64>, outcome: Outcome) {
        if let Some(mut reader) = by.reader.as_ref().map(|reader| reader.lock()) {
            reader.note_settled(seqs, outcome);
            self.store_place(txn, by.id, &mut reader);
        }
    }

    pub(super) fn store_place(&mut self, txn: &mut Txn, consumer: u64, reader: &mut Reader) {
        let offset = reader.place();
        let Some(progress) = reader.progress.as_mut().filter(|progress| progress.stored != offset) else { return };
        progress.stored = offset;
        let place = self.state.stream.as_mut().and_then(|stream| stream.places.0.get_mut(&progress.name));
        if let Some(place) = place.filter(|place| place.holder == Some(consumer)) {
            place.stored.offset = offset;
            place.put(txn);
        }
    }
}

//! Making logs, extents and bodies out of a replayed state.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::body::{Attachment, Home};
use crate::buffer::Buffer;
use crate::disk::Mode;
use crate::image::{BodyImage, LogImage};
use crate::ledger::Ledger;
use crate::log::{State, WorkLists};
use crate::ranges::RangeSet;
use crate::replay::{Replay, Unspilled};
use crate::segment::{Extent, Usage};
use crate::shared::Shared;
use crate::spill::Spiller;
use crate::storage::Span;
use crate::{Body, Damage, Error, Log, Run};

pub(crate) struct Revived {
    pub logs: BTreeMap<u64, Log>,
    pub bodies: HashMap<u64, Body>,
    pub lists: Arc<WorkLists>,
    pub spiller: Spiller,
}

impl Revived {
    pub(crate) fn new(shared: &Arc<Shared>, replay: &Replay) -> Self {
        let (logs, bodies, lists) = Default::default();
        let mut revived = Self { logs, bodies, lists, spiller: Spiller::new(Arc::clone(shared)) };
        let (extents, none) = (extents(shared, replay), RangeSet::default());
        for (&id, image) in &replay.image.logs {
            let delivered = replay.delivered.as_ref().map(|delivered| delivered.get(&id).unwrap_or(&none));
            let state = revived.state(shared, image, delivered, &extents);
            let log = Log::new(id, true, shared, &revived.lists, state);
            if !image.kept.is_empty() {
                log.touch(&mut log.lock());
            }
            revived.logs.insert(id, log);
        }
        revived
    }

    fn state(
        &mut self,
        shared: &Shared,
        image: &LogImage,
        delivered: Option<&RangeSet>,
        extents: &HashMap<u64, Arc<Extent>>,
    ) -> State {
        let mut state =
            State { ledger: Ledger::recover(image, delivered), bodies_listed: image.next, ..State::default() };
        let spans = image.spans.iter().filter_map(|span| {
            Some(Span {
                listed: true,
                ..Span::new(span.seqs.clone(), span.first, Arc::clone(extents.get(&span.extent)?))
            })
        });
        state.storage.spans = spans.collect();
        let new_body = |image: BodyImage| {
            let missing =
                || Home::Missing(Box::new(Damage::new(&shared.folder.snapshot(), 0, "a body is in no segment")));
            Body::new(image, extents.get(&image.id).cloned().map_or_else(missing, Home::Disk))
        };
        for (&seq, &body) in &image.bodies {
            let body = self.bodies.entry(body.id).or_insert_with(|| new_body(body));
            state.ledger.bodies.insert(seq, Attachment::new(body, true));
        }
        state
    }

    /// Brings back the records and bodies that are in the WAL alone, spilling as it goes so that memory stays small.
    pub(crate) fn load_unspilled(&self, shared: &Shared, replay: &Replay) -> Result<(), Error> {
        let (mut last, mut can_spill) = (None::<Run>, true);
        replay.each_unspilled(&shared.folder, |unspilled| {
            match unspilled {
                Unspilled::Body { id, bytes } => self.load_body(shared, id, bytes),
                Unspilled::Records { log, seqs, records, is_repeat } => {
                    let repeated = last.take().filter(|_| is_repeat).inspect(Run::mark_shared);
                    last =
                        repeated.or_else(|| Run::parse(records.into(), (seqs.end - seqs.start) as u32, &shared.meter));
                    if let Some(run) = last.clone() {
                        let state = &mut *self.logs[&log].lock();
                        state.storage.push(seqs.start, run, &shared.meter);
                        self.logs[&log].check_memory(state);
                    }
                }
            }
            // On a full disk the records stay in memory: the store must open for consumers to make room.
            let is_due = shared.meter.used() > shared.options.memory_budget || !self.lists.overfull.lock().is_empty();
            if is_due && can_spill {
                can_spill = self.spiller.free_memory(&self.lists).is_ok();
            }
            Ok(())
        })
    }

    fn load_body(&self, shared: &Shared, id: u64, bytes: &[u8]) {
        let is_wanted = |body: &&Body| body.size() == bytes.len() as u64 && matches!(body.home(), Home::Missing(_));
        if let Some(body) = self.bodies.get(&id).filter(is_wanted) {
            body.move_to(Home::Memory(Buffer::of_body(bytes.to_vec(), &shared.meter), shared.options.tuning.block));
            self.lists.bodies.lock().push((body.downgrade(), 0));
        }
    }
}

fn extents(shared: &Shared, replay: &Replay) -> HashMap<u64, Arc<Extent>> {
    let revive = |(id, end): (_, u64)| {
        // A file that cannot be opened is reported when it is read, and stops no other log.
        let size = shared.folder.open(&shared.folder.segment(id), Mode::Read).and_then(|file| file.size());
        (id, shared.segments.add(id, Usage::recovered(size.unwrap_or(0).max(end))))
    };
    let segments: HashMap<_, _> = replay.image.segments().into_iter().map(revive).collect();
    let extents = replay.image.extents.iter();
    extents.map(|(&id, image)| (id, Extent::new(id, &segments[&image.location.segment], image))).collect()
}

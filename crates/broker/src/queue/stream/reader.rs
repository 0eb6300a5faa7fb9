//! One consumer of a stream: what it asks for, and how far it has come.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;
use wardmq_access::{Actor, Resource};
use wardmq_message_store::{Mark, Run};
use wardmq_protocol::{Properties, Refusal, Value};

use super::places::ReaderName;
use super::{OFFSET_HEADER, StreamOffset};
use crate::arguments::Arguments;
use crate::message::{Envelope, with_header_key, with_key};
use crate::queue::{Outcome, Subscription};
use crate::refuse::{self, describe};

const FILTER: &str = "x-stream-filter";
const FILTER_HEADER: &str = "x-stream-filter-value";
const TRACKING: &str = "x-stream-automatic-offset-tracking";
const MOST_FILTER_VALUES: usize = 1000;
/// How the broker and common clients begin the tag of a consumer that was given none.
const MADE_UP_TAGS: [&str; 2] = ["amq.ctag-", "ctag-"];
/// The same where a digit follows: pika's and kombu's.
const NUMBERED_TAGS: [&str; 2] = ["ctag", "None"];
/// A reader whose filter lets nothing through has its place stored after so many messages.
const SKIPPED_UNSTORED: u64 = 4096;

/// What the arguments of `basic.consume` ask of a stream.
pub(crate) struct Reading {
    pub(super) from: Option<StreamOffset>,
    pub(super) filter: Option<Filter>,
    /// Under which its place is remembered, if it is.
    pub(crate) name: Option<ReaderName>,
    /// Whether it has asked for that in so many words.
    pub(super) insists: bool,
}

impl Reading {
    pub(crate) fn read(
        arguments: &Arguments<impl Resource>,
        subscription: &Subscription,
        prefetch: u16,
        actor: &Actor,
    ) -> Result<Self, Refusal> {
        let stream = describe(arguments.of);
        if subscription.no_ack {
            return Err(refuse::not_implemented(format_args!(
                "automatic acknowledgement not supported by stream {stream}"
            )));
        } else if prefetch == 0 {
            return Err(refuse::precondition(format_args!(
                "consumer prefetch count is not set for stream {stream}; a global one does not count"
            )));
        } else if subscription.window.prefetch() != 0 {
            return Err(refuse::not_implemented(format_args!("global qos not supported by stream {stream}")));
        }
        let offset =
            |value| StreamOffset::of(value).ok_or_else(|| arguments.invalid(OFFSET_HEADER, StreamOffset::EXPECTED));
        let from = arguments.table.get(OFFSET_HEADER).map(offset).transpose()?;
        let (tag, insists) = (&subscription.tag, arguments.flag(TRACKING)?);
        let is_named = !is_made_up(tag);
        if insists && !is_named {
            return Err(arguments.invalid(TRACKING, "it needs a consumer tag of your own choice, as the reader's name"));
        }
        let is_tracked = insists || (is_named && from.is_none() && arguments.table.get(TRACKING).is_none());
        let name = is_tracked.then(|| ReaderName { user: actor.subject().cloned(), tag: tag.clone() });
        Ok(Self { from, filter: Filter::read(arguments)?, name, insists })
    }

    /// For a consumer of a queue that is no stream.
    pub(crate) fn refuse_any(arguments: &Arguments<impl Resource>) -> Result<(), Refusal> {
        arguments.table.get(OFFSET_HEADER).map_or(Ok(()), |_| Err(arguments.invalid(OFFSET_HEADER, "it is no stream")))
    }
}

fn is_made_up(tag: &str) -> bool {
    let mut rests = NUMBERED_TAGS.iter().filter_map(|start| tag.strip_prefix(start));
    rests.any(|rest| rest.starts_with(|next: char| next.is_ascii_digit()))
        || MADE_UP_TAGS.iter().any(|start| tag.starts_with(start))
}

fn filter_value(value: Value) -> Option<Box<[u8]>> {
    with_key(value, |bytes| bytes.into()).filter(|_| value.as_bytes().is_some() || value.as_i64().is_some())
}

pub(super) struct Filter {
    values: HashSet<Box<[u8]>>,
    takes_unmarked: bool,
}

impl Filter {
    fn read(arguments: &Arguments<impl Resource>) -> Result<Option<Self>, Refusal> {
        let takes_unmarked = arguments.flag("x-stream-match-unfiltered")?;
        let values: Option<HashSet<Box<[u8]>>> = match arguments.table.get(FILTER) {
            None => return Ok(None),
            Some(Value::Array(values)) => values.iter().map(filter_value).collect(),
            Some(value) => filter_value(value).map(|value| HashSet::from_iter([value])),
        };
        let values = values.filter(|values| (1..=MOST_FILTER_VALUES).contains(&values.len()));
        let why = format_args!("expected a string, or an array of 1 to {MOST_FILTER_VALUES} strings");
        Ok(Some(Self { values: values.ok_or_else(|| arguments.invalid(FILTER, why))?, takes_unmarked }))
    }

    fn takes(&self, record: &[u8]) -> bool {
        let properties = Envelope::decode(record).and_then(|message| Properties::parse(message.properties).ok());
        let matches =
            properties.and_then(|it| with_header_key(&it, FILTER_HEADER, |value| self.values.contains(value)));
        matches.unwrap_or(self.takes_unmarked)
    }

    /// The stretches with the first `most` messages that it takes, and how far it has looked.
    pub(super) fn parts_of(&self, run: &Run, most: u32) -> (Vec<(Mark, Mark)>, Mark) {
        let (mut parts, mut at, mut taken) = (Vec::<(Mark, Mark)>::new(), Mark::default(), 0);
        for record in run.records() {
            if taken == most {
                break;
            }
            let from = at;
            at = run.advance(from, 1, usize::MAX);
            if self.takes(record) {
                taken += 1;
                match parts.last_mut() {
                    Some((_, to)) if *to == from => *to = at,
                    _ => parts.push((from, at)),
                }
            }
        }
        (parts, at)
    }
}

pub(crate) struct Reader {
    /// The offset of the next message to look at.
    pub(super) next: u64,
    pub(super) filter: Option<Filter>,
    pub(super) progress: Option<Progress>,
}

/// Of a reader whose place is remembered.
pub(super) struct Progress {
    pub(super) name: ReaderName,
    /// The place as it was last stored.
    pub(super) stored: u64,
    /// Where each stretch of unacknowledged messages starts, by its end.
    unacked: BTreeMap<u64, u64>,
    /// The first message that it gave back, or never saw.
    given_back: u64,
}

impl Progress {
    pub(super) fn new(name: ReaderName, stored: u64) -> Self {
        Self { name, stored, unacked: BTreeMap::new(), given_back: u64::MAX }
    }
}

impl Reader {
    /// The first message that it is not done with.
    pub(super) fn place(&self) -> u64 {
        let held = self.progress.iter().flat_map(|it| it.unacked.values().take(1).chain([&it.given_back]));
        held.copied().fold(self.next, u64::min)
    }

    pub(super) fn has_skipped_far(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| self.place() >= progress.stored.saturating_add(SKIPPED_UNSTORED))
    }

    pub(super) fn note_dealt(&mut self, seqs: Range<u64>) {
        if let Some(Progress { unacked, .. }) = &mut self.progress {
            let start = unacked.remove(&seqs.start).unwrap_or(seqs.start);
            unacked.insert(seqs.end, start);
        }
    }

    /// The messages are neighbours, and so lie in one stretch.
    pub(super) fn note_settled(&mut self, seqs: Range<u64>, outcome: Outcome) {
        let Some(Progress { unacked, given_back, .. }) = &mut self.progress else { return };
        if !outcome.is_final() {
            *given_back = seqs.start.min(*given_back);
        }
        let Some((&end, &start)) = unacked.range(seqs.end..).next() else { return };
        unacked.remove(&end);
        unacked.extend([(seqs.start, start), (end, seqs.end)].into_iter().filter(|(end, start)| start < end));
    }
}

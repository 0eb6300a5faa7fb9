//! Matching a message's headers against a binding's arguments.

use foldhash::HashMap;
use wardmq_access::Resource;
use wardmq_protocol::{Refusal, TableRef, Value};

use crate::arguments::Arguments;

/// More headers than this are indexed, or a binding would cost its arguments times the headers.
const SEARCHED_HEADERS: usize = 16;

/// A message's headers. Of a repeated name the first counts.
pub(super) enum Headers<'a> {
    Few(TableRef<'a>),
    Many(HashMap<&'a [u8], Value<'a>>),
}

impl<'a> Headers<'a> {
    pub(super) fn new(table: TableRef<'a>) -> Self {
        if table.iter().nth(SEARCHED_HEADERS).is_none() {
            return Self::Few(table);
        }
        let mut index = HashMap::default();
        table.iter().for_each(|(name, value)| _ = index.entry(name).or_insert(value));
        Self::Many(index)
    }

    fn get(&self, key: &[u8]) -> Option<Value<'a>> {
        match self {
            Self::Few(table) => table.iter().find_map(|(name, value)| (name == key).then_some(value)),
            Self::Many(index) => index.get(key).copied(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct HeaderMatch {
    needs_all: bool,
    counts_x_keys: bool,
}

const ALL: HeaderMatch = HeaderMatch { needs_all: true, counts_x_keys: false };
const ANY: HeaderMatch = HeaderMatch { needs_all: false, counts_x_keys: false };

impl HeaderMatch {
    pub(crate) fn parse(arguments: &Arguments<impl Resource>) -> Result<Self, Refusal> {
        let modes = [
            ("all", ALL),
            ("any", ANY),
            ("all-with-x", Self { counts_x_keys: true, ..ALL }),
            ("any-with-x", Self { counts_x_keys: true, ..ANY }),
        ];
        Ok(arguments.choice("x-match", &modes)?.unwrap_or(ALL))
    }

    pub(super) fn matches(self, wanted: TableRef, headers: &Headers) -> bool {
        let mut wanted =
            wanted.iter().filter(|(key, _)| !key.starts_with(b"x-") || (self.counts_x_keys && *key != b"x-match"));
        let is_met = |(key, value): (&[u8], Value)| {
            // An argument without a value asks only that the header be there.
            headers.get(key).is_some_and(|found| matches!(value, Value::Void) || value.equivalent(&found))
        };
        if self.needs_all { wanted.all(is_met) } else { wanted.any(is_met) }
    }
}

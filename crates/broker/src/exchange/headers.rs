//! Matching a message's headers against a binding's arguments.

use wardmq_access::Resource;
use wardmq_protocol::{Refusal, TableRef, Value};

use crate::arguments::Arguments;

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

    pub(crate) fn matches(self, wanted: TableRef, headers: Option<TableRef>) -> bool {
        let mut wanted =
            wanted.iter().filter(|(key, _)| !key.starts_with(b"x-") || (self.counts_x_keys && *key != b"x-match"));
        let is_met = |(key, value): (&[u8], Value)| {
            let found = headers.and_then(|headers| headers.iter().find(|(name, _)| *name == key));
            // An argument without a value asks only that the header be there.
            found.is_some_and(|(_, found)| matches!(value, Value::Void) || value.equivalent(&found))
        };
        if self.needs_all { wanted.all(is_met) } else { wanted.any(is_met) }
    }
}

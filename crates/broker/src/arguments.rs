//! Reading the `x-` arguments that the broker knows. All others are kept and ignored.

use std::fmt::Display;
use std::ops::RangeInclusive;

use wardmq_access::Resource;
use wardmq_protocol::{Refusal, Table, Value};

use crate::refuse;
use crate::refuse::describe;

/// Ten years, as in RabbitMQ.
pub(crate) const MAX_LIFETIME_MS: i64 = 315_360_000_000;

/// The arguments of one request. An invalid value is a 406 that names the argument and the resource.
pub(crate) struct Arguments<'a, R> {
    pub(crate) table: &'a Table,
    pub(crate) of: &'a R,
}

impl<'a, R: Resource> Arguments<'a, R> {
    pub(crate) fn invalid(&self, key: &str, why: impl Display) -> Refusal {
        refuse::precondition(format_args!("invalid arg '{key}' for {}: {why}", describe(self.of)))
    }

    pub(crate) fn integer(&self, key: &str, range: RangeInclusive<i64>) -> Result<Option<i64>, Refusal> {
        let Some(value) = self.table.get(key) else { return Ok(None) };
        match value.as_i64().filter(|number| range.contains(number)) {
            None => {
                Err(self.invalid(key, format_args!("expected an integer from {} to {}", range.start(), range.end())))
            }
            number => Ok(number),
        }
    }

    pub(crate) fn amount(&self, key: &str, range: RangeInclusive<i64>) -> Result<Option<u64>, Refusal> {
        Ok(self.integer(key, range)?.map(i64::unsigned_abs))
    }

    /// A string that fits where AMQP carries names.
    pub(crate) fn name(&self, key: &str) -> Result<Option<&'a str>, Refusal> {
        let Some(value) = self.table.get(key) else { return Ok(None) };
        match value.as_str().filter(|text| text.len() <= usize::from(u8::MAX)) {
            None => Err(self.invalid(key, "expected a string of at most 255 bytes")),
            text => Ok(text),
        }
    }

    pub(crate) fn header_name(&self, key: &str) -> Result<Option<&'a str>, Refusal> {
        match self.name(key)? {
            Some("") => Err(self.invalid(key, "expected the name of a header")),
            name => Ok(name),
        }
    }

    pub(crate) fn flag(&self, key: &str) -> Result<bool, Refusal> {
        match self.table.get(key) {
            None => Ok(false),
            Some(Value::Bool(on)) => Ok(on),
            Some(_) => Err(self.invalid(key, "expected true or false")),
        }
    }

    pub(crate) fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Refusal> {
        let Some(word) = self.name(key)? else { return Ok(None) };
        match choices.iter().find(|(known, _)| *known == word) {
            Some(&(_, choice)) => Ok(Some(choice)),
            None => {
                let known: Vec<&str> = choices.iter().map(|(known, _)| *known).collect();
                Err(self.invalid(key, format_args!("expected one of {}", known.join(", "))))
            }
        }
    }

    /// A declare may repeat only what the resource has, as far as `keys` go.
    pub(crate) fn match_those_of(&self, existing: &Table, keys: &[&str]) -> Result<(), Refusal> {
        let differs = |key: &&&str| match (self.table.get(key), existing.get(key)) {
            (None, None) => false,
            (Some(asked), Some(current)) => !asked.equivalent(&current),
            _ => true,
        };
        keys.iter().find(differs).map_or(Ok(()), |key| Err(refuse::inequivalent(key, self.of)))
    }
}

/// The entries whose keys `is_kept` picks.
pub(crate) fn only(table: &Table, is_kept: impl Fn(&[u8]) -> bool) -> Table {
    let mut kept = Table::default();
    table.view().iter().filter(|(key, _)| is_kept(key)).for_each(|(key, value)| kept.push(key, value));
    kept
}

/// For arguments that are stored. An earlier release took any value for `once_ignored`, so one that is invalid is
/// ignored still, with all of its kind.
pub(crate) fn read_stored<T>(
    table: &Table,
    once_ignored: &[&[&str]],
    of: &impl Resource,
    read: impl Fn(&Table) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    read(table).or_else(|refusal| {
        tracing::warn!(namespace = ?of.namespace(), name = ?of.name(), why = ?refusal.text(), "ignoring a stored argument");
        let without = |kinds: &[&[&str]]| only(table, |key| !kinds.concat().iter().any(|it| it.as_bytes() == key));
        let mut fewer = once_ignored.chunks(1).chain([once_ignored]).map(without);
        fewer.find_map(|table| read(&table).ok()).ok_or(refusal)
    })
}

/// The `x-priority` among a consumer's arguments.
pub fn consumer_priority(arguments: &Table, queue: &impl Resource) -> Result<i64, Refusal> {
    Ok(Arguments { table: arguments, of: queue }.integer("x-priority", i64::MIN..=i64::MAX)?.unwrap_or(0))
}

//! Searching the log.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::{Error, Record, files, kept_changes};

/// Which records to find. All that is set must match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// One of [`names`](crate::names).
    pub event: Option<String>,
    /// The actor's name.
    pub actor: Option<String>,
    /// The namespace.
    pub namespace: Option<String>,
    /// The target's name.
    pub target: Option<String>,
    /// Words that must all be somewhere in the record's values, in any letter case. `actor:NAME` must be its actor.
    pub text: Option<String>,
    /// At this time or later.
    pub since: Option<SystemTime>,
    /// Before this time.
    pub until: Option<SystemTime>,
    /// With a higher `seq` than this.
    pub after: Option<u64>,
    /// With a lower `seq` than this.
    pub before: Option<u64>,
}

impl Filter {
    fn matches(&self, record: &Record) -> bool {
        let event = &record.event;
        let same = |wanted: &Option<String>, found: &Option<String>| wanted.is_none() || wanted == found;
        let time = || humantime::parse_rfc3339(&record.time).ok();
        self.event.as_ref().is_none_or(|wanted| *wanted == event.event)
            && same(&self.actor, &event.actor)
            && same(&self.namespace, &event.namespace)
            && same(&self.target, &event.target)
            && self.after.is_none_or(|after| record.seq > after)
            && self.before.is_none_or(|before| record.seq < before)
            && self.since.is_none_or(|since| time().is_some_and(|time| time >= since))
            && self.until.is_none_or(|until| time().is_some_and(|time| time < until))
            && self.text.as_ref().is_none_or(|text| {
                let has = |value: &serde_json::Value, word: &str| match word.strip_prefix("actor:") {
                    Some(name) => event.actor.as_ref().is_some_and(|actor| actor.to_lowercase() == name),
                    None => mentions(value, word),
                };
                serde_json::to_value(event)
                    .is_ok_and(|value| text.to_lowercase().split_whitespace().all(|word| has(&value, word)))
            })
    }
}

fn mentions(value: &serde_json::Value, text: &str) -> bool {
    use serde_json::Value;
    match value {
        Value::String(found) => found.to_lowercase().contains(text),
        Value::Array(items) => items.iter().any(|item| mentions(item, text)),
        Value::Object(members) => members.values().any(|member| mentions(member, text)),
        Value::Number(number) => number.to_string().contains(text),
        Value::Bool(_) | Value::Null => false,
    }
}

/// Reads a log, while it is being written or not. Its methods block, and pass over lines that are not records;
/// [`verify`](Self::verify) reports those.
#[derive(Clone, Debug)]
pub struct Reader {
    pub(crate) dir: PathBuf,
}

impl Reader {
    /// The log in `dir`.
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.into() }
    }

    /// The newest `limit` records that match, oldest first.
    pub fn search(&self, filter: &Filter, limit: usize) -> Result<Vec<Record>, Error> {
        let mut found = VecDeque::new();
        for path in self.files_for(filter)?.iter().rev() {
            let room = limit - found.len();
            if room == 0 {
                break;
            }
            let mut newest = VecDeque::new();
            files::each_line(path, matching(filter, keep_newest(&mut newest, room)))?;
            newest.append(&mut found);
            found = newest;
        }
        if found.len() < limit {
            // Last, so that it has the changes of any file that was rotated away meanwhile.
            let filter = Filter { before: found.front().map(|oldest| oldest.seq).or(filter.before), ..filter.clone() };
            found = self.search_kept(&filter, limit - found.len())?.into_iter().chain(found).collect();
        }
        Ok(found.into())
    }

    fn search_kept(&self, filter: &Filter, limit: usize) -> Result<VecDeque<Record>, Error> {
        let mut found = VecDeque::new();
        // Following the log asks every second, and must not read old changes each time.
        let oldest = files::list(&self.dir)?.first().map(|(first, _)| *first);
        let is_past_them = filter.after.zip(oldest).is_some_and(|(after, oldest)| after >= oldest);
        if !is_past_them && let Some((path, file)) = kept_changes::open_newest(&self.dir)? {
            files::each_line_of(&path, file, matching(filter, keep_newest(&mut found, limit)))?;
        }
        Ok(found)
    }

    /// Calls `visit` with every record of the chain that matches, oldest first.
    pub(crate) fn scan(&self, filter: &Filter, mut visit: impl FnMut(Record)) -> Result<(), Error> {
        self.files_for(filter)?
            .iter()
            .try_for_each(|path| files::each_line(path, matching(filter, &mut visit)).map(drop))
    }

    fn files_for(&self, filter: &Filter) -> Result<Vec<PathBuf>, Error> {
        let files = files::list(&self.dir)?;
        let start = files.iter().rposition(|(first, _)| filter.after.is_some_and(|after| *first <= after)).unwrap_or(0);
        let in_range =
            files.into_iter().skip(start).filter(|(first, _)| filter.before.is_none_or(|before| *first < before));
        Ok(in_range.map(|(_, path)| path).collect())
    }
}

fn matching(filter: &Filter, mut visit: impl FnMut(Record)) -> impl FnMut(&[u8]) {
    move |line| match serde_json::from_slice(line) {
        Ok(record) if filter.matches(&record) => visit(record),
        _ => {}
    }
}

fn keep_newest(newest: &mut VecDeque<Record>, room: usize) -> impl FnMut(Record) {
    move |record| {
        if newest.len() == room {
            newest.pop_front();
        }
        newest.push_back(record);
    }
}

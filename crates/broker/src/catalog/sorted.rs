//! The catalog's entries, by kind and in the order in which they were made.

use std::collections::BTreeMap;

use super::upgrade::{ONE_AUTHOR_FORMAT, rename_fields};
use super::{CLOCK_KEY, FORMAT, FORMAT_KEY};
use crate::clock::Reading;
use crate::error::Error;

pub(crate) type Entries = BTreeMap<u64, Vec<u8>>;

#[derive(Default)]
pub(crate) struct Sorted {
    pub(crate) clock: Reading,
    pub(crate) has_single_authors: bool,
    pub(crate) remembered: Entries,
    pub(crate) queues: Entries,
    pub(crate) exchanges: Entries,
    pub(crate) bindings: Entries,
    pub(crate) policies: Entries,
    pub(crate) parameters: Entries,
    pub(crate) globals: BTreeMap<String, String>,
    pub(crate) parked: Entries,
    pub(crate) side_logs: Entries,
    /// By the id of their stream, each with its reader's name.
    pub(crate) places: BTreeMap<u64, Vec<(String, Vec<u8>)>>,
    pub(crate) intents: BTreeMap<String, Vec<u8>>,
}

impl Sorted {
    pub(crate) fn last_id(&self) -> u64 {
        let kinds = [&self.queues, &self.exchanges, &self.bindings, &self.policies, &self.remembered, &self.parameters];
        kinds.iter().filter_map(|entries| entries.keys().next_back().copied()).max().unwrap_or(0)
    }
}

pub(crate) fn sort(mut catalog: BTreeMap<Vec<u8>, Vec<u8>>) -> Result<Sorted, Error> {
    let format = catalog.remove(FORMAT_KEY.as_bytes()).unwrap_or_else(|| FORMAT.into());
    let has_single_authors = format == ONE_AUTHOR_FORMAT.as_bytes();
    if !has_single_authors && format != FORMAT.as_bytes() {
        return Err(Error::NewerFormat { found: String::from_utf8_lossy(&format).into() });
    }
    let mut sorted = Sorted { has_single_authors, ..Sorted::default() };
    if let Some(value) = catalog.remove(CLOCK_KEY.as_bytes()) {
        sorted.clock = serde_json::from_slice(&value)
            .map_err(|why| Error::Catalog { key: CLOCK_KEY.into(), why: why.to_string() })?;
    }
    for (key, value) in catalog {
        let key = String::from_utf8_lossy(&key);
        let unknown = || Error::Catalog { key: key.to_string(), why: "this version knows no such entry".into() };
        let (kind, name) = key.split_once('/').ok_or_else(unknown)?;
        let entries = match kind {
            "queue" => &mut sorted.queues,
            "exchange" => &mut sorted.exchanges,
            "binding" => &mut sorted.bindings,
            "policy" => &mut sorted.policies,
            "remembered" => &mut sorted.remembered,
            "parameter" => &mut sorted.parameters,
            "global" => {
                sorted.globals.insert(name.into(), serde_json::from_slice(&value).map_err(|_| unknown())?);
                continue;
            }
            "parked" => &mut sorted.parked,
            "side" => &mut sorted.side_logs,
            "place" => {
                let (stream, reader) = name.split_once('/').ok_or_else(unknown)?;
                let stream = u64::from_str_radix(stream, 16).map_err(|_| unknown())?;
                sorted.places.entry(stream).or_default().push((reader.into(), value));
                continue;
            }
            "intent" => {
                sorted.intents.insert(name.into(), value);
                continue;
            }
            _ => return Err(unknown()),
        };
        entries.insert(u64::from_str_radix(name, 16).map_err(|_| unknown())?, value);
    }
    if has_single_authors {
        let Sorted { queues, exchanges, bindings, policies, .. } = &mut sorted;
        [queues, exchanges, bindings, policies].into_iter().for_each(rename_fields);
    }
    Ok(sorted)
}

//! Records as the entries of a key-value store, so that a change of one scope writes little.
//!
//! Each record is JSON under its key. That of a user, a group or an outside user has only the first page of its
//! scopes, and each later page is an entry `scope-page/KEY/NUMBER`. A record that has all of its scopes is read too, and
//! is split at its next change. A build that knows no pages takes one for an unknown kind of record, and refuses to load.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wardmq_access::Scope;

use crate::scopes::{Page, pages_without};
use crate::{Change, Error, Record};

const PAGE_PREFIX: &str = "scope-page/";

/// A key, and its value unless it is to be removed.
pub(crate) type Entry = (String, Option<Vec<u8>>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Stored {
    ScopePage { holder: String, number: u64, scopes: Arc<Vec<Scope>> },
}

/// Translates for one store, and knows which pages that holds. All its entries must be read before any is written.
#[derive(Default)]
pub struct Entries {
    /// By the key of their holder. An empty page stands for one that a failed write may have left in any state.
    pages: HashMap<String, Vec<Page>>,
}

impl Entries {
    /// The record in an entry. A page is kept for [`complete`](Self::complete).
    pub fn read(&mut self, key: &[u8], json: &[u8]) -> serde_json::Result<Option<Record>> {
        if !key.starts_with(PAGE_PREFIX.as_bytes()) {
            return serde_json::from_slice(json).map(Some);
        }
        let Stored::ScopePage { holder, number, scopes } = serde_json::from_slice(json)?;
        self.pages.entry(holder).or_default().push(Page { number, scopes });
        Ok(None)
    }

    /// Gives all the records that were read their later pages.
    pub fn complete(&mut self, mut records: Vec<Record>) -> Result<Vec<Record>, Error> {
        let mut unclaimed = std::mem::take(&mut self.pages);
        let misfit = |holder: &str| Error::Backend(format!("the stored scopes of {holder:?} do not fit together"));
        for record in &mut records {
            let Some((holder, mut pages)) = unclaimed.remove_entry(&record.key()) else { continue };
            pages.sort_by_key(|page| page.number);
            if !record.scopes_mut().is_some_and(|scopes| pages.iter().all(|page| scopes.add_page(page))) {
                return Err(misfit(&holder));
            }
            self.pages.insert(holder, pages);
        }
        unclaimed.keys().next().map_or(Ok(records), |holder| Err(misfit(holder)))
    }

    /// Hands `write` the entries that make these changes, to be written as one batch.
    pub fn write(
        &mut self,
        changes: &[Change],
        write: impl FnOnce(Vec<Entry>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut entries, mut outcomes) = (Vec::new(), Vec::new());
        for Change { key, record } in changes {
            let (record, pages) = record.as_ref().map(split).unzip();
            entries.push((key.clone(), record.as_ref().map(encode).transpose()?));
            let (old, new) = (self.pages.get(key).map_or(&[][..], Vec::as_slice), pages.unwrap_or_default());
            let page_key = |page: &Page| format!("{PAGE_PREFIX}{key}/{}", page.number);
            for page in pages_without(new, old) {
                let stored =
                    Stored::ScopePage { holder: key.clone(), number: page.number, scopes: page.scopes.clone() };
                entries.push((page_key(page), Some(encode(&stored)?)));
            }
            let is_gone = |page: &&Page| new.binary_search_by_key(&page.number, |page| page.number).is_err();
            entries.extend(pages_without(old, new).filter(is_gone).map(|page| (page_key(page), None)));
            if !(old.is_empty() && new.is_empty()) {
                outcomes.push((key, new));
            }
        }
        let outcome = write(entries);
        for (key, new) in outcomes {
            let old = self.pages.remove(key).unwrap_or_default();
            let now = if outcome.is_ok() { new.to_vec() } else { in_doubt(&old, new) };
            self.pages.extend((!now.is_empty()).then(|| (key.clone(), now)));
        }
        outcome
    }
}

/// The record with its first page of scopes, and the later pages.
fn split(record: &Record) -> (Record, &[Page]) {
    let mut head = record.clone();
    match record.holder().map(|(_, scopes)| scopes.split()) {
        Some((first, later @ [_, ..])) => {
            if let Some(scopes) = head.scopes_mut() {
                *scopes = first;
            }
            (head, later)
        }
        _ => (head, &[]),
    }
}

/// A batch that failed may have been stored all the same, so the next one writes or removes each page that it touched.
fn in_doubt(old: &[Page], new: &[Page]) -> Vec<Page> {
    let touched = pages_without(old, new).chain(pages_without(new, old));
    let touched = touched.map(|page| Page { number: page.number, scopes: Arc::default() });
    let mut pages: Vec<_> = touched.chain(old.iter().cloned()).collect();
    pages.sort_by_key(|page| page.number);
    pages.dedup_by_key(|page| page.number);
    pages
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(value).map_err(|error| Error::Invalid(error.to_string()))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::{Outsider, Scopes};

    const KEY: &str = "outsider/corp/bob";

    #[derive(Default)]
    struct Store {
        entries: Entries,
        map: BTreeMap<String, Vec<u8>>,
    }

    impl Store {
        /// Returns how many bytes were written. They are stored even if it `fails`.
        fn put(&mut self, scopes: Option<&Scopes>, fails: bool) -> usize {
            let mut bytes = 0;
            let outcome = self.entries.write(&[Change { key: KEY.into(), record: scopes.map(bob) }], |entries| {
                for (key, value) in entries {
                    bytes += key.len() + value.as_ref().map_or(0, Vec::len);
                    _ = if let Some(value) = value { self.map.insert(key, value) } else { self.map.remove(&key) };
                }
                if fails { Err(Error::Busy) } else { Ok(()) }
            });
            assert_eq!(outcome.is_err(), fails);
            bytes
        }

        fn load(&mut self) -> Result<Vec<Record>, Error> {
            self.entries = Entries::default();
            let records = self.map.iter().filter_map(|(key, json)| self.entries.read(key.as_bytes(), json).unwrap());
            let records = records.collect();
            self.entries.complete(records)
        }
    }

    fn bob(scopes: &Scopes) -> Record {
        Outsider { name: "corp/bob".into(), scopes: scopes.clone() }.into()
    }

    fn scope(number: usize) -> Scope {
        format!("deny queues:get on q{number}").parse().unwrap()
    }

    #[test]
    fn a_whole_record_is_split_once_and_then_a_change_writes_a_few_pages() {
        let (mut store, mut scopes) = (Store::default(), (0..5000).map(scope).collect::<Scopes>());
        store.map.insert(KEY.into(), encode(&bob(&scopes)).unwrap());
        assert_eq!(store.load().unwrap(), [bob(&scopes)]);
        store.put(Some(&scopes), false);
        scopes = store.load().unwrap()[0].holder().unwrap().1.clone();
        for number in (0..5000).step_by(7).chain(1000..1300) {
            assert!(scopes.remove(&scope(number)) || scopes.push(scope(number)));
            assert!(store.put(Some(&scopes), false) < 8000);
        }
        assert_eq!(store.load().unwrap(), [bob(&scopes)]);

        scopes.retain(|held| held.to_string().ends_with("00"));
        store.put(Some(&scopes), false);
        assert_eq!(store.map.len(), 1, "thin pages are joined");
    }

    #[test]
    fn a_batch_that_failed_but_was_stored_is_undone_by_the_next() {
        let (mut store, scopes) = (Store::default(), (0..300).map(scope).collect::<Scopes>());
        store.put(Some(&scopes), false);
        let mut refused = scopes.clone();
        refused.extend((300..500).map(scope));
        (60..140).for_each(|number| assert!(refused.remove(&scope(number))));
        store.put(Some(&refused), true);
        store.put(Some(&scopes), false);
        assert_eq!(store.load().unwrap(), [bob(&scopes)]);
        store.put(None, false);
        assert!(store.map.is_empty());
    }

    #[test]
    fn pages_are_never_passed_over() {
        let mut store = Store::default();
        store.put(Some(&(0..100).map(scope).collect()), false);
        let page = &store.map["scope-page/outsider/corp/bob/1"];
        assert!(serde_json::from_slice::<Record>(page).is_err(), "a build without pages must refuse it");

        store.map.insert(KEY.into(), encode(&bob(&Scopes::from_iter([scope(99)]))).unwrap());
        assert!(store.load().unwrap_err().to_string().contains("do not fit"), "a scope is there twice");
        store.map.remove(KEY);
        assert!(store.load().unwrap_err().to_string().contains("do not fit"), "the holder is missing");
    }
}

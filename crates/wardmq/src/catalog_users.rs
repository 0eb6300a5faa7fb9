//! A cluster keeps its users in the message store's catalog, so that one log orders every change.

use std::collections::BTreeMap;
use std::path::Path;

use wardmq_message_store::{Options, Recovered, Store};
use wardmq_user_store::{Change, Entries, Error, Record, Snapshot, UserStore};

/// What stands before a record's key. The broker never sees these entries.
const PREFIX: &[u8] = b"user-store/";

type Catalog = BTreeMap<Vec<u8>, Vec<u8>>;

pub(crate) struct CatalogUsers {
    /// `None` for a catalog that is only read.
    store: Option<Store>,
    /// The entries at opening, until they are loaded.
    catalog: Catalog,
    entries: Entries,
}

impl CatalogUsers {
    /// Takes the users' entries out of `recovered`.
    pub(crate) fn take(store: &Store, recovered: &mut Recovered) -> Self {
        let catalog = recovered.catalog.extract_if(.., |key, _| key.starts_with(PREFIX)).collect();
        Self { store: Some(store.clone()), catalog, entries: Entries::default() }
    }
}

impl UserStore for CatalogUsers {
    fn load(&mut self) -> Result<Vec<Record>, Error> {
        // The parser's own words could quote a hash.
        let unreadable = |_| Error::Backend("a record cannot be read; a newer version may have written it".into());
        let mut records = Vec::new();
        for (key, json) in std::mem::take(&mut self.catalog) {
            records.extend(self.entries.read(&key[PREFIX.len()..], &json).map_err(unreadable)?);
        }
        self.entries.complete(records)
    }

    fn apply(&mut self, changes: &[Change]) -> Result<(), Error> {
        let failed = |error: &dyn ToString| Error::Backend(error.to_string());
        let store = self.store.as_ref().ok_or_else(|| failed(&"it is only read"))?;
        self.entries.write(changes, |entries| {
            let mut txn = store.begin();
            for (key, value) in entries {
                let key = [PREFIX, key.as_bytes()].concat();
                match value {
                    Some(json) => txn.put(&key, &json),
                    None => txn.delete(&key),
                }
            }
            store.wait_blocking(txn.commit()).map_err(|error| failed(&error))
        })
    }
}

/// The users in a member's catalog.
pub(crate) fn snapshot_of(catalog: &Catalog) -> Result<Snapshot, Error> {
    let entries = catalog.iter().filter(|(key, _)| key.starts_with(PREFIX));
    Snapshot::of(&mut CatalogUsers {
        store: None,
        catalog: entries.map(|(key, json)| (key.clone(), json.clone())).collect(),
        entries: Entries::default(),
    })
}

/// Opens a store that stands alone. If it came from a cluster, its users have moved to a user store, and are removed.
pub(crate) fn open_standalone(dir: &Path, options: Options) -> anyhow::Result<(Store, Recovered)> {
    let (store, mut recovered) = Store::open(dir, options)?;
    let left_over = CatalogUsers::take(&store, &mut recovered).catalog;
    if !left_over.is_empty() {
        let mut txn = store.begin();
        left_over.keys().for_each(|key| txn.delete(key));
        store.wait_blocking(txn.commit())?;
    }
    Ok((store, recovered))
}

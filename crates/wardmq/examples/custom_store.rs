//! A `wardmq` with one more user store, which keeps all records in one JSON file:
//!
//! ```toml
//! [user_store]
//! backend = "json"
//! options = { file = "users.json" }
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use serde::Deserialize;
use wardmq::user_store::{Change, Error, Record, UserStore};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// In the data folder.
    file: PathBuf,
}

struct JsonStore {
    path: PathBuf,
}

impl JsonStore {
    fn read(&self) -> io::Result<BTreeMap<String, Record>> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeMap::new()),
            bytes => Ok(serde_json::from_slice(&bytes?)?),
        }
    }

    fn change(&self, changes: &[Change]) -> io::Result<()> {
        let mut records = self.read()?;
        for change in changes {
            match &change.record {
                Some(record) => records.insert(change.key.clone(), record.clone()),
                None => records.remove(&change.key),
            };
        }
        let temporary = self.path.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
        file.write_all(&serde_json::to_vec(&records)?)?;
        file.sync_all()?;
        fs::rename(temporary, &self.path)?;
        self.path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }

    fn failure(&self, cause: io::Error) -> Error {
        Error::Io { path: self.path.clone(), cause }
    }
}

impl UserStore for JsonStore {
    fn load(&mut self) -> Result<Vec<Record>, Error> {
        Ok(self.read().map_err(|cause| self.failure(cause))?.into_values().collect())
    }

    fn apply(&mut self, changes: &[Change]) -> Result<(), Error> {
        self.change(changes).map_err(|cause| self.failure(cause))
    }
}

fn main() -> std::process::ExitCode {
    let open =
        |options: &wardmq::Options| Ok(JsonStore { path: options.data_dir().join(options.parse::<Settings>()?.file) });
    wardmq::Builder::new().user_store("json", open).run()
}

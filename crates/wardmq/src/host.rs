//! What the administration service may ask of this process.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::{Value, json};
use wardmq_admin::Host;
use wardmq_audit::Audit;

use crate::logging::Logging;
use crate::storage::Stores;

pub(crate) struct AdminHost {
    stores: Stores,
    audit: Audit,
    /// Set by `serve`. An offline command has no log.
    logging: Arc<OnceLock<Logging>>,
    /// Each archive holds a copy of the topology in memory, so there is one at a time.
    archiving: Mutex<()>,
}

impl AdminHost {
    pub(crate) fn new(stores: Stores, audit: Audit, logging: Arc<OnceLock<Logging>>) -> Self {
        Self { stores, audit, logging, archiving: Mutex::default() }
    }
}

impl Host for AdminHost {
    fn back_up(&self, to: &Path, release: &mut dyn FnMut()) -> Result<Value, String> {
        self.stores
            .back_up(&self.audit, to, release)
            .map(|findings| json!(findings))
            .map_err(|error| format!("{error:#}"))
    }

    fn write_archive(&self, out: &mut dyn Write, release: &mut dyn FnMut()) -> Result<(), String> {
        let _turn = self.archiving.try_lock().ok_or("another archive is being sent; try again when that is done")?;
        self.stores.write_archive(&self.audit, out, release).map_err(|error| format!("{error:#}"))
    }

    fn log_levels(&self) -> Option<String> {
        Some(self.logging.get()?.levels()?.to_string())
    }

    fn set_log_levels(&self, levels: &str) -> Result<(), String> {
        let levels = levels.parse()?;
        self.logging.get().inspect(|logging| logging.set_levels(&levels));
        Ok(())
    }
}

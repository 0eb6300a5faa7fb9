//! A MAC controller: scopes as usual, but users whom another system lists in a file can do nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, thread};

use arc_swap::ArcSwapOption;
use serde::Deserialize;
use wardmq::access::{ControllerError, MacController, Request, Revision, Scopes, Verdict};
use wardmq::{BoxError, Options};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// One user name to a line. Replace it by renaming, so that it is never read half written.
    file: PathBuf,
}

pub(crate) struct Quarantine {
    file: PathBuf,
    /// Decisions are made under the broker's locks, so they read memory and never the file. `None` while the file
    /// cannot be read.
    names: Arc<ArcSwapOption<BTreeSet<String>>>,
}

impl Quarantine {
    pub(crate) fn new(options: &Options<'_>) -> Result<Self, BoxError> {
        let file = options.path(options.parse::<Settings>()?.file);
        let names = read(&file).map_err(|error| format!("cannot read {file:?}: {error}"))?;
        Ok(Self { file, names: Arc::new(ArcSwapOption::from_pointee(names)) })
    }
}

impl MacController for Quarantine {
    fn decide(&self, request: &Request<'_>) -> Result<Verdict, ControllerError> {
        let names = self.names.load_full().ok_or("the quarantine list cannot be read")?;
        if names.contains(request.actor.name()) {
            return Ok(Verdict::deny("the user is in quarantine"));
        }
        Scopes.decide(request)
    }

    fn attach(&self, revision: Revision) {
        let (file, names) = (self.file.clone(), Arc::downgrade(&self.names));
        thread::spawn(move || {
            while let Some(names) = names.upgrade() {
                let latest = read(&file).ok().map(Arc::new);
                if names.swap(latest.clone()) != latest {
                    // Without this, permits that were given earlier would stay in use.
                    revision.advance();
                }
                thread::sleep(POLL_INTERVAL);
            }
        });
    }
}

fn read(file: &Path) -> io::Result<BTreeSet<String>> {
    Ok(fs::read_to_string(file)?.trim_start_matches('\u{feff}').lines().map(|line| line.trim().to_owned()).collect())
}

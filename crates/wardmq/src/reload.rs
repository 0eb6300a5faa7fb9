//! Reading files again, on SIGHUP.

use serde_json::json;
use wardmq_access::Actor;
use wardmq_audit::Event;
use wardmq_transport::Tls;

use crate::config::Config;
use crate::engine::Engine;
use crate::logging::Logging;

/// The outcome of a reload is logged with the starts and stops.
const LOG_PART: &str = "wardmq::serve";

/// Reads the configuration file, if there is one, and takes the log's level from it.
pub(crate) fn configuration(running: &Config, logging: &Logging) -> anyhow::Result<Option<Config>> {
    let config = running.file.path().map(|path| Config::load(Some(path), None)).transpose()?;
    Ok(config.inspect(|config| logging.set_levels(&config.log.level)))
}

/// Puts the modes of `config` in force. Its other keys need a restart.
pub(crate) async fn modes(engine: &Engine, config: &Config) {
    let (before, after) = (engine.access.modes(), config.access.modes());
    if before != after {
        engine.access.set_modes(after);
        config.mode_warning().inspect(|warning| tracing::warn!("{warning}"));
        let event =
            Event::change(&Actor::root(), "modes.reload").with_details(json!({ "before": before, "after": after }));
        if let Err(error) = engine.audit.commit(event).await {
            tracing::error!(%error, "the modes are in force, but are not in the audit log yet");
        }
    }
}

/// Reloads the certificates, and logs what has failed.
pub(crate) fn finish(outcomes: impl IntoIterator<Item = (&'static str, anyhow::Result<()>)>, certificates: &[Tls]) {
    let outcomes =
        outcomes.into_iter().chain(certificates.iter().map(|tls| ("a certificate", tls.reload().map_err(Into::into))));
    let mut failures = 0;
    for (what, error) in outcomes.filter_map(|(what, outcome)| Some((what, outcome.err()?))) {
        tracing::error!(target: LOG_PART, "cannot reload {what}, so the one in use stays: {error:#}");
        failures += 1;
    }
    tracing::info!(target: LOG_PART, failures, "reload finished");
}

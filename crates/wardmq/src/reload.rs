//! Reading the configuration file again, on SIGHUP.

use serde_json::json;
use wardmq_access::Actor;
use wardmq_audit::Event;

use crate::config::Config;
use crate::logging::Logging;
use crate::services::Services;

/// Takes the log's level and the modes from the configuration file. Other keys need a restart.
pub(crate) async fn settings(services: &Services, running: &Config, logging: &Logging) -> anyhow::Result<()> {
    let Some(path) = running.file.path() else { return Ok(()) };
    let config = Config::load(Some(path), None)?;
    logging.set_levels(&config.log.level);
    let (before, after) = (services.access.modes(), config.access.modes());
    if before != after {
        services.access.set_modes(after);
        config.mode_warning().inspect(|warning| tracing::warn!("{warning}"));
        let event =
            Event::change(&Actor::root(), "modes.reload").with_details(json!({ "before": before, "after": after }));
        if let Err(error) = services.audit.commit(event).await {
            tracing::error!(%error, "the modes are in force, but are not in the audit log yet");
        }
    }
    Ok(())
}

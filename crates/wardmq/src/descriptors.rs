//! Sharing out the limit on open files, so that sockets never take the descriptors that the stores need.

use anyhow::ensure;
use rustix::process::{Resource, getrlimit};
use wardmq_transport::ConnectionLimit;

use crate::config::Protocol;
use crate::listeners::Plan;

/// With a lower limit on open files, the process does not start.
const MIN_OPEN_FILES: usize = 256;
/// The bounds of the share for files and the control socket, which is otherwise an eighth.
const MIN_RESERVE: usize = 128;
const MAX_RESERVE: usize = 512;
/// No HTTP listener has a use for more.
const MAX_HTTP_CLIENTS: usize = 1024;
/// A client that is logging in has its socket, and a login module may open another for it.
const PER_LOGIN: usize = 2;

/// Gives each listener its share, and returns the limit that the rest allows, at `per_connection` descriptors each.
pub(crate) fn share_out(
    plans: &mut [Plan],
    max_logging_in: usize,
    per_connection: usize,
) -> anyhow::Result<ConnectionLimit> {
    let open_files = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    ensure!(
        open_files >= MIN_OPEN_FILES,
        "the limit on open files is {open_files}; raise it to at least {MIN_OPEN_FILES} (ulimit -Hn, LimitNOFILE)"
    );
    let share = (open_files / 4 / PER_LOGIN / plans.len().max(1)).max(1);
    let mut left = open_files - (open_files / 8).clamp(MIN_RESERVE, MAX_RESERVE);
    for plan in plans {
        let wanted = if plan.protocol == Protocol::Amqp { max_logging_in } else { MAX_HTTP_CLIENTS };
        plan.settings.max_clients = share.min(wanted);
        left = left.saturating_sub(PER_LOGIN * plan.settings.max_clients);
    }
    let max_connections = left / per_connection;
    tracing::info!(open_files, max_connections, "the limit on open files sets that on connections");
    Ok(ConnectionLimit::new(max_connections))
}

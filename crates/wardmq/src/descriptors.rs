//! Sharing out the limit on open files, so that sockets never take the descriptors that the stores need.

use anyhow::ensure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wardmq_sasl::Chains;
use wardmq_transport::{ConnectionLimit, ListenerSettings};

/// With a lower limit on open files, the process does not start.
const MIN_OPEN_FILES: usize = 256;
/// The bounds of the share for files and the control socket, which is otherwise an eighth.
const MIN_RESERVE: usize = 128;
const MAX_RESERVE: usize = 512;
/// A client that is logging in has its socket, and a login module may open one more for it.
const PER_LOGIN: usize = 2;
/// Where the system sets no hard limit, it still refuses an unlimited soft one.
const LIMIT_IF_UNLIMITED: u64 = 65_536;
const PREALLOCATED: u64 = 16_384;

/// Each connection takes a descriptor, and the usual soft limit is 1,024.
pub(crate) fn raise_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(LIMIT_IF_UNLIMITED);
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        tracing::warn!(%error, limit = current, "cannot raise the limit on open files");
    }
    // Each time that Linux doubles a threaded process's table of descriptors, it stalls for tens of milliseconds.
    // Using a high number once gets that over with, before a crowd of clients has to wait for it.
    _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), wanted.min(PREALLOCATED) as i32 - 1);
}

/// The descriptors that a kind of process needs.
#[derive(Clone, Copy)]
pub(crate) struct Needs {
    per_connection: usize,
    besides: usize,
}

impl Needs {
    pub(crate) const STANDALONE: Self = Self { per_connection: 1, besides: 0 };
    pub(crate) const PROXY: Self = Self { per_connection: 2, besides: 0 };
    pub(crate) const MEMBER: Self = Self { per_connection: 2, besides: wardmq_cluster::DESCRIPTORS };
}

/// The connections that login modules may keep to their servers, besides those of logins in progress.
pub(crate) fn kept_by_modules(chains: &Chains) -> usize {
    let servers = |table: &toml::Table| match table.get("module").and_then(toml::Value::as_str) {
        Some("ldap" | "http") => table.get("url").and_then(toml::Value::as_array).map_or(1, Vec::len),
        _ => 0,
    };
    chains.values().flatten().map(servers).sum::<usize>() * wardmq_login_modules::MAX_KEPT_CONNECTIONS
}

/// Lowers each listener's `max_clients` to its share, and returns the limit on connections that the rest allows.
pub(crate) fn share_out(
    listeners: Vec<&mut ListenerSettings>,
    Needs { per_connection, besides }: Needs,
    kept_by_modules: usize,
) -> anyhow::Result<ConnectionLimit> {
    let open_files = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    let besides = besides + kept_by_modules;
    let least = MIN_OPEN_FILES + 2 * besides;
    ensure!(
        open_files >= least,
        "the limit on open files is {open_files}; raise it to at least {least} (ulimit -Hn, LimitNOFILE)"
    );
    let share = (open_files / 4 / PER_LOGIN / listeners.len().max(1)).max(1);
    let mut left = open_files - besides - (open_files / 8).clamp(MIN_RESERVE, MAX_RESERVE);
    for listener in listeners {
        listener.max_clients = share.min(listener.max_clients);
        left = left.saturating_sub(PER_LOGIN * listener.max_clients);
    }
    let max_connections = left / per_connection;
    tracing::info!(open_files, max_connections, "the limit on open files sets that on connections");
    Ok(ConnectionLimit::new(max_connections))
}

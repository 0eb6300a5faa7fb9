//! What a node is told about its cluster, and the timers that all nodes share.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use wardmq_message_store::Options;

use crate::Secret;

/// The most members of a cluster. Each further one takes as much of the leader's network again.
pub const MAX_MEMBERS: usize = 7;
const MAX_NAME_BYTES: usize = 64;

pub(crate) const HEARTBEAT: Duration = Duration::from_millis(50);
/// A follower stands for election after the longer of these and a time between them.
pub(crate) const ELECTION: [Duration; 2] = [Duration::from_millis(300), Duration::from_millis(600)];
/// How long the leader may send to clients after it has sent what a majority then answered.
pub(crate) const LEASE: Duration = Duration::from_millis(500);
/// A node that says nothing for this long, when it should, is taken to be gone.
pub(crate) const SILENCE: Duration = Duration::from_secs(3);
/// A write that takes this long counts as a stalled disk.
pub(crate) const STALL: Duration = Duration::from_secs(5);

/// One node's part in a cluster.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Its name, which is among `members`.
    pub name: String,
    /// Where it listens for the others.
    pub bind: SocketAddr,
    /// `HOST:PORT` by name. These found the cluster. Later they only say where to find a member.
    pub members: BTreeMap<String, String>,
    /// What all members share.
    pub secret: Secret,
    /// The folder of the message store.
    pub store_dir: PathBuf,
    /// For the message store.
    pub store_options: Options,
    /// Whether the data folder holds what a standalone broker has stored.
    pub has_standalone_data: bool,
}

/// Checks a member's name. An error is a reason.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    if is_plain && name.len() <= MAX_NAME_BYTES && name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        return Ok(());
    }
    Err(format!(
        "{name:?} is no name for a member: use up to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`, and begin with a letter or digit"
    ))
}

/// Checks the form of a member's address, without looking it up. An error is a reason.
pub fn check_address(address: &str) -> Result<(), String> {
    let is_host = |host: &str| rustls::pki_types::DnsName::try_from(host).is_ok();
    let is_port = |port: &str| port.parse().is_ok_and(|port: u16| port != 0);
    match address.parse::<SocketAddr>() {
        Ok(found) if found.ip().is_unspecified() => {
            Err(format!("other nodes cannot connect to {address}; give an address of that machine"))
        }
        Ok(found) if found.port() != 0 => Ok(()),
        _ if address.split_once(':').is_some_and(|(host, port)| is_host(host) && is_port(port)) => Ok(()),
        _ => Err(format!("{address:?} is no address; write HOST:PORT, such as 10.0.0.1:25672")),
    }
}

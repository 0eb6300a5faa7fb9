//! Ranges of client addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};

/// An address (`10.0.0.7`), a CIDR range (`10.0.0.0/8`, `fd00::/8`) or an IPv4 wildcard (`10.10.103.*`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AddressRange(IpNet);

/// Text that is not an [`AddressRange`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0:?} is not an address range: write 10.0.0.7, 10.0.0.0/8, 10.10.103.* or fd00::/8")]
pub struct BadAddressRange(String);

impl AddressRange {
    /// Whether `address` is in the range. An IPv4 address mapped into IPv6 counts as IPv4.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

/// What counts as one machine: an IPv4 address, or the /64 of an IPv6 address, since a host usually commands all of it.
pub fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() & (u128::MAX << 64)).into()),
        address => address,
    }
}

impl FromStr for AddressRange {
    type Err = BadAddressRange;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        let network = network.or_else(|| wildcard(text)).ok_or_else(|| BadAddressRange(text.into()))?;
        Ok(Self(unmapped(network).trunc()))
    }
}

/// `10.*`, `10.10.*.*`: numbers, then only stars.
fn wildcard(text: &str) -> Option<IpNet> {
    let parts: Vec<&str> = text.split('.').collect();
    let fixed = parts.iter().position(|part| *part == "*")?;
    if fixed == 0 || parts.len() > 4 || parts[fixed..].iter().any(|part| *part != "*") {
        return None;
    }
    let address: Ipv4Addr = format!("{}{}", parts[..fixed].join("."), ".0".repeat(4 - fixed)).parse().ok()?;
    Ipv4Net::new(address, 8 * fixed as u8).ok().map(IpNet::V4)
}

/// Clients' addresses are compared as IPv4, so a range written as `::ffff:10.0.0.0/104` would never match.
fn unmapped(network: IpNet) -> IpNet {
    match (network, network.addr().to_canonical()) {
        (IpNet::V6(_), address @ IpAddr::V4(_)) if network.prefix_len() >= 96 => {
            IpNet::new(address, network.prefix_len() - 96).unwrap_or(network)
        }
        _ => network,
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.prefix_len() == self.0.max_prefix_len() { self.0.addr().fmt(f) } else { self.0.fmt(f) }
    }
}

crate::serde_as_text!(AddressRange);

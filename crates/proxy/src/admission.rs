//! The limits on connections and on the rate of logins, in all and for each address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use wardmq_sasl::network_of;

use crate::Limits;

/// This much of a rate may be used at once.
const BURST: Duration = Duration::from_secs(1);
/// A login over the rate waits for its turn, and is refused if that is further off than this.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// What a login that the broker refuses takes from its address's rate. Anything shaped like a token passes the
/// proxy's chain, so the throttle never sees these.
const REFUSAL_COST: Duration = Duration::from_millis(100);
/// An address is never kept out for longer than this by its refusals.
const LONGEST_DEBT: Duration = Duration::from_secs(60);

/// An IPv4 address, or the /64 of an IPv6 address, since one machine often has all of that.
type Network = Option<IpAddr>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Excess {
    #[error("the proxy's connection limit is reached")]
    Connections,
    #[error("the proxy's connection limit for this address is reached")]
    ConnectionsOfAddress,
    #[error("too many logins at once; try again later")]
    Rate,
}

pub(crate) struct Admission {
    limits: Limits,
    usage: Mutex<(Usage, HashMap<Network, Usage>)>,
}

#[derive(Clone, Copy)]
struct Usage {
    connections: u32,
    /// When the logins so far would be done, had they come evenly at the full rate.
    busy_until: Instant,
}

impl Usage {
    fn new(now: Instant) -> Self {
        Self { connections: 0, busy_until: now }
    }

    fn after_one_more(&self, rate: NonZeroU32, now: Instant) -> Instant {
        self.busy_until.max(now) + Duration::from_secs(1) / rate.get()
    }
}

/// One connection's share of the limits.
pub(crate) struct Seat<'a> {
    admission: &'a Admission,
    network: Network,
}

impl Admission {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, usage: Mutex::new((Usage::new(Instant::now()), HashMap::new())) }
    }

    pub(crate) async fn admit(&self, address: Option<IpAddr>) -> Result<Seat<'_>, Excess> {
        let seat = self.take_seat(address.map(network_of))?;
        let wait = seat.book_login(Instant::now()).ok_or(Excess::Rate)?;
        if !wait.is_zero() {
            sleep(wait).await;
        }
        Ok(seat)
    }

    fn take_seat(&self, network: Network) -> Result<Seat<'_>, Excess> {
        let (all, networks) = &mut *self.usage.lock();
        if all.connections >= self.limits.max_connections.get() {
            return Err(Excess::Connections);
        }
        let own = networks.entry(network).or_insert_with(|| Usage::new(Instant::now()));
        if self.limits.max_connections_per_address.is_some_and(|limit| own.connections >= limit.get()) {
            return Err(Excess::ConnectionsOfAddress);
        }
        all.connections += 1;
        own.connections += 1;
        Ok(Seat { admission: self, network })
    }

    pub(crate) fn connections(&self) -> u32 {
        self.usage.lock().0.connections
    }

    /// Call it every second or so.
    pub(crate) fn forget_idle_addresses(&self) {
        let now = Instant::now();
        self.usage.lock().1.retain(|_, usage| usage.connections > 0 || usage.busy_until > now);
    }
}

impl Seat<'_> {
    /// A renewal is a login, but one that waits as long as it must: refusing it would end a good connection.
    pub(crate) async fn pace_renewal(&self) {
        loop {
            match self.book_login(Instant::now()) {
                Some(wait) => return sleep(wait).await,
                None => sleep(BURST).await,
            }
        }
    }

    pub(crate) fn charge_refusal(&self, now: Instant) {
        if let Some(own) = self.admission.usage.lock().1.get_mut(&self.network) {
            own.busy_until = (own.busy_until.max(now) + REFUSAL_COST).min(now + LONGEST_DEBT);
        }
    }

    /// How long to wait. A login that is refused uses nothing up, so one address cannot spend the others' rate.
    fn book_login(&self, now: Instant) -> Option<Duration> {
        let limits = &self.admission.limits;
        let (all, networks) = &mut *self.admission.usage.lock();
        let own = networks.get_mut(&self.network)?;
        let ends = (
            all.after_one_more(limits.logins_per_second, now),
            own.after_one_more(limits.logins_per_second_per_address, now),
        );
        let wait = ends.0.max(ends.1).saturating_duration_since(now + BURST);
        (wait <= LONGEST_WAIT).then(|| {
            (all.busy_until, own.busy_until) = ends;
            wait
        })
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let (all, networks) = &mut *self.admission.usage.lock();
        all.connections -= 1;
        networks.entry(self.network).and_modify(|own| own.connections -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admission(limits: &str) -> Admission {
        Admission::new(toml::from_str(limits).unwrap())
    }

    fn seat<'a>(admission: &'a Admission, address: &str) -> Result<Seat<'a>, Excess> {
        admission.take_seat(Some(network_of(address.parse().unwrap())))
    }

    #[test]
    fn seats_are_counted_by_network_and_given_back() {
        let admission = admission("max_connections = 2\nmax_connections_per_address = 1");
        let first = seat(&admission, "2001:db8::1").unwrap();
        assert_eq!(seat(&admission, "2001:db8::2").err(), Some(Excess::ConnectionsOfAddress));
        let _second = seat(&admission, "192.0.2.1").unwrap();
        assert_eq!(seat(&admission, "192.0.2.2").err(), Some(Excess::Connections));
        drop(first);
        admission.forget_idle_addresses();
        assert_eq!(admission.usage.lock().1.len(), 1);
        assert!(seat(&admission, "2001:db8::2").is_ok());
    }

    #[test]
    fn many_refusals_keep_an_address_out_for_a_while() {
        let admission = admission("");
        let guesser = seat(&admission, "192.0.2.1").unwrap();
        let now = Instant::now();
        (0..5).for_each(|_| guesser.charge_refusal(now));
        assert_eq!(guesser.book_login(now), Some(Duration::ZERO));
        (0..5000).for_each(|_| guesser.charge_refusal(now));
        assert_eq!(guesser.book_login(now), None);
        assert_eq!(guesser.book_login(now + LONGEST_DEBT), Some(Duration::ZERO));
    }

    #[test]
    fn a_flood_from_one_address_leaves_the_rate_to_others() {
        let admission = admission("logins_per_second = 10\nlogins_per_second_per_address = 1");
        let (noisy, quiet) = (seat(&admission, "192.0.2.1").unwrap(), seat(&admission, "192.0.2.2").unwrap());
        let now = Instant::now();
        let waits: Vec<_> = (0..100).filter_map(|_| noisy.book_login(now)).map(|wait| wait.as_secs()).collect();
        assert_eq!(waits, [0, 1, 2, 3]);
        assert_eq!(quiet.book_login(now), Some(Duration::ZERO));
        assert_eq!(noisy.book_login(now + Duration::from_secs(4)), Some(Duration::ZERO));
    }
}

//! Federation's upstreams and sets of them, with RabbitMQ's keys.

use std::time::Duration;

use serde_json::{Map, Value, json};
use wardmq_access::Regex;
use wardmq_broker::{FEDERATION_KEYS, ParameterInfo};
use wardmq_protocol::Table;

use super::keys::{Invalid, Keys, invalid};
use crate::address::Address;

/// The component of federation's upstreams.
pub const UPSTREAM: &str = "federation-upstream";
pub(crate) const UPSTREAM_SET: &str = "federation-upstream-set";
const TEN_YEARS_MS: u64 = 315_360_000_000;

pub(crate) struct Upstream {
    pub(crate) addresses: Vec<Address>,
    /// The names there, if they differ from those here.
    pub(crate) exchange: Option<String>,
    pub(crate) queue: Option<String>,
    pub(crate) consumer_tag: Option<String>,
    pub(crate) prefetch: u16,
    pub(crate) reconnect_delay: Option<Duration>,
    pub(crate) max_hops: u64,
    pub(crate) expires: Option<u64>,
    pub(crate) message_ttl: Option<u64>,
    pub(crate) trusts_user_id: bool,
    pub(crate) queue_type: &'static str,
    pub(crate) cleans_up: bool,
}

impl Upstream {
    pub(crate) fn read(value: &Value) -> Result<Self, Invalid> {
        let mut keys = Keys::of(value)?;
        keys.flag("bind-nowait")?;
        keys.choice("channel-use-mode", &["multiple", "single"])?;
        keys.text("ha-policy")?;
        let upstream = Self {
            addresses: keys.addresses("uri")?,
            exchange: keys.name("exchange")?,
            queue: keys.name("queue")?,
            consumer_tag: keys.name("consumer-tag")?,
            prefetch: keys.prefetch("prefetch-count")?,
            reconnect_delay: keys.reconnect_delay_and_ack_mode()?,
            max_hops: keys.number("max-hops", 1..=i16::MAX as u64)?.unwrap_or(1),
            expires: keys.number("expires", 0..=TEN_YEARS_MS)?.filter(|&ms| ms > 0),
            message_ttl: keys.number("message-ttl", 0..=TEN_YEARS_MS)?,
            trusts_user_id: keys.flag("trust-user-id")?,
            queue_type: keys.choice("queue-type", &["classic", "quorum"])?,
            cleans_up: keys.choice("resource-cleanup-mode", &["default", "never"])? == "default",
        };
        keys.finish().map(|()| upstream)
    }
}

/// An upstream's name, and the keys that a set changes.
type Member = (String, Map<String, Value>);

pub(super) fn read_set(value: &Value) -> Result<Vec<Member>, Invalid> {
    let members = value.as_array().ok_or_else(|| invalid("value", "expected a list of objects"))?;
    let read = |member: &Value| {
        let mut changes = member.as_object().cloned().unwrap_or_default();
        let name = changes.remove("upstream").and_then(|name| name.as_str().map(String::from));
        let name = name.ok_or_else(|| invalid("upstream", "each member must name one"))?;
        if changes.contains_key("uri") {
            return Err(invalid("uri", "a set cannot change it; add another upstream"));
        }
        Upstream::read(&changed(&json!({"uri": "amqp://"}), &changes)).map(|_| (name, changes))
    };
    members.iter().map(read).collect()
}

fn changed(value: &Value, changes: &Map<String, Value>) -> Value {
    let mut keys = value.as_object().cloned().unwrap_or_default();
    keys.extend(changes.clone());
    keys.into()
}

/// The names and definitions of the upstreams that a policy chooses among a namespace's parameters.
pub(crate) fn chosen_upstreams(policy: &Table, parameters: &[ParameterInfo]) -> Vec<(String, Value)> {
    let of = |component: &'static str| {
        let live = parameters.iter().filter(move |it| it.spec.component == component && !it.entitled.is_empty());
        live.filter_map(|it| Some((it.spec.name.clone(), serde_json::from_str::<Value>(&it.spec.value).ok()?)))
    };
    match FEDERATION_KEYS.map(|key| policy.get(key).and_then(|value| value.as_str())) {
        [Some(chosen), ..] => of(UPSTREAM).filter(|(name, _)| name == chosen).collect(),
        [_, Some("all"), _] => of(UPSTREAM).collect(),
        [_, Some(set), _] => {
            let members =
                of(UPSTREAM_SET).filter(|(name, _)| name == set).flat_map(|(_, it)| read_set(&it).unwrap_or_default());
            let find = |(member, changes)| {
                of(UPSTREAM).find(|(name, _)| *name == member).map(|(name, it)| (name, changed(&it, &changes)))
            };
            members.filter_map(find).collect()
        }
        [.., pattern] => {
            let pattern = pattern.and_then(|pattern| Regex::stored(pattern).ok());
            of(UPSTREAM).filter(|(name, _)| pattern.as_ref().is_some_and(|it| it.matches(name) == Some(true))).collect()
        }
    }
}

//! A shovel's definition, with RabbitMQ's keys.

use std::time::Duration;

use serde_json::Value;
use wardmq_broker::LocalEnd;
use wardmq_protocol::{PropertyFields, Table};

use super::keys::{Invalid, Keys, invalid};
use crate::address::Address;

pub(crate) struct Shovel {
    pub(crate) source: End,
    pub(crate) destination: End,
    pub(crate) prefetch: u16,
    pub(crate) consumer_tag: Option<String>,
    pub(crate) consumer_arguments: Table,
    pub(crate) delete_after: DeleteAfter,
    pub(crate) adds_forward_headers: bool,
    pub(crate) adds_timestamp: bool,
    /// Whether messages enter a queue here with the exchange and the routing key that they had.
    pub(crate) keeps_keys: bool,
    pub(crate) overrides: Option<Overrides>,
    pub(crate) reconnect_delay: Option<Duration>,
}

#[derive(Clone, Copy)]
pub(crate) enum DeleteAfter {
    Never,
    /// As many as the queue holds at the start.
    QueueLength,
    Count(u64),
}

pub(crate) struct End {
    pub(crate) addresses: Vec<Address>,
    pub(crate) queue: Option<String>,
    pub(crate) exchange: Option<String>,
    pub(crate) key: Option<String>,
    pub(crate) queue_arguments: Table,
    /// Whether a missing queue is waited for, and not made.
    pub(crate) is_predeclared: bool,
}

impl End {
    fn read(keys: &mut Keys, side: &str) -> Result<Self, Invalid> {
        let key = |name: &str| format!("{side}-{name}");
        keys.choice(&key("protocol"), &["amqp091", "local"])?;
        let (queue, exchange) = (keys.name(&key("queue"))?, keys.text(&key("exchange"))?);
        let exchange = exchange.filter(|name| !name.is_empty() || (queue.is_none() && side == "dest"));
        if queue.is_some() && exchange.is_some() {
            return Err(invalid(&key("exchange"), format_args!("give it or {:?}, not both", key("queue"))));
        }
        Ok(Self {
            addresses: keys.addresses(&key("uri"))?,
            key: keys.text(&key("exchange-key"))?.filter(|_| queue.is_none()),
            queue_arguments: keys.table(&key("queue-args"))?,
            is_predeclared: keys.flag(&key("predeclared"))?,
            queue,
            exchange,
        })
    }

    pub(super) fn local(&self) -> Option<LocalEnd> {
        let namespace = self.addresses.first().filter(|address| address.remote.is_none())?.vhost.clone();
        let queue = self.queue.as_ref().or(self.key.as_ref().filter(|_| self.exchange.as_deref() == Some("")));
        Some(match queue {
            Some(name) => LocalEnd { namespace, is_exchange: false, name: name.clone(), key: None },
            None => LocalEnd {
                namespace,
                is_exchange: true,
                name: self.exchange.clone().unwrap_or_default(),
                key: self.key.clone(),
            },
        })
    }
}

impl Shovel {
    pub(crate) fn read(value: &Value) -> Result<Self, Invalid> {
        let mut keys = Keys::of(value)?;
        keys.allow_without_prefix(&[
            "src-prefetch-count",
            "src-delete-after",
            "dest-add-forward-headers",
            "dest-add-timestamp-header",
            "dest-publish-properties",
        ]);
        let delete_after = |value: &Value| match value.as_str() {
            Some("never") => Some(DeleteAfter::Never),
            Some("queue-length") => Some(DeleteAfter::QueueLength),
            digits => value.as_u64().or(digits.and_then(|digits| digits.parse().ok())).map(DeleteAfter::Count),
        };
        let shovel = Self {
            source: End::read(&mut keys, "src")?,
            destination: End::read(&mut keys, "dest")?,
            prefetch: keys.prefetch("src-prefetch-count")?,
            consumer_tag: keys.name("src-consumer-name")?,
            consumer_arguments: keys.table("src-consumer-args")?,
            delete_after: keys
                .take("src-delete-after", "never, queue-length or a number", delete_after)?
                .unwrap_or(DeleteAfter::Never),
            adds_forward_headers: keys.flag("dest-add-forward-headers")?,
            adds_timestamp: keys.flag("dest-add-timestamp-header")?,
            keeps_keys: keys.flag("dest-keep-keys")?,
            overrides: Overrides::read(&mut keys, "dest-publish-properties")?,
            reconnect_delay: keys.reconnect_delay_and_ack_mode()?,
        };
        keys.finish()?;
        let (source, destination) = (&shovel.source, &shovel.destination);
        if source.queue.is_none() && source.exchange.is_none() {
            return Err(invalid("src-queue", "it or \"src-exchange\" is required"));
        }
        if shovel.keeps_keys && (destination.queue.is_none() || destination.local().is_none()) {
            return Err(invalid("dest-keep-keys", "it needs a \"dest-queue\" on this broker"));
        }
        let ends = source.local().zip(destination.local());
        let keeps_their_way =
            destination.queue.is_none() && destination.exchange.is_none() && destination.key.is_none();
        if ends.is_some_and(|(from, to)| {
            (!from.is_exchange && from == to) || (keeps_their_way && from.namespace == to.namespace)
        }) {
            return Err(invalid(
                "dest-queue",
                "name another place than the source, or its messages would go round for ever",
            ));
        }
        Ok(shovel)
    }

    /// It changes when what a shovel has noted of its source no longer holds.
    pub(crate) fn source_identity(&self) -> String {
        let End { addresses, queue, exchange, key, .. } = &self.source;
        // A queue of its own is looked for on any host, but an offset holds only where it was read.
        let place = addresses
            .first()
            .map(|it| (it.remote.as_ref().map(|far| queue.is_some().then_some((&far.host, far.port))), &it.vhost));
        serde_json::json!([place, queue, exchange, key]).to_string()
    }
}

/// Properties that replace those of each message.
pub(crate) struct Overrides {
    texts: [Option<String>; 10],
    octets: [Option<u64>; 2],
    timestamp: Option<u64>,
}

impl Overrides {
    const TEXTS: [&str; 10] = [
        "content_type",
        "content_encoding",
        "correlation_id",
        "reply_to",
        "expiration",
        "message_id",
        "type",
        "user_id",
        "app_id",
        "cluster_id",
    ];

    fn read(outer: &mut Keys, key: &str) -> Result<Option<Self>, Invalid> {
        let given = outer.object(key)?;
        let read = |given| {
            let (mut keys, mut texts) = (Keys::of(&Value::Object(given))?, <[_; 10]>::default());
            for (text, name) in texts.iter_mut().zip(Self::TEXTS) {
                *text = keys.text(name)?;
            }
            let octets = [keys.number("delivery_mode", 1..=2)?, keys.number("priority", 0..=255)?];
            let overrides = Self { texts, octets, timestamp: keys.number("timestamp", 0..=u64::MAX)? };
            keys.finish().map(|()| overrides)
        };
        Some(given).filter(|given| !given.is_empty()).map(read).transpose().map_err(|why| invalid(key, why))
    }

    pub(crate) fn apply_to<'a>(&'a self, it: &mut PropertyFields<'a>) {
        let texts = [
            &mut it.content_type,
            &mut it.content_encoding,
            &mut it.correlation_id,
            &mut it.reply_to,
            &mut it.expiration,
            &mut it.message_id,
            &mut it.kind,
            &mut it.user_id,
            &mut it.app_id,
            &mut it.cluster_id,
        ];
        texts
            .into_iter()
            .zip(&self.texts)
            .for_each(|(field, text)| *field = text.as_deref().map(str::as_bytes).or(*field));
        let octets = [&mut it.delivery_mode, &mut it.priority];
        octets
            .into_iter()
            .zip(self.octets)
            .for_each(|(field, octet)| *field = octet.map(|octet| octet as u8).or(*field));
        it.timestamp = self.timestamp.or(it.timestamp);
    }
}

//! A shovel: from a queue, or from a queue of its own behind an exchange, to a queue or an exchange.

use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use wardmq_access::{Actor, Kind, Resource, SubjectId};
use wardmq_broker::{Broker, Declaration, ParameterInfo};
use wardmq_protocol::client::Request;
use wardmq_protocol::{Table, TableRef, Value};

use crate::connection::{Caller, Connection};
use crate::definition::{DeleteAfter, End, Shovel};
use crate::failure::Failure;
use crate::headers::{self, Destination};
use crate::message::Message;
use crate::pump::{Plan, Source};
use crate::socket::Reply;

const TRAIL: &str = "x-shovelled";
const OFFSET: &str = "x-stream-offset";
/// A queue of its own goes by itself once nobody has used it for so long, in case the shovel cannot delete it.
const ABANDONED_AFTER_MS: i64 = 7 * 86_400_000;
const NOTE_EVERY: Duration = Duration::from_millis(100);

/// What it has to know at its next start. It is part of the stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Progress {
    /// The source that the rest holds for.
    source: String,
    /// Its own queue behind an exchange.
    queue: Option<String>,
    /// Where to go on in a stream.
    offset: Option<i64>,
}

pub(crate) struct ShovelLink {
    broker: Broker,
    parameter: ParameterInfo,
    shovel: Shovel,
    caller: Caller,
    /// Those who hold the rights. It acts as the first.
    authors: Vec<Actor>,
    progress: Progress,
    /// When that was last noted, and whether it has changed since.
    noted: (Instant, bool),
    is_stream: bool,
}

impl ShovelLink {
    pub(crate) fn new(broker: Broker, parameter: ParameterInfo, shovel: Shovel, caller: Caller) -> Self {
        let source = shovel.source_identity();
        // Read anew, since the link that this one replaces has just ended.
        let current = broker.parameter(&parameter.namespace, &parameter.spec.component, &parameter.spec.name);
        let noted = current.and_then(|it| serde_json::from_str::<Progress>(&it.progress?).ok());
        let progress =
            noted.filter(|noted| noted.source == source).unwrap_or(Progress { source, ..Progress::default() });
        let authors = parameter.entitled.clone();
        let caller = Caller { only_queue: shovel.destination.queue.clone().filter(|_| shovel.keeps_keys), ..caller };
        let mut link = Self {
            broker,
            parameter,
            shovel,
            caller,
            authors,
            progress,
            is_stream: false,
            noted: (Instant::now(), false),
        };
        link.choose_authors();
        link.act_as_first_author();
        link
    }

    /// It acts as its maker, whose limits then hold. But a queue of its own is best a group's, which outlasts its
    /// members, and only that queue's owner may feed it, since the owner can read it.
    fn choose_authors(&mut self) {
        let Some(source) = self.parameter.spec.source.as_ref().filter(|end| end.is_exchange) else { return };
        self.authors.sort_by_key(|author| !matches!(author.subject(), Some(SubjectId::Group(_))));
        let queue =
            self.progress.queue.as_ref().map(|name| self.broker.resource(Kind::Queues, &source.namespace, name));
        let owner = queue.and_then(|queue| Some(queue.acl()?.owner().clone())).filter(|it| *it != SubjectId::ADMINS);
        let Some(owner) = owner else { return };
        match self.authors.iter().find(|author| self.broker.access().owns(author, &owner)) {
            Some(author) => self.authors = vec![author.clone()],
            None => self.progress.queue = None,
        }
    }

    /// Anyone can write the header with an offset, so that tells nothing. A stream elsewhere is known by the argument.
    fn reads_a_stream(&self) -> bool {
        let source = self.parameter.spec.source.as_ref().filter(|end| !end.is_exchange);
        let declared =
            source.and_then(|end| self.broker.resource(Kind::Queues, &end.namespace, &end.name).declaration());
        let is_stream = |arguments: &Table| headers::says(arguments.view(), "x-queue-type", "stream");
        self.shovel.consumer_arguments.get(OFFSET).is_some()
            || is_stream(&self.shovel.source.queue_arguments)
            || matches!(declared, Some(Declaration::Queue(_, options)) if is_stream(&options.arguments))
    }

    fn act_as_first_author(&mut self) {
        self.caller.inside.iter_mut().zip(&self.authors).for_each(|((_, actor), author)| *actor = author.clone());
    }

    fn note_progress(&mut self) {
        self.noted = (Instant::now(), false);
        self.broker.note_progress(&self.parameter, serde_json::to_string(&self.progress).expect("it has no map"));
    }

    async fn own_queue(&mut self, connection: &mut Connection, exchange: &str) -> Result<Reply, Failure> {
        // First, or each attempt would leave a queue behind.
        connection.call(Request::FindExchange(exchange)).await?;
        let known = match &self.progress.queue {
            Some(name) => connection.find(Request::FindQueue(name)).await?,
            None => None,
        };
        let queue = match known {
            Some(queue) => queue,
            None => {
                let mut arguments = headers::of_texts([("x-queue-type", "classic")]);
                arguments.push("x-expires", Value::I64(ABANDONED_AFTER_MS));
                let request =
                    Request::DeclareQueue { name: "", durable: true, auto_delete: false, arguments: &arguments };
                let made = connection.call(request).await?;
                self.progress.queue = Some(made.queue.clone());
                self.note_progress();
                made
            }
        };
        let key = self.shovel.source.key.as_deref().unwrap_or_default();
        connection.call(Request::BindQueue { queue: &queue.queue, exchange, key }).await.map(|_| queue)
    }

    fn with_trail(&self, given: TableRef, from: &Connection, to: &Connection) -> Table {
        let (Shovel { source, destination, .. }, cluster) = (&self.shovel, self.broker.cluster_name());
        let fields = [
            ("shovelled-by", Some(&*cluster)),
            ("shovel-type", Some("dynamic")),
            ("shovel-name", Some(&self.parameter.spec.name)),
            ("shovel-vhost", Some(&self.parameter.namespace)),
            ("src-uri", Some(&from.address.shown)),
            ("dest-uri", Some(&to.address.shown)),
            ("src-queue", source.queue.as_deref()),
            ("src-exchange", source.exchange.as_deref()),
            ("src-exchange-key", source.key.as_deref()),
            ("dest-queue", destination.queue.as_deref()),
            ("dest-exchange", destination.exchange.as_deref()),
            ("dest-exchange-key", destination.key.as_deref()),
        ];
        let hop = headers::of_texts(fields.into_iter().filter_map(|(name, text)| Some((name, text?))));
        headers::with_trail(given, TRAIL, &hop, headers::trail(given, TRAIL))
    }
}

async fn find_or_make(connection: &mut Connection, end: &End, name: &str) -> Result<Reply, Failure> {
    let declaration =
        Request::DeclareQueue { name, durable: true, auto_delete: false, arguments: &end.queue_arguments };
    match end.is_predeclared {
        true => connection.call(Request::FindQueue(name)).await,
        false => connection.find_or(Request::FindQueue(name), declaration).await,
    }
}

impl Plan for ShovelLink {
    fn reconnect_delay(&self) -> Option<Duration> {
        self.shovel.reconnect_delay
    }

    async fn open_source(&mut self) -> Result<Source, Failure> {
        let mut connection = self.caller.connect(&self.shovel.source.addresses).await?;
        let found = match &self.shovel.source.queue {
            Some(name) => find_or_make(&mut connection, &self.shovel.source, name).await?,
            None => self.own_queue(&mut connection, &self.shovel.source.exchange.clone().unwrap_or_default()).await?,
        };
        self.is_stream = self.reads_a_stream();
        let Shovel { consumer_tag, consumer_arguments, prefetch, delete_after, .. } = &self.shovel;
        let resumed = |offset| headers::with(consumer_arguments.view(), OFFSET, Some(Value::I64(offset)));
        Ok(Source {
            is_on_trial: connection.address.remote.is_some() && found.messages > 0 && !self.is_stream,
            connection,
            queue: found.queue,
            tag: consumer_tag.clone().unwrap_or_else(|| "ctag-shovel".into()),
            arguments: self
                .progress
                .offset
                .filter(|_| self.is_stream)
                .map_or_else(|| consumer_arguments.clone(), resumed),
            prefetch: *prefetch,
            limit: match *delete_after {
                DeleteAfter::Never => None,
                DeleteAfter::QueueLength => Some(found.messages.into()),
                DeleteAfter::Count(count) => Some(count),
            },
            companions: Default::default(),
        })
    }

    async fn open_destination(&mut self) -> Result<Connection, Failure> {
        let end = &self.shovel.destination;
        let mut connection = self.caller.connect(&end.addresses).await?;
        if let Some(name) = &end.queue {
            find_or_make(&mut connection, end, name).await?;
        }
        Ok(connection)
    }

    fn forward(&mut self, message: &Message, from: &Connection, to: &Connection, out: &mut Vec<u8>) {
        let Shovel { destination: end, adds_forward_headers, adds_timestamp, keeps_keys, overrides, .. } = &self.shovel;
        let destination = end.queue.as_deref().filter(|_| !keeps_keys).map(Destination::queue).unwrap_or_else(|| {
            let exchange = end.exchange.as_ref().map_or(message.exchange(), String::as_bytes);
            let routing_key = end.key.as_ref().map_or(message.routing_key(), String::as_bytes);
            Destination { exchange, routing_key, is_queue: exchange.is_empty() || *keeps_keys }
        });
        let given = message.properties().headers();
        // This broker sends a link's message to one queue whatever its `CC` says, but would dead-letter it by those keys.
        let may_keep_keys = || to.address.remote.is_none() && self.broker.access().is_admin(&self.authors[0]);
        let has_one_key = || if end.queue.is_some() { !may_keep_keys() } else { end.key.is_some() };
        let mut changed = given.filter(|given| given.get("CC").is_some() && has_one_key()).map(headers::without_cc);
        if *adds_forward_headers {
            changed = Some(self.with_trail(changed.as_ref().map(Table::view).or(given).unwrap_or_default(), from, to));
        }
        if *adds_timestamp {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
            let so_far = changed.as_ref().map(Table::view).or(given).unwrap_or_default();
            changed = Some(headers::with(so_far, "x-shovelled-timestamp", Some(Value::I64(now))));
        }
        let fields = (changed.is_some() || overrides.is_some()).then(|| {
            let mut fields = message.properties().fields();
            fields.headers = changed.as_ref().map(Table::view).or(given);
            overrides.iter().for_each(|overrides| overrides.apply_to(&mut fields));
            fields
        });
        destination.publish(message, fields, to, out);
    }

    fn try_next_author(&mut self) -> bool {
        if self.progress.queue.is_some() {
            return false;
        }
        self.authors.rotate_left(1);
        self.act_as_first_author();
        self.authors.len() > 1
    }

    fn note_arrival(&mut self, last: &Message, is_last_for_now: bool) {
        if let Some(offset) =
            last.properties().headers().filter(|_| self.is_stream).and_then(|it| it.get(OFFSET)?.as_i64())
        {
            (self.progress.offset, self.noted.1) = (offset.checked_add(1), true);
            if is_last_for_now || self.noted.0.elapsed() >= NOTE_EVERY {
                self.note_progress();
            }
        }
    }

    fn finish(&mut self) {
        self.broker.finish_parameter(&self.parameter);
    }

    async fn clean_up(&mut self) -> Result<(), Failure> {
        let Some(queue) = &self.progress.queue else { return Ok(()) };
        let mut connection = self.caller.connect(&self.shovel.source.addresses).await?;
        connection.call(Request::DeleteQueue(queue)).await.map(drop)
    }
}

impl Drop for ShovelLink {
    fn drop(&mut self) {
        if self.noted.1 {
            self.note_progress();
        }
    }
}

//! The series that RabbitMQ's dashboards and alerts read. One that WardMQ has no true value for is left out.

use wardmq_admin::{
    Activity, Event, ExchangeInfo, Monitor, NamespaceMetrics, Observed, QueueInfo, SIZE_BOUNDS, Selection,
};

use super::node::{Identity, Node};
use super::page::{Column, Page, Value, labels};
use super::request::Endpoint;
use crate::process::RABBITMQ_VERSION;

pub(super) const VHOST_STATUS: &str = "vhost_status";
const PREFIX: &str = "rabbitmq_";
const DETAILED_PREFIX: &str = "rabbitmq_detailed_";
const CLUSTER_PREFIX: &str = "rabbitmq_cluster_";
const PROTOCOL: &[(&str, &str)] = &[("protocol", "amqp091")];

/// The page, and the families that were asked for on it.
type Choice<'a> = (Endpoint, &'a [String]);

/// Whether the page has the metrics that belong to any of `families`.
fn shows((endpoint, asked): Choice, families: &[&str]) -> bool {
    endpoint != Endpoint::Detailed || asked.iter().any(|name| families.contains(&&**name))
}

fn prefix_of((endpoint, _): Choice) -> &'static str {
    if endpoint == Endpoint::Detailed { DETAILED_PREFIX } else { PREFIX }
}

#[rustfmt::skip]
const NODE_COARSE_METRICS: &[Column<Node>] = &[
    ("process_open_fds", "The process's open files and sockets.", |it| it.open_descriptors.into()),
    ("process_resident_memory_bytes", "The process's resident memory.", |it| it.resident.into()),
    ("disk_space_available_bytes", "Room on the data folder's disk.", |it| it.free_disk.into()),
];

#[rustfmt::skip]
const NODE_METRICS: &[Column<Node>] = &[
    ("process_max_fds", "How many files and sockets the process may have open.", |it| it.max_descriptors.into()),
    ("resident_memory_limit_bytes", "The memory watermark.", |it| it.watermark.into()),
    ("disk_space_available_limit_bytes", "The disk watermark.", |it| it.min_free_disk.into()),
    ("erlang_uptime_seconds", "The time since this node started.", |it| it.uptime.as_secs().into()),
];

#[rustfmt::skip]
const ALARMS: &[Column<Node>] = &[
    ("alarms_memory_used_watermark", "1 past the memory watermark.", |it| it.memory_alarm.into()),
    ("alarms_free_disk_space_watermark", "1 past the disk watermark.", |it| it.disk_alarm.into()),
    // Without a descriptor to spare, they cannot be counted.
    ("alarms_file_descriptor_limit", "1 while the process can open no more files.",
        |it| it.max_descriptors.map(|max| it.open_descriptors.is_none_or(|open| open as u64 + 1 >= max)).into()),
    ("unreachable_cluster_peers_count", "Members that do not answer this node.", |it| it.unreachable_members.into()),
];

#[rustfmt::skip]
const CONNECTION_CHURN_METRICS: &[Column<Activity>] = &[
    ("connections_opened_total", "Connections opened.", |it| it[Event::ConnectionOpened].into()),
    ("connections_closed_total", "Connections that have ended.", |it| it[Event::ConnectionClosed].into()),
    ("channels_opened_total", "Channels opened.", |it| it[Event::ChannelOpened].into()),
    ("channels_closed_total", "Channels that have ended.", |it| it[Event::ChannelClosed].into()),
    ("queues_declared_total", "Declares of queues, passive ones apart.", |it| it[Event::QueueDeclared].into()),
    ("queues_created_total", "Those that made a queue.", |it| it[Event::QueueCreated].into()),
    ("queues_deleted_total", "Queues deleted.", |it| it[Event::QueueDeleted].into()),
];

/// RabbitMQ has them for each open channel. These do not fall when one closes.
#[rustfmt::skip]
const OF_ALL_CHANNELS: &[Column<Activity>] = &[
    ("channel_messages_unroutable_dropped_total", "Publishes that had nowhere to go, and were dropped.",
        |it| it[Event::UnroutableDropped].into()),
    ("channel_messages_unroutable_returned_total", "Those that were returned instead.",
        |it| it[Event::UnroutableReturned].into()),
];

#[rustfmt::skip]
const GLOBAL: &[Column<Activity>] = &[
    ("global_publishers", "Open channels that have published.",
        |it| it[Event::PublisherCame].saturating_sub(it[Event::PublisherLeft]).into()),
    ("global_messages_received_total", "Publishes.", |it| it.received().into()),
    ("global_messages_received_confirm_total", "Those in confirm mode.", |it| it[Event::ConfirmAsked].into()),
    ("global_messages_confirmed_total", "Those that were confirmed.", |it| it[Event::Confirmed].into()),
    ("global_messages_routed_total", "Publishes, once for each queue that they were routed to.",
        |it| it[Event::Routed].into()),
    ("global_messages_unroutable_dropped_total", "Publishes that had nowhere to go, and were dropped.",
        |it| it[Event::UnroutableDropped].into()),
    ("global_messages_unroutable_returned_total", "Those that were returned instead.",
        |it| it[Event::UnroutableReturned].into()),
    ("global_messages_delivered_total", "Deliveries of all kinds.", deliveries),
    ("global_messages_delivered_consume_manual_ack_total", "Those to consumers that acknowledge.",
        |it| it[Event::DeliveredManualAck].into()),
    ("global_messages_delivered_consume_auto_ack_total", "Those to consumers that do not.",
        |it| it[Event::DeliveredAutoAck].into()),
    ("global_messages_delivered_get_manual_ack_total", "Those by basic.get, to be acknowledged.",
        |it| it[Event::FetchedManualAck].into()),
    ("global_messages_delivered_get_auto_ack_total", "Those by basic.get, not to be acknowledged.",
        |it| it[Event::FetchedAutoAck].into()),
    ("global_messages_get_empty_total", "Calls of basic.get that found nothing.", |it| it[Event::FetchedNothing].into()),
    ("global_messages_redelivered_total", "Messages delivered again.", |it| it[Event::Redelivered].into()),
    ("global_messages_acknowledged_total", "Messages acknowledged.", |it| it[Event::Acked].into()),
];

fn deliveries(activity: &Activity) -> Value {
    let kinds = [Event::DeliveredManualAck, Event::DeliveredAutoAck, Event::FetchedManualAck, Event::FetchedAutoAck];
    kinds.iter().map(|&kind| activity[kind]).sum::<u64>().into()
}

/// A gauge's name and help, and one namespace's part of it.
type Summed = (&'static str, &'static str, fn(&NamespaceMetrics) -> u64);

const COUNTS: &[Summed] = &[
    ("connections", "Open AMQP connections.", |it| it.connections as u64),
    ("channels", "Open channels.", |it| it.channels as u64),
    ("consumers", "Consumers.", |it| it.totals.consumers as u64),
    ("queues", "Queues.", |it| it.totals.queues as u64),
];

#[rustfmt::skip]
const OF_ALL_QUEUES: &[Summed] = &[
    ("queue_messages_ready", "Messages that wait for a consumer.", |it| it.totals.ready),
    ("queue_messages_ready_bytes", "The size of their bodies.", |it| it.totals.ready_bytes),
    ("queue_messages_unacked", "Messages that are delivered and not acknowledged.", |it| it.totals.unacked),
    ("queue_messages", "Messages that are ready, unacknowledged or delayed.",
        |it| it.totals.ready + it.totals.unacked + it.totals.delayed),
    ("queue_consumers", "Consumers.", |it| it.totals.consumers as u64),
];

/// A metric, after the families that it belongs to.
type InFamilies<T> = (&'static [&'static str], Column<T>);

#[rustfmt::skip]
fn per_queue<'a>() -> [InFamilies<Observed<'a, QueueInfo>>; 9] {
    let (coarse, all, deliveries) = (&["queue_coarse_metrics"], &["queue_metrics"], &["queue_delivery_metrics"]);
    [
        (coarse, ("queue_messages_ready", "Messages that wait for a consumer.", |it| it.info.ready.into())),
        (coarse, ("queue_messages_unacked", "Messages that are delivered and not acknowledged.",
            |it| it.info.unacked.into())),
        (coarse, ("queue_messages", "Messages that are ready, unacknowledged or delayed.",
            |it| it.info.messages().into())),
        (&["queue_consumer_count", "queue_metrics"], ("queue_consumers", "Consumers.", |it| it.info.consumers.into())),
        (all, ("queue_messages_bytes", "The size of all the queue's bodies.", |it| it.info.bytes().into())),
        (all, ("queue_messages_ready_bytes", "That of the ready ones.", |it| it.info.ready_bytes.into())),
        (all, ("queue_messages_unacked_bytes", "That of the unacknowledged ones.", |it| it.info.unacked_bytes.into())),
        (deliveries, ("queue_messages_acked_total", "Messages acknowledged.", |it| it.info.traffic.acked.total.into())),
        (deliveries, ("queue_messages_redelivered_total", "Messages delivered again.",
            |it| it.info.traffic.redelivered.total.into())),
    ]
}

pub(super) fn identity(page: &mut Page, Identity { cluster, node }: &Identity, endpoint: Endpoint) {
    page.prefix = PREFIX;
    let versions = [
        ("rabbitmq_version", RABBITMQ_VERSION),
        ("erlang_version", "none"),
        ("wardmq_version", env!("CARGO_PKG_VERSION")),
    ];
    page.series("build_info", "The release of RabbitMQ that these series follow.", [(labels(&versions), true)]);
    let names = [("rabbitmq_node", &**node), ("rabbitmq_cluster", cluster), ("rabbitmq_endpoint", endpoint.word())];
    page.series("identity_info", "The names of this node and its cluster.", [(labels(&names), true)]);
}

/// Each gauge has one series, since queries join it to the node's identity.
pub(super) fn node(page: &mut Page, choice: Choice, node: &Node, activity: &Activity, namespaces: &[NamespaceMetrics]) {
    page.prefix = prefix_of(choice);
    if shows(choice, &["node_coarse_metrics"]) {
        page.row(NODE_COARSE_METRICS, node, &[]);
    }
    if shows(choice, &["node_metrics"]) {
        page.row(NODE_METRICS, node, &[]);
    }
    if shows(choice, &["connection_churn_metrics"]) {
        page.row(CONNECTION_CHURN_METRICS, activity, &[]);
    }
    let of_all_queues = match choice.0 {
        Endpoint::Detailed => return,
        Endpoint::PerObject => &[],
        Endpoint::Aggregated => OF_ALL_QUEUES,
    };
    for (name, help, part) in COUNTS.iter().chain(of_all_queues) {
        page.series(name, help, [(labels(&[]), namespaces.iter().map(part).sum::<u64>())]);
    }
    page.row(ALARMS, node, &[]);
    page.row(OF_ALL_CHANNELS, activity, &[]);
    page.row(GLOBAL, activity, PROTOCOL);
    let consumers = namespaces.iter().map(|each| each.totals.consumers).sum::<usize>();
    page.series("global_consumers", "Consumers.", [(labels(PROTOCOL), consumers)]);
    let within = SIZE_BOUNDS.iter().zip(activity.sizes).scan(0, |below, (bound, count)| {
        *below += count;
        Some((bound.to_string(), *below))
    });
    let sums = (activity[Event::ByteReceived] as f64, activity.received());
    page.histogram(("message_size_bytes", "The sizes of published bodies."), PROTOCOL, within, sums);
}

/// The series of single queues, exchanges and namespaces.
pub(super) fn objects(
    page: &mut Page,
    choice: Choice,
    monitor: &Monitor,
    selection: &Selection,
    namespaces: &[NamespaceMetrics],
) {
    page.prefix = prefix_of(choice);
    queues(page, choice, monitor, selection);
    let published: [Column<Observed<ExchangeInfo>>; 1] =
        [("exchange_messages_published_total", "Messages published to it.", |it| it.info.inflow.published.into())];
    let mut table = page.table(published.iter().filter(|_| shows(choice, &["exchange_metrics"])));
    if table.is_wanted() {
        monitor
            .exchanges(selection)
            .for_each(|it| table.push(&it, &[("vhost", it.namespace()), ("exchange", it.name())]));
    }
    page.add(table);

    page.prefix = CLUSTER_PREFIX;
    if choice.1.iter().any(|name| name == "exchange_names") {
        let describe = |it: Observed<ExchangeInfo>| {
            (labels(&[("vhost", it.namespace()), ("exchange", it.name()), ("type", &it.info.kind)]), true)
        };
        page.series("exchange_name", "1 for each exchange.", monitor.exchanges(selection).map(describe));
    }
    if choice.1.iter().any(|name| name == VHOST_STATUS) {
        let chosen = namespaces.iter().filter(|each| selection.has_namespace(&each.name));
        page.series("vhost_status", "1 for each namespace.", chosen.map(|it| (labels(&[("vhost", &it.name)]), true)));
    }
}

fn queues(page: &mut Page, choice: Choice, monitor: &Monitor, selection: &Selection) {
    let (columns, info): (_, [Column<()>; 1]) = (per_queue(), [("queue_info", "1 for each queue.", |()| true.into())]);
    let mut table =
        page.table(columns.iter().filter(|(families, _)| shows(choice, families)).map(|(_, column)| column));
    let has_info = shows(choice, &["queue_coarse_metrics", "queue_consumer_count", "queue_metrics"]);
    let mut types = page.table(info.iter().filter(|_| has_info));
    if table.is_wanted() || types.is_wanted() {
        for queue in monitor.queues(selection) {
            let kind = format!("rabbit_{}_queue", queue.info.queue_type);
            let (vhost, name) = (("vhost", queue.namespace()), ("queue", queue.name()));
            table.push(&queue, &[vhost, name]);
            types.push(&(), &[vhost, name, ("queue_type", &kind), ("membership", "leader")]);
        }
    }
    page.add(table);
    page.add(types);
}

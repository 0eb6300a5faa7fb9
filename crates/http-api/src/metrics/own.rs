//! The series whose names begin with `wardmq_`.

use wardmq_admin::{
    EngineMetrics, ExchangeInfo, LinkState, Monitor, NamespaceMetrics, Observed, QueueInfo, Selection, ShownLink,
    UsageView,
};
use wardmq_cluster::{Figures, Role};
use wardmq_sasl::SourceFigures;

use super::node::Node;
use super::page::{Column, Page, labels};
use crate::error::Result;

const PREFIX: &str = "wardmq_";

#[rustfmt::skip]
const OF_NODE: &[Column<Node>] = &[
    ("uptime_seconds", "The time since this node started.", |it| it.uptime.as_secs().into()),
    ("resident_memory_bytes", "The process's resident memory.", |it| it.resident.into()),
    ("memory_watermark_bytes", "The resident memory at which publishers are held back.", |it| it.watermark.into()),
    ("disk_free_bytes", "Room on the data folder's disk.", |it| it.free_disk.into()),
    ("disk_min_free_bytes", "With less room, publishers are held back.", |it| it.min_free_disk.into()),
    ("open_files", "The process's open files and sockets.", |it| it.open_descriptors.into()),
    ("max_open_files", "How many it may have.", |it| it.max_descriptors.into()),
];

#[rustfmt::skip]
const OF_MEMBER: &[Column<Figures>] = &[
    ("cluster_elections_total", "Leaders that this node has seen elected.", |it| it.elections.into()),
    ("cluster_has_leader", "1 while this node knows a leader that serves.", |it| it.has_leader.into()),
    ("cluster_term", "Raft's term.", |it| it.term.into()),
    ("cluster_lag_entries", "Committed entries that this node has not applied.", |it| it.lag.into()),
    ("cluster_members", "The cluster's members.", |it| it.members.into()),
    ("cluster_members_reachable", "Those that answer this node, itself included.", |it| it.reachable_members.into()),
    ("cluster_log_bytes", "The log that this node keeps.", |it| it.log_bytes.into()),
];

#[rustfmt::skip]
const OF_ENGINE: &[Column<EngineMetrics>] = &[
    ("topology_memory_bytes", "Queues, exchanges, bindings and consumers, estimated.",
        |it| it.alarms.memory_use.topology.into()),
    ("delivery_memory_bytes", "What waits for clients to read it.", |it| it.alarms.memory_use.deliveries.into()),
    ("unfinished_publish_bytes", "Set aside for large messages and transactions.",
        |it| it.alarms.memory_use.unfinished.into()),
    ("publishers_waiting", "Connections that wait for their turn to send such.",
        |it| it.alarms.memory_use.waiting_publishers.into()),
    ("store_memory_bytes", "Messages in memory.", |it| it.store.memory_bytes.into()),
    ("wal_bytes", "The write-ahead log that a restart would replay.", |it| it.store.wal_bytes.into()),
];

#[rustfmt::skip]
const PER_NAMESPACE: &[Column<NamespaceMetrics>] = &[
    ("connections", "Open AMQP connections.", |it| it.connections.into()),
    ("max_connections", "The namespace's limit on them.", |it| it.limits.connections.into()),
    ("channels", "Open channels.", |it| it.channels.into()),
    ("routes_suspended", "Routes for which no author holds the rights.", |it| it.suspended_routes.into()),
    ("old_password_connections", "Connections that use a password that is being rotated out.",
        |it| it.old_password_connections.into()),
    ("links", "Shovels and federation links.", |it| it.links.into()),
    ("links_down", "Those that have failed, are blocked or are suspended.", |it| it.links_down.into()),
    ("consumers", "Consumers.", |it| it.totals.consumers.into()),
    ("queues", "Queues.", |it| it.totals.queues.into()),
    ("max_queues", "The namespace's limit on them.", |it| it.limits.queues.into()),
    ("messages_ready", "Messages that wait for a consumer.", |it| it.totals.ready.into()),
    ("messages_unacked", "Messages that are delivered and not acknowledged.", |it| it.totals.unacked.into()),
    ("messages_delayed", "Messages that wait for a delayed retry.", |it| it.totals.delayed.into()),
    ("messages_deduplicated_total", "Duplicates dropped by queues and exchanges.", |it| it.totals.duplicates.into()),
    ("messages_published_total", "Messages published.", |it| it.totals.traffic.published.total.into()),
    ("messages_delivered_total", "Messages delivered, also by basic.get.",
        |it| (it.totals.traffic.delivered.total + it.totals.traffic.fetched.total).into()),
    ("messages_acked_total", "Messages acknowledged.", |it| it.totals.traffic.acked.total.into()),
    ("messages_redelivered_total", "Messages delivered again.", |it| it.totals.traffic.redelivered.total.into()),
    ("messages_turned_away_total", "Messages that a suspended route would have taken.",
        |it| it.totals.turned_away.into()),
];

/// These have no label `owner`, so a transfer does not break them.
#[rustfmt::skip]
fn per_queue<'a>() -> [Column<Observed<'a, QueueInfo>>; 8] {
    [
        ("queue_ready", "Messages that wait for a consumer.", |it| it.info.ready.into()),
        ("queue_ready_bytes", "The size of their bodies.", |it| it.info.ready_bytes.into()),
        ("queue_unacked", "Messages that are delivered and not acknowledged.", |it| it.info.unacked.into()),
        ("queue_delayed", "Messages that wait for a delayed retry.", |it| it.info.delayed.into()),
        ("queue_deduplicated_total", "Duplicates dropped.", |it| it.info.duplicates.into()),
        ("queue_reader_lag", "Messages ahead of a stream's slowest named reader.", |it| it.info.reader_lag.into()),
        ("queue_consumers", "Consumers.", |it| it.info.consumers.into()),
        ("queue_dead_letters_waiting", "Dead letters that wait for their route.",
            |it| it.info.dead_letters_waiting.into()),
    ]
}

#[rustfmt::skip]
fn per_queue_with_owner<'a>() -> [Column<Observed<'a, QueueInfo>>; 11] {
    [
        ("queue_messages", "Messages that are ready, unacknowledged or delayed.", |it| it.info.messages().into()),
        ("queue_bytes", "The size of their bodies.", |it| it.info.bytes().into()),
        ("queue_oldest_message_age_seconds", "How long the oldest of them has been in the queue.",
            |it| it.oldest_message_age().map(|age| age.as_millis() as f64 / 1000.0).into()),
        ("queue_consumer_count", "Consumers.", |it| it.info.consumers.into()),
        ("queue_published_total", "Messages that entered the queue.", |it| it.info.traffic.published.total.into()),
        ("queue_delivered_total", "Messages delivered, also by basic.get.",
            |it| (it.info.traffic.delivered.total + it.info.traffic.fetched.total).into()),
        ("queue_acked_total", "Messages acknowledged.", |it| it.info.traffic.acked.total.into()),
        ("queue_expired_total", "Messages whose lifetime ran out.", |it| it.info.losses.expired.into()),
        ("queue_dead_lettered_total", "Messages that the dead-letter route found a place for.",
            |it| it.info.losses.dead_lettered.into()),
        ("queue_dropped_total", "Messages that were rejected, expired or over a limit, and are gone.",
            |it| it.info.losses.dropped.into()),
        ("queue_refused_total", "Messages that did not enter, because the queue was full.",
            |it| it.info.losses.refused.into()),
    ]
}

#[rustfmt::skip]
fn per_exchange<'a>() -> [Column<Observed<'a, ExchangeInfo>>; 2] {
    [
        ("exchange_published_total", "Messages that clients published to it.", |it| it.info.inflow.published.into()),
        ("exchange_unroutable_total", "Those that had nowhere to go.", |it| it.info.inflow.unroutable.into()),
    ]
}

#[rustfmt::skip]
const PER_LOGIN_SOURCE: &[Column<SourceFigures>] = &[
    ("recheck_users", "Users whose logins a module re-checks.", |it| it.users.into()),
    ("recheck_users_in_grace", "Those whose last re-check failed.", |it| it.in_grace.into()),
    ("login_outages_total", "Logins at which a module was unavailable.", |it| it.outages.into()),
    ("rechecks_total", "Re-checks that its source has answered.", |it| it.answered.into()),
    ("recheck_failures_total", "Those that it has not.", |it| it.failed.into()),
];

#[rustfmt::skip]
const PER_LINK: &[Column<ShownLink>] = &[
    ("link_up", "1 while messages can flow over a shovel or a federation link.",
        |it| (it.status.state == LinkState::Running).into()),
    ("link_forwarded_total", "Messages that its destination has confirmed.", |it| it.status.forwarded.into()),
    ("link_pending", "Messages that it holds, and that are not confirmed yet.", |it| it.status.pending.into()),
    ("link_failures_total", "How often it has failed.", |it| it.status.failures.into()),
];

#[rustfmt::skip]
const PER_TENANT: &[Column<UsageView>] = &[
    ("tenant_held_bytes", "What counts against its quota.", |it| it.quota.held_bytes.into()),
    ("tenant_max_bytes", "Its quota on what it holds.", |it| it.quota.max_bytes.into()),
    ("tenant_quota_used_ratio", "The share of that quota that it uses.",
        |it| it.quota.max_bytes.map(|max| it.quota.held_bytes as f64 / max.max(1) as f64).into()),
    ("tenant_max_rate", "Its quota on messages a second.", |it| it.quota.max_rate.into()),
];

/// What every node shows.
pub(super) fn node(page: &mut Page, node: &Node, member: Option<&Figures>) {
    page.prefix = PREFIX;
    page.series("build_info", "The version.", [(labels(&[("version", env!("CARGO_PKG_VERSION"))]), true)]);
    page.row(OF_NODE, node, &[]);
    if let Some(member) = member {
        let roles = [Role::Leader, Role::Follower, Role::Learner, Role::Leaving, Role::Joining];
        let roles = roles.map(|role| (labels(&[("role", &role.to_string())]), role == member.role));
        page.series("cluster_role", "1 for this node's role.", roles);
        page.row(OF_MEMBER, member, &[]);
    }
}

pub(super) fn engine(page: &mut Page, engine: &EngineMetrics, namespaces: &[NamespaceMetrics]) {
    page.prefix = PREFIX;
    let EngineMetrics { alarms, store, .. } = engine;
    let by = |label, values: [(&str, u64); 2]| values.map(|(text, value)| (labels(&[(label, text)]), value));
    let logins = by("result", [("accepted", engine.logins), ("refused", engine.refused_logins)]);
    page.series("logins_total", "Logins over AMQP and HTTP.", logins);
    let refusals = by("mode", [("enforce", engine.refusals), ("audit", engine.would_be_refusals)]);
    page.series("refusals_total", "Operations that access control refused, or would have.", refusals);
    let causes = by("cause", [("memory", alarms.memory.into()), ("disk", alarms.disk.into())]);
    page.series("alarm", "1 while publishers are held back.", causes);
    page.row(OF_ENGINE, engine, &[]);
    let within = store.syncs_within.iter().map(|(bound, count)| (bound.as_secs_f64().to_string(), *count));
    let about = ("sync_seconds", "The time to write and sync one group commit.");
    page.histogram(about, &[], within, (store.sync_time.as_secs_f64(), store.syncs));

    let mut table = page.table(PER_NAMESPACE);
    namespaces.iter().for_each(|each| table.push(each, &[("namespace", &each.name)]));
    page.add(table);
    let unroutable = namespaces.iter().flat_map(|NamespaceMetrics { name, totals, .. }| {
        [("dropped", totals.unroutable_dropped), ("returned", totals.unroutable_returned)]
            .map(|(result, count)| (labels(&[("namespace", name), ("result", result)]), count))
    });
    page.series("messages_unroutable_total", "Publishes that had nowhere to go.", unroutable);

    let mut table = page.table(PER_LOGIN_SOURCE);
    for source in &engine.login_sources {
        table
            .push(source, &[("chain", &source.chain), ("module", &source.place.to_string()), ("realm", &source.realm)]);
    }
    page.add(table);
}

/// The part that a team can be shown of itself.
pub(super) fn owned(page: &mut Page, monitor: &Monitor, selection: &Selection) -> Result<()> {
    page.prefix = PREFIX;
    let columns = (per_queue(), per_queue_with_owner(), per_exchange());
    let (mut plain, mut with_owner) = (page.table(&columns.0), page.table(&columns.1));
    if plain.is_wanted() || with_owner.is_wanted() {
        for queue in monitor.queues(selection) {
            let pairs = [("namespace", queue.namespace()), ("queue", queue.name()), ("owner", &queue.owner)];
            plain.push(&queue, &pairs[..2]);
            with_owner.push(&queue, &pairs);
        }
    }
    page.add(plain);
    page.add(with_owner);
    page.series("queues_left_out", "Always 0, since every queue has its series.", [(labels(&[]), 0.0)]);

    let mut table = page.table(&columns.2);
    for it in monitor.exchanges(selection) {
        table.push(&it, &[("namespace", it.namespace()), ("exchange", it.name()), ("owner", &it.owner)]);
    }
    page.add(table);

    let mut table = page.table(PER_LINK);
    for link in monitor.links(selection)? {
        table.push(&link, &[("namespace", &link.parameter.namespace), ("link", &link.name.to_string())]);
    }
    page.add(table);

    let (tenants, mut table) = (monitor.tenants(), page.table(PER_TENANT));
    tenants.iter().for_each(|each| table.push(each, &[("tenant", &each.tenant)]));
    page.add(table);
    let held_back = tenants.iter().flat_map(|each| {
        each.held_back_for.iter().map(|cause| (labels(&[("tenant", &each.tenant), ("cause", cause)]), true))
    });
    page.series("tenant_held_back", "1 while its publishes are held back or refused.", held_back);
    Ok(())
}

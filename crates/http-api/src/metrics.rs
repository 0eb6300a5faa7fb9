//! The broker's figures as a page for Prometheus.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::MetricType::{Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;
use wardmq_access::Resource;
use wardmq_admin::{LinkState, Metrics, NamespaceMetrics, OwnedMetrics, QueueInfo, ShownLink, UsageView};
use wardmq_cluster::{Figures, Role};
use wardmq_sasl::SourceFigures;

pub(crate) const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

/// A metric's name, type and help, and how to read it. A counter's name gets `_total` added.
type Column<T> = (&'static str, MetricType, &'static str, fn(&T) -> u64);

const PER_NAMESPACE: &[Column<NamespaceMetrics>] = &[
    ("connections", Gauge, "Open AMQP connections.", |each| each.connections as u64),
    ("channels", Gauge, "Open channels.", |each| each.channels as u64),
    ("routes_suspended", Gauge, "Routes for which no author holds the rights.", |each| each.suspended_routes as u64),
    ("old_password_connections", Gauge, "Connections that use a password that is being rotated out.", |each| {
        each.old_password_connections as u64
    }),
    ("links", Gauge, "Shovels and federation links.", |each| each.links as u64),
    ("links_down", Gauge, "Those that have failed, are blocked or are suspended.", |each| each.links_down as u64),
    ("consumers", Gauge, "Consumers.", |each| each.totals.consumers as u64),
    ("queues", Gauge, "Queues.", |each| each.totals.queues as u64),
    ("messages_ready", Gauge, "Messages that wait for a consumer.", |each| each.totals.ready),
    ("messages_unacked", Gauge, "Messages that are delivered and not acknowledged.", |each| each.totals.unacked),
    ("messages_delayed", Gauge, "Messages that wait for a delayed retry.", |each| each.totals.delayed),
    ("messages_deduplicated", Counter, "Duplicates dropped by queues and exchanges.", |each| each.totals.duplicates),
    ("messages_published", Counter, "Messages published.", |each| each.totals.traffic.published.total),
    ("messages_delivered", Counter, "Messages delivered, also by basic.get.", |each| {
        each.totals.traffic.delivered.total + each.totals.traffic.fetched.total
    }),
    ("messages_acked", Counter, "Messages acknowledged.", |each| each.totals.traffic.acked.total),
    ("messages_redelivered", Counter, "Messages delivered again.", |each| each.totals.traffic.redelivered.total),
    ("messages_turned_away", Counter, "Messages that a suspended route would have taken.", |each| {
        each.totals.turned_away
    }),
];

const PER_QUEUE: &[Column<QueueInfo>] = &[
    ("queue_ready", Gauge, "Messages that wait for a consumer.", |queue| queue.ready),
    ("queue_ready_bytes", Gauge, "The size of their bodies.", |queue| queue.ready_bytes),
    ("queue_unacked", Gauge, "Messages that are delivered and not acknowledged.", |queue| queue.unacked),
    ("queue_delayed", Gauge, "Messages that wait for a delayed retry.", |queue| queue.delayed),
    ("queue_deduplicated", Counter, "Duplicates dropped.", |queue| queue.duplicates),
    ("queue_reader_lag", Gauge, "Messages ahead of a stream's slowest named reader.", |queue| queue.reader_lag),
    ("queue_consumers", Gauge, "Consumers.", |queue| queue.consumers as u64),
    ("queue_dead_letters_waiting", Gauge, "Dead letters that wait for their route.", |queue| {
        queue.dead_letters_waiting
    }),
];

const PER_LOGIN_SOURCE: &[Column<SourceFigures>] = &[
    ("recheck_users", Gauge, "Users whose logins a module re-checks.", |source| source.users),
    ("recheck_users_in_grace", Gauge, "Those whose last re-check failed.", |source| source.in_grace),
    ("login_outages", Counter, "Logins at which a module was unavailable.", |source| source.outages),
    ("rechecks", Counter, "Re-checks that its source has answered.", |source| source.answered),
    ("recheck_failures", Counter, "Those that it has not.", |source| source.failed),
];

const PER_LINK: &[Column<ShownLink>] = &[
    ("link_up", Gauge, "1 while messages can flow over a shovel or a federation link.", |link| {
        u64::from(link.status.state == LinkState::Running)
    }),
    ("link_forwarded", Counter, "Messages that its destination has confirmed.", |link| link.status.forwarded),
    ("link_pending", Gauge, "Messages that it holds, and that are not confirmed yet.", |link| link.status.pending),
    ("link_failures", Counter, "How often it has failed.", |link| link.status.failures),
];

/// A gauge's name and help, and how to read it from those who have it.
type TenantColumn = (&'static str, &'static str, fn(&UsageView) -> Option<u64>);

const PER_TENANT: &[TenantColumn] = &[
    ("tenant_held_bytes", "What counts against its quota.", |each| Some(each.quota.held_bytes)),
    ("tenant_max_bytes", "Its quota on what it holds.", |each| each.quota.max_bytes),
    ("tenant_max_rate", "Its quota on messages a second.", |each| each.quota.max_rate.map(u64::from)),
];

/// Each scrape shows what its caller may see, so each has a registry of its own.
pub(crate) fn page(mut metrics: Metrics) -> String {
    let cluster = metrics.cluster.take().map(|figures| encode(ClusterScrape(figures)));
    let process = ProcessScrape { resident: metrics.alarms.resident, free_disk: Some(metrics.store.free_disk_bytes) };
    let owned = std::mem::take(&mut metrics.owned);
    encode(process) + &encode(Scrape(metrics)) + &team_page(owned) + &cluster.unwrap_or_default()
}

/// The queues and tenants alone.
pub(crate) fn team_page(metrics: OwnedMetrics) -> String {
    encode(OwnedScrape(metrics))
}

/// The page of a member that runs no engine.
pub(crate) fn follower_page(figures: Figures) -> String {
    encode(ProcessScrape { resident: wardmq_admin::resident_memory(), free_disk: figures.free_disk_bytes })
        + &encode(ClusterScrape(figures))
}

fn encode(scrape: impl Collector) -> String {
    let (mut registry, mut page) = (Registry::with_prefix("wardmq"), String::new());
    registry.register_collector(Box::new(scrape));
    prometheus_text::encode(&mut page, &registry).expect("writing to a string cannot fail");
    page
}

type Samples<'a> = Vec<(Vec<(&'a str, &'a str)>, u64)>;

fn put(encoder: &mut DescriptorEncoder, name: &str, kind: MetricType, help: &str, samples: Samples) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    samples.iter().try_for_each(|(labels, value)| match kind {
        Counter => family.encode_family(labels)?.encode_counter::<NoLabelSet, _, u64>(value, None),
        _ => family.encode_family(labels)?.encode_gauge(value),
    })
}

/// Leaves out those without a value.
fn put_gauges(encoder: &mut DescriptorEncoder, gauges: &[(&str, &str, Option<u64>)]) -> fmt::Result {
    let known = gauges.iter().filter_map(|&(name, help, value)| Some((name, help, value?)));
    known.into_iter().try_for_each(|(name, help, value)| put(encoder, name, Gauge, help, vec![(Vec::new(), value)]))
}

/// What every node shows.
#[derive(Debug)]
struct ProcessScrape {
    resident: Option<u64>,
    free_disk: Option<u64>,
}

impl Collector for ProcessScrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        put(
            &mut encoder,
            "build_info",
            Gauge,
            "The version.",
            vec![(vec![("version", env!("CARGO_PKG_VERSION"))], 1)],
        )?;
        let gauges = [
            ("resident_memory_bytes", "The process's resident memory.", self.resident),
            ("disk_free_bytes", "Room on the data folder's disk.", self.free_disk),
        ];
        put_gauges(&mut encoder, &gauges)
    }
}

#[derive(Debug)]
struct ClusterScrape(Figures);

impl Collector for ClusterScrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Figures { role, has_leader, term, elections, lag, members, reachable_members, log_bytes, .. } = self.0;
        let roles = [Role::Leader, Role::Follower, Role::Learner, Role::Leaving, Role::Joining];
        let names = roles.map(|each| each.to_string());
        let samples = roles.iter().zip(&names).map(|(each, name)| (vec![("role", &**name)], u64::from(*each == role)));
        put(&mut encoder, "cluster_role", Gauge, "1 for this node's role.", samples.collect())?;
        let help = "Leaders that this node has seen elected.";
        put(&mut encoder, "cluster_elections", Counter, help, vec![(Vec::new(), elections)])?;
        let gauges = [
            ("cluster_has_leader", "1 while this node knows a leader that serves.", Some(has_leader.into())),
            ("cluster_term", "Raft's term.", Some(term)),
            ("cluster_lag_entries", "Committed entries that this node has not applied.", lag),
            ("cluster_members", "The cluster's members.", Some(members)),
            ("cluster_members_reachable", "Those that answer this node, itself included.", Some(reachable_members)),
            ("cluster_log_bytes", "The log that this node keeps.", Some(log_bytes)),
        ];
        put_gauges(&mut encoder, &gauges)
    }
}

#[derive(Debug)]
struct Scrape(Metrics);

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Metrics { namespaces, alarms, store, .. } = &self.0;
        let mut metric = |name, kind, help, samples: Samples| put(&mut encoder, name, kind, help, samples);
        let by =
            |label, values: &[(&'static str, u64)]| values.iter().map(|&(text, n)| (vec![(label, text)], n)).collect();
        let logins = by("result", &[("accepted", self.0.logins), ("refused", self.0.refused_logins)]);
        metric("logins", Counter, "Logins over AMQP and HTTP.", logins)?;
        let refusals = by("mode", &[("enforce", self.0.refusals), ("audit", self.0.would_be_refusals)]);
        metric("refusals", Counter, "Operations that access control refused, or would have.", refusals)?;
        let causes = by("cause", &[("memory", alarms.memory.into()), ("disk", alarms.disk.into())]);
        metric("alarm", Gauge, "1 while publishers are held back.", causes)?;
        for &(name, kind, help, read) in PER_NAMESPACE {
            let samples = namespaces.iter().map(|each| (vec![("namespace", &*each.name)], read(each)));
            metric(name, kind, help, samples.collect())?;
        }
        let places: Vec<_> = self.0.login_sources.iter().map(|source| source.place.to_string()).collect();
        for &(name, kind, help, read) in PER_LOGIN_SOURCE {
            let samples = self.0.login_sources.iter().zip(&places).map(|(source, place)| {
                (vec![("chain", &*source.chain), ("module", place), ("realm", &source.realm)], read(source))
            });
            metric(name, kind, help, samples.collect())?;
        }
        let used = alarms.memory_use;
        let gauges = [
            ("memory_watermark_bytes", "The resident memory at which publishers are held back.", alarms.watermark),
            ("topology_memory_bytes", "Queues, exchanges, bindings and consumers, estimated.", Some(used.topology)),
            ("delivery_memory_bytes", "What waits for clients to read it.", Some(used.deliveries)),
            ("unfinished_publish_bytes", "Set aside for large messages and transactions.", Some(used.unfinished)),
            ("publishers_waiting", "Connections that wait for their turn to send such.", Some(used.waiting_publishers)),
            ("store_memory_bytes", "Messages in memory.", Some(store.memory_bytes)),
            ("wal_bytes", "The write-ahead log that a restart would replay.", Some(store.wal_bytes)),
        ];
        put_gauges(&mut encoder, &gauges)?;

        // The store's counts are cumulative, and the encoder takes each bucket's own.
        let bounds = store.syncs_within.iter().map(|(bound, count)| (bound.as_secs_f64(), *count));
        let own = |below: &mut u64, (bound, count): (f64, u64)| {
            Some((bound, count.saturating_sub(std::mem::replace(below, count))))
        };
        let buckets: Vec<_> = bounds.chain([(f64::INFINITY, store.syncs)]).scan(0, own).collect();
        encoder
            .encode_descriptor("sync_seconds", "The time to write and sync one group commit.", None, Histogram)?
            .encode_histogram::<NoLabelSet>(store.sync_time.as_secs_f64(), store.syncs, &buckets, None)
    }
}

#[derive(Debug)]
struct OwnedScrape(OwnedMetrics);

impl Collector for OwnedScrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let OwnedMetrics { queues, queues_left_out, tenants, links } = &self.0;
        let mut metric = |name, kind, help, samples: Samples| put(&mut encoder, name, kind, help, samples);
        for &(name, kind, help, read) in PER_QUEUE {
            let samples = queues
                .iter()
                .map(|(info, queue)| (vec![("namespace", queue.namespace()), ("queue", queue.name())], read(info)));
            metric(name, kind, help, samples.collect())?;
        }
        let names: Vec<_> = links.iter().map(|link| link.name.to_string()).collect();
        for &(name, kind, help, read) in PER_LINK {
            let samples = links
                .iter()
                .zip(&names)
                .map(|(link, name)| (vec![("namespace", &*link.parameter.namespace), ("link", name)], read(link)));
            metric(name, kind, help, samples.collect())?;
        }
        for &(name, help, read) in PER_TENANT {
            let samples = tenants.iter().filter_map(|each| Some((vec![("tenant", &*each.tenant)], read(each)?)));
            metric(name, Gauge, help, samples.collect())?;
        }
        let held_back = tenants.iter().flat_map(|each| {
            each.held_back_for.iter().map(|&cause| (vec![("tenant", &*each.tenant), ("cause", cause)], 1))
        });
        metric("tenant_held_back", Gauge, "1 while its publishes are held back or refused.", held_back.collect())?;
        let left_out = vec![(Vec::new(), *queues_left_out as u64)];
        metric("queues_left_out", Gauge, "Queues beyond the limit on series of their own.", left_out)
    }
}

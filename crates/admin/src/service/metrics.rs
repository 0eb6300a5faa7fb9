//! The broker's figures in Prometheus's text format.

use std::cmp::Reverse;
use std::fmt::{Display, Write};

use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Resource, op};
use wardmq_audit::names;
use wardmq_broker::{QueueInfo, Totals};

use super::Admin;
use crate::error::Result;

/// Only this many queues, the deepest, have series of their own. `queues_left_out` counts the rest.
const MAX_QUEUES: usize = 1000;

const COUNTER: &str = "counter";
const GAUGE: &str = "gauge";

/// A metric's name, type and help, and how to read it.
type Column<T> = (&'static str, &'static str, &'static str, fn(&T) -> u64);

const PER_NAMESPACE: &[Column<Totals>] = &[
    ("consumers", GAUGE, "Consumers.", |totals| totals.consumers as u64),
    ("queues", GAUGE, "Queues.", |totals| totals.queues as u64),
    ("messages_ready", GAUGE, "Messages that wait for a consumer.", |totals| totals.ready),
    ("messages_unacked", GAUGE, "Messages that are delivered and not acknowledged.", |totals| totals.unacked),
    ("messages_published_total", COUNTER, "Messages published.", |totals| totals.traffic.published.total),
    ("messages_delivered_total", COUNTER, "Messages delivered, also by basic.get.", |totals| {
        totals.traffic.delivered.total + totals.traffic.fetched.total
    }),
    ("messages_acked_total", COUNTER, "Messages acknowledged.", |totals| totals.traffic.acked.total),
    ("messages_redelivered_total", COUNTER, "Messages delivered again.", |totals| totals.traffic.redelivered.total),
    ("messages_turned_away_total", COUNTER, "Messages that a suspended route would have taken.", |totals| {
        totals.turned_away
    }),
];

const PER_QUEUE: &[Column<QueueInfo>] = &[
    ("queue_ready", GAUGE, "Messages that wait for a consumer.", |queue| queue.ready),
    ("queue_ready_bytes", GAUGE, "The size of their bodies.", |queue| queue.ready_bytes),
    ("queue_unacked", GAUGE, "Messages that are delivered and not acknowledged.", |queue| queue.unacked),
    ("queue_consumers", GAUGE, "Consumers.", |queue| queue.consumers as u64),
    ("queue_dead_letters_waiting", GAUGE, "Dead letters that wait for their route.", |queue| {
        queue.dead_letters_waiting
    }),
];

/// Each scrape writes what its caller may see, so there is no registry. Label values are users' text, and are escaped.
#[derive(Default)]
struct Page {
    text: String,
    /// The metric that samples belong to.
    name: &'static str,
}

impl Page {
    fn metric(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        let _ = writeln!(self.text, "# HELP wardmq_{name} {help}\n# TYPE wardmq_{name} {kind}");
        self.name = name;
        self
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) -> &mut Self {
        self.part("", labels, value)
    }

    fn part(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) -> &mut Self {
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        let pairs: Vec<_> = labels.iter().map(|(label, text)| format!(r#"{label}="{}""#, escape(text))).collect();
        let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        let _ = writeln!(self.text, "wardmq_{}{suffix}{labels} {value}", self.name);
        self
    }
}

impl Admin {
    /// It visits every queue, so it belongs on a thread that may block.
    pub(crate) fn metrics(&self, who: &Actor) -> Result<String> {
        self.access().authority(who).may(Kind::Metrics, Action::Get, ALL_NAMESPACES, "")?;
        let mut page = Page::default();
        page.metric("build_info", GAUGE, "The version.").sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
        let count = |event| self.audit().count(event);
        page.metric("logins_total", COUNTER, "Logins over AMQP and HTTP.")
            .sample(&[("result", "accepted")], count(names::LOGIN))
            .sample(&[("result", "refused")], count(names::LOGIN_REFUSED));
        page.metric("refusals_total", COUNTER, "Operations that access control refused, or would have.")
            .sample(&[("mode", "enforce")], count(names::REFUSED))
            .sample(&[("mode", "audit")], count(names::WOULD_REFUSE));
        self.queue_metrics(who, &mut page);
        self.storage_metrics(&mut page)?;
        Ok(page.text)
    }

    fn queue_metrics(&self, who: &Actor, page: &mut Page) {
        let (broker, policy) = (self.broker(), self.access().policy());
        let open: Vec<_> = policy.namespaces().map(|(name, _)| (name, self.amqp().connections(name))).collect();
        page.metric("connections", GAUGE, "Open AMQP connections.");
        open.iter().for_each(|(name, open)| _ = page.sample(&[("namespace", name)], open.len()));
        page.metric("channels", GAUGE, "Open channels.");
        for (name, open) in &open {
            page.sample(&[("namespace", name)], open.iter().map(|each| each.channel_count()).sum::<usize>());
        }
        let totals: Vec<_> = policy.namespaces().map(|(name, _)| (name, broker.totals(name))).collect();
        for &(name, kind, help, read) in PER_NAMESPACE {
            page.metric(name, kind, help);
            for (namespace, totals) in &totals {
                page.sample(&[("namespace", namespace)], read(totals));
            }
        }
        page.metric("routes_suspended", GAUGE, "Routes for which no author holds the rights.");
        for (namespace, _) in &totals {
            page.sample(&[("namespace", namespace)], broker.suspended_routes(namespace).len());
        }

        let queues = self.all_resources().into_iter().filter(|resource| resource.kind() == Kind::Queues);
        let permits = queues.filter_map(|queue| self.access().check_quietly::<op::Get, _>(who, queue).ok());
        let mut queues: Vec<_> =
            permits.filter_map(|permit| Some((broker.queue_info(&permit)?, permit.into_target()))).collect();
        // Ties go by name, so that the same queues are chosen at each scrape.
        queues.sort_unstable_by(|(a, first), (b, second)| {
            let depth = |queue: &QueueInfo| Reverse(queue.ready + queue.unacked + queue.dead_letters_waiting);
            (depth(a), first.namespace(), first.name()).cmp(&(depth(b), second.namespace(), second.name()))
        });
        for &(name, kind, help, read) in PER_QUEUE {
            page.metric(name, kind, help);
            for (info, queue) in queues.iter().take(MAX_QUEUES) {
                page.sample(&[("namespace", queue.namespace()), ("queue", queue.name())], read(info));
            }
        }
        page.metric("queues_left_out", GAUGE, "Queues beyond the limit on series of their own.")
            .sample(&[], queues.len().saturating_sub(MAX_QUEUES));
    }

    fn storage_metrics(&self, page: &mut Page) -> Result<()> {
        let (alarms, stats) = (self.broker().alarms(), self.host()?.message_store().stats());
        page.metric("alarm", GAUGE, "1 while publishers are held back.")
            .sample(&[("cause", "memory")], u8::from(alarms.memory))
            .sample(&[("cause", "disk")], u8::from(alarms.disk));
        if let Some(resident) = alarms.resident {
            page.metric("resident_memory_bytes", GAUGE, "The process's resident memory.").sample(&[], resident);
        }
        page.metric("store_memory_bytes", GAUGE, "Messages in memory.").sample(&[], stats.memory_bytes);
        page.metric("wal_bytes", GAUGE, "The write-ahead log that a restart would replay.")
            .sample(&[], stats.wal_bytes);
        page.metric("disk_free_bytes", GAUGE, "Room on the data folder's disk.").sample(&[], stats.free_disk_bytes);
        page.metric("sync_seconds", "histogram", "The time to write and sync one group commit.");
        for (bound, count) in &stats.syncs_within {
            page.part("_bucket", &[("le", &bound.as_secs_f64().to_string())], count);
        }
        page.part("_bucket", &[("le", "+Inf")], stats.syncs);
        page.part("_sum", &[], stats.sync_time.as_secs_f64()).part("_count", &[], stats.syncs);
        Ok(())
    }
}

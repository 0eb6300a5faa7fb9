//! The recent past of depths and flows, as far as the caller may see it.

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{ALL_NAMESPACES, Kind};
use wardmq_broker::{Charted, Sample};

use crate::error::{Error, Problem, Result};
use crate::visibility::{DEFAULT_EXCHANGE, Visibility};

#[derive(Debug, Serialize, ToSchema)]
pub struct HistoryView {
    /// The time between two samples.
    pub interval_seconds: u64,
    /// Oldest first. They begin at the broker's start, or at the present leader's.
    pub samples: Vec<SampleView>,
}

/// Depths at one moment, and messages a second over the interval before it.
#[derive(Debug, Serialize, ToSchema)]
pub struct SampleView {
    /// In milliseconds since 1970.
    pub at: u64,
    pub ready: u64,
    pub unacked: u64,
    pub published: f64,
    /// Of an exchange: the publishes that it found a place for.
    pub delivered: f64,
    pub acked: f64,
}

impl Visibility<'_> {
    /// The sum over the queues that the caller may inspect. `metrics:get` shows each namespace's totals, and so gets
    /// the sum over all queues, deleted ones included.
    pub fn history(self, namespace: Option<&str>) -> Result<HistoryView> {
        if !self.allows(Kind::Metrics, ALL_NAMESPACES, "") {
            return Ok(self.history_view(self.resources(Kind::Queues, namespace)?.map(Charted::Resource)));
        }
        Ok(self.history_view(self.namespaces(namespace)?.iter().map(|name| Charted::Namespace(name))))
    }

    /// Of one queue or exchange.
    pub fn history_of(self, kind: Kind, namespace: &str, name: &str) -> Result<HistoryView> {
        let found = match (kind, name) {
            (Kind::Exchanges, "" | DEFAULT_EXCHANGE) => {
                self.default_exchange(namespace)?.then_some(Charted::DefaultExchange(namespace))
            }
            _ => self.resource(kind, namespace, name)?.map(Charted::Resource),
        };
        let noun = if kind == Kind::Queues { "queue" } else { "exchange" };
        let missing = || Error::new(Problem::NotFound, format_args!("no {noun} {name:?} in namespace {namespace:?}"));
        Ok(self.history_view([found.ok_or_else(missing)?]))
    }

    fn history_view<'a>(self, parts: impl IntoIterator<Item = Charted<'a>>) -> HistoryView {
        let broker = self.admin.broker();
        let view = |Sample { at, ready, unacked, published, delivered, acked, .. }| SampleView {
            at,
            ready,
            unacked,
            published,
            delivered,
            acked,
        };
        let samples = broker.history(parts).into_iter().map(view).collect();
        HistoryView { interval_seconds: broker.settings().history_interval.as_secs(), samples }
    }
}

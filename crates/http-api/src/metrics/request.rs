//! Which page a scraper asks for, and which part of it.

use wardmq_access::Regex;
use wardmq_admin::Selection;

use crate::error::{Error, Result};

/// The parameters after `?`, some of which can be repeated.
pub(crate) type Parameters = Vec<(String, String)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Endpoint {
    /// `/metrics`
    Aggregated,
    PerObject,
    Detailed,
}

impl Endpoint {
    pub(crate) const ALL: [Self; 3] = [Self::Aggregated, Self::PerObject, Self::Detailed];

    /// RabbitMQ's word for it.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Aggregated => "aggregated",
            Self::PerObject => "per-object",
            Self::Detailed => "detailed",
        }
    }
}

pub(crate) struct Request {
    pub(super) endpoint: Endpoint,
    pub(super) selection: Selection,
    /// For the names of metrics.
    pub(super) metrics: Option<Regex>,
    pub(super) families: Vec<String>,
}

impl Request {
    pub(crate) fn parse(endpoint: Endpoint, parameters: Parameters) -> Result<Self> {
        let mut request = Self { endpoint, selection: Selection::default(), metrics: None, families: Vec::new() };
        for (name, value) in parameters {
            let invalid = |why: &dyn std::fmt::Display| Error::invalid(format_args!("`{name}`: {why}"));
            let set_once = |regex: &mut Option<Regex>| {
                let earlier = regex.replace(Regex::new(&value).map_err(|error| invalid(&error))?);
                earlier.map_or(Ok(()), |_| Err(invalid(&"it can be given only once; join the expressions with `|`")))
            };
            match &*name {
                "namespace" | "vhost" => request.selection.namespaces.push(value),
                "owner" => request.selection.owners.push(value.parse().map_err(|error| invalid(&error))?),
                "queue" => set_once(&mut request.selection.queues)?,
                "metric" => set_once(&mut request.metrics)?,
                "family" if endpoint == Endpoint::Detailed => request.families.push(value),
                _ => {
                    return Err(Error::invalid(format_args!("there is no parameter {name:?}"))
                        .hint("use `namespace`, `owner`, `queue` or `metric`, and on /metrics/detailed `family`"));
                }
            }
        }
        Ok(request)
    }
}

//! The exchange `x-federation-upstream`: a fanout that keeps a message from going too far, or back where it has been.

use wardmq_access::Resource;
use wardmq_protocol::{Properties, Refusal, Value};

use crate::arguments::Arguments;

#[derive(Clone, Debug)]
pub(crate) struct Hops {
    most: usize,
    cluster: Option<Box<str>>,
    vhost: Option<Box<str>>,
}

impl Hops {
    pub(crate) fn parse(arguments: &Arguments<impl Resource>) -> Result<Self, Refusal> {
        Ok(Self {
            most: arguments.amount("x-max-hops", 1..=i32::MAX.into())?.unwrap_or(1) as usize,
            cluster: arguments.name("x-downstream-name")?.map(Box::from),
            vhost: arguments.name("x-downstream-vhost")?.map(Box::from),
        })
    }

    pub(super) fn let_through(&self, properties: &Properties) -> bool {
        let Some(Value::Array(hops)) = properties.headers().and_then(|headers| headers.get("x-received-from")) else {
            return true;
        };
        let is_downstream = |hop: Value| {
            let Value::Table(hop) = hop else { return false };
            let says = |key| hop.get(key).and_then(|value| value.as_str());
            says("cluster-name") == self.cluster.as_deref() && says("vhost") == self.vhost.as_deref()
        };
        hops.iter().count() < self.most && !hops.iter().any(is_downstream)
    }
}

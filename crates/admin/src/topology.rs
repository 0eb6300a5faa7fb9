//! The queues, exchanges, bindings and policies of one namespace as JSON, for imports, exports and intents.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use wardmq_access::Actor;
use wardmq_broker::{
    ApplyTo, BindingSpec, Broker, Declaration, ExchangeOptions, ParameterSpec, PolicySpec, QueueOptions, Repeat,
};

use crate::error::{Error, Result};
use crate::table;
use crate::table::{Object, flag, object};

/// Only the broker makes names that begin so.
pub const RESERVED_PREFIX: &str = "amq.";
pub const BUILT_IN_EXCHANGES: [&str; 6] = ["", "amq.direct", "amq.fanout", "amq.headers", "amq.match", "amq.topic"];
/// Its serde form is part of the stored format of intents.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topology {
    pub exchanges: Vec<ExchangeEntry>,
    pub queues: Vec<QueueEntry>,
    pub bindings: Vec<BindingEntry>,
    pub policies: Vec<PolicyEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operator_policies: Vec<PolicyEntry>,
    /// They may hold passwords.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<ParameterSpec>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
pub struct PolicyEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    pub name: String,
    pub pattern: String,
    #[serde(rename = "apply-to")]
    pub apply_to: Option<String>,
    #[serde(default)]
    pub priority: i64,
    #[serde(deserialize_with = "object")]
    pub definition: Object,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
pub struct QueueEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    pub name: String,
    #[serde(default = "yes", deserialize_with = "flag")]
    pub durable: bool,
    #[serde(default, deserialize_with = "flag")]
    pub auto_delete: bool,
    #[serde(default, deserialize_with = "object")]
    pub arguments: Object,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
pub struct ExchangeEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    pub name: String,
    #[serde(rename = "type", deserialize_with = "word")]
    pub kind: String,
    #[serde(default = "yes", deserialize_with = "flag")]
    pub durable: bool,
    #[serde(default, deserialize_with = "flag")]
    pub auto_delete: bool,
    #[serde(default, deserialize_with = "flag")]
    pub internal: bool,
    #[serde(default, deserialize_with = "object")]
    pub arguments: Object,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
pub struct BindingEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vhost: Option<String>,
    pub source: String,
    pub destination: String,
    /// `queue` or `exchange`.
    #[serde(deserialize_with = "word")]
    pub destination_type: String,
    #[serde(default)]
    pub routing_key: String,
    #[serde(default, deserialize_with = "object")]
    pub arguments: Object,
}

fn yes() -> bool {
    true
}

fn word<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    String::deserialize(deserializer).map(|word| word.to_lowercase())
}

impl Topology {
    /// All but the parameters. Returns what the broker refused, and why. It can be repeated without harm.
    pub(crate) async fn declare(&self, broker: &Broker, author: &Actor, namespace: &str) -> Result<Refused> {
        declare_each(broker, author, namespace, self.declarations()?).await
    }

    pub(crate) async fn declare_parameters(&self, broker: &Broker, author: &Actor, namespace: &str) -> Result<Refused> {
        if self.parameters.is_empty() {
            return Ok(Vec::new());
        }
        declare_each(broker, author, namespace, self.parameter_declarations()).await
    }

    pub(crate) fn parameter_declarations(&self) -> Labelled {
        self.parameters.iter().map(|spec| (Declaration::Parameter(spec.clone()), format!("{spec:?}"))).collect()
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// In an order in which they can be made, each with its name for errors.
    pub(crate) fn declarations(&self) -> Result<Labelled> {
        let exchanges = self.exchanges.iter().map(|entry| (entry.declaration(), entry.label()));
        let queues = self.queues.iter().map(|entry| (entry.declaration(), entry.label()));
        let bindings = self.bindings.iter().map(|entry| (entry.declaration(), entry.label()));
        let policies = self.policies.iter().map(|entry| (entry.declaration(), entry.label()));
        let caps = self.operator_policies.iter().map(|entry| {
            let spec = entry.spec().map(|mut spec| {
                spec.is_operator = true;
                Declaration::Policy(spec)
            });
            (spec, format!("operator {}", entry.label()))
        });
        let all = exchanges.chain(queues).chain(bindings).chain(policies).chain(caps);
        all.map(|(declaration, label)| Ok((declaration.map_err(|error| error.within(&label))?, label))).collect()
    }
}

/// What the broker refused, and why.
type Refused = Vec<(String, String)>;
/// Declarations, and their names for errors.
type Labelled = (Vec<Declaration>, Vec<String>);

async fn declare_each(broker: &Broker, author: &Actor, namespace: &str, (all, labels): Labelled) -> Result<Refused> {
    let refused = |what: &str, refusal| (format!("{what} in {namespace:?}"), Error::from(refusal).reason);
    let mut client = match broker.client(author, namespace) {
        Ok(client) => client,
        Err(refusal) => return Ok(vec![refused("everything", refusal)]),
    };
    let refusals = all.iter().map(|declaration| client.declare(declaration, Repeat::Unchanged).err());
    let refusals = refusals.zip(&labels).filter_map(|(refusal, label)| Some(refused(label, refusal?))).collect();
    client.finish().await?;
    Ok(refusals)
}

impl ExchangeEntry {
    pub fn label(&self) -> String {
        format!("exchange {:?}", self.name)
    }

    pub(crate) fn declaration(&self) -> Result<Declaration> {
        let Self { durable, auto_delete, internal, .. } = *self;
        let (kind, arguments) = (self.kind.clone(), table::from_json(&self.arguments)?);
        Ok(Declaration::Exchange(
            self.name.clone(),
            ExchangeOptions { kind, durable, auto_delete, internal, arguments },
        ))
    }
}

impl QueueEntry {
    pub fn label(&self) -> String {
        format!("queue {:?}", self.name)
    }

    pub(crate) fn declaration(&self) -> Result<Declaration> {
        let (durable, auto_delete, arguments) = (self.durable, self.auto_delete, table::from_json(&self.arguments)?);
        Ok(Declaration::Queue(self.name.clone(), QueueOptions { durable, auto_delete, exclusive: false, arguments }))
    }
}

impl BindingEntry {
    pub fn label(&self) -> String {
        format!("binding from {:?} to {:?}", self.source, self.destination)
    }

    pub(crate) fn declaration(&self) -> Result<Declaration> {
        let to_exchange = match self.destination_type.as_str() {
            "queue" => false,
            "exchange" => true,
            other => return Err(Error::invalid(format_args!("destination_type is queue or exchange, not {other:?}"))),
        };
        let [source, destination, key] = [&self.source, &self.destination, &self.routing_key].map(String::clone);
        let arguments = table::from_json(&self.arguments)?;
        Ok(Declaration::Binding(BindingSpec { source, to_exchange, destination, key, arguments }))
    }
}

impl PolicyEntry {
    pub fn label(&self) -> String {
        format!("policy {:?}", self.name)
    }

    pub fn of(spec: PolicySpec, vhost: Option<String>) -> Self {
        let (apply_to, definition) =
            (json!(spec.apply_to).as_str().map(Into::into), table::to_json(spec.definition.view()));
        Self { vhost, name: spec.name, pattern: spec.pattern, apply_to, priority: spec.priority, definition }
    }

    pub(crate) fn declaration(&self) -> Result<Declaration> {
        self.spec().map(Declaration::Policy)
    }

    fn spec(&self) -> Result<PolicySpec> {
        let mut policy = PolicySpec::default();
        let apply_to = self.apply_to.as_ref().map(|word| serde_json::from_value(Value::from(word.to_lowercase())));
        policy.apply_to =
            apply_to.unwrap_or(Ok(ApplyTo::All)).map_err(|error| Error::invalid(error).within("apply-to"))?;
        (policy.name, policy.pattern, policy.priority) = (self.name.clone(), self.pattern.clone(), self.priority);
        policy.definition = table::from_json(&self.definition)?;
        Ok(policy)
    }
}

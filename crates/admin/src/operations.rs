//! Operations on one namespace's topology and messages, through the code and the decisions that serve AMQP.
//!
//! Each returns once what it did is synced and in the audit log. Those that remove something say whether it was there.

use std::collections::HashSet;

use serde_json::json;
use wardmq_access::{Action, Actor, Kind, Resource};
use wardmq_audit::Event;
use wardmq_broker::{
    BindingSpec, Client, Declaration, DeleteIf, ExchangeOptions, Message, Outcome, PolicySpec, QueueOptions, Repeat,
    RouteInfo, StreamOffset,
};
use wardmq_protocol::{Publish, Table, Value};

use crate::error::{Error, Result};
use crate::record::unrecorded;
use crate::service::Admin;
use crate::table;
use crate::visibility::DEFAULT_EXCHANGE;

impl Admin {
    /// Returns whether it is new.
    pub async fn declare(&self, who: &Actor, namespace: &str, declaration: &Declaration) -> Result<bool> {
        let mut client = self.client(who, namespace)?;
        let mut declare = || client.declare(declaration, Repeat::AsAuthor);
        let (is_new, event) = match declaration {
            Declaration::Queue(name, QueueOptions { durable, auto_delete, arguments, .. }) => {
                let arguments = table::to_json(arguments.view());
                let details = json!({"durable": durable, "auto_delete": auto_delete, "arguments": arguments});
                let is_new = declare()?;
                (is_new, is_new.then(|| queue_event(who, "queue.create", name).with_details(details)))
            }
            Declaration::Exchange(name, ExchangeOptions { kind, durable, auto_delete, internal, arguments }) => {
                let details = json!({
                    "type": kind, "durable": durable, "auto_delete": auto_delete, "internal": internal,
                    "arguments": table::to_json(arguments.view()),
                });
                let is_new = declare()?;
                (is_new, is_new.then(|| event(who, "exchange.create", Kind::Exchanges, name).with_details(details)))
            }
            Declaration::Binding(binding) => {
                // Binding again can change who its authors are, and whether it is live.
                let state = |route: RouteInfo| (route.arguments.as_bytes().to_vec(), route.is_live(), route.authors);
                let states = || self.bindings_like(namespace, binding).map(state).collect::<HashSet<_>>();
                let before = states();
                (declare()?, (states() != before).then(|| binding_event(who, "binding.create", binding)))
            }
            Declaration::Policy(policy) if policy.is_operator => {
                let is_changed = !self.broker().operator_policies(namespace).contains(policy);
                (declare()?, is_changed.then(|| policy_event(who, "operator-policy.set", policy)))
            }
            Declaration::Policy(policy @ PolicySpec { name, .. }) => {
                let rule = self.access().authority(who).may(Kind::Policies, Action::Update, namespace, name)?;
                let event = policy_event(who, "policy.set", policy).with_rule(rule);
                let before = self.broker().policy(namespace, name);
                (declare()?, (self.broker().policy(namespace, name) != before).then_some(event))
            }
            _ => return Err(Error::invalid("this cannot be declared by itself")),
        };
        self.finish(client, event).await?;
        if matches!(declaration, Declaration::Policy(_)) {
            self.links().catch_up(namespace, None).await;
        }
        Ok(is_new)
    }

    pub async fn delete_queue(&self, who: &Actor, namespace: &str, name: &str, only: DeleteIf) -> Result<bool> {
        let mut client = self.client(who, namespace)?;
        let removed = client.delete_queue(name, only)?;
        let event = queue_event(who, "queue.delete", name).with_details(json!({"messages": removed.messages}));
        self.finish_removal(client, removed.was_there, event).await
    }

    pub async fn delete_exchange(&self, who: &Actor, namespace: &str, name: &str, only: DeleteIf) -> Result<bool> {
        let mut client = self.client(who, namespace)?;
        let was_there = client.delete_exchange(name, only)?.was_there;
        let event = event(who, "exchange.delete", Kind::Exchanges, name).with_details(json!({}));
        self.finish_removal(client, was_there, event).await
    }

    pub async fn delete_policy(&self, who: &Actor, namespace: &str, name: &str) -> Result<bool> {
        let mut client = self.client(who, namespace)?;
        let rule = self.access().authority(who).may(Kind::Policies, Action::Update, namespace, name)?;
        let was_there = client.delete_policy(name)?;
        let event = event(who, "policy.delete", Kind::Policies, name).with_rule(rule).with_details(json!({}));
        self.finish_removal(client, was_there, event).await?;
        self.links().catch_up(namespace, None).await;
        Ok(was_there)
    }

    pub async fn delete_operator_policy(&self, who: &Actor, namespace: &str, name: &str) -> Result<bool> {
        let mut client = self.client(who, namespace)?;
        let was_there = client.delete_operator_policy(name)?;
        let event = event(who, "operator-policy.delete", Kind::Policies, name).with_details(json!({}));
        self.finish_removal(client, was_there, event).await
    }

    /// Removes the binding with the ends and the key of `binding`, whose arguments pass the test.
    pub async fn unbind(
        &self,
        who: &Actor,
        namespace: &str,
        mut binding: BindingSpec,
        test: impl Fn(&Table) -> bool,
    ) -> Result<bool> {
        let mut client = self.client(who, namespace)?;
        let found = self.bindings_like(namespace, &binding).map(|route| route.arguments).find(test);
        let was_there = found.is_some();
        match found {
            Some(arguments) => binding.arguments = arguments,
            // Only those who could have removed it learn that it is missing, so ask for one that nobody has made.
            None => binding.arguments.push("x-ward-no-such-binding", Value::Void),
        }
        client.unbind(&binding)?;
        self.finish_removal(client, was_there, binding_event(who, "binding.delete", &binding)).await
    }

    /// Removes a queue's ready messages.
    pub async fn purge(&self, who: &Actor, namespace: &str, name: &str) -> Result<()> {
        let mut client = self.client(who, namespace)?;
        let messages = client.purge(&client.queue(name)?)?.messages;
        let event = queue_event(who, "queue.purge", name).with_details(json!({"messages": messages}));
        self.finish(client, (messages > 0).then_some(event)).await
    }

    /// Returns whether it reached a queue.
    pub async fn publish(&self, who: &Actor, namespace: &str, publish: &Publish<'_>) -> Result<bool> {
        let mut client = self.client(who, namespace)?;
        let routed = client.publish(publish).await?;
        let exchange =
            if publish.exchange.is_empty() { DEFAULT_EXCHANGE.into() } else { table::text(publish.exchange) };
        let details =
            json!({"routing_key": table::text(publish.routing_key), "bytes": publish.body.len(), "routed": routed});
        // The caller must hear of it even if the audit log cannot be written, so that is not waited for.
        self.audit().record(
            event(who, "message.publish", Kind::Exchanges, &exchange).in_namespace(namespace).with_details(details),
        );
        self.finish(client, None).await.map(|()| routed)
    }

    /// Takes up to `count` messages, or reads them from a stream. `ackmode` is what the audit log calls their outcome.
    pub async fn fetch(
        &self,
        who: &Actor,
        namespace: &str,
        queue: &str,
        (count, from): (usize, Option<StreamOffset>),
        (outcome, ackmode): (Outcome, &str),
    ) -> Result<Vec<Message>> {
        let mut client = self.client(who, namespace)?;
        let messages = match from {
            None if outcome == Outcome::Peeked => client.peek(&client.queue(queue)?, count)?,
            None => client.fetch(&client.queue(queue)?, count, outcome)?,
            Some(from) => client.read_stream(&client.queue(queue)?, from, count)?,
        };
        if !messages.is_empty() {
            // They are taken, so the caller must get them even if the audit log cannot be written.
            let details = json!({"messages": messages.len(), "ackmode": ackmode});
            self.audit().record(queue_event(who, "message.get", queue).in_namespace(namespace).with_details(details));
        }
        self.finish(client, None).await.map(|()| messages)
    }

    pub(crate) fn client(&self, who: &Actor, namespace: &str) -> Result<Client> {
        self.point_out_missing(who, namespace)?;
        let mut client = self.broker().client(who, namespace)?;
        client.renew()?;
        Ok(client)
    }

    /// Those with its ends and its key, whatever their arguments.
    fn bindings_like(&self, namespace: &str, binding: &BindingSpec) -> impl Iterator<Item = RouteInfo> {
        let routes = self.broker().bindings_to(binding.destination_kind(), namespace, &binding.destination).into_iter();
        routes.filter(|route| {
            route.source.name() == binding.source && route.key.as_deref().unwrap_or_default() == binding.key
        })
    }

    pub(crate) async fn finish_removal(&self, client: Client, was_there: bool, event: Event) -> Result<bool> {
        if was_there {
            self.finish(client, Some(event)).await?;
        }
        Ok(was_there)
    }

    pub(crate) async fn finish(&self, client: Client, event: Option<Event>) -> Result<()> {
        let event = event.map(|event| event.in_namespace(client.namespace()));
        let synced = client.finish().await;
        if let Some(event) = event {
            self.audit().commit(event).await.map_err(unrecorded)?;
        }
        Ok(synced?)
    }
}

/// Its details must hold no message content.
fn event(who: &Actor, action: &str, kind: Kind, name: &str) -> Event {
    Event::change(who, action).on(kind.singular(), name)
}

pub(crate) fn queue_event(who: &Actor, action: &str, name: &str) -> Event {
    event(who, action, Kind::Queues, name)
}

fn policy_event(who: &Actor, action: &str, policy: &PolicySpec) -> Event {
    let PolicySpec { name, pattern, apply_to, priority, definition, .. } = policy;
    let definition = table::to_json(definition.view());
    let details = json!({"pattern": pattern, "apply-to": apply_to, "priority": priority, "definition": definition});
    event(who, action, Kind::Policies, name).with_details(details)
}

fn binding_event(who: &Actor, action: &str, binding: &BindingSpec) -> Event {
    let arguments = table::to_json(binding.arguments.view());
    let details = json!({"source": binding.source, "routing_key": binding.key, "arguments": arguments});
    event(who, action, binding.destination_kind(), &binding.destination).with_details(details)
}

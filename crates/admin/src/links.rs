//! Shovels and federation: their definitions, which are parameters, and how their links are doing.

use serde_json::{Value, json};
use wardmq_access::{Actor, Kind};
use wardmq_audit::Event;
use wardmq_broker::{Declaration, ParameterInfo, ParameterSpec, Repeat};
use wardmq_shovel::{LinkInfo, LinkName, Links, SHOVEL, Status, UPSTREAM, read_parameter, shown_value};

use crate::error::{Error, Result};
use crate::routes::author_names;
use crate::service::{Admin, refuse_dot_names};
use crate::visibility::Visibility;

/// A parameter without its passwords.
#[derive(Clone, Debug)]
pub struct ShownParameter {
    pub namespace: String,
    pub component: String,
    pub name: String,
    pub value: Value,
    pub authors: Vec<String>,
}

impl ShownParameter {
    fn of(parameter: &ParameterInfo) -> Self {
        Self {
            namespace: parameter.namespace.to_string(),
            component: parameter.spec.component.clone(),
            name: parameter.spec.name.clone(),
            value: shown_value(&parameter.spec),
            authors: author_names(&parameter.authors).1,
        }
    }
}

/// A link, with its shovel's or its upstream's definition.
#[derive(Debug)]
pub struct ShownLink {
    pub name: LinkName,
    pub status: Status,
    pub parameter: ShownParameter,
}

impl Visibility<'_> {
    /// Whoever may inspect a queue or an exchange learns what drains or feeds it.
    fn sees(self, parameter: &ParameterInfo) -> bool {
        let (access, spec) = (self.admin.access(), &parameter.spec);
        let mut ends = spec.source.iter().chain(&spec.destination);
        self.allows(Kind::Policies, &parameter.namespace, &spec.name)
            || (!self.who.is_bounded()
                && parameter.authors.iter().filter_map(Actor::subject).any(|author| access.owns(self.who, author)))
            || ends.any(|end| self.sees_resource(end.kind(), &end.namespace, &end.name))
    }

    fn sees_resource(self, kind: Kind, namespace: &str, name: &str) -> bool {
        self.admin.may_get(self.who, &self.admin.broker().resource(kind, namespace, name))
    }

    pub fn parameters(self, namespace: &str) -> Vec<ShownParameter> {
        self.admin.broker().parameters(namespace).iter().filter(|it| self.sees(it)).map(ShownParameter::of).collect()
    }

    /// Those of administrators, and the names of the others. A shovel goes by names, so with an importer's rights it
    /// would serve whoever has those names later.
    pub fn parameters_to_export(self, namespace: &str) -> (Vec<ShownParameter>, Vec<String>) {
        let is_admin = |author: &Actor| !author.is_pinned() && self.admin.access().is_admin(author);
        let is_whole = |it: &ParameterInfo| it.entitled.iter().any(is_admin);
        let seen = self.admin.broker().parameters(namespace).into_iter().filter(|it| self.sees(it));
        let (whole, others): (Vec<_>, Vec<_>) = seen.partition(is_whole);
        let others = others.iter().map(|it| format!("{:?} in namespace {namespace:?}", it.spec));
        (whole.iter().map(ShownParameter::of).collect(), others.collect())
    }

    pub fn parameter(self, namespace: &str, component: &str, name: &str) -> Option<ShownParameter> {
        let found = self.admin.broker().parameter(namespace, component, name);
        found.filter(|it| self.sees(it)).as_ref().map(ShownParameter::of)
    }

    /// In one namespace, or in all.
    pub fn links(self, namespace: Option<&str>) -> Result<Vec<ShownLink>> {
        let mut shown = Vec::new();
        for namespace in self.namespaces(namespace)? {
            let show = |LinkInfo { name, status, .. }| {
                let parameter = match &name {
                    LinkName::Shovel(name) => self.parameter(&namespace, SHOVEL, name)?,
                    LinkName::Federation { kind, name, upstream, .. } => {
                        let found = self.admin.broker().parameter(&namespace, UPSTREAM, upstream)?;
                        self.sees_resource(*kind, &namespace, name).then(|| ShownParameter::of(&found))?
                    }
                };
                Some(ShownLink { name, status, parameter })
            };
            shown.extend(self.admin.links().list(&namespace).into_iter().filter_map(show));
        }
        Ok(shown)
    }
}

impl Admin {
    /// For the process to run and to stop.
    pub fn links(&self) -> &Links {
        &self.0.links
    }

    /// Checks a definition. Only an administrator's may keep a stored password by leaving it masked.
    pub(crate) fn read_parameter(
        &self,
        who: &Actor,
        (namespace, component, name): (&str, &str, &str),
        value: Value,
    ) -> Result<ParameterSpec> {
        refuse_dot_names(name)?;
        let current = self.broker().parameter(namespace, component, name).filter(|_| self.access().is_admin(who));
        read_parameter(component, name, value, current.as_ref().map(|it| &*it.spec)).map_err(Error::invalid)
    }

    /// Returns whether it is new. A link that it replaces has ended by then.
    pub async fn set_parameter(
        &self,
        who: &Actor,
        at @ (namespace, component, name): (&str, &str, &str),
        value: Value,
    ) -> Result<bool> {
        let mut client = self.client(who, namespace)?;
        let spec = self.read_parameter(who, at, value)?;
        let event = event(who, "parameter.set", component, name).with_details(json!({"value": shown_value(&spec)}));
        let state = || self.broker().parameter(namespace, component, name).map(|it| (it.id, it.authors));
        let before = state();
        let is_new = client.declare(&Declaration::Parameter(spec), Repeat::AsAuthor)?;
        self.finish(client, (state() != before).then_some(event)).await?;
        self.links().catch_up(namespace, None).await;
        Ok(is_new)
    }

    /// Returns whether it was there. Its links have ended by then.
    pub async fn delete_parameter(
        &self,
        who: &Actor,
        (namespace, component, name): (&str, &str, &str),
    ) -> Result<bool> {
        let mut client = self.client(who, namespace)?;
        let was_there = client.delete_parameter(component, name)?;
        let event = event(who, "parameter.delete", component, name).with_details(json!({}));
        self.finish_removal(client, was_there, event).await?;
        self.links().catch_up(namespace, None).await;
        Ok(was_there)
    }

    /// It takes what changing its definition takes.
    pub async fn restart_link(&self, who: &Actor, link: &ShownLink) -> Result<()> {
        let ShownParameter { namespace, component, name, .. } = &link.parameter;
        let client = self.client(who, namespace)?;
        client.may_change_parameter(component, name)?;
        let event = event(who, "link.restart", component, name).with_details(json!({"link": link.name.to_string()}));
        self.finish(client, Some(event)).await?;
        self.links().catch_up(namespace, Some(&link.name)).await;
        Ok(())
    }
}

fn event(who: &Actor, action: &str, component: &str, name: &str) -> Event {
    Event::change(who, action).on(component, name)
}

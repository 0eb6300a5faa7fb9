//! What one caller may see of the broker. Every listing and every total starts here.

use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Permit, Resource, op};
use wardmq_broker::{ExchangeInfo, PolicyInfo, PolicySpec, QueueInfo, ResourceRef, RouteInfo, Traffic};

use crate::error::Result;
use crate::service::Admin;
use crate::table::{self, Object};

/// What scopes and the audit log call the default exchange, whose own name is empty.
pub const DEFAULT_EXCHANGE: &str = "amq.default";

/// A queue or an exchange that the caller may inspect.
pub type Visible = Permit<op::Get, ResourceRef>;

#[derive(Clone, Copy)]
pub struct Visibility<'a> {
    pub(crate) admin: &'a Admin,
    pub(crate) who: &'a Actor,
}

/// The namespace and name by which it is listed.
pub fn key_of(seen: &Visible) -> (&str, &str) {
    (seen.target().namespace(), seen.target().name())
}

impl<'a> Visibility<'a> {
    pub fn of(admin: &'a Admin, who: &'a Actor) -> Self {
        Self { admin, who }
    }

    /// Where to look: in the namespace of the path, or in all. The caller may have no right in any of them.
    pub fn namespaces(self, chosen: Option<&str>) -> Result<Vec<String>> {
        chosen.map(|name| self.admin.point_out_missing(self.who, name)).transpose()?;
        let policy = self.admin.access().policy();
        let names = policy.namespaces().map(|(name, _)| name);
        Ok(names.filter(|name| chosen.is_none_or(|chosen| chosen == *name)).map(String::from).collect())
    }

    /// In no order.
    pub fn resources(self, kind: Kind, namespace: Option<&str>) -> Result<impl Iterator<Item = Visible> + use<'a>> {
        let (access, broker) = (self.admin.access(), self.admin.broker());
        let within = move |name: String| access.permit_each(self.who, broker.each_of_kind(kind, &name)).flatten();
        Ok(self.namespaces(namespace)?.into_iter().flat_map(within))
    }

    fn permit(self, resource: ResourceRef) -> Option<Visible> {
        self.admin.access().check_quietly(self.who, resource).ok()
    }

    /// As over AMQP, only someone with a scope on the name learns that nothing is there.
    pub fn resource(self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Visible>> {
        self.admin.point_out_missing(self.who, namespace)?;
        let (access, found) = (self.admin.access(), self.admin.broker().resource(kind, namespace, name));
        if found.acl().is_none() && access.check_quietly::<op::Probe, _>(self.who, &found).is_ok() {
            return Ok(None);
        }
        Ok(Some(access.check(self.who, found)?))
    }

    /// Nobody owns the default exchange, so it takes a scope.
    pub fn sees_default_exchange(self, namespace: &str) -> bool {
        self.allows(Kind::Exchanges, namespace, DEFAULT_EXCHANGE)
    }

    /// Whether there is one, for those who may see it.
    pub fn default_exchange(self, namespace: &str) -> Result<bool> {
        let exists = !self.namespaces(Some(namespace))?.is_empty();
        self.admin.access().authority(self.who).may(Kind::Exchanges, Action::Get, namespace, DEFAULT_EXCHANGE)?;
        Ok(exists)
    }

    /// `None` if it has gone meanwhile.
    pub fn queue_info(self, queue: &Visible) -> Option<QueueInfo> {
        self.admin.broker().queue_info(queue)
    }

    /// The `timestamp` of a queue's oldest message. It may read the disk.
    pub fn head_timestamp(self, queue: &Visible) -> Option<u64> {
        self.admin.broker().head_timestamp(queue)
    }

    /// `None` if it has gone meanwhile.
    pub fn exchange_info(self, exchange: &Visible) -> Option<ExchangeInfo> {
        self.admin.broker().exchange_info(exchange)
    }

    /// The keys of the policy that is in force on a queue, and over them the lower limits of its operator policy.
    pub fn policy_keys(self, queue: &Visible) -> Object {
        let (broker, namespace) = (self.admin.broker(), queue.target().namespace());
        let Some(QueueInfo { policy, operator_policy, .. }) = self.queue_info(queue) else { return Object::new() };
        let keys_of = |spec: PolicySpec| table::to_json(spec.definition.view());
        let policy = policy.and_then(|name| broker.policy(namespace, &name));
        let mut keys = policy.map(|(spec, _)| keys_of(spec)).unwrap_or_default();
        let cap = broker.operator_policies(namespace).into_iter().find(|it| Some(&it.name) == operator_policy.as_ref());
        for (key, value) in cap.map(keys_of).unwrap_or_default() {
            if keys.get(&key).and_then(|own| own.as_u64()).zip(value.as_u64()).is_none_or(|(own, cap)| cap < own) {
                keys.insert(key, value);
            }
        }
        keys
    }

    pub fn operator_policies(self, namespace: &str) -> impl Iterator<Item = PolicySpec> {
        let all = self.admin.broker().operator_policies(namespace).into_iter();
        all.filter(move |policy| self.allows(Kind::Policies, namespace, &policy.name))
    }

    pub fn policies(self, namespace: &str) -> impl Iterator<Item = PolicyInfo> {
        let all = self.admin.broker().policies(namespace, Some(self.who)).into_iter();
        all.filter(move |policy| self.allows(Kind::Policies, namespace, &policy.spec.name))
    }

    pub fn policy(self, namespace: &str, name: &str) -> Result<Option<PolicyInfo>> {
        self.admin.access().authority(self.who).may(Kind::Policies, Action::Get, namespace, name)?;
        Ok(self.policies(namespace).find(|policy| policy.spec.name == name))
    }

    pub fn bindings(self, namespace: Option<&str>) -> Result<impl Iterator<Item = RouteInfo> + use<'a>> {
        let all = self.namespaces(namespace)?.into_iter().flat_map(move |name| self.admin.broker().bindings(&name));
        Ok(all.flat_map(move |slice| self.visible_bindings(slice)))
    }

    pub fn bindings_from(self, namespace: &str, exchange: &str) -> impl Iterator<Item = RouteInfo> {
        self.admin.broker().bindings_from(namespace, exchange).flat_map(move |slice| self.visible_bindings(slice))
    }

    /// Also returns the destination, if it exists and may be inspected.
    pub fn bindings_to(self, kind: Kind, namespace: &str, name: &str) -> (Option<Visible>, Vec<RouteInfo>) {
        let found = Some(self.admin.broker().resource(kind, namespace, name)).filter(|found| found.acl().is_some());
        let all = self.admin.broker().bindings_to(kind, namespace, name);
        (found.and_then(|found| self.permit(found)), self.visible_bindings(all))
    }

    /// Those with an end that may be inspected.
    fn visible_bindings(self, mut bindings: Vec<RouteInfo>) -> Vec<RouteInfo> {
        let mut take_by = |end: fn(&RouteInfo) -> &ResourceRef| {
            let permits = self.admin.access().permit_each(self.who, bindings.iter().map(end));
            let mut is_visible = permits.map(|permit| permit.is_some()).collect::<Vec<_>>().into_iter();
            bindings.extract_if(.., |_| is_visible.next() == Some(true)).collect::<Vec<_>>()
        };
        let mut visible = take_by(|binding| &binding.source);
        visible.append(&mut take_by(|binding| &binding.target));
        visible
    }

    /// Of every namespace, with that of deleted queues. `None` without `metrics:get`.
    pub fn traffic(self) -> Option<Vec<Traffic>> {
        let (policy, broker) = (self.admin.access().policy(), self.admin.broker());
        let is_allowed = self.allows(Kind::Metrics, ALL_NAMESPACES, "");
        is_allowed.then(|| policy.namespaces().map(|(name, _)| broker.traffic(name)).collect())
    }

    /// Whether the caller holds the `get` scope.
    pub(crate) fn allows(self, kind: Kind, namespace: &str, name: &str) -> bool {
        self.admin.access().authority(self.who).allows(kind, Action::Get, namespace, name)
    }

    /// `user:NAME` or `group:NAME`.
    pub fn owner(self, seen: &Visible) -> Option<String> {
        Some(self.admin.access().policy().name_of(seen.target().acl()?.owner()).to_string())
    }
}

//! What one caller may see of the broker. Every listing and every total starts here.

use wardmq_access::{Action, Actor, Kind, Permit, Resource, op};
use wardmq_amqp_server::ConnectionRef;
use wardmq_broker::ResourceRef;

use super::paths::DEFAULT_EXCHANGE;
use super::{Failure, Result};
use crate::Admin;

/// A queue or an exchange that the caller may inspect.
pub(super) type Seen = Permit<op::Get, ResourceRef>;

#[derive(Clone, Copy)]
pub(super) struct Sight<'a> {
    admin: &'a Admin,
    who: &'a Actor,
}

/// The namespace and name by which it is listed.
pub(super) fn key_of(seen: &Seen) -> (&str, &str) {
    (seen.target().namespace(), seen.target().name())
}

pub(super) fn missing(kind: Kind, vhost: &str, name: &str) -> Failure {
    Failure::not_found(format_args!("no {} '{name}' in vhost '{vhost}'", kind.singular()))
}

impl<'a> Sight<'a> {
    pub(super) fn of(admin: &'a Admin, who: &'a Actor) -> Self {
        Self { admin, who }
    }

    /// Where to look: in the namespace of the path, or in all. The caller may have no right in any of them.
    pub(super) fn namespaces(self, chosen: Option<&str>) -> Result<Vec<String>> {
        chosen.map(|name| self.admin.point_out_missing(self.who, name)).transpose()?;
        let policy = self.admin.access().policy();
        let names = policy.namespaces().map(|(name, _)| name);
        Ok(names.filter(|name| chosen.is_none_or(|chosen| chosen == *name)).map(String::from).collect())
    }

    pub(super) fn resources(self, kind: Kind, vhost: Option<&str>) -> Result<Vec<Seen>> {
        let all = self.namespaces(vhost)?.into_iter().flat_map(|name| self.admin.broker().resources(&name));
        Ok(all.filter(|found| found.kind() == kind).filter_map(|found| self.glance(found)).collect())
    }

    /// A refusal is not reported.
    pub(super) fn glance<R: Resource>(self, resource: R) -> Option<Permit<op::Get, R>> {
        self.admin.access().check_quietly(self.who, resource).ok()
    }

    /// As over AMQP, only someone with a scope on the name learns that nothing is there.
    pub(super) fn resource(self, kind: Kind, vhost: &str, name: &str) -> Result<Seen> {
        self.admin.point_out_missing(self.who, vhost)?;
        let (access, found) = (self.admin.access(), self.admin.broker().resource(kind, vhost, name));
        if found.acl().is_none() && access.check_quietly::<op::Probe, _>(self.who, &found).is_ok() {
            return Err(missing(kind, vhost, name));
        }
        Ok(access.check(self.who, found)?)
    }

    /// Nobody owns the default exchange, so it takes a scope.
    pub(super) fn sees_default_exchange(self, vhost: &str) -> bool {
        self.allows(Kind::Exchanges, vhost, DEFAULT_EXCHANGE)
    }

    /// The connections on which the caller holds `get`, where `kind` is connections or channels.
    pub(super) fn connections(self, kind: Kind, vhost: Option<&str>) -> Result<Vec<ConnectionRef>> {
        let all = self.namespaces(vhost)?.into_iter().flat_map(|name| self.admin.amqp().connections(&name));
        Ok(all.filter(|connection| self.sees_connection(kind, connection)).collect())
    }

    pub(super) fn sees_connection(self, kind: Kind, connection: &ConnectionRef) -> bool {
        self.allows(kind, connection.namespace(), connection.actor().name())
    }

    /// Whether the caller holds the `get` scope.
    pub(super) fn allows(self, kind: Kind, vhost: &str, name: &str) -> bool {
        self.admin.access().authority(self.who).allows(kind, Action::Get, vhost, name)
    }

    /// `user:NAME` or `group:NAME`.
    pub(super) fn owner(self, seen: &Seen) -> Option<String> {
        Some(self.admin.access().policy().name_of(seen.target().acl()?.owner()).to_string())
    }
}

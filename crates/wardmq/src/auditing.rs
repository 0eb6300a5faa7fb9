//! Tells the audit log of logins and of routes.

use serde_json::json;
use wardmq_access::{Actor, Resource};
use wardmq_audit::{Audit, Event, names};
use wardmq_broker::{RouteInfo, RouteKind, RouteObserver};
use wardmq_sasl::{Finding, Identity, LoginObserver, Outage, Peer, async_trait};

#[derive(Debug)]
pub(crate) struct Auditor(pub(crate) Audit);

#[async_trait]
impl LoginObserver for Auditor {
    async fn accepted(&self, identity: &Identity, peer: &Peer) -> Result<(), Outage> {
        let mut event = Event::login(identity.name(), identity.credential(), peer.address());
        if let Some(via) = identity.via() {
            event = event.with_details(json!({"via_credential": via.proxy.credential(), "via_address": via.address.map(|address| address.ip())}));
            event.via = Some(via.proxy.name().into());
        }
        self.0.record(event);
        Ok(())
    }

    fn refused(&self, name: &str, reason: &str, peer: &Peer) {
        self.0.record(Event::login_refused(name, reason, peer.address()));
    }

    async fn rechecked(&self, finding: &Finding<'_>) -> Result<(), Outage> {
        let details = json!({"module": finding.module, "ended": finding.ended, "groups": finding.groups});
        self.0.record(Event::new(names::LOGIN_RECHECKED).on("user", finding.user).with_details(details));
        Ok(())
    }

    fn refused_via(&self, (proxy, from): (&str, &Peer), name: &str, reason: &str, peer: &Peer) {
        let mut event =
            Event::login_refused(name, reason, peer.address()).with_details(json!({"via_address": from.ip()}));
        event.via = Some(proxy.into());
        self.0.record(event);
    }
}

impl RouteObserver for Auditor {
    fn route_changed(&self, route: &RouteInfo) {
        let RouteInfo { source, target, .. } = route;
        let kind = match route.kind {
            RouteKind::Binding => "binding",
            RouteKind::DeadLetter => "dead-letter",
            RouteKind::Alternate => "alternate-exchange",
            RouteKind::Shovel => "shovel",
            _ => "policy",
        };
        let details = json!({ "route": kind, "to_kind": target.kind().singular(), "to": target.name(), "key": route.key, "policy": route.policy, "authors": route.authors.iter().map(Actor::name).collect::<Vec<_>>() });
        let event = Event::new(if route.is_live() { names::ROUTE_RESUMED } else { names::ROUTE_SUSPENDED });
        let event = route.authors.iter().take(1).fold(event, Event::by);
        self.0.record(
            event.on(source.kind().singular(), source.name()).in_namespace(source.namespace()).with_details(details),
        );
    }
}

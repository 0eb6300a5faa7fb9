//! Tells the audit log of logins and of standing routes.

use serde_json::json;
use wardmq_access::Resource;
use wardmq_audit::{Audit, Event, names};
use wardmq_broker::{RouteInfo, RouteKind, RouteObserver};
use wardmq_sasl::{Identity, LoginObserver, Outage, Peer, async_trait};

pub(crate) struct Auditor(pub(crate) Audit);

#[async_trait]
impl LoginObserver for Auditor {
    async fn accepted(&self, identity: &Identity, peer: &Peer) -> Result<(), Outage> {
        self.0.record(Event::login(identity.name(), identity.credential(), peer.address()));
        Ok(())
    }

    fn refused(&self, name: &str, reason: &str, peer: &Peer) {
        self.0.record(Event::login_refused(name, reason, peer.address()));
    }
}

impl RouteObserver for Auditor {
    fn changed(&self, route: &RouteInfo) {
        let RouteInfo { source, target, .. } = route;
        let kind = match route.kind {
            RouteKind::Binding => "binding",
            RouteKind::DeadLetter => "dead-letter",
            RouteKind::Alternate => "alternate-exchange",
            _ => "route",
        };
        let details =
            json!({ "route": kind, "to_kind": target.kind().singular(), "to": target.name(), "key": route.key });
        let event =
            Event::new(if route.live { names::ROUTE_RESUMED } else { names::ROUTE_SUSPENDED }).by(&route.author);
        self.0.record(
            event.on(source.kind().singular(), source.name()).in_namespace(source.namespace()).with_details(details),
        );
    }
}

//! Setting policies, and bringing resources in line with them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use wardmq_access::{Actor, SubjectId};
use wardmq_protocol::Refusal;

use super::{Change, Edit};
use crate::observer::RouteInfo;
use crate::policy::{PolicySpec, ResourcePolicy};
use crate::resource::QueueOrExchange;
use crate::route::Route;
use crate::{catalog, policy, refuse, route};

impl Edit<'_> {
    /// Returns whether it is new. Setting it as it is repeats it; any change starts its authors afresh.
    pub(crate) fn set_policy(&mut self, spec: PolicySpec, maker: &Actor) -> Result<bool, Refusal> {
        if let Some(same) = self.policy(&spec.name).filter(|known| known.spec == spec).cloned() {
            self.add_author(&Route::Policy(same), maker);
            return Ok(false);
        }
        let policy = Arc::new(ResourcePolicy::new(self.services.next_id(), &self.namespace.name, spec, maker)?);
        if self.namespace.is_deleted.load(SeqCst) {
            return Err(refuse::namespace_deleted(&self.namespace.name));
        }
        if policy.federates() && !self.services.access.is_admin(maker) {
            return Err(refuse::forbidden("only admins may set a policy for federation"));
        }
        policy::check_room(&policy, self.policies())?;
        let is_new = !self.delete_policy(&policy.spec.name);
        self.insert_policy(Arc::clone(&policy));
        let route = Route::Policy(policy);
        self.set_authors(
            &route,
            route.repeated_by(&self.services.access, self, maker).unwrap_or_else(|| route.authors()),
        );
        Ok(is_new)
    }

    /// Returns whether it was there.
    pub(crate) fn delete_policy(&mut self, name: &str) -> bool {
        let Some(policy) = self.remove_policy(name) else { return false };
        self.changes.push(Change::Delete(catalog::policy_key(policy.id)));
        self.unsettle(&policy);
        // Another of the same name has to earn its place.
        for resource in
            self.resources().filter(|resource| resource.policy().as_deref() == Some(name)).collect::<Vec<_>>()
        {
            resource.controls().policy.lock().governed_by = None;
            self.store_resource(&resource);
        }
        true
    }

    /// Returns whether it is new.
    pub(crate) fn set_operator_policy(&mut self, spec: PolicySpec) -> Result<bool, Refusal> {
        let admins = Actor::of(&self.services.access.policy(), SubjectId::ADMINS);
        let policy = Arc::new(ResourcePolicy::new(self.services.next_id(), &self.namespace.name, spec, &admins)?);
        if self.namespace.is_deleted.load(SeqCst) {
            return Err(refuse::namespace_deleted(&self.namespace.name));
        }
        policy::check_room(&policy, self.operator_policies())?;
        let is_new = !self.delete_operator_policy(&policy.spec.name);
        self.changes.push(Change::Put(catalog::policy_entry(&policy)));
        self.unsettle(&policy);
        self.insert_policy(policy);
        Ok(is_new)
    }

    /// Returns whether it was there.
    pub(crate) fn delete_operator_policy(&mut self, name: &str) -> bool {
        let Some(policy) = self.remove_operator_policy(name) else { return false };
        self.changes.push(Change::Delete(catalog::policy_key(policy.id)));
        self.unsettle(&policy);
        true
    }

    /// No other resource can be affected. Looking at all would make a list of policies cost the square of its length.
    pub(super) fn unsettle(&mut self, policy: &ResourcePolicy) {
        let reached = self.topology.resources().filter(|resource| policy.matches(resource) != Some(false));
        self.unsettled.extend(reached.map(|resource| (resource.id(), resource)));
    }

    pub(super) fn settle_policies(&mut self, resources: &[QueueOrExchange]) {
        resources.iter().for_each(|resource| self.apply_policies_to(resource));
        self.review_soon();
    }

    pub(super) fn apply_policies_to(&mut self, resource: &QueueOrExchange) {
        let has_limits = || matches!(resource, QueueOrExchange::Queue(queue) if queue.config.load().policy.is_some());
        let had_limits = has_limits();
        let (has_new_policy, config) =
            policy::apply(&self.services.access, self.policies(), self.operator_policies(), resource);
        if let (QueueOrExchange::Queue(queue), Some(config)) = (resource, config) {
            queue.lock(&self.services.store, self.services.clock.now()).reconfigure(config, &mut self.followup);
        }
        if let QueueOrExchange::Exchange(exchange) = resource
            && exchange.deduplication.load().is_none()
        {
            exchange.keys.lock().forget_all(&self.services.store);
        }
        if has_new_policy {
            self.store_resource(resource);
        } else if had_limits != has_limits() && resource.route_policy().is_none() && !self.policies_changed {
            // One that also sets up a route is reported with that.
            let policy = resource.policy().and_then(|name| self.policy(&name));
            policy.inspect(|policy| {
                route::report(self.services, &RouteInfo::of_policy(&self.services.access, policy, resource))
            });
        }
    }

    /// At the commit, to every resource.
    pub(crate) fn apply_policies(&mut self) {
        self.policies_changed = true;
    }
}

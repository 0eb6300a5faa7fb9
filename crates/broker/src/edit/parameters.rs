//! Setting and deleting parameters.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use wardmq_access::Actor;
use wardmq_protocol::Refusal;

use super::{Change, Edit, sole};
use crate::parameter::{Parameter, ParameterSpec};
use crate::resource::QueueOrExchange;
use crate::route::Route;
use crate::topology::Topology;
use crate::{catalog, refuse};

const MAX_PARAMETERS: usize = 10_000;
/// Each shovel may hold megabytes of messages in memory.
const MAX_OF_ONE_USER: usize = 100;

impl Topology {
    pub(crate) fn check_room_for_parameters(&self, more: usize) -> Result<(), Refusal> {
        if self.parameters.len() + more > MAX_PARAMETERS {
            return Err(refuse::precondition(format_args!(
                "a namespace has at most {MAX_PARAMETERS} shovels and upstreams"
            )));
        }
        Ok(())
    }
}

impl Edit<'_> {
    /// Returns whether it is new. Setting it as it is repeats it; any change starts its authors afresh.
    pub(crate) fn set_parameter(
        &mut self,
        spec: ParameterSpec,
        elsewhere: Vec<QueueOrExchange>,
        maker: &Actor,
    ) -> Result<bool, Refusal> {
        let old = self.parameter(&spec.component, &spec.name).cloned();
        if let Some(same) = old.as_ref().filter(|old| *old.spec == spec) {
            *same.elsewhere.lock() = elsewhere;
            self.add_author(&Route::Parameter(Arc::clone(same)), maker);
            return Ok(false);
        } else if self.namespace.is_deleted.load(SeqCst) {
            return Err(refuse::namespace_deleted(&self.namespace.name));
        }
        self.check_disk(true)?;
        self.check_room_for_parameters(usize::from(old.is_none()))?;
        let is_makers = |it: &&Arc<Parameter>| it.authors().iter().any(|author| author.subject() == maker.subject());
        let is_over_share = || self.parameters.values().filter(is_makers).count() >= MAX_OF_ONE_USER;
        if old.is_none() && !self.services.access.is_admin(maker) && is_over_share() {
            return Err(refuse::precondition(format_args!(
                "a user has at most {MAX_OF_ONE_USER} shovels in a namespace"
            )));
        }
        let progress = old.as_ref().and_then(|old| old.progress.lock().clone());
        let parameter = Parameter::new(self.services.next_id(), &self.namespace.name, spec, sole(maker), progress);
        *parameter.elsewhere.lock() = elsewhere;
        let parameter = Arc::new(parameter);
        self.insert_parameter(Arc::clone(&parameter));
        self.changes.extend(old.as_ref().map(|old| Change::Delete(catalog::parameter_key(old.id))));
        let route = Route::Parameter(parameter);
        self.set_authors(
            &route,
            route.repeated_by(&self.services.access, self, maker).unwrap_or_else(|| route.authors()),
        );
        Ok(old.is_none())
    }

    pub(crate) fn delete_parameter(&mut self, parameter: &Parameter) {
        self.parameters.remove(&(parameter.spec.component.clone(), parameter.spec.name.clone()));
        self.changes.push(Change::Delete(catalog::parameter_key(parameter.id)));
    }
}

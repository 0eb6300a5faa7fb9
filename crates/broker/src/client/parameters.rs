//! Who may set and delete a parameter.

use wardmq_access::{Actor, Resource, op};
use wardmq_protocol::Refusal;

use super::{Client, Repeat};
use crate::controls::Reach;
use crate::judge::Judge;
use crate::parameter::{LocalEnd, Parameter, ParameterSpec};
use crate::refuse;
use crate::resource::QueueOrExchange;
use crate::topology::Topology;

impl Client {
    pub(super) fn set_parameter(&mut self, spec: &ParameterSpec, repeat: Repeat) -> Result<bool, Refusal> {
        if spec.is_for_admins {
            self.require_admin("name another broker's address, keep a shovel's keys, or set up federation")?;
        }
        let source = spec.source.iter().map(|end| self.check_end(end, false));
        let ends = source.chain(spec.destination.iter().map(|end| self.check_end(end, true)));
        let mut elsewhere: Vec<_> = ends.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
        elsewhere.retain(|end| end.namespace() != &*self.namespace.name);
        let changed = self.edit(|edit| {
            match edit.parameter(&spec.component, &spec.name) {
                Some(old) if *old.spec == *spec && repeat == Repeat::Unchanged => return Ok(false),
                Some(old) if *old.spec != *spec => self.check_answers_for(edit, old)?,
                _ => {}
            }
            edit.set_parameter(spec.clone(), elsewhere, &self.actor)
        })?;
        Ok(self.wait_for(changed))
    }

    /// Returns whether it was there.
    pub fn delete_parameter(&mut self, component: &str, name: &str) -> Result<bool, Refusal> {
        let changed = self.edit(|edit| {
            let Some(parameter) = edit.parameter(component, name).cloned() else { return Ok(false) };
            self.check_answers_for(edit, &parameter)?;
            edit.delete_parameter(&parameter);
            Ok(true)
        })?;
        Ok(self.wait_for(changed))
    }

    /// Whether the actor could replace or delete it, if it exists.
    pub fn may_change_parameter(&self, component: &str, name: &str) -> Result<(), Refusal> {
        let topology = self.namespace.read();
        topology.parameter(component, name).map_or(Ok(()), |found| self.check_answers_for(&topology, found))
    }

    /// An author who has lost the rights has a say only while nobody else holds them.
    fn check_answers_for(&self, topology: &Topology, parameter: &Parameter) -> Result<(), Refusal> {
        let (access, ParameterSpec { component, name, .. }) = (&self.services.access, &*parameter.spec);
        let authors = parameter.authors();
        let holds = |author: &&Actor| parameter.reach_of(Judge::now(access), topology, author) != Reach::Nothing;
        let is_live = authors.iter().any(|author| holds(&author));
        let counted = authors.iter().filter(|author| !is_live || holds(author));
        let is_author = counted.filter_map(Actor::subject).any(|author| access.owns(&self.actor, author));
        if access.is_admin(&self.actor) || (is_author && !parameter.spec.is_for_admins && !self.actor.is_bounded()) {
            return Ok(());
        }
        Err(refuse::forbidden(format_args!("only its authors and admins may change or delete {component} '{name}'")))
    }

    /// Returns the end if it exists. A shovel makes a queue that is missing, and waits for an exchange.
    fn check_end(&self, end: &LocalEnd, is_destination: bool) -> Result<Option<QueueOrExchange>, Refusal> {
        let other = Self::open(&self.services, self.actor.clone(), &end.namespace)?;
        let topology = other.namespace.read();
        let Some(found) = topology.resource(end.kind(), &end.name) else {
            let absent = topology.absent(end.kind(), &end.name);
            return match end.is_exchange {
                false => self.permit::<op::Create, _>(absent).map(|_| None),
                true if end.name.is_empty() || self.services.access.is_admin(&self.actor) => Ok(None),
                true => Err(other.missing::<op::Touch>(&topology, end.kind(), &end.name)),
            };
        };
        match (is_destination, end.is_exchange) {
            (false, false) => drop(self.permit::<op::Consume, _>(&found)?),
            (false, true) => drop(self.permit::<op::Bind, _>(&found)?),
            (true, _) => {
                let (permit, access) = (self.permit::<op::Publish, _>(&found)?, &self.services.access);
                let mut keys = end.key.iter().map(|key| access.check_key(&self.actor, &permit, key.as_bytes()));
                keys.try_for_each(|checked| checked.map_err(refuse::forbidden))?;
            }
        }
        Ok(Some(found))
    }
}

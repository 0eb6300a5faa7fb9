//! Counting the parts of a topology against the namespace's limits, and against the memory of whoever made them.

use wardmq_access::{Actor, SubjectId};
use wardmq_protocol::Refusal;

use super::Edit;
use crate::resource::QueueOrExchange;
use crate::topology::Load;

impl Edit<'_> {
    pub(super) fn check_room(&self, maker: &Actor, more: Load) -> Result<(), Refusal> {
        self.load().check_room(more, &self.services.settings, &self.namespace.name)?;
        self.services.memory.check_room_for(maker, more.bytes())
    }

    /// The charge ends when the part with this id leaves the topology.
    pub(super) fn charge(&mut self, id: u64, maker: Option<&SubjectId>, load: Load) {
        let charge = self.services.memory.charge(maker, load.bytes());
        self.charges.insert(id, charge);
    }

    /// For what was stored. Who made an exchange is not stored, so its owner stands in.
    pub(crate) fn charge_loaded(&mut self) {
        let memory = &self.services.memory;
        let resources = self.resources().map(|resource| {
            let bytes = Load::of(&resource).bytes();
            let charge = match &resource {
                QueueOrExchange::Queue(queue) => memory.charge(queue.creator.as_ref(), bytes),
                QueueOrExchange::Exchange(it) => memory.charge(Some(it.controls.acl.load().owner()), bytes),
            };
            (resource.id(), charge)
        });
        let bindings = self.bindings().map(|binding| {
            let (authors, bytes) = (binding.authors(), self.load_of_binding(binding).bytes());
            (binding.id, memory.charge(authors.iter().next().and_then(Actor::subject), bytes))
        });
        let mut charges = resources.chain(bindings).collect();
        self.charges.append(&mut charges);
    }
}

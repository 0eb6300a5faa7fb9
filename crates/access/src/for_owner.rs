//! Declaring for an owner: inside a reservation, a pattern grant lets its holder start before the owner does.

use crate::decision::{Allowed, Decision, Judge};
use crate::{Access, Acl, Action, Actor, Resource, Rule, SubjectId, Target};

impl Access {
    /// Whether `who` could have declared this resource for its owner.
    pub fn declares_for_owner(&self, who: &Actor, resource: &impl Resource) -> bool {
        let (policy, target) = (self.policy(), Target::of(resource));
        let found = self.judge(&policy, who).decide_create_for_owner(&target);
        found.is_ok_and(|(_, owner)| target.acl.is_some_and(|acl| *acl.owner() == owner))
    }

    /// Who would own a resource of this name if `who` declared it, as far as a reservation says.
    pub fn reserved_for(&self, who: &Actor, name: &impl Resource) -> Option<SubjectId> {
        let policy = self.policy();
        Some(policy.reservation_for(name.namespace(), name.name(), who.name()).ok()??.owner.clone())
    }
}

impl Judge<'_> {
    /// Whether a pattern grant lets the actor create `target`, and whose it will be.
    pub(crate) fn decide_create_for_owner(&self, target: &Target<'_>) -> Result<(Allowed, SubjectId), Rule> {
        let name = Target { acl: None, ..target.clone() };
        let reservation = self.policy.reservation_for(name.namespace, name.name, self.who.name());
        let owner = reservation.map_err(Rule::failure)?.ok_or(Rule::Nothing)?.owner.clone();
        let as_created = name.clone().with_acl(Acl::owned_by(owner.clone()));
        let mut actions = name.kind.grantable().iter().filter(|action| self.decide(*action, &as_created).is_ok());
        let rule = actions.find_map(|action| self.pattern_grant_for(action, &as_created)).ok_or(Rule::Nothing)?;
        // Whatever stands against creating it still does, be it on the actor or on the owner.
        is_not_denied(self.decide(Action::Create, &name))?;
        is_not_denied(self.for_actor(&Actor::of(self.policy, owner.clone())).revived().decide(Action::Create, &name))?;
        self.bounds(&self.request(Action::Create, &name), &name)?;
        self.ask_makers(|maker| maker.decide_create(&name).map(drop))?;
        Ok((rule.into(), owner))
    }
}

fn is_not_denied(decision: Decision) -> Result<(), Rule> {
    decision.map(drop).or_else(|rule| if rule == Rule::Nothing { Ok(()) } else { Err(rule) })
}

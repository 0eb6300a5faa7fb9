//! Whether a right is of any use to an actor, before a name is known. This decides what to offer, never what to allow.

use crate::decision::Judge;
use crate::{ALL_NAMESPACES, Access, Action, Actor, Kind, Rule, Scope};

impl Access {
    /// Whether a scope may give the actor the action on some name, which no deny and no narrowing rules out.
    pub fn holds_somewhere(&self, who: &Actor, kind: Kind, action: Action) -> bool {
        let (policy, wanted) = (self.policy(), Scope::unchecked(kind, Some(action), ALL_NAMESPACES, None));
        let judge = self.judge(&policy, who);
        let ask = |judge: &Judge<'_>| if judge.holds_part_of(&wanted, action) { Ok(()) } else { Err(Rule::Nothing) };
        judge.lapsed.is_none() && ask(&judge).is_ok() && judge.ask_makers(ask).is_ok()
    }
}

impl Judge<'_> {
    fn holds_part_of(&self, wanted: &Scope, action: Action) -> bool {
        let is_about = |scope: &&Scope| scope.is_about(wanted.kind(), action);
        let held = || self.holders.iter().flat_map(|holder| self.policy.scopes_of(holder)).filter(is_about);
        let narrowing = self.who.narrowing().map(|scopes| scopes.iter().filter(is_about));
        let denies: Vec<_> = held().chain(narrowing.clone().into_iter().flatten()).filter(|it| it.is_deny()).collect();
        let is_left = |scope: &Scope| !scope.is_deny() && !denies.iter().any(|deny| self.includes(deny, scope));
        // Each `is_left` looks at all denies, so it is asked once for each part of the narrowing, and otherwise last.
        let narrowing: Option<Vec<_>> = narrowing.map(|only| only.filter(|only| is_left(only)).collect());
        let is_usable = |scope: &Scope| {
            narrowing.as_ref().is_none_or(|only| only.iter().any(|only| self.may_clash(only, scope))) && is_left(scope)
        };
        held().chain(self.who.is_root().then_some(wanted)).any(is_usable)
    }
}

//! Routes that outlive their author.

use serde::{Deserialize, Serialize};

use crate::actor::team::as_meant_for;
use crate::actor::{Parts, Who};
use crate::decision::{Allowed, Decision};
use crate::keys::{KeyFilter, KeyRule};
use crate::{Access, Action, Actor, Kind, Pattern, Request, Resource, Rule, Scope, SubjectId, Target, Verdict};

/// One right that an inherited route keeps.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pin {
    action: Action,
    kind: Kind,
    namespace: String,
    name: String,
    /// Who owned the target. Another owner has not agreed to the route.
    owner: Option<SubjectId>,
    /// The target's mark, which a later resource of its name lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    mark: Option<u64>,
    only_keys: Vec<Vec<Pattern>>,
    denied_keys: Vec<Pattern>,
}

impl Pin {
    fn subject_matter(&self) -> (Action, Kind, &str, &str) {
        (self.action, self.kind, &self.namespace, &self.name)
    }
}

/// In the order that [`reach`] searches, since a policy can be pinned to every queue of a namespace.
pub(crate) fn sorted(mut pins: Vec<Pin>) -> Vec<Pin> {
    pins.sort_by(|a, b| a.subject_matter().cmp(&b.subject_matter()));
    pins
}

impl Access {
    /// The author of a route in `namespace` that passes from `old` to `heir`. Call it before the resources change hands.
    ///
    /// The result may do those of `reach` that `old` may do now, for the same routing keys, whatever the heir holds.
    /// Once a target has another owner, the heir needs the right too. Anything else, such as a later namesake of a
    /// [marked](crate::Acl::mark_once) target, takes both a scope that `old` holds now and a right of the heir's. A
    /// deny on the heir still applies, and so does disabling the heir.
    pub fn pin(&self, old: &Actor, heir: SubjectId, namespace: &str, reach: &[(Action, &dyn Resource)]) -> Actor {
        let policy = self.policy();
        let judge = self.judge(&policy, old);
        let patterns = |rules: Vec<KeyRule>| rules.into_iter().map(|entry| entry.pattern).collect();
        let pin = |(action, resource): &(Action, &dyn Resource)| {
            let target = Target::of(*resource);
            let KeyFilter { only, denied } = judge.decide(*action, &target).ok()?.keys;
            let owner = target.acl.as_ref().map(|acl| acl.owner());
            Some(Pin {
                action: *action,
                kind: target.kind,
                namespace: target.namespace.into(),
                name: target.name.into(),
                owner: owner.map(|owner| if Some(owner) == old.subject() { &heir } else { owner }.clone()),
                mark: target.acl.as_ref().and_then(|acl| acl.mark),
                only_keys: only.into_iter().map(patterns).collect(),
                denied_keys: patterns(denied),
            })
        };
        let pins = Some(sorted(reach.iter().filter_map(pin).collect()));
        // The narrowing stays because, unlike the pins, it also holds under a lax mode.
        let narrowing = old.narrowing().map(|scopes| as_meant_for(old, scopes.iter()));
        let inherited_scopes = match old.is_pinned() || old.0.is_team {
            true => old.0.inherited_scopes.clone(),
            false => {
                // What is allowed under `{user}` was that person's alone.
                let is_personal = |scope: &Scope| scope.names().is_some_and(|names| names.as_str().contains("{user}"));
                let lasts =
                    |scope: &&Scope| scope.bears_on_routes_in(namespace) && (scope.is_deny() || !is_personal(scope));
                as_meant_for(old, judge.holders.iter().flat_map(|holder| policy.scopes_of(holder)).filter(lasts))
            }
        };
        let name = policy.name_of(&heir).as_target();
        let via = old.via().map(Actor::as_author);
        Parts {
            pins,
            narrowing,
            inherited_scopes,
            makers: old.0.makers.clone(),
            via,
            ..Parts::new(Who::Subject(heir), &name)
        }
        .into_actor()
    }
}

/// What an inherited route may do. `held` is the heir's own right, if there is one.
pub(crate) fn reach(pins: &[Pin], request: &Request<'_>, target: &Target<'_>, held: Option<Allowed>) -> Decision {
    let wanted = (request.action, target.kind, target.namespace, target.name);
    let pin = pins.binary_search_by(|pin| pin.subject_matter().cmp(&wanted)).ok().map(|index| &pins[index]);
    let mark = target.acl.as_ref().and_then(|acl| acl.mark);
    let Some(pin) = pin.filter(|pin| pin.mark.is_none() || pin.mark == mark) else {
        let scopes = request.actor.0.inherited_scopes.iter().map(|scope| ((), scope));
        let verdict = Verdict::of_scopes(request, scopes, |(), _| Rule::Pinned).map_err(Rule::failure)?;
        let held = held.filter(|_| verdict.is_allow()).ok_or(Rule::Pinned)?;
        return Ok(Allowed { rule: Rule::Pinned, keys: verdict.keys.and(held.keys) });
    };
    let rules =
        |patterns: &Vec<Pattern>| patterns.iter().map(|p| KeyRule { pattern: p.clone(), rule: Rule::Pinned }).collect();
    let mut keys = KeyFilter { only: pin.only_keys.iter().map(rules).collect(), denied: rules(&pin.denied_keys) };
    if pin.owner.as_ref() != target.acl.as_ref().map(|acl| acl.owner()) {
        keys = keys.and(held.ok_or(Rule::Pinned)?.keys);
    }
    Ok(Allowed { rule: Rule::Pinned, keys })
}

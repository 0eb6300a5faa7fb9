//! Routes that outlive their author.

use serde::{Deserialize, Serialize};

use crate::actor::{Parts, Who};
use crate::decision::{Allowed, Decision};
use crate::keys::{KeyFilter, KeyRule};
use crate::{ALL_NAMESPACES, Access, Action, Actor, Kind, Pattern, Resource, Rule, SubjectId, Target};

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
    /// The author of a route that passes from `old` to `heir`. Call it before the resources change hands.
    ///
    /// The result may do those of `reach` that `old` may do now, for the same routing keys, and nothing else,
    /// whatever the heir holds. A deny on the heir still applies, and so does disabling the heir. Once a target has
    /// another owner, the heir needs the right too. Of a target that is [marked](crate::Acl::mark_once), no later
    /// namesake is reached.
    pub fn pin(&self, old: &Actor, heir: SubjectId, reach: &[(Action, &dyn Resource)]) -> Actor {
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
        let narrowing = old.narrowing().map(|scopes| {
            let expanded = scopes.iter().map(|scope| scope.expand(Some(old.name()), ALL_NAMESPACES));
            expanded.collect::<Result<_, _>>().unwrap_or_default()
        });
        let name = policy.name_of(&heir).as_target();
        Parts { pins, narrowing, via: old.via().map(Actor::as_author), ..Parts::new(Who::Subject(heir), &name) }
            .into_actor()
    }
}

/// What the pins allow. `held` is the heir's own right, if there is one.
pub(crate) fn reach(pins: &[Pin], action: Action, target: &Target<'_>, held: Option<Allowed>) -> Decision {
    let wanted = (action, target.kind, target.namespace, target.name);
    let pin = &pins[pins.binary_search_by(|pin| pin.subject_matter().cmp(&wanted)).map_err(|_| Rule::Pinned)?];
    if pin.mark.is_some() && pin.mark != target.acl.as_ref().and_then(|acl| acl.mark) {
        return Err(Rule::Pinned);
    }
    let rules =
        |patterns: &Vec<Pattern>| patterns.iter().map(|p| KeyRule { pattern: p.clone(), rule: Rule::Pinned }).collect();
    let mut keys = KeyFilter { only: pin.only_keys.iter().map(rules).collect(), denied: rules(&pin.denied_keys) };
    if pin.owner.as_ref() != target.acl.as_ref().map(|acl| acl.owner()) {
        keys = keys.and(held.ok_or(Rule::Pinned)?.keys);
    }
    Ok(Allowed { rule: Rule::Pinned, keys })
}

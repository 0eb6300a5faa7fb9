//! The decision itself: a pure function of the policy, the actor and the target.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::controller::Effect;
use crate::keys::KeyFilter;
use crate::standing::good_until;
use crate::{
    Acl, Action, ActionSet, Actor, ControllerError, DacController, Lapsed, MacController, Mode, Need, Policy, Request,
    Rule, Scope, SubjectId, Target, Verdict, pin,
};

/// Why something is allowed, and for which routing keys.
pub(crate) struct Allowed {
    pub rule: Rule,
    pub keys: KeyFilter,
}

impl From<Rule> for Allowed {
    fn from(rule: Rule) -> Self {
        Self { rule, keys: KeyFilter::default() }
    }
}

/// The answer, with the rule that decided either way.
pub(crate) type Decision = Result<Allowed, Rule>;

/// Decides for one actor under one policy.
#[derive(Clone)]
pub(crate) struct Judge<'a> {
    pub policy: &'a Policy,
    pub who: &'a Actor,
    pub holders: Vec<SubjectId>,
    pub denies: OnceCell<Vec<(SubjectId, Scope)>>,
    mac: &'a dyn MacController,
    dac: &'a dyn DacController,
    pub lapsed: Option<Lapsed>,
    /// Under a lax mode everyone is taken to hold every right. What bounds a login (its standing, its narrowing
    /// and its proxy) still applies, since it was set for that very login.
    pub waiver: Option<Mode>,
}

impl<'a> Judge<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        mac: &'a dyn MacController,
        dac: &'a dyn DacController,
        who: &'a Actor,
    ) -> Self {
        Self {
            policy,
            who,
            holders: who.holders(policy),
            denies: OnceCell::new(),
            mac,
            dac,
            lapsed: good_until(policy, who).err(),
            waiver: None,
        }
        .within_the_proxys_say()
    }

    pub(crate) fn for_actor<'b>(&'b self, who: &'b Actor) -> Judge<'b> {
        Judge::new(self.policy, self.mac, self.dac, who)
    }

    pub(crate) fn waived(&self, mode: Mode) -> Self {
        Self { waiver: (!self.is_proxy()).then_some(mode), ..self.clone() }
    }

    /// The same, as if the user were enabled: the rights that enabling or taking over the user would bring.
    pub(crate) fn revived(self) -> Self {
        Self { lapsed: None, ..self }
    }

    /// May the actor do `action` on `target`?
    pub(crate) fn decide(&self, action: Action, target: &Target<'_>) -> Decision {
        self.require_standing()?;
        if !target.kind.actions().contains(action) {
            return Err(Rule::Nothing);
        }
        let request = self.request(action, target);
        let Allowed { rule, keys } = match self.waiver {
            _ if self.who.is_root() => Rule::Root.into(),
            Some(mode) => Rule::Mode(mode).into(),
            None => self.rights(&request, target)?,
        };
        Ok(Allowed { rule, keys: keys.and(self.bounds(&request, target)?).and(self.within_makers(action, target)?) })
    }

    /// Does the actor meet what an operation needs? For `create`, see [`Self::decide_create`].
    pub(crate) fn meets(&self, need: Need, target: &Target<'_>) -> Decision {
        let grantable = target.kind.grantable();
        match need {
            Need::Action(Action::Create) => self.decide_create(target).map(|(allowed, _)| allowed),
            Need::Action(action) => self.decide(action, target),
            Need::AnyAction => self.any_of(grantable, target),
            Need::AnyScope => self.any_of(grantable.union(Action::Create.into()), target),
            Need::Ownership => {
                // Going through `bind` lets a deny or a narrowing bear on the owner too.
                let allowed = self.decide(Action::Bind, target)?;
                // Whoever may delete an exchange can end all of its bindings.
                self.within_makers(Action::Delete, target)?;
                match target.acl.as_deref().map(Acl::owner) {
                    _ if self.who.is_root() => Ok(allowed.rule.into()),
                    Some(owner) if self.is_or_is_in(owner) => Ok(Rule::Owner(self.policy.name_of(owner)).into()),
                    _ => Err(Rule::Nothing),
                }
            }
            Need::Open | Need::Login => Err(Rule::Nothing),
        }
    }

    /// May the actor create `target`, and whose will it be?
    pub(crate) fn decide_create(&self, target: &Target<'_>) -> Result<(Allowed, SubjectId), Rule> {
        let allowed = self.decide(Action::Create, target)?;
        let reservation =
            self.policy.reservation_for(target.namespace, target.name, self.who.name()).map_err(Rule::failure)?;
        let owner = match (reservation, &allowed.rule) {
            (Some(reservation), _) => {
                let as_created = target.clone().with_acl(Acl::owned_by(reservation.owner.clone()));
                self.any_of(target.kind.grantable(), &as_created).map_err(|_| {
                    Rule::Reserved(reservation.pattern.clone(), self.policy.name_of(&reservation.owner))
                })?;
                reservation.owner.clone()
            }
            (None, Rule::Scope(_, scope)) if scope.is_unowned() => SubjectId::ADMINS,
            (None, _) => self.who.subject().cloned().unwrap_or(SubjectId::ADMINS),
        };
        Ok((allowed, owner))
    }

    /// May the actor bring back `target`, which went by itself and whose owner and grants are remembered?
    pub(crate) fn decide_return(&self, target: &Target<'_>) -> Decision {
        match self.decide(Action::Create, target) {
            Ok(_) | Err(Rule::Nothing | Rule::Narrowed) => self.any_of(target.kind.grantable(), target),
            denied => denied,
        }
    }

    /// May the actor open `namespace`?
    pub(crate) fn decide_open(&self, namespace: &str, holds_resource: &dyn Fn(&SubjectId) -> bool) -> Decision {
        self.require_standing()?;
        if self.policy.namespace(namespace).is_none() {
            return Err(Rule::NoNamespace);
        }
        if self.who.narrowing().is_some_and(|scopes| !scopes.iter().any(|scope| scope.opens(namespace))) {
            return Err(Rule::Narrowed);
        }
        if let Some(proxy) = self.who.via() {
            self.for_actor(proxy).decide_open(namespace, &|_| false).map_err(|_| Rule::Proxy(proxy.name().into()))?;
        }
        self.ask_makers(|maker| maker.decide_open(namespace, holds_resource).map(drop))?;
        if self.who.is_root() {
            return Ok(Rule::Root.into());
        }
        if let Some(mode) = self.waiver {
            return Ok(Rule::Mode(mode).into());
        }
        let verdict = ask(|| self.mac.decide_open(self.policy, self.who, namespace))?;
        if verdict.is_allow() {
            return Ok(verdict.rule.into());
        }
        let holder = self.holders.iter().find(|holder| holds_resource(holder)).ok_or(Rule::Nothing)?;
        Ok(Rule::Grant(self.policy.name_of(holder)).into())
    }

    pub(crate) fn is_or_is_in(&self, subject: &SubjectId) -> bool {
        self.lapsed.is_none() && !self.who.is_pinned() && self.holders.contains(subject)
    }

    pub(crate) fn require_standing(&self) -> Result<(), Rule> {
        self.lapsed.map_or(Ok(()), |why| Err(Rule::Lapsed(why)))
    }

    fn any_of(&self, actions: ActionSet, target: &Target<'_>) -> Decision {
        let mut refusal = Rule::Nothing;
        for action in actions.iter() {
            match self.decide(action, target) {
                Ok(allowed) => return Ok(allowed.rule.into()),
                Err(rule) if refusal == Rule::Nothing => refusal = rule,
                Err(_) => {}
            }
        }
        Err(refusal)
    }

    fn request<'b>(&'b self, action: Action, target: &'b Target<'_>) -> Request<'b> {
        let Target { kind, namespace, name, .. } = *target;
        let owner = target.acl.as_deref().map(Acl::owner);
        Request { policy: self.policy, actor: self.who, holders: &self.holders, kind, action, namespace, name, owner }
    }

    /// A deny refuses; otherwise an allow allows; otherwise, and on any error, it is refused.
    fn rights(&self, request: &Request<'_>, target: &Target<'_>) -> Decision {
        if self.would_serve_the_leaver(request.action, target) {
            return Err(Rule::Nothing);
        }
        let mac = ask(|| self.mac.decide(request))?;
        let dac = match &target.acl {
            Some(acl) if request.kind.grantable().contains(request.action) => ask(|| self.dac.decide(request, acl))?,
            _ => Verdict::abstain(),
        };
        let denied = KeyFilter { only: Vec::new(), denied: [&mac.keys.denied[..], &dac.keys.denied].concat() };
        let widest = [mac, dac].into_iter().filter(Verdict::is_allow).min_by_key(|verdict| verdict.keys.only.len());
        let held =
            widest.map(|Verdict { rule, keys, .. }| Allowed { rule, keys: KeyFilter { denied: Vec::new(), ..keys } });
        let allowed = match &self.who.0.pins {
            None => held.ok_or(Rule::Nothing)?,
            Some(pins) => pin::reach(pins, request, target, held)?,
        };
        Ok(Allowed { keys: allowed.keys.and(denied), ..allowed })
    }

    /// What a narrowed token and a proxy leave of a right.
    fn bounds(&self, request: &Request<'_>, target: &Target<'_>) -> Result<KeyFilter, Rule> {
        if let Some(proxy) = self.who.via() {
            self.for_actor(proxy).decide(Action::Proxy, target).map_err(|_| Rule::Proxy(proxy.name().into()))?;
        }
        let Some(scopes) = self.who.narrowing() else { return Ok(KeyFilter::default()) };
        let scopes = scopes.iter().map(|scope| ((), scope));
        let verdict = Verdict::of_scopes(request, scopes, |(), _| Rule::Narrowed).map_err(Rule::failure)?;
        if verdict.is_allow() { Ok(verdict.keys) } else { Err(Rule::Narrowed) }
    }
}

/// Asks a controller. A deny, an error and a panic all refuse.
fn ask(controller: impl FnOnce() -> Result<Verdict, ControllerError>) -> Result<Verdict, Rule> {
    match catch_unwind(AssertUnwindSafe(|| controller().map_err(Rule::failure))) {
        Ok(Ok(Verdict { effect: Effect::Deny, rule, .. })) => Err(rule),
        Ok(answer) => answer,
        Err(_) => Err(Rule::failure("a controller panicked")),
    }
}

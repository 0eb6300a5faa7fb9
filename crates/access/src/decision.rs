//! The decision itself: a pure function of the policy, the actor and the target.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::controller::Effect;
use crate::keys::{KeyFilter, KeyRule};
use crate::pin::Pin;
use crate::validity::first_expiry;
use crate::{
    ALL_NAMESPACES, Acl, Action, ActionSet, Actor, ControllerError, DacController, Kind, Lapsed, MacController, Mode,
    Need, Pattern, Policy, Request, Rule, Scope, SubjectId, SubjectName, Target, Verdict,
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
    /// Under a lax mode everyone is taken to hold every right. What bounds a login (its validity, its narrowing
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
            lapsed: first_expiry(policy, who).err(),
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
        self.require_valid()?;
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
            Need::AnyScope => self
                .any_of(grantable.union(Action::Create.into()), target)
                .or_else(|rule| self.decide_create_for_owner(target).map(|(allowed, _)| allowed).map_err(|_| rule)),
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
        let allowed = match self.decide(Action::Create, target) {
            Err(Rule::Nothing) if self.holds_pattern_grants() => return self.decide_create_for_owner(target),
            decision => decision?,
        };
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
        self.require_valid()?;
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
        // Nobody lets others into a namespace where they hold nothing themselves.
        let is_at_home = |owner: &SubjectId| {
            let opens = || ask(|| self.mac.decide_open(self.policy, &Actor::of(self.policy, owner.clone()), namespace));
            holds_resource(owner)
                || opens().is_ok_and(|verdict| verdict.is_allow())
                || self.policy.has_reservation(owner, namespace)
        };
        let holds_pattern = |holder| {
            self.policy
                .pattern_grants_to(holder)
                .any(|(owner, index)| index.has_namespace(namespace) && is_at_home(owner))
        };
        let holder =
            self.holders.iter().find(|holder| holds_resource(holder) || holds_pattern(holder)).ok_or(Rule::Nothing)?;
        Ok(Rule::Grant(self.policy.name_of(holder)).into())
    }

    pub(crate) fn holds_pattern_grants(&self) -> bool {
        self.holders.iter().any(|holder| self.policy.pattern_grants_to(holder).next().is_some())
    }

    /// A pattern grant that gives the actor this action on `target`, whatever else bears on it.
    pub(crate) fn pattern_grant_for(&self, action: Action, target: &Target<'_>) -> Option<Rule> {
        self.request(action, target).by_pattern_grants().ok().filter(Verdict::is_allow).map(|verdict| verdict.rule)
    }

    pub(crate) fn is_or_is_in(&self, subject: &SubjectId) -> bool {
        self.lapsed.is_none() && !self.who.is_pinned() && self.holders.contains(subject)
    }

    pub(crate) fn require_valid(&self) -> Result<(), Rule> {
        self.lapsed.map_or(Ok(()), |why| Err(Rule::Lapsed(why)))
    }

    /// Puts a question to each of the actor's makers in turn, and stops at the first who fails it.
    pub(crate) fn ask_makers(&self, mut ask: impl FnMut(&Judge<'_>) -> Result<(), Rule>) -> Result<(), Rule> {
        self.who.0.makers.iter().try_for_each(|maker| {
            let maker = Actor::of_maker(self.policy, maker);
            let judge = self.for_actor(&maker);
            let judge = self.waiver.map(|mode| judge.waived(mode)).unwrap_or(judge);
            ask(&judge).map_err(|rule| match rule {
                Rule::Climbing(_) => rule,
                _ => Rule::Maker(maker.name().into()),
            })
        })
    }

    /// What the actor's makers leave of a right.
    pub(crate) fn within_makers(&self, action: Action, target: &Target<'_>) -> Result<KeyFilter, Rule> {
        let mut keys = KeyFilter::default();
        self.ask_makers(|maker| {
            keys = std::mem::take(&mut keys).and(maker.decide(action, target)?.keys);
            Ok(())
        })?;
        Ok(keys)
    }

    /// Ends a login that its proxy may no longer name, and drops the groups that the proxy may not assert.
    fn within_the_proxys_say(mut self) -> Self {
        let Some(proxy) = self.who.via().filter(|_| self.who.0.asserted) else { return self };
        let (is_named, holders) = {
            let proxy = self.for_actor(proxy);
            let counts = |holder: &SubjectId| {
                self.who.is_stored_member(self.policy, holder) || proxy.may_assert(&self.policy.name_of(holder))
            };
            let holders = self.holders.iter().filter(|holder| counts(holder)).cloned().collect();
            (proxy.may_assert(&SubjectName::user(self.who.name())), holders)
        };
        self.holders = holders;
        self.lapsed = self.lapsed.or((!is_named).then_some(Lapsed::NotVouchedFor));
        self
    }

    pub(crate) fn may_assert(&self, subject: &SubjectName) -> bool {
        self.decide(Action::Impersonate, &Target::new(Kind::Users, ALL_NAMESPACES, &subject.as_target())).is_ok()
    }

    /// Members of `admins` cannot be proxies, and so are never locked out by a stray scope.
    pub(crate) fn is_proxy(&self) -> bool {
        !self.holders.contains(&SubjectId::ADMINS)
            && (self.who.subject().is_some_and(|user| self.policy.was_used_as_proxy(user)) || self.holds_proxy_scope())
    }

    pub(crate) fn holds_proxy_scope(&self) -> bool {
        let mut scopes = self.holders.iter().flat_map(|holder| self.policy.scopes_of(holder));
        scopes.any(|scope| !scope.is_deny() && scope.action() == Some(Action::Proxy))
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

    pub(crate) fn request<'b>(&'b self, action: Action, target: &'b Target<'_>) -> Request<'b> {
        let Target { kind, namespace, name, groups, .. } = *target;
        let (policy, actor, holders, owner) =
            (self.policy, self.who, &self.holders, target.acl.as_deref().map(Acl::owner));
        Request { policy, actor, holders, kind, action, namespace, name, owner, groups, is_allowed: false }
    }

    /// A deny refuses; otherwise an allow allows; otherwise, and on any error, it is refused.
    fn rights(&self, request: &Request<'_>, target: &Target<'_>) -> Decision {
        if self.would_serve_the_leaver(request.action, target) {
            return Err(Rule::Nothing);
        }
        let mac = ask(|| self.mac.decide(request))?;
        let dac = match target.acl.as_ref().filter(|_| request.kind.grantable().contains(request.action)) {
            Some(acl) => ask(|| self.dac.decide(&Request { is_allowed: mac.allows_every_key(), ..*request }, acl))?,
            None => Verdict::abstain(),
        };
        let mut both = mac.or(dac);
        let denied = KeyFilter { only: Vec::new(), denied: std::mem::take(&mut both.keys.denied) };
        let held = both.is_allow().then_some(Allowed { rule: both.rule, keys: both.keys });
        let allowed = match &self.who.0.pins {
            None => held.ok_or(Rule::Nothing)?,
            Some(pins) => inherited_reach(pins, request, target, held)?,
        };
        Ok(Allowed { keys: allowed.keys.and(denied), ..allowed })
    }

    /// Whether using this right would let the user whom the actor stands in for go on sending or receiving.
    fn would_serve_the_leaver(&self, action: Action, target: &Target<'_>) -> bool {
        let Some(user) = &self.who.0.stands_in_for else { return false };
        let leaver = Actor::of(self.policy, user.clone());
        let (leaver, is_team) = (self.for_actor(&leaver), self.who.0.is_team);
        if leaver.lapsed.is_some() || is_team && self.who.subject().is_some_and(|team| leaver.is_or_is_in(team)) {
            return false;
        }
        // What a team owns, only the team lets others read.
        let reads = |action| !is_team && leaver.decide(action, target).is_ok();
        match (target.kind, action) {
            (Kind::Exchanges, Action::Bind) | (Kind::Queues, Action::Consume) => {
                target.acl.as_ref().is_some_and(|source| source.owner() == user)
            }
            (Kind::Queues, Action::Bind | Action::Publish) => reads(Action::Consume),
            (Kind::Exchanges, Action::Publish) => reads(Action::Bind),
            _ => false,
        }
    }

    /// What a narrowed token and a proxy leave of a right.
    pub(crate) fn bounds(&self, request: &Request<'_>, target: &Target<'_>) -> Result<KeyFilter, Rule> {
        if let Some(proxy) = self.who.via() {
            self.for_actor(proxy).decide(Action::Proxy, target).map_err(|_| Rule::Proxy(proxy.name().into()))?;
        }
        let Some(scopes) = self.who.narrowing() else { return Ok(KeyFilter::default()) };
        let scopes = scopes.iter().map(|scope| ((), scope));
        let verdict = Verdict::of_scopes(request, scopes, |(), _| Rule::Narrowed).map_err(Rule::failure)?;
        if verdict.is_allow() { Ok(verdict.keys) } else { Err(Rule::Narrowed) }
    }
}

/// What an inherited route may do. `held` is the heir's own right, if there is one.
fn inherited_reach(pins: &[Pin], request: &Request<'_>, target: &Target<'_>, held: Option<Allowed>) -> Decision {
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

/// Asks a controller. A deny, an error and a panic all refuse.
fn ask(controller: impl FnOnce() -> Result<Verdict, ControllerError>) -> Result<Verdict, Rule> {
    match catch_unwind(AssertUnwindSafe(|| controller().map_err(Rule::failure))) {
        Ok(Ok(Verdict { effect: Effect::Deny, rule, .. })) => Err(rule),
        Ok(answer) => answer,
        Err(_) => Err(Rule::failure("a controller panicked")),
    }
}

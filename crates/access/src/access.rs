//! The decision, applied to the current policy and modes.

mod listing;

use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwap;
use wardmq_sasl::Identity;

use crate::decision::{Decision, Judge};
use crate::keys::KeyFilter;
use crate::permit::KeyChecks;
use crate::revision::{ChangeListener, Listeners, Revision};
use crate::validity::first_expiry;
use crate::{
    ALL_NAMESPACES, Action, Actor, DacController, Denied, Kind, Lapsed, MacController, Mode, Modes, Need, Operation,
    Ownership, Permit, Policy, Resource, Rule, Scopes, SubjectId, Target, op,
};

/// Is told of refusals. It is called on the data path, under the broker's locks, so it must not block.
pub trait Observer: Send + Sync {
    /// Something was refused.
    fn refused(&self, denied: &Denied);
    /// Something was allowed only because the mode is `audit`.
    fn would_refuse(&self, denied: &Denied);
}

/// Holds the current [`Policy`], and gives out permits.
#[derive(derive_more::Debug)]
#[debug("Access({:?})", self.policy())]
pub struct Access {
    policy: ArcSwap<Policy>,
    modes: ArcSwap<Modes>,
    mac: Arc<dyn MacController>,
    dac: Arc<dyn DacController>,
    has_custom_controller: bool,
    observer: Option<Arc<dyn Observer>>,
    listeners: Arc<Listeners>,
}

/// What an [`Access`] is made of. The default has mode `enforce` and no observer.
#[derive(Default)]
pub struct AccessBuilder {
    /// The modes of namespaces that set none.
    pub modes: Modes,
    /// Replaces [`Scopes`].
    pub mac: Option<Arc<dyn MacController>>,
    /// Replaces [`Ownership`].
    pub dac: Option<Arc<dyn DacController>>,
    /// Who is told of refusals.
    pub observer: Option<Arc<dyn Observer>>,
}

impl AccessBuilder {
    /// Finishes, with the first policy.
    pub fn build(self, policy: Policy) -> Arc<Access> {
        let access = Arc::new(Access {
            policy: ArcSwap::from_pointee(policy),
            modes: ArcSwap::from_pointee(self.modes),
            has_custom_controller: self.mac.is_some() || self.dac.is_some(),
            mac: self.mac.unwrap_or_else(|| Arc::new(Scopes)),
            dac: self.dac.unwrap_or_else(|| Arc::new(Ownership)),
            observer: self.observer,
            listeners: Arc::default(),
        });
        access.mac.attach(Revision(Arc::downgrade(&access.listeners)));
        access.dac.attach(Revision(Arc::downgrade(&access.listeners)));
        access
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Report {
    Refusals,
    NoRefusals,
}

impl Access {
    /// With the default controllers, mode `enforce` and no observer.
    pub fn new(policy: Policy) -> Arc<Self> {
        AccessBuilder::default().build(policy)
    }

    /// The current policy.
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.load_full()
    }

    /// The same decision under another policy, for finding out what a change would do. It reports nothing.
    pub fn supposing(&self, policy: Policy) -> Self {
        Self {
            policy: ArcSwap::from_pointee(policy),
            modes: ArcSwap::from_pointee(self.modes()),
            mac: Arc::clone(&self.mac),
            dac: Arc::clone(&self.dac),
            has_custom_controller: self.has_custom_controller,
            observer: None,
            listeners: Arc::default(),
        }
    }

    /// Replaces the policy. The [`on_change`](Self::on_change) callbacks have run when this returns.
    pub fn install(&self, policy: Policy) {
        self.policy.store(Arc::new(policy));
        self.listeners.announce_change();
    }

    /// The modes of namespaces that set none.
    pub fn modes(&self) -> Modes {
        **self.modes.load()
    }

    /// Replaces the modes of namespaces that set none, as [`install`](Self::install) does the policy.
    pub fn set_modes(&self, modes: Modes) {
        self.modes.store(Arc::new(modes));
        self.listeners.announce_change();
    }

    /// Registers what to run whenever an earlier answer may have changed.
    pub fn on_change(&self, callback: impl Fn() + Send + Sync + 'static) -> ChangeListener {
        self.listeners.add(Arc::new(callback))
    }

    /// Turns the result of a login into an actor. It refuses a user or credential that has gone in the meantime,
    /// and a narrowing that does not parse.
    pub fn admit(&self, identity: &Identity) -> Result<Actor, Denied> {
        let policy = self.policy.load();
        let (who, narrowing) = Actor::from_identity(&policy, identity);
        match narrowing.map_err(Rule::failure).and_then(|()| first_expiry(&policy, &who).map_err(Rule::Lapsed)) {
            Ok(_) => Ok(who),
            Err(rule) => {
                Err(self.refuse(&who, Need::Login, &Target::new(Kind::Users, ALL_NAMESPACES, who.name()), rule))
            }
        }
    }

    /// Whether a login is still valid, and until when. Expiry is judged here alone, since no decision reads a clock.
    pub fn valid_until(&self, who: &Actor, now: SystemTime) -> Result<Option<SystemTime>, Lapsed> {
        let policy = self.policy.load();
        if who.0.asserted {
            self.judge(&policy, who).lapsed.map_or(Ok(()), Err)?;
        }
        match first_expiry(&policy, who)? {
            Some(until) if until <= now => Err(Lapsed::Expired),
            until => Ok(until),
        }
    }

    /// Checks an operation on a queue or an exchange. It honours the modes, and reports a refusal.
    pub fn check<A: Operation, R: Resource>(&self, who: &Actor, target: R) -> Result<Permit<A, R>, Denied> {
        let (keys, owner) = self.check_need(who, A::NEED, &Target::of(&target), Report::Refusals)?;
        Ok(Permit::new(target, keys, owner))
    }

    /// As [`check`](Self::check), but reports no refusal: for listings, alternatives and re-checks. An action that
    /// only audit mode lets through is still reported.
    pub fn check_quietly<A: Operation, R: Resource>(&self, who: &Actor, target: R) -> Result<Permit<A, R>, Denied> {
        let (keys, owner) = self.check_need(who, A::NEED, &Target::of(&target), Report::NoRefusals)?;
        Ok(Permit::new(target, keys, owner))
    }

    /// Checks declaring a resource that went by itself. `target` has the owner and grants that it had, and any action
    /// on it will do, unless `create` is denied.
    pub fn check_return<R: Resource>(&self, who: &Actor, target: R) -> Result<Permit<op::Create, R>, Denied> {
        let (policy, remembered) = (self.policy.load(), Target::of(&target));
        let owner = remembered.acl.as_ref().map_or(SubjectId::ADMINS, |acl| acl.owner().clone());
        let decide = |judge: &Judge<'_>| judge.decide_return(&remembered);
        let need = Need::Action(Action::Create);
        let keys = self.under_mode(&self.judge(&policy, who), need, &remembered, Report::Refusals, decide)?;
        Ok(Permit::new(target, keys, owner))
    }

    /// Checks one message's routing key against a permit. It costs nothing if [`Permit::any_key`].
    #[inline]
    pub fn check_key<A: Operation, R: Resource>(
        &self,
        who: &Actor,
        permit: &Permit<A, R>,
        key: &[u8],
    ) -> Result<(), Denied> {
        let Some(checks) = &permit.keys else { return Ok(()) };
        self.check_key_against(checks, who, A::NEED, permit.target(), key, Report::Refusals)
    }

    /// As [`check_key`](Self::check_key), but reports no refusal.
    #[inline]
    pub fn check_key_quietly<A: Operation, R: Resource>(
        &self,
        who: &Actor,
        permit: &Permit<A, R>,
        key: &[u8],
    ) -> Result<(), Denied> {
        let Some(checks) = &permit.keys else { return Ok(()) };
        self.check_key_against(checks, who, A::NEED, permit.target(), key, Report::NoRefusals)
    }

    /// Checks opening a namespace. `holds_resource` says whether a subject is named by any [`Acl`](crate::Acl) in it.
    /// A missing namespace and a forbidden one print the same.
    pub fn check_open(
        &self,
        who: &Actor,
        namespace: &str,
        holds_resource: impl Fn(&SubjectId) -> bool,
    ) -> Result<Permit<op::Open, String>, Denied> {
        let policy = self.policy.load();
        let target = Target::new(Kind::Namespaces, namespace, namespace);
        let decide = |judge: &Judge<'_>| judge.decide_open(namespace, &holds_resource);
        let keys = self.under_mode(&self.judge(&policy, who), Need::Open, &target, Report::Refusals, decide)?;
        Ok(Permit::new(namespace.to_owned(), keys, SubjectId::ADMINS))
    }

    /// Whether the actor is `owner`, or a member of it. Root counts as a member of `admins`.
    pub fn owns(&self, who: &Actor, owner: &SubjectId) -> bool {
        if who.is_root() {
            *owner == SubjectId::ADMINS
        } else {
            self.judge(&self.policy.load(), who).is_or_is_in(owner)
        }
    }

    /// Whether the actor holds any right on a queue or an exchange. No mode waives that.
    pub fn holds_any(&self, who: &Actor, target: &impl Resource) -> bool {
        self.judge(&self.policy.load(), who).meets(Need::AnyAction, &Target::of(target)).is_ok()
    }

    /// Whether the actor is root or in `admins`, with nothing that limits those rights.
    pub fn is_admin(&self, who: &Actor) -> bool {
        !who.is_bounded() && self.owns(who, &SubjectId::ADMINS)
    }

    pub(crate) fn judge<'a>(&'a self, policy: &'a Policy, who: &'a Actor) -> Judge<'a> {
        Judge::new(policy, &*self.mac, &*self.dac, who)
    }

    pub(crate) fn mode_for(&self, policy: &Policy, need: Need, target: &Target<'_>) -> Mode {
        let modes =
            policy.namespace(target.namespace).map(|settings| settings.modes).unwrap_or_default().or(self.modes());
        match need {
            Need::Action(action) => modes.of(target.kind, action),
            Need::AnyAction | Need::AnyScope | Need::Open => modes.laxest(),
            // Ownership is only one of the ways to unbind. The mode applies to the other.
            Need::Ownership | Need::Login => Mode::Enforce,
        }
    }

    pub(crate) fn refuse(&self, who: &Actor, need: Need, target: &Target<'_>, rule: Rule) -> Denied {
        self.reported(Denied::new(who, need, target, rule), target, Report::Refusals)
    }

    /// Reports a refusal that came from [`supposing`](Self::supposing).
    pub fn report(&self, denied: Denied) -> Denied {
        self.observer.iter().for_each(|observer| observer.refused(&denied));
        denied
    }

    fn check_need(
        &self,
        who: &Actor,
        need: Need,
        target: &Target<'_>,
        report: Report,
    ) -> Result<(KeyChecks, SubjectId), Denied> {
        let policy = self.policy.load();
        let mut new_owner = SubjectId::ADMINS;
        let keys = self.under_mode(&self.judge(&policy, who), need, target, report, |judge| match need {
            Need::Action(Action::Create) => judge.decide_create(target).map(|(allowed, owner)| {
                new_owner = owner;
                allowed
            }),
            _ => judge.meets(need, target),
        })?;
        Ok((keys, new_owner))
    }

    /// Decides strictly, and once more with rights waived if that refuses anything and the mode is lax.
    fn under_mode(
        &self,
        judge: &Judge<'_>,
        need: Need,
        target: &Target<'_>,
        report: Report,
        mut decide: impl FnMut(&Judge<'_>) -> Decision,
    ) -> Result<KeyChecks, Denied> {
        let denied = |rule| Denied::new(judge.who, need, target, rule);
        let refused = |rule| self.reported(denied(rule), target, report);
        let mode = self.mode_for(judge.policy, need, target);
        let strict = decide(judge);
        if mode == Mode::Enforce || strict.as_ref().is_ok_and(|allowed| allowed.keys.passes_everything()) {
            return Ok(KeyChecks { enforced: strict.map_err(refused)?.keys, watched: KeyFilter::default() });
        }
        let enforced = decide(&judge.waived(mode)).map_err(refused)?.keys;
        let mut watched = KeyFilter::default();
        match strict {
            _ if mode == Mode::Off => {}
            Ok(allowed) => watched = allowed.keys,
            Err(rule) => self.would_refuse(denied(rule), target, report),
        }
        Ok(KeyChecks { enforced, watched })
    }

    fn check_key_against(
        &self,
        checks: &KeyChecks,
        who: &Actor,
        need: Need,
        resource: &dyn Resource,
        key: &[u8],
        report: Report,
    ) -> Result<(), Denied> {
        let denied = |rule| Denied::new(who, need, &Target::of(resource), rule).for_key(key);
        if let Some(rule) = checks.enforced.refusal(key) {
            return Err(self.reported(denied(rule), &Target::of(resource), report));
        }
        if let Some(rule) = checks.watched.refusal(key) {
            self.would_refuse(denied(rule), &Target::of(resource), report);
        }
        Ok(())
    }

    fn reported(&self, denied: Denied, target: &Target<'_>, report: Report) -> Denied {
        if report == Report::Refusals { self.report(self.with_owner(denied, target)) } else { denied }
    }

    fn with_owner(&self, denied: Denied, target: &Target<'_>) -> Denied {
        let (Some(acl), policy) = (&target.acl, self.policy.load()) else { return denied };
        let is_known = self.judge(&policy, denied.actor()).decide(Action::Get, target).is_ok();
        denied.owned_by(policy.name_of(acl.owner()), is_known)
    }

    /// Even a quiet check reports an action, since a consumer or a route goes on thanks to the mode alone.
    fn would_refuse(&self, denied: Denied, target: &Target<'_>, report: Report) {
        if let Some(observer) = &self.observer
            && (report == Report::Refusals || matches!(denied.need(), Need::Action(_)))
        {
            observer.would_refuse(&self.with_owner(denied, target));
        }
    }
}

//! The two halves of the decision, which a program can replace: MAC by name, and DAC by owner and grant.

use crate::keys::{KeyFilter, KeyRule};
use crate::{Acl, Action, Actor, Invalid, Kind, Policy, Revision, Rule, Scope, SubjectId, SubjectName};

/// Why a controller could not decide. The request is refused.
pub type ControllerError = Box<dyn std::error::Error + Send + Sync>;

/// Mandatory access control: decides by name, whoever owns the resource. The default is [`Scopes`].
///
/// Answers are cached until the revision moves, and are asked for under the broker's locks. So a controller
/// answers from memory, and calls [`Revision::advance`] when an earlier answer may have changed.
/// An error or a panic refuses. Root is never asked about.
pub trait MacController: Send + Sync {
    /// Judges one action on one name.
    fn decide(&self, request: &Request<'_>) -> Result<Verdict, ControllerError>;

    /// Judges opening a namespace. Abstaining still admits whoever owns or was granted something in it.
    fn decide_open(&self, policy: &Policy, actor: &Actor, namespace: &str) -> Result<Verdict, ControllerError> {
        for holder in actor.holders(policy) {
            let mut scopes = policy.scope_index(&holder).into_iter().flat_map(|index| index.within(namespace));
            if let Some(scope) = scopes.find(|scope| scope.opens(namespace)) {
                return Ok(Verdict::new(Effect::Allow, Rule::Scope(policy.name_of(&holder), scope.clone())));
            }
        }
        Ok(Verdict::abstain())
    }

    /// Called once, before any decision.
    fn attach(&self, _revision: Revision) {}
}

/// Discretionary access control: decides by an existing resource's owner and grants. The default is [`Ownership`].
///
/// The terms of [`MacController`] apply. It is never asked about `create` or `proxy`, which are about a name.
pub trait DacController: Send + Sync {
    /// Judges one action on one queue or exchange.
    fn decide(&self, request: &Request<'_>, acl: &Acl) -> Result<Verdict, ControllerError>;

    /// Called once, before any decision.
    fn attach(&self, _revision: Revision) {}
}

/// The question that a controller is asked.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The current users, groups and scopes.
    pub policy: &'a Policy,
    /// Who asks.
    pub actor: &'a Actor,
    /// The actor's subject and groups.
    pub holders: &'a [SubjectId],
    /// The kind of the target.
    pub kind: Kind,
    /// The action.
    pub action: Action,
    /// The target's namespace, or `*` for a kind that belongs to the whole broker.
    pub namespace: &'a str,
    /// The target's name.
    pub name: &'a str,
    pub(crate) owner: Option<&'a SubjectId>,
    /// If the name is a user's: each of their groups, as `group:NAME`.
    pub(crate) groups: &'a [String],
    /// A scope allows it for every key, so no grant need be looked for.
    pub(crate) is_allowed: bool,
}

impl Request<'_> {
    /// Whether `names` matches through `{user}`, and does so for the target's owner too, who is another user. This
    /// keeps `al` out of `al.smith.inbox`.
    fn is_anothers_under(&self, names: &crate::Pattern) -> Result<bool, Invalid> {
        /// No user has this name, so what matches with it matches for everyone.
        const NOBODY: &str = "\0";
        let is_other_user = |id: &&SubjectId| !matches!(id, SubjectId::Group(_)) && Some(*id) != self.actor.subject();
        let Some(owner) = self.owner.filter(is_other_user).filter(|_| names.as_str().contains("{user}")) else {
            return Ok(false);
        };
        let matches_for = |user: &str| names.matches(self.name, user, self.namespace);
        Ok(matches_for(self.policy.name_of(owner).name())? && !matches_for(NOBODY)?)
    }

    fn is_by_group_under(&self, names: &crate::Pattern) -> bool {
        self.groups.iter().any(|group| names.single_name() == Some(group))
    }

    /// What the pattern grants of the target's owner give.
    pub(crate) fn by_pattern_grants(&self) -> Result<Verdict, Invalid> {
        let Self { policy, holders, namespace, name, .. } = *self;
        let Some(owner) = self.owner else { return Ok(Verdict::abstain()) };
        let indexes = holders.iter().filter_map(|holder| Some((holder, policy.pattern_grant_index(owner, holder)?)));
        let scopes =
            indexes.flat_map(|(holder, index)| index.candidates(namespace, name).map(move |scope| (holder, scope)));
        Verdict::of_scopes(self, scopes, |holder, scope| Rule::PatternGrant {
            owner: policy.name_of(owner),
            subject: policy.name_of(holder),
            scope: scope.clone().into(),
        })
    }

    fn by_keyed_grants(&self, acl: &Acl) -> Result<Verdict, Invalid> {
        let held = acl.keyed_grants().iter().filter(|grant| self.holders.contains(&grant.subject));
        let scopes: Vec<_> = held.filter_map(|grant| Some((grant, grant.scope(self.kind)?))).collect();
        Verdict::of_scopes(self, scopes.iter().map(|(grant, scope)| (*grant, scope)), |grant, _| {
            Rule::KeyedGrant(self.policy.name_of(&grant.subject), grant.keys.clone())
        })
    }

    /// Whether the actor is a member of the group with this name.
    pub fn is_in_group(&self, name: &str) -> bool {
        self.policy.resolve(&SubjectName::group(name)).is_ok_and(|group| self.holders.contains(&group))
    }
}

/// A controller's answer. A deny from either controller refuses; otherwise an allow from either allows.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub(crate) effect: Effect,
    pub(crate) rule: Rule,
    pub(crate) keys: KeyFilter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Allow,
    Deny,
    Abstain,
}

impl Verdict {
    /// Allows, unless the other controller denies. The reason goes to logs and to `wardmq can`.
    pub fn allow(reason: &str) -> Self {
        Self::new(Effect::Allow, Rule::Controller(reason.into()))
    }

    /// Refuses, whatever else would allow.
    pub fn deny(reason: &str) -> Self {
        Self::new(Effect::Deny, Rule::Controller(reason.into()))
    }

    /// Leaves it to the other controller.
    pub fn abstain() -> Self {
        Self::new(Effect::Abstain, Rule::Nothing)
    }

    /// Whether it allows, for at least some routing keys.
    pub fn is_allow(&self) -> bool {
        self.effect == Effect::Allow
    }

    /// Whether it refuses.
    pub fn is_deny(&self) -> bool {
        self.effect == Effect::Deny
    }

    pub(crate) fn new(effect: Effect, rule: Rule) -> Self {
        Self { effect, rule, keys: KeyFilter::default() }
    }

    pub(crate) fn allows_every_key(&self) -> bool {
        self.is_allow() && self.keys.only.is_empty()
    }

    /// What the two allow between them. Neither may be a deny.
    pub(crate) fn or(mut self, mut other: Self) -> Self {
        self.keys.denied.append(&mut other.keys.denied);
        if self.allows_every_key() || !other.is_allow() {
            return self;
        }
        if other.allows_every_key() || !self.is_allow() {
            other.keys.denied = self.keys.denied;
            return other;
        }
        // A verdict has one list of keys at most.
        self.keys.only = vec![[self.keys.only, other.keys.only].concat().concat()];
        self
    }

    /// Weighs scopes against a request. `rule` says how a scope is to be cited.
    pub(crate) fn of_scopes<'a, H>(
        request: &Request<'_>,
        scopes: impl Iterator<Item = (H, &'a Scope)>,
        rule: impl Fn(H, &Scope) -> Rule,
    ) -> Result<Self, Invalid> {
        let (user, namespace) = (request.actor.name(), request.namespace);
        // A message reaches a queue directly only under the queue's own name, so that is its key.
        let known_key = (request.kind == Kind::Queues && request.action == Action::Publish).then_some(request.name);
        let (mut for_any_key, mut only, mut denied) = (None::<(H, &Scope)>, Vec::new(), Vec::new());
        for (holder, scope) in scopes {
            // A pattern that cannot be decided never allows, and always denies.
            let matches = |pattern: Option<&crate::Pattern>, text| {
                pattern.is_none_or(|pattern| pattern.matches(text, user, namespace).unwrap_or(scope.is_deny()))
            };
            if !(scope.is_about(request.kind, request.action)
                && scope.holds_in(namespace)
                && (matches(scope.names(), request.name)
                    || scope.names().is_some_and(|names| request.is_by_group_under(names)))
                && known_key.is_none_or(|key| matches(scope.keys(), key)))
            {
                continue;
            }
            if let Some(names) = scope.names().filter(|_| !scope.is_deny())
                && request.is_anothers_under(names) != Ok(false)
            {
                continue;
            }
            match scope.keys().filter(|keys| known_key.is_none() && !keys.matches_everything()) {
                None if scope.is_deny() => return Ok(Self::new(Effect::Deny, rule(holder, scope))),
                None if for_any_key.as_ref().is_none_or(|(_, best)| best.is_unowned()) => {
                    for_any_key = Some((holder, scope))
                }
                None => {}
                Some(keys) => {
                    let entry =
                        KeyRule { pattern: keys.expand(Some(user), Some(namespace))?, rule: rule(holder, scope) };
                    if scope.is_deny() { denied.push(entry) } else { only.push(entry) }
                }
            }
        }
        let (effect, rule, only) = match (for_any_key, only.first()) {
            (Some((holder, scope)), _) => (Effect::Allow, rule(holder, scope), Vec::new()),
            (None, Some(first)) => (Effect::Allow, first.rule.clone(), vec![only]),
            (None, None) => (Effect::Abstain, Rule::Nothing, Vec::new()),
        };
        Ok(Self { effect, rule, keys: KeyFilter { only, denied } })
    }
}

/// The default MAC controller: the scopes in the policy. A custom one can ask it first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scopes;

impl MacController for Scopes {
    fn decide(&self, request: &Request<'_>) -> Result<Verdict, ControllerError> {
        let Request { policy, holders, namespace, name, .. } = *request;
        let indexes = holders.iter().filter_map(|holder| Some((holder, policy.scope_index(holder)?)));
        let names = || std::iter::once(name).chain(request.groups.iter().map(String::as_str));
        let scopes = indexes.flat_map(|(holder, index)| {
            names().flat_map(move |name| index.candidates(namespace, name)).map(move |scope| (holder, scope))
        });
        Ok(Verdict::of_scopes(request, scopes, |holder, scope| Rule::Scope(policy.name_of(holder), scope.clone()))?)
    }
}

/// The default DAC controller: ownership, grants, pattern grants and reply rights. A custom one can ask it first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ownership;

impl DacController for Ownership {
    fn decide(&self, request: &Request<'_>, acl: &Acl) -> Result<Verdict, ControllerError> {
        let Request { policy, holders, kind, action, .. } = *request;
        let first =
            |holds: &dyn Fn(&SubjectId) -> bool| holders.iter().find(|id| holds(id)).map(|id| policy.name_of(id));
        let is_reply = kind == Kind::Queues && action == Action::Publish;
        let rule = (first(&|id| id == acl.owner()).map(Rule::Owner))
            .or_else(|| first(&|id| acl.granted(id).contains(action)).map(Rule::Grant))
            .or_else(|| first(&|id| is_reply && acl.has_reply_right(id)).map(Rule::Reply));
        Ok(match rule {
            Some(rule) => Verdict::new(Effect::Allow, rule),
            None if request.is_allowed => Verdict::abstain(),
            None => request.by_keyed_grants(acl)?.or(request.by_pattern_grants()?),
        })
    }
}

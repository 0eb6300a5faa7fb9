//! No climbing: whether an actor holds all of some set of rights.
//!
//! Patterns are compared by their form, and in doubt the right counts as not held. The error is always the
//! [`Rule::Climbing`] that names the first right that is lacking.

use crate::actor::{Parts, Who};
use crate::decision::Judge;
use crate::{ALL_NAMESPACES, Action, ActionSet, Kind, Pattern, Reservation, Resource, Rule, Scope, SubjectId, Target};

const RESOURCE_KINDS: [Kind; 2] = [Kind::Queues, Kind::Exchanges];

fn lacking(what: impl std::fmt::Display) -> Rule {
    Rule::Climbing(what.to_string().into())
}

/// Where a right could come from, besides the actor's scopes, and whose denies do not count.
#[derive(Clone, Copy, Default)]
struct Leeway<'a> {
    /// The right comes with a group that the actor is in, or is one that admins hand out.
    has_source: bool,
    /// The recipient is bound by these holders' denies as well, so the actor gives away no more than they hold.
    shared: &'a [SubjectId],
}

/// How a subject's rights come to be used by someone else.
#[derive(Clone, Copy)]
pub(crate) enum Taken<'a> {
    /// Under this user's name, by logging in as them or by their joining the group. The subject's denies still bind.
    As(&'a str),
    /// By the heir of this user, or of a group. The subject's denies are gone.
    ByHeir(Option<&'a str>),
}

impl Judge<'_> {
    /// Everything that `scope` gives to `recipient`, or, for a deny, that lifting it gives. With no recipient,
    /// `{user}` may be anybody.
    pub(crate) fn holds_scope(&self, scope: &Scope, recipient: Option<&str>) -> Result<(), Rule> {
        self.holds_scope_with(scope, recipient, Leeway::default())
    }

    fn holds_scope_with(&self, scope: &Scope, recipient: Option<&str>, leeway: Leeway<'_>) -> Result<(), Rule> {
        if self.is_unbounded_root() {
            return Ok(());
        }
        let scope = scope.expand(recipient, ALL_NAMESPACES).map_err(Rule::failure)?;
        for action in scope.actions().iter() {
            let wanted = scope.allowing(action);
            let is_special = ActionSet::SPECIAL.contains(action);
            if is_special && !self.is_full_admin() {
                return Err(lacking(format_args!("only members of admins hand out {}", wanted.right())));
            }
            let has_source =
                leeway.has_source || is_special || self.who.is_root() || self.has_scope_for(&wanted, action);
            let is_denied = self.denies().iter().any(|(holder, deny)| {
                deny.is_about(wanted.kind(), action)
                    && self.may_clash(deny, &wanted)
                    && !(leeway.shared.contains(holder) && self.binds_alike(deny, recipient))
            });
            if !has_source || is_denied || !self.narrowing_leaves(&wanted, action) {
                return Err(lacking(&wanted));
            }
        }
        Ok(())
    }

    /// As [`holds_scope`](Self::holds_scope), on just the resources of `owner`.
    pub(crate) fn holds_scope_over(&self, owner: &SubjectId, scope: &Scope) -> Result<(), Rule> {
        // What a proxy lets through cannot be told from a pattern.
        if self.who.via().is_some() {
            return Err(lacking(scope));
        }
        self.holds_scope_with(scope, None, Leeway { has_source: self.is_or_is_in(owner), shared: &[] })
    }

    /// Whether any of the actor's denies might bear on a part of `wanted`.
    pub(crate) fn is_denied_anywhere_in(&self, wanted: &Scope) -> bool {
        let held = self.denies().iter().map(|(_, deny)| deny);
        held.chain(self.who.narrowing().unwrap_or_default()).any(|held| {
            held.is_deny()
                && wanted.actions().iter().any(|action| held.is_about(wanted.kind(), action))
                && self.may_clash(held, wanted)
        })
    }

    /// These actions on one resource, for every routing key.
    pub(crate) fn holds_actions(&self, actions: ActionSet, target: &Target<'_>) -> Result<(), Rule> {
        let is_held =
            |action: &Action| self.decide(*action, target).is_ok_and(|allowed| allowed.keys.passes_everything());
        match actions.iter().find(|action| !is_held(action)) {
            None => Ok(()),
            Some(action) => Err(lacking(format_args!("{action} on {}", describe(target)))),
        }
    }

    /// The right to give a resource away, which a mere grantee lacks.
    pub(crate) fn holds_title(&self, target: &Target<'_>) -> Result<(), Rule> {
        let is_owner = target.acl.as_ref().is_some_and(|acl| self.is_or_is_in(acl.owner()));
        if is_owner || self.decide(Action::Grant, &Target { acl: None, ..target.clone() }).is_ok() {
            return Ok(());
        }
        Err(lacking(format_args!("ownership of {}", describe(target))))
    }

    /// All that owning every queue and exchange under `pattern` brings.
    pub(crate) fn holds_names(&self, namespace: &str, pattern: &Pattern) -> Result<(), Rule> {
        self.holds_names_with(namespace, pattern, Leeway::default())
    }

    fn holds_names_with(&self, namespace: &str, pattern: &Pattern, leeway: Leeway<'_>) -> Result<(), Rule> {
        RESOURCE_KINDS.into_iter().try_for_each(|kind| {
            kind.grantable().iter().try_for_each(|action| {
                let scope = Scope::unchecked(kind, Some(action), namespace, Some(pattern.clone()));
                self.holds_scope_with(&scope, None, leeway)
            })
        })
    }

    /// All that would come free if this holder's denies no longer bound `recipient`.
    pub(crate) fn holds_denied_to(&self, holder: &SubjectId, recipient: Option<&str>) -> Result<(), Rule> {
        self.policy
            .scopes_of(holder)
            .filter(|scope| scope.is_deny())
            .try_for_each(|scope| self.holds_scope(scope, recipient))
    }

    /// All that `subject` holds, itself and through its groups, when someone else comes to use it.
    pub(crate) fn holds_rights_of<R: Resource>(
        &self,
        subject: SubjectId,
        taken: Taken<'_>,
        resources: &[R],
    ) -> Result<(), Rule> {
        if self.is_unbounded_root() {
            return Ok(());
        }
        let (recipient, denies_follow) = match taken {
            // A group that a login module asserts, and its denies, may be missing from the next login.
            Taken::As(user) => (Some(user), self.policy.login_groups(&subject).is_empty()),
            Taken::ByHeir(user) => (user, false),
        };
        let other = Parts::new(Who::Subject(subject), recipient.unwrap_or_default()).into_actor();
        let other = self.for_actor(&other).revived();
        if other.holders.contains(&SubjectId::ADMINS) && !self.is_full_admin() {
            return Err(lacking("membership of admins"));
        }
        let shared = if denies_follow { &other.holders[..] } else { &[] };
        let scopes = other.holders.iter().flat_map(|holder| self.policy.scopes_of(holder));
        for scope in scopes.filter(|scope| !scope.is_deny()) {
            self.holds_scope_with(scope, recipient, Leeway { has_source: false, shared })?;
        }
        for Reservation { namespace, pattern, owner } in self.policy.reservations() {
            if other.holders.contains(owner) {
                self.holds_names_with(namespace, pattern, Leeway { has_source: self.is_or_is_in(owner), shared })?;
            }
        }
        for holder in &other.holders {
            for (owner, scopes) in self.policy.pattern_grants_to(holder) {
                let holds = |scope: &Scope| {
                    // A grant on `{user}` gives each member something else.
                    let has_source =
                        self.is_or_is_in(owner) || self.is_or_is_in(holder) && self.binds_alike(scope, recipient);
                    self.holds_scope_with(scope, recipient, Leeway { has_source, shared })
                };
                scopes.iter().try_for_each(holds)?;
            }
        }
        resources.iter().try_for_each(|resource| self.holds_share_of(&other, denies_follow, &Target::of(resource)))
    }

    /// All that a resource's owner and grants give to `other`.
    fn holds_share_of(&self, other: &Judge<'_>, denies_follow: bool, target: &Target<'_>) -> Result<(), Rule> {
        let Some(acl) = &target.acl else { return Ok(()) };
        let mut share = ActionSet::NONE;
        for holder in &other.holders {
            share = share.union(acl.granted(holder));
            if acl.has_reply_right(holder) {
                share = share.union(Action::Publish.into());
            }
            if acl.owner() == holder {
                self.holds_title(target)?;
                share = target.kind.grantable();
            }
        }
        for grant in acl.keyed_grants().iter().filter(|grant| other.holders.contains(&grant.subject)) {
            let is_shared = || {
                let Some(scope) = grant.scope(target.kind) else { return false };
                let narrowed = Pattern::literal(target.name).and_then(|name| scope.on(name));
                let shared = if denies_follow { &other.holders[..] } else { &[] };
                let recipient = Some(other.who.name());
                narrowed.is_ok_and(|scope| {
                    self.is_or_is_in(&grant.subject)
                        && self.binds_alike(&scope, recipient)
                        && self.holds_scope_with(&scope, recipient, Leeway { has_source: true, shared }).is_ok()
                })
            };
            if !is_shared() {
                share = share.union(grant.action.into());
            }
        }
        let stays_denied = |action| denies_follow && matches!(other.decide(action, target), Err(Rule::Scope(..)));
        let usable = share.intersection(target.kind.grantable()).iter().filter(|action| !stays_denied(*action));
        self.holds_actions(usable.collect(), target)
    }

    /// Whether a scope bears on the recipient exactly as on the actor. One with `{user}` in it may not.
    fn binds_alike(&self, scope: &Scope, recipient: Option<&str>) -> bool {
        let own = scope.expand(Some(self.who.name()), ALL_NAMESPACES);
        own.is_ok() && own == scope.expand(recipient, ALL_NAMESPACES)
    }

    fn has_scope_for(&self, wanted: &Scope, action: Action) -> bool {
        let prefix = wanted.names().map_or("", Pattern::prefix);
        let indexes = self.holders.iter().filter_map(|holder| self.policy.scope_index(holder));
        let mut held = indexes.flat_map(|index| index.candidates(wanted.namespace(), prefix));
        held.any(|held| !held.is_deny() && held.is_about(wanted.kind(), action) && self.includes(held, wanted))
    }

    /// The actor's denies with their holders, gathered once.
    fn denies(&self) -> &[(SubjectId, Scope)] {
        self.denies.get_or_init(|| {
            let held =
                self.holders.iter().flat_map(|holder| self.policy.scopes_of(holder).map(move |scope| (holder, scope)));
            held.filter(|(_, scope)| scope.is_deny()).map(|(holder, scope)| (holder.clone(), scope.clone())).collect()
        })
    }

    fn is_unbounded_root(&self) -> bool {
        self.who.is_root() && self.who.narrowing().is_none()
    }

    fn is_full_admin(&self) -> bool {
        self.who.narrowing().is_none() && (self.who.is_root() || self.is_or_is_in(&SubjectId::ADMINS))
    }

    fn narrowing_leaves(&self, wanted: &Scope, action: Action) -> bool {
        self.who.narrowing().is_none_or(|scopes| {
            let relevant = || scopes.iter().filter(|scope| scope.is_about(wanted.kind(), action));
            relevant().any(|scope| !scope.is_deny() && self.includes(scope, wanted))
                && !relevant().any(|scope| scope.is_deny() && self.may_clash(scope, wanted))
        })
    }

    /// Whether one of the actor's scopes certainly includes `wanted`, which has the same action.
    pub(crate) fn includes(&self, held: &Scope, wanted: &Scope) -> bool {
        let contains = |outer: Option<&Pattern>, inner: Option<&Pattern>| match (outer, inner) {
            (None, _) => true,
            (Some(outer), None) => outer.matches_everything(),
            (Some(outer), Some(inner)) => outer.contains(inner),
        };
        held.holds_in(wanted.namespace())
            && (!names_members(wanted)
                || held.names().is_none_or(|names| names.matches_everything() || names.is_group()))
            && (wanted.is_unowned() || !held.is_unowned())
            && held
                .expand(Some(self.who.name()), wanted.namespace())
                .is_ok_and(|held| contains(held.names(), wanted.names()) && contains(held.keys(), wanted.keys()))
    }

    /// Whether one of the actor's denies might bear on `wanted`, which has the same action.
    pub(crate) fn may_clash(&self, deny: &Scope, wanted: &Scope) -> bool {
        let overlap = |a: Option<&Pattern>, b: Option<&Pattern>| a.zip(b).is_none_or(|(a, b)| a.may_overlap(b));
        (deny.holds_in(wanted.namespace()) || wanted.holds_in(deny.namespace()))
            && deny.expand(Some(self.who.name()), wanted.namespace()).map_or(true, |deny| {
                (names_members(&deny) || names_members(wanted) || overlap(deny.names(), wanted.names()))
                    && overlap(deny.keys(), wanted.keys())
            })
    }
}

/// Whether it stands for a group's members, who may come to have any name.
fn names_members(scope: &Scope) -> bool {
    scope.kind().goes_by_user() && scope.names().is_some_and(Pattern::is_group)
}

fn describe(target: &Target<'_>) -> String {
    format!("{} {:?} in namespace {:?}", target.kind.singular(), target.name, target.namespace)
}

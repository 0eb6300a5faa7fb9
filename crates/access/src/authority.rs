//! Who may change what. These decisions are enforced in every mode.

use std::{sync::Arc, time::SystemTime};

use crate::decision::Judge;
use crate::escalation::Taken;
use crate::validity::first_expiry;
use crate::{
    ALL_NAMESPACES, Access, Acl, Action, ActionSet, Actor, Denied, Kind, Maker, Mode, Modes, Need, Pattern, Policy,
    Resource, Rule, Scope, SubjectId, SubjectName, Target,
};

/// The administrative decisions for one actor, under the policy as it was when this was made.
///
/// Each `may_` method returns the rule that allows the change, for the audit log, and reports a refusal. Each
/// includes No climbing: nobody hands out or takes over a right that they lack. Subjects are given by name, and
/// one that does not exist yet holds nothing. Where a method takes `resources`, pass every queue and exchange in
/// every namespace.
#[derive(Debug)]
pub struct Authority<'a> {
    access: &'a Access,
    policy: Arc<Policy>,
    who: &'a Actor,
}

impl Access {
    /// The administrative decisions for `who`.
    pub fn authority<'a>(&'a self, who: &'a Actor) -> Authority<'a> {
        Authority { access: self, policy: self.policy(), who }
    }

    /// Whether the actor certainly holds an action on every name in a namespace, for every routing key.
    pub fn holds_throughout(&self, who: &Actor, kind: Kind, action: Action, namespace: &str) -> bool {
        let (policy, scope) = (self.policy(), Scope::unchecked(kind, Some(action), namespace, None));
        let judge = self.judge(&policy, who);
        judge.lapsed.is_none()
            && !(who.is_pinned() || who.0.is_team || who.via().is_some())
            && judge.holds_scope(&scope, None).is_ok()
            && judge.ask_makers(|maker| maker.holds_scope(&scope, None)).is_ok()
    }

    /// Checks a `user_id` property: it must be the user's own name, or one that they may impersonate.
    pub fn check_impersonate(&self, who: &Actor, name: &str) -> Result<(), Denied> {
        if who.name() == name {
            return Ok(());
        }
        self.authority(who).may(Kind::Users, Action::Impersonate, ALL_NAMESPACES, name).map(drop)
    }

    /// Who limits a token that `who` makes for `user`: whoever limits `who`, and `who` too, unless that is the user or
    /// an administrator, with a credential that is not narrowed.
    pub fn makers_of_new_token(&self, who: &Actor, user: &str) -> Vec<Maker> {
        let mut makers = who.0.makers.clone();
        let is_trusted = who.narrowing().is_none() && (who.name() == user || self.owns(who, &SubjectId::ADMINS));
        let subject = who.subject().cloned().unwrap_or(SubjectId::ADMINS);
        let own = Maker { subject, only: who.narrowing().map(<[Scope]>::to_vec) };
        if !is_trusted && !makers.contains(&own) {
            makers.push(own);
        }
        makers
    }
}

impl Authority<'_> {
    /// Checks a scope alone, for what hands nothing out: reading, closing a connection, and the like. The
    /// namespace is ignored for a kind that belongs to the whole broker.
    pub fn may(&self, kind: Kind, action: Action, namespace: &str, name: &str) -> Result<Rule, Denied> {
        self.check(action, &place(kind, namespace, name), |_| Ok(()))
    }

    /// As [`may`](Self::may), but reports nothing: for listings.
    pub fn allows(&self, kind: Kind, action: Action, namespace: &str, name: &str) -> bool {
        self.judge().decide(action, &place(kind, namespace, name)).is_ok()
    }

    /// As [`may`](Self::may), on the connections or channels of `user`, where `group:NAME` stands for its members.
    pub fn may_over(&self, kind: Kind, action: Action, namespace: &str, user: &Actor) -> Result<Rule, Denied> {
        let groups = self.groups_of(user);
        self.check(action, &Target { groups: &groups, ..place(kind, namespace, user.name()) }, |_| Ok(()))
    }

    /// As [`may_over`](Self::may_over), but reports nothing.
    pub fn allows_over(&self, kind: Kind, action: Action, namespace: &str, user: &Actor) -> bool {
        let groups = self.groups_of(user);
        self.judge().decide(action, &Target { groups: &groups, ..place(kind, namespace, user.name()) }).is_ok()
    }

    fn groups_of(&self, user: &Actor) -> Vec<String> {
        let groups = user.holders(&self.policy).into_iter().filter(|holder| matches!(holder, SubjectId::Group(_)));
        groups.map(|group| self.policy.name_of(&group).as_target()).collect()
    }

    /// Adding a user or a group, disabling a user, setting a user's limits, or revoking someone else's token.
    pub fn may_update(&self, subject: &SubjectName) -> Result<Rule, Denied> {
        self.update(subject, |_| Ok(()))
    }

    /// Giving a scope. A deny only takes rights away, so `scopes:update` is enough for it.
    pub fn may_add_scope(&self, holder: &SubjectName, scope: &Scope) -> Result<Rule, Denied> {
        self.update_scopes(scope.namespace(), holder, |judge| {
            if scope.is_deny() { Ok(()) } else { judge.holds_scope(scope, holder.user_name()) }
        })
    }

    /// Taking a scope away. Lifting a deny hands out what it denied.
    pub fn may_remove_scope(&self, holder: &SubjectName, scope: &Scope) -> Result<Rule, Denied> {
        self.update_scopes(scope.namespace(), holder, |judge| {
            if scope.is_deny() { judge.holds_scope(scope, holder.user_name()) } else { Ok(()) }
        })
    }

    /// Adding, reassigning or removing a reservation. Each decides who will own the names under the pattern.
    pub fn may_reserve(&self, namespace: &str, pattern: &Pattern, owner: &SubjectName) -> Result<Rule, Denied> {
        self.update_scopes(namespace, owner, |judge| judge.holds_names(namespace, pattern))
    }

    /// Adding `user` to a group, which hands out its scopes, resources, grants and reservations.
    pub fn may_join<R: Resource>(&self, group: &str, user: &str, resources: &[R]) -> Result<Rule, Denied> {
        let group = SubjectName::group(group);
        self.update(&group, |judge| self.if_known(&group, |id| judge.holds_rights_of(id, Taken::As(user), resources)))
    }

    /// Taking `user` out of a group, which lifts the group's denies.
    pub fn may_leave(&self, group: &str, user: &str) -> Result<Rule, Denied> {
        let group = SubjectName::group(group);
        self.update(&group, |judge| self.if_known(&group, |id| judge.holds_denied_to(&id, Some(user))))
    }

    /// Deleting a user or a group. A group's denies are lifted, and `heir` takes over resources, reservations and
    /// routes. That is no climbing if the heir is `admins`.
    pub fn may_delete<R: Resource>(
        &self,
        subject: &SubjectName,
        heir: &SubjectName,
        resources: &[R],
    ) -> Result<Rule, Denied> {
        self.update(subject, |judge| {
            self.if_known(subject, |id| {
                if matches!(id, SubjectId::Group(_)) {
                    judge.holds_denied_to(&id, None)?;
                }
                if self.policy.resolve(heir) == Ok(SubjectId::ADMINS) {
                    return Ok(());
                }
                judge.holds_rights_of(id, Taken::ByHeir(subject.user_name()), resources)
            })
        })
    }

    /// Enabling a user, which gives all of their rights back.
    pub fn may_enable<R: Resource>(&self, user: &str, resources: &[R]) -> Result<Rule, Denied> {
        self.update(&SubjectName::user(user), |judge| self.holds_user(judge, user, resources))
    }

    /// Setting a password, which takes the user over. People may set their own, unless they came with a credential
    /// that is narrowed or that expires. A token that its maker limits sets none, as a password has no such limit.
    pub fn may_set_password<R: Resource>(&self, user: &str, resources: &[R]) -> Result<Rule, Denied> {
        if !self.who.0.makers.is_empty() {
            let rule =
                Rule::Climbing("a password, which would not be limited to the rights of this token's maker".into());
            return self.update(&SubjectName::user(user), |_| Err(rule.clone()));
        }
        if self.serves_self(user, None) {
            return Ok(Rule::SelfService);
        }
        self.update(&SubjectName::user(user), |judge| self.holds_user(judge, user, resources))
    }

    /// Creating a token, narrowed to `only` if that is given. It takes the user over, as far as it reaches. People
    /// may create their own, unless they came with a credential that is narrowed or that expires sooner.
    pub fn may_create_token<R: Resource>(
        &self,
        user: &str,
        only: Option<&[Scope]>,
        expires: Option<SystemTime>,
        resources: &[R],
    ) -> Result<Rule, Denied> {
        if self.serves_self(user, expires) {
            return Ok(Rule::SelfService);
        }
        self.update(&SubjectName::user(user), |judge| {
            let holds_all = |scopes: &[Scope]| {
                scopes
                    .iter()
                    .filter(|scope| !scope.is_deny())
                    .try_for_each(|scope| judge.holds_scope(scope, Some(user)))
            };
            // However narrow, the token speaks in the user's name: in stamps, `user_id` and the audit log.
            let may_impersonate =
                || judge.decide(Action::Impersonate, &place(Kind::Users, ALL_NAMESPACES, user)).is_ok();
            match only.map(holds_all) {
                Some(Ok(())) if may_impersonate() => Ok(()),
                _ => self.holds_user(judge, user, resources),
            }
        })
    }

    /// Revoking one of a user's tokens. People may revoke their own, unless their credential is narrowed.
    pub fn may_revoke_token(&self, user: &str) -> Result<Rule, Denied> {
        if self.serves_self(user, Some(SystemTime::UNIX_EPOCH)) {
            return Ok(Rule::SelfService);
        }
        self.may_update(&SubjectName::user(user))
    }

    /// Granting or revoking actions on a resource. It takes `grant`, and those actions for every routing key.
    pub fn may_grant(&self, resource: &impl Resource, actions: ActionSet) -> Result<Rule, Denied> {
        let target = Target::of(resource);
        self.check(Action::Grant, &target, |judge| judge.holds_actions(actions, &target))
    }

    /// Giving or taking back a pattern grant. It takes `grant` and the action on all that `owner` may own under the
    /// pattern, for every routing key.
    pub fn may_grant_as(&self, owner: &SubjectId, scope: &Scope) -> Result<Rule, Denied> {
        let (kind, namespace, names) = (scope.kind(), scope.namespace(), scope.names());
        let name = names.map_or("", |names| names.single_name().unwrap_or(names.as_str()));
        let target = Target::new(kind, namespace, name).with_acl(Acl::owned_by(owner.clone()));
        let needed = scope.actions().union(Action::Grant.into());
        let holds = |judge: &Judge<'_>, action| {
            judge.holds_scope_over(owner, &Scope::unchecked(kind, Some(action), namespace, names.cloned()))
        };
        self.check(Action::Grant, &target, |judge| needed.iter().try_for_each(|action| holds(judge, action)))
    }

    /// Transferring a resource. It takes ownership or the `grant` scope, and every action that an owner holds.
    pub fn may_transfer(&self, resource: &impl Resource) -> Result<Rule, Denied> {
        let target = Target::of(resource);
        self.check(Action::Grant, &target, |judge| {
            judge.holds_title(&target)?;
            judge.holds_actions(target.kind.grantable(), &target)
        })
    }

    /// As [`may_transfer`](Self::may_transfer), to `owner`. Only `admins` take a resource for themselves, since
    /// ownership would outlast the membership or the scope that let them take it.
    pub fn may_transfer_to(&self, resource: &impl Resource, owner: &SubjectName) -> Result<Rule, Denied> {
        let (rule, target) = (self.may_transfer(resource)?, Target::of(resource));
        let is_own = |id: &SubjectId| Some(id) == self.who.subject();
        let takes = self.policy.resolve(owner).is_ok_and(|id| is_own(&id))
            && !target.acl.as_ref().is_some_and(|acl| is_own(acl.owner()));
        if takes && !self.judge().is_or_is_in(&SubjectId::ADMINS) {
            let rule = Rule::Climbing("ownership for yourself, which someone else has to give you".into());
            return Err(self.access.refuse(self.who, Need::Action(Action::Grant), &target, rule));
        }
        Ok(rule)
    }

    /// Adding a namespace or changing its settings, after which it has `modes`. Relaxing a mode hands everybody
    /// the actions that the mode governs.
    pub fn may_set_namespace(&self, name: &str, modes: Modes) -> Result<Rule, Denied> {
        let own = self.policy.namespace(name).map(|settings| settings.modes).unwrap_or_default();
        let (before, after) = (own.or(self.access.modes()), modes.or(self.access.modes()));
        // A lax mode of its own outlasts the broker's, so it counts even while the broker's is as lax.
        let relaxes = |kind: Kind, action: Action| {
            after.of(kind, action) > before.of(kind, action) || modes.of(kind, action) > own.of(kind, action)
        };
        self.check(Action::Update, &place(Kind::Namespaces, name, name), |judge| {
            for kind in [Kind::Queues, Kind::Exchanges] {
                for action in kind.actions().iter().filter(|action| relaxes(kind, *action)) {
                    judge.holds_scope(&Scope::unchecked(kind, Some(action), name, None), None)?;
                }
            }
            Ok(())
        })
    }

    /// Changing the cluster's members or its leader, which concerns every namespace.
    pub fn may_change_cluster(&self) -> Result<Rule, Denied> {
        let everywhere = Scope::unchecked(Kind::Namespaces, Some(Action::Update), ALL_NAMESPACES, None);
        let place = place(Kind::Namespaces, ALL_NAMESPACES, ALL_NAMESPACES);
        self.check(Action::Update, &place, |judge| judge.holds_scope(&everywhere, None))
    }

    /// Taking a backup away. It holds every message, hash and link password, so this is for an administrator whom
    /// nothing limits: no narrowing, no token's maker and no deny.
    pub fn may_take_backup(&self) -> Result<Rule, Denied> {
        self.check(Action::Get, &place(Kind::Users, ALL_NAMESPACES, ALL_NAMESPACES), |judge| {
            if !self.access.is_admin(self.who) {
                return Err(Rule::Climbing("an administrator's full rights, which a backup takes".into()));
            }
            let everything = |kind: &Kind| Scope::unchecked(*kind, None, ALL_NAMESPACES, None);
            Kind::ALL.iter().try_for_each(|kind| judge.holds_scope(&everything(kind), None))
        })
    }

    /// Deleting a namespace. Its denies, reservations and stricter modes go with it, and would not come back with
    /// a new namespace of that name.
    pub fn may_delete_namespace(&self, name: &str) -> Result<Rule, Denied> {
        if self.access.modes().laxest() != Mode::Enforce {
            self.may_set_namespace(name, Modes::default())?;
        }
        self.check(Action::Update, &place(Kind::Namespaces, name, name), |judge| {
            for (holder, scope) in
                self.policy.all_scopes().filter(|(_, scope)| scope.is_deny() && scope.namespace() == name)
            {
                judge.holds_scope(scope, self.policy.name_of(holder).user_name())?;
            }
            let mut reservations = self.policy.reservations().filter(|reservation| *reservation.namespace == *name);
            reservations.try_for_each(|reservation| judge.holds_names(name, &reservation.pattern))
        })
    }

    fn judge(&self) -> Judge<'_> {
        self.access.judge(&self.policy, self.who)
    }

    fn check(
        &self,
        action: Action,
        target: &Target<'_>,
        no_climbing: impl Fn(&Judge<'_>) -> Result<(), Rule>,
    ) -> Result<Rule, Denied> {
        let judge = self.judge();
        let outcome = judge.decide(action, target).and_then(|allowed| {
            no_climbing(&judge)?;
            judge.ask_makers(&no_climbing).map(|()| allowed.rule)
        });
        outcome.map_err(|rule| self.access.refuse(self.who, Need::Action(action), target, rule))
    }

    fn update(
        &self,
        subject: &SubjectName,
        no_climbing: impl Fn(&Judge<'_>) -> Result<(), Rule>,
    ) -> Result<Rule, Denied> {
        self.check(Action::Update, &place(Kind::Users, ALL_NAMESPACES, &subject.as_target()), no_climbing)
    }

    fn update_scopes(
        &self,
        namespace: &str,
        holder: &SubjectName,
        no_climbing: impl Fn(&Judge<'_>) -> Result<(), Rule>,
    ) -> Result<Rule, Denied> {
        let holder = holder.as_target();
        self.check(Action::Update, &place(Kind::Scopes, namespace, &holder), |judge| {
            // A change in all namespaces reaches into any where the actor is denied it.
            let wanted =
                Scope::unchecked(Kind::Scopes, Some(Action::Update), namespace, Pattern::literal(&holder).ok());
            if namespace == ALL_NAMESPACES && judge.is_denied_anywhere_in(&wanted) {
                return Err(Rule::Climbing(wanted.to_string().into()));
            }
            no_climbing(judge)
        })
    }

    fn if_known(&self, subject: &SubjectName, check: impl FnOnce(SubjectId) -> Result<(), Rule>) -> Result<(), Rule> {
        self.policy.resolve(subject).map_or(Ok(()), check)
    }

    fn holds_user<R: Resource>(&self, judge: &Judge<'_>, user: &str, resources: &[R]) -> Result<(), Rule> {
        self.if_known(&SubjectName::user(user), |id| judge.holds_rights_of(id, Taken::As(user), resources))
    }

    /// Whether a credential for `user` that lasts until `expires` gives the actor nothing new. One who was let in
    /// by an outside source does not qualify: a stored credential would outlast that source's say, and shed the
    /// denies of the groups that it asserts.
    fn serves_self(&self, user: &str, expires: Option<SystemTime>) -> bool {
        let who = self.who;
        let own_account = place(Kind::Users, ALL_NAMESPACES, user);
        matches!(who.subject(), Some(SubjectId::User(_)))
            && who.name() == user
            && who.narrowing().is_none()
            && who.via().is_none()
            && who.0.login.as_ref().is_some_and(|login| !login.stored_credentials.is_empty() && login.groups.is_empty())
            && !self.judge().is_proxy()
            && self.judge().within_makers(Action::Update, &own_account).is_ok()
            && first_expiry(&self.policy, who)
                .is_ok_and(|own| own.is_none_or(|own| expires.is_some_and(|new| new <= own)))
            && matches!(self.judge().decide(Action::Update, &own_account), Ok(_) | Err(Rule::Nothing))
    }
}

fn place<'a>(kind: Kind, namespace: &'a str, name: &'a str) -> Target<'a> {
    Target::new(kind, if kind.is_broker_wide() { ALL_NAMESPACES } else { namespace }, name)
}

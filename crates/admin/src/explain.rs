//! Questions about rights. Anyone may ask about themselves. Asking about others takes `grant` on the resource, as
//! those who answer for it must know who can reach it, or `scopes:get` on those others.

use std::time::SystemTime;

use serde::Serialize;
use utoipa::ToSchema;
use wardmq_access::{
    Acl, Action, Actor, Advice, HeldResource, Holder, Kind, Mode, Pattern, Resource, Rule, SubjectId, SubjectName,
    Target, Wish, op,
};
use wardmq_broker::ResourceRef;
use wardmq_user_store::{Token, User};

use crate::error::{Error, Result};
use crate::pattern_grants::PatternGrantView;
use crate::reservations::ReservationView;
use crate::resources::{by_name, describe};
use crate::scopes::ScopeView;
use crate::service::{Admin, timestamp};
use crate::{scopes, tokens};

/// An action on a queue or an exchange, perhaps with one routing key.
pub struct Question {
    action: Action,
    target: ResourceRef,
    key: Option<String>,
}

impl Question {
    pub fn new(action: &str, target: ResourceRef, key: Option<String>) -> Result<Self> {
        let (action, kind) = (action.parse()?, target.kind());
        if !kind.actions().contains(action) {
            return Err(Error::invalid(format_args!("{kind} have no action {action}; theirs are {}", kind.actions())));
        }
        Ok(Self { action, target, key })
    }

    fn key(&self) -> Option<&[u8]> {
        self.key.as_deref().map(str::as_bytes)
    }
}

/// Whether someone holds a right, and why.
#[derive(Serialize, ToSchema)]
pub struct Answer {
    /// Whether they hold it, whatever the mode.
    allowed: bool,
    /// The rule that decided.
    rule: String,
    /// If they hold it for some routing keys only: which.
    keys: Option<String>,
    /// The mode that governs the action. Unless it is `enforce`, a missing right does not stop them.
    mode: String,
    /// The scope that nothing supplies.
    missing: Option<String>,
    /// The command that would remove the obstacle.
    remedy: Option<String>,
    notes: Vec<String>,
    /// Whether `notes` tell of the address rules and narrowed tokens that can still refuse a client. Of another user,
    /// that takes `users:get`.
    logins_checked: bool,
}

/// Someone who holds a right.
#[derive(Serialize, ToSchema)]
pub struct HolderView {
    /// `user:NAME` or `group:NAME`.
    subject: String,
    /// The rule that allows it.
    rule: String,
    /// If they hold it for some routing keys only: which.
    keys: Option<String>,
}

/// The caller, and all that they hold.
#[derive(Serialize, ToSchema)]
pub struct Whoami {
    name: String,
    /// Root is the control socket or a root token. No rule applies to it.
    root: bool,
    groups: Vec<String>,
    /// The public id of the credential in use.
    credential: String,
    expires: Option<String>,
    /// The scopes that the credential is narrowed to.
    only: Option<Vec<String>>,
    scopes: Vec<ScopeView>,
    resources: Vec<HeldView>,
    reservations: Vec<ReservationView>,
    /// Those that the caller holds.
    pattern_grants: Vec<PatternGrantView>,
}

/// A queue or an exchange that the caller owns, was granted, or may reply to.
#[derive(Serialize, ToSchema)]
pub(crate) struct HeldView {
    namespace: String,
    kind: &'static str,
    name: String,
    owned: bool,
    actions: Vec<&'static str>,
}

impl From<HeldResource> for HeldView {
    fn from(HeldResource { namespace, kind, name, owned, actions }: HeldResource) -> Self {
        Self { namespace, kind: kind.singular(), name, owned, actions: actions.iter().map(Action::as_str).collect() }
    }
}

impl Admin {
    pub fn can(
        &self,
        who: &Actor,
        subject: &SubjectName,
        via: Option<&SubjectName>,
        question: &Question,
    ) -> Result<Answer> {
        let Question { action, target, .. } = question;
        self.point_out_missing(who, target.namespace())?;
        let directory = self.user_store().directory();
        let id = directory.subject(&subject.to_string());
        let (them, is_own) = match id {
            Ok(id) if who.subject() == Some(&id) => (who.clone(), true),
            _ => {
                self.may_ask_about(who, subject, target)?;
                (Actor::of(directory.policy(), id?), false)
            }
        };
        let them = match via {
            Some(proxy) => self.through(who, &them, proxy, target)?,
            None => them,
        };
        let access = self.access();
        let whole = self.as_it_will_be(&them, target);
        let is_reserved = whole.acl().is_some();
        // The remedy would tell a stranger whether the resource exists.
        let is_informed = !is_own || self.knows_of(who, &whole);
        let seen = if is_informed { whole } else { by_name(target) };
        let found = access.explain(&them, *action, &seen, question.key());
        let keys = question.key.as_deref().filter(|_| matches!(found.rule, Rule::OtherKeys(_)));
        let wish = Wish {
            action: *action,
            target: seen,
            takes_grants: is_informed && target.acl().is_some(),
            names: Pattern::literal(target.name())?,
            keys: keys.map(Pattern::literal).transpose()?,
        };
        let advice = if found.allowed { Advice::default() } else { access.advise(&them, &wish, &found.rule) };

        let mut notes = Vec::new();
        if is_informed && target.acl().is_none() && *action != Action::Create {
            let later = if is_reserved { "; this is the answer once it is declared" } else { "" };
            notes.push(format!("there is no {}{later}", describe(target)));
        }
        // A mode lifts neither a proxy's bounds nor a lapse.
        if !found.allowed && found.mode != Mode::Enforce && !matches!(found.rule, Rule::Proxy(_) | Rule::Lapsed(_)) {
            notes.push(format!("the mode is {}, so the broker lets it through", found.mode));
        }
        let user = directory.user(subject.name()).ok().filter(|user| them.subject() == Some(&user.subject()));
        let user = user.filter(|user| tokens::are_visible(user, who, &access.authority(who)));
        if let Some(user) = user.filter(|_| found.allowed && via.is_none()) {
            notes.extend(self.obstacles_to_logins(user, question, &wish.target));
        }
        Ok(Answer {
            logins_checked: user.is_some(),
            allowed: found.allowed,
            rule: found.rule.to_string(),
            keys: found.keys,
            mode: found.mode.to_string(),
            missing: advice.missing.map(|scope| scope.to_string()),
            remedy: advice.remedy.map(|remedy| remedy.to_string()),
            notes,
        })
    }

    /// What refuses some of a user's clients, although the user holds the right.
    fn obstacles_to_logins(&self, user: &User, question: &Question, target: &Target<'_>) -> Vec<String> {
        let ranges: Vec<_> = user.addresses.iter().map(ToString::to_string).collect();
        let from = (!ranges.is_empty()).then(|| format!("{} can log in only from {}", user.name(), ranges.join(", ")));
        let is_refused = |token: &&Token| {
            let holder = self.holder_of(user.subject(), token);
            !tokens::has_expired(token)
                && !self.access().explain(&holder, question.action, target, question.key()).allowed
        };
        let refused: Vec<_> = user.tokens.iter().filter(is_refused).map(Token::id).collect();
        let with =
            (!refused.is_empty()).then(|| format!("a client that logs in with {} is refused", refused.join(" or ")));
        from.into_iter().chain(with).collect()
    }

    /// An outside user comes on the proxy's word, and a stored one with a token made for it.
    fn through(&self, who: &Actor, them: &Actor, proxy: &SubjectName, target: &ResourceRef) -> Result<Actor> {
        self.may_ask_about(who, proxy, target)?;
        let directory = self.user_store().directory();
        let proxy = Actor::of(directory.policy(), directory.subject(&proxy.to_string())?);
        Ok(match them.subject() {
            Some(SubjectId::Outside(_)) => them.as_author().asserted_by(proxy),
            _ => them.as_author().through(proxy),
        })
    }

    pub fn who_can(&self, who: &Actor, question: &Question) -> Result<Vec<HolderView>> {
        let Question { action, target, .. } = question;
        self.point_out_missing(who, target.namespace())?;
        let target = &self.as_it_will_be(who, target);
        let (authority, sees_all) = (self.access().authority(who), self.answers_for(who, target));
        if !sees_all {
            self.access().check::<op::Get, _>(who, target)?;
        }
        // With `get` alone one sees the owner and the grants, but not which scopes others hold or who is in a group.
        let holders = self.access().who_can(*action, target, question.key()).into_iter().filter(|holder| {
            sees_all
                || holder.rule.beneficiary() == Some(&holder.subject)
                || scopes::is_visible(target.namespace(), &holder.subject, &authority)
        });
        let view = |Holder { subject, rule, keys, .. }| HolderView {
            subject: subject.to_string(),
            rule: rule.to_string(),
            keys,
        };
        Ok(holders.map(view).collect())
    }

    pub fn whoami(&self, who: &Actor) -> Whoami {
        let (rights, policy) = (self.access().rights(who, &self.all_resources()), self.access().policy());
        let reservations = rights.reservations.iter();
        let (directory, holders) = (self.user_store().directory(), who.holders(&policy));
        let grants = directory.pattern_grants().filter(|grant| holders.contains(&grant.subject));
        Whoami {
            pattern_grants: PatternGrantView::list(grants, &policy),
            name: who.name().to_owned(),
            root: who.is_root(),
            groups: rights.groups,
            credential: who.credential().to_owned(),
            expires: self.access().valid_until(who, SystemTime::now()).ok().flatten().map(timestamp),
            only: who.narrowing().map(|scopes| scopes.iter().map(ToString::to_string).collect()),
            scopes: rights.scopes.iter().map(|held| ScopeView::of(&held.holder, &held.scope)).collect(),
            resources: rights.resources.into_iter().map(HeldView::from).collect(),
            reservations: reservations
                .map(|found| ReservationView::of(&found.namespace, &found.pattern, &policy.name_of(&found.owner)))
                .collect(),
        }
    }

    fn may_ask_about(&self, who: &Actor, other: &SubjectName, target: &ResourceRef) -> Result<()> {
        if !self.answers_for(who, &self.as_it_will_be(who, target)) {
            self.access().authority(who).may(Kind::Scopes, Action::Get, target.namespace(), &other.as_target())?;
        }
        Ok(())
    }

    /// A reserved name that is missing is judged with the owner that it would have if `creator` declared it.
    fn as_it_will_be<'a>(&self, creator: &Actor, target: &'a ResourceRef) -> Target<'a> {
        let owner = self.access().reserved_for(creator, target).filter(|_| target.acl().is_none());
        owner.into_iter().fold(Target::of(target), |target, owner| target.with_acl(Acl::owned_by(owner)))
    }

    fn answers_for(&self, who: &Actor, target: &impl Resource) -> bool {
        self.access().check_quietly::<op::Grant, _>(who, target).is_ok()
    }

    /// Whether AMQP would tell the actor if the resource exists.
    pub(crate) fn knows_of(&self, who: &Actor, target: &impl Resource) -> bool {
        self.access().check_quietly::<op::Touch, _>(who, target).is_ok()
            || self.access().check_quietly::<op::Probe, _>(who, by_name(target)).is_ok()
    }
}

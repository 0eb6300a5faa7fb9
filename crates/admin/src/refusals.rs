//! What was refused lately, for those who can do something about it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use utoipa::ToSchema;
use wardmq_access::{
    ALL_NAMESPACES, Access, Acl, Action, Actor, Advice, Authority, Kind, Need, Pattern, PatternGrant, Resource,
    SubjectName, Target, Wish,
};
use wardmq_audit::{Attempt, Repeats};

use crate::error::{Error, Result};
use crate::service::Admin;

const MAX_LISTED: usize = 1000;

#[derive(Serialize, ToSchema)]
pub struct Refusals {
    /// The newest first.
    refusals: Vec<RefusalView>,
    /// False if there were too many to read or to list.
    complete: bool,
}

/// Refusals of one action to one user, on one name or on names that differ only in a random part.
#[derive(Serialize, ToSchema)]
struct RefusalView {
    user: String,
    /// `open` is opening the namespace. Declaring what exists is shown as `get`, the least that allows it.
    action: String,
    namespace: Option<String>,
    kind: &'static str,
    /// The latest of the names.
    name: String,
    /// The routing key, if that was refused.
    key: Option<String>,
    count: u64,
    last: String,
    /// Whether audit mode let it through.
    let_through: bool,
    /// Whether they hold the right by now.
    allowed_now: bool,
    /// The rule that decides.
    rule: Option<String>,
    /// The command that would allow it.
    remedy: Option<String>,
    /// The same as a request, if it adds a grant or a scope that the caller may give.
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Request>,
}

#[derive(Serialize, ToSchema)]
struct Request {
    /// To be posted to, under `/api/ward/`.
    route: &'static str,
    body: Value,
}

impl Request {
    fn of(advice: &Advice, could_grant: bool, authority: &Authority<'_>) -> Option<Self> {
        let (remedy, missing) = (advice.remedy.as_ref()?, advice.missing.as_ref()?);
        let (subject, namespace) = (remedy.arguments().first()?, missing.namespace());
        let (on, key) = (remedy.option("--on"), remedy.option("--key"));
        match (remedy.command(), remedy.arguments()) {
            ("grant", [_, action, kind, name @ ..]) if could_grant => {
                let body = json!({
                    "namespace": namespace, "kind": kind, "name": name.first(), "on": on, "as": remedy.option("--as"),
                    "key": key, "subject": subject, "actions": [action],
                });
                Some(Self { route: "resource/grant", body })
            }
            ("scope add", [_, right]) if authority.may_add_scope(&subject.parse().ok()?, missing).is_ok() => {
                let body = json!({"namespace": namespace, "subject": subject, "scopes": [right], "on": on, "key": key});
                Some(Self { route: "scopes/add", body })
            }
            _ => None,
        }
    }
}

impl Admin {
    /// The caller's own, those that they could lift with a grant, and those that `audit:get` shows them.
    pub async fn refusals(&self, who: &Actor, since: SystemTime, namespace: Option<String>) -> Result<Refusals> {
        /// Anyone may ask, and it reads files.
        static TURN: Mutex<()> = Mutex::const_new(());
        let turn = TURN.lock().await;
        _ = self.audit().flush().await;
        let (admin, who) = (self.clone(), who.clone());
        let reading = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let (mut attempts, is_whole) = admin.audit().reader().attempts(since)?;
            attempts.retain(|(attempt, _)| namespace.is_none() || attempt.namespace == namespace);
            Ok::<_, wardmq_audit::Error>(admin.describe_refusals(&who, attempts, is_whole))
        });
        let outcome = reading.await.map_err(|failure| Error::internal("reading the audit log failed", failure))?;
        outcome.map_err(|failure| Error::internal("cannot read the audit log", failure))
    }

    fn describe_refusals(&self, who: &Actor, mut attempts: Vec<(Attempt, Repeats)>, is_whole: bool) -> Refusals {
        let quiet = self.quiet_access();
        attempts.sort_by(|(_, a), (_, b)| b.last.cmp(&a.last));
        let mut groups = BTreeMap::<_, RefusalView>::new();
        for (attempt, repeats) in attempts {
            let Some((view, names)) = self.describe_refusal(&quiet, who, &attempt, repeats) else { continue };
            let RefusalView { user, action, namespace, kind, key, remedy, .. } = &view;
            let group = (user.clone(), action.clone(), namespace.clone(), *kind, names, key.clone(), remedy.clone());
            groups.entry(group).and_modify(|newest| newest.count += view.count).or_insert(view);
        }
        let mut refusals: Vec<_> = groups.into_values().collect();
        refusals.sort_by_cached_key(|view| Reverse(view.last.clone()));
        let complete = is_whole && refusals.len() <= MAX_LISTED;
        refusals.truncate(MAX_LISTED);
        Refusals { refusals, complete }
    }

    /// `None` if the caller may not see it. Also returns the pattern that it is grouped under.
    fn describe_refusal(
        &self,
        quiet: &Access,
        who: &Actor,
        attempt: &Attempt,
        repeats: Repeats,
    ) -> Option<(RefusalView, String)> {
        let Attempt { user, need, kind, name, .. } = attempt;
        let (policy, authority) = (quiet.policy(), quiet.authority(who));
        let namespace = attempt.namespace.as_deref().unwrap_or(ALL_NAMESPACES);
        let them = Actor::of(&policy, policy.resolve(&SubjectName::user(user)).ok()?);
        let action = if let Need::Action(action) = need { *action } else { Action::Get };

        let (bare, found) =
            (Target::new(*kind, namespace, name), self.broker().resource_or_remembered(*kind, namespace, name));
        let is_resource = !kind.grantable().is_empty();
        let acl = found.acl().filter(|_| is_resource);
        let one_off = Pattern::like(name).ok().filter(|_| is_resource && !found.is_lasting());
        let names = one_off.map_or_else(|| Pattern::literal(name), Ok).ok()?;
        let takes_grants = acl.is_some() && names.single_name().is_some();
        let owner_to_be = || quiet.reserved_for(&them, &bare).or_else(|| policy.resolve(attempt.owner.as_ref()?).ok());
        let acl = acl.or_else(|| Some(Acl::owned_by(owner_to_be().filter(|_| is_resource)?).into()));
        let whole = acl.iter().fold(bare.clone(), |target, acl| target.with_acl(acl.clone()));

        let granted = if kind.grantable().contains(action) { action } else { Action::Get };
        let could_grant = acl.is_some_and(|acl| match takes_grants {
            true => authority.may_grant(&whole, granted.into()).is_ok(),
            false => PatternGrant::scope_of(*kind, granted, namespace, &names, None)
                .is_ok_and(|scope| authority.may_grant_as(acl.owner(), &scope).is_ok()),
        });
        let is_own = who.subject() == them.subject() && (!who.is_bounded() || attempt.credential == who.credential());
        if !(is_own || could_grant || authority.allows_over(Kind::Audit, Action::Get, namespace, &them)) {
            return None;
        }
        // The remedy would tell a stranger whether the resource exists, and whose it is.
        let is_reserved = found.acl().is_none() && quiet.reserved_for(&them, &bare).is_some();
        let is_informed =
            could_grant || self.may_get(who, &whole) || (takes_grants || is_reserved) && self.knows_of(who, &whole);
        let names = Pattern::like(name).ok().filter(|_| is_resource && !is_informed).unwrap_or(names);
        let target = if is_informed { whole.clone() } else { bare };
        let key = attempt.key.as_deref().map(str::as_bytes);
        let holds = |action| quiet.explain(&them, action, &whole, key).allowed;
        let allowed_now = match need {
            _ if attempt.bound.is_some() => false,
            Need::Open => self.broker().may_open(quiet, &them, namespace),
            // One who may declare what exists is not refused the creating of it.
            Need::Action(Action::Create) if !found.exists() => holds(action),
            Need::Action(Action::Create) | Need::AnyAction | Need::AnyScope => kind.grantable().iter().any(holds),
            _ => holds(action),
        };
        let (mut rule, mut advice) = (attempt.bound.clone(), Advice::default());
        if !allowed_now && rule.is_none() && *need != Need::Open {
            let action = if action == Action::Create && is_informed && takes_grants { Action::Get } else { action };
            let decided = quiet.explain(&them, action, &target, key).rule;
            let keys = attempt.key.as_deref().and_then(|key| Pattern::like(key).ok());
            let wish = Wish { action, target, takes_grants: takes_grants && is_informed, names: names.clone(), keys };
            advice = quiet.advise(&them, &wish, &decided);
            rule = Some(decided.to_string());
        }
        let view = RefusalView {
            user: user.clone(),
            action: if *need == Need::Open { need.to_string() } else { action.to_string() },
            namespace: attempt.namespace.clone(),
            kind: kind.singular(),
            name: name.clone(),
            key: attempt.key.clone(),
            count: repeats.count,
            last: repeats.last,
            let_through: attempt.was_let_through,
            allowed_now,
            rule,
            // A grant to oneself changes nothing.
            request: Request::of(&advice, could_grant && who.subject() != them.subject(), &authority),
            remedy: advice.remedy.map(|remedy| remedy.to_string()),
        };
        Some((view, names.to_string()))
    }
}

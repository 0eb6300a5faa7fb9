//! Making a manifest's grants exactly so.

use std::sync::Arc;

use serde_json::json;
use wardmq_access::{ActionSet, Kind, PatternGrant, Resource, op};
use wardmq_broker::check_acl_change;

use super::diff::Op;
use super::entries::GrantEntry;
use super::planner::Planner;
use crate::change::Change;
use crate::error::{Error, Problem, Result};
use crate::pattern_grants::GrantOn;
use crate::resources::{check_keys, describe, with_key};
use crate::step::Step;
use crate::topology_edit::set_grant;
use crate::transfer::acl_failure;

impl Change<'_> {
    /// `None` for a grant on one resource.
    pub(super) fn pattern_of(&self, entry: &GrantEntry) -> Result<Option<GrantOn>> {
        let GrantEntry { namespace, subject, kind, name, on, owner, key, .. } = entry.clone();
        match (name, on) {
            (Some(_), None) if owner.is_none() => Ok(None),
            (None, Some(names)) => {
                let owner = self.giving_as(owner.as_deref())?;
                Ok(Some(GrantOn { namespace, owner, subject, kind: kind.into(), names, keys: key }))
            }
            _ => Err(Error::invalid("a grant has either a `name`, or `on` and perhaps `as`")),
        }
    }

    /// `is_visible` keeps the answer from telling a stranger which grants exist.
    pub(super) fn steps_for_grant(
        &self,
        entry: &GrantEntry,
        is_visible: impl Fn(&&PatternGrant) -> bool,
    ) -> Result<Vec<Step>> {
        let (Some(on), wanted) = (self.pattern_of(entry)?, entry.actions()?) else { return Ok(Vec::new()) };
        let ids = self.resolve(&on.owner).ok().zip(self.resolve(&on.subject).ok());
        let is_held = |action: &wardmq_access::Action| {
            let scope = on.scopes((*action).into()).ok().and_then(|scopes| scopes.into_iter().next());
            ids.clone().zip(scope).is_some_and(|((owner, subject), scope)| {
                let grant = PatternGrant { owner, subject, scope, giver: None };
                self.draft.has_pattern_grant(&grant) && is_visible(&&grant)
            })
        };
        let held: ActionSet = on.kind.grantable().iter().filter(is_held).collect();
        let (added, removed) = (wanted.without(held), held.without(wanted));
        let steps = [
            (!removed.is_empty()).then(|| Ok(on.taking(on.scopes(removed)?))),
            (!added.is_empty()).then(|| on.giving(added)),
        ];
        steps.into_iter().flatten().collect()
    }
}

impl Planner<'_, '_> {
    /// Returns false if it would be a grant to the caller, which changes nothing.
    pub(super) fn grant(&mut self, entry: &GrantEntry, name: &str, wanted: ActionSet) -> Result<bool> {
        let (kind, keys, who) = (Kind::from(entry.kind), entry.key.as_ref(), self.change.who);
        let target = self.as_it_is(kind, name);
        let Some(acl) = target.acl() else {
            self.require::<op::Probe>(who, &target)?;
            return Err(Error::new(Problem::NotFound, format_args!("there is no {}", describe(&target)))
                .hint("list it in the file, or grant with `on` in place of `name`"));
        };
        self.require::<op::Get>(who, &target)?;
        let subject = self.change.resolve(&entry.subject)?;
        let held = acl.granted_for(&subject, keys);
        let is_own = self.change.is_caller(&subject) && !wanted.without(held).is_empty();
        let wanted = if is_own { wanted.intersection(held) } else { wanted };
        for (op, action, actions) in
            [(Op::Remove, "revoke", held.without(wanted)), (Op::Add, "grant", wanted.without(held))]
        {
            if actions.is_empty() {
                continue;
            }
            let rule = self.after.authority(who).may_grant(&target, actions).map_err(|denied| self.refuse(denied))?;
            if action == "grant" {
                check_keys(kind, actions, keys).and_then(|()| Ok(entry.subject.check_ends()?))?;
            }
            let narrowed = keys.map(|keys| format!(" for the keys {keys}")).unwrap_or_default();
            let detail = format!("grant of {actions} to {}{narrowed}", entry.subject);
            let details = with_key(json!({"subject": entry.subject, "actions": actions}), keys);
            self.record(op, action, (kind, name), Some((rule, detail)), details);
        }
        if held != wanted {
            let (known, grant) = (self.remember(kind, name, acl.clone()), (subject, keys.cloned(), wanted));
            set_grant(Arc::make_mut(&mut known.after), &grant, who.subject());
            known.edit.grants.push(grant);
            // Each of these costs as much as there are, so the limit cannot wait for the end.
            if let Some(after) = keys.map(|_| known.after.clone()) {
                check_acl_change(&self.find(kind, name), &acl, &after).map_err(acl_failure)?;
            }
        }
        Ok(!is_own)
    }
}

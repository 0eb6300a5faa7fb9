//! Giving pattern grants, and taking them back.

use serde_json::json;
use wardmq_access::{ActionSet, Pattern, PatternGrant, Rule, Scope, SubjectId, SubjectName};

use crate::acl_outcome::{AclOutcome, OWN_GRANT};
use crate::change::Change;
use crate::consequences::RunMode;
use crate::error::{Error, Result};
use crate::pattern_grants::GrantOn;

impl Change<'_> {
    /// In whose name a pattern grant is given: that of the caller, or of whom they name. A bare name may be a group's.
    pub fn giving_as(&self, named: Option<&str>) -> Result<SubjectName> {
        let Some(text) = named else {
            let own = self.who.subject().map(|own| self.draft.policy().name_of(own));
            return own.ok_or_else(|| {
                Error::invalid("root owns nothing, so a grant on a pattern has to name its owner")
                    .hint("add `--as group:NAME` or `--as USER`; in a file or a request, the key is `as`")
            });
        };
        let is_group = self.draft.user(text).is_err() && self.draft.group(text).is_ok();
        Ok(if is_group { SubjectName::group(text) } else { text.parse()? })
    }

    pub async fn grant_on(mut self, on: &GrantOn, actions: ActionSet) -> Result<AclOutcome> {
        self.run(on.giving(actions)?)?;
        let mut notes = Vec::from_iter(self.admin.unknown_realm(&on.subject));
        notes.extend(self.is_caller(&self.resolve(&on.subject)?).then(|| OWN_GRANT.into()));
        notes.extend(
            self.misdirected(on)
                .into_iter()
                .chain(on.keys.iter().chain([&on.names]).filter_map(Pattern::likely_mistake)),
        );
        let changed = self.is_changed();
        Ok(AclOutcome { changed, notes, consequences: self.conclude(RunMode::default()).await? })
    }

    /// A note for a grant on names that are reserved for someone other than its owner.
    pub(crate) fn misdirected(&self, on: &GrantOn) -> Option<String> {
        let owner = self.resolve(&on.owner).ok()?;
        let reserved =
            self.draft.reservations().filter(|it| it.namespace == on.namespace && it.pattern.contains(&on.names));
        let other = reserved.max_by_key(|it| it.pattern.as_str().len()).filter(|it| it.owner != owner)?;
        let (mine, names, theirs) = (&on.owner, &on.names, self.draft.policy().name_of(&other.owner));
        (self.who.is_root() || self.admin.access().owns(self.who, &other.owner)).then(|| {
            format!("the grant covers only what {mine} owns, and {names} is reserved for {theirs}; did you mean to give it as {theirs}?")
        })
    }

    /// Without keys, it also takes back what was granted on this pattern for some keys.
    pub async fn revoke_on(mut self, on: &GrantOn, actions: ActionSet, mode: RunMode) -> Result<AclOutcome> {
        let mut scopes = on.scopes(actions)?;
        let owner = self.may_grant_as(&on.owner, &scopes)?.0;
        let subject = self.resolve(&on.subject)?;
        let is_alike = |grant: &&PatternGrant| {
            let scope = &grant.scope;
            (&grant.subject, scope.kind(), scope.namespace()) == (&subject, on.kind, &on.namespace)
                && !scope.actions().intersection(actions).is_empty()
        };
        let held = self.draft.pattern_grants_of(&owner).filter(is_alike).map(|grant| grant.scope.clone());
        let (same, others): (Vec<_>, Vec<_>) = held.partition(|scope| {
            scope.names() == Some(&on.names) && on.keys.as_ref().is_none_or(|keys| scope.keys() == Some(keys))
        });
        scopes.extend(same);
        self.run(on.taking(scopes))?;
        let overlapping = others.iter().filter(|scope| scope.names().is_some_and(|names| names.may_overlap(&on.names)));
        let mut notes: Vec<_> = overlapping.map(|scope| format!("{} keeps the grant of {scope}", on.subject)).collect();
        notes.extend(self.misdirected(on).filter(|_| !self.is_changed()));
        let changed = self.is_changed();
        Ok(AclOutcome { changed, notes, consequences: self.conclude(mode).await? })
    }

    pub(crate) fn add_pattern_grants(&mut self, owner: &SubjectName, to: &SubjectName, scopes: &[Scope]) -> Result<()> {
        let (owner_id, rules) = self.may_grant_as(owner, scopes)?;
        to.check_ends()?;
        let subject = self.resolve(to)?;
        // The caller holds it already, so it could only outlast the right that it came from.
        if self.is_caller(&subject) || subject == owner_id {
            return Ok(());
        }
        for (scope, rule) in scopes.iter().zip(rules) {
            let (giver, namespace) = (self.who.subject().cloned(), scope.namespace());
            if self.admin.access().policy().namespace(namespace).is_some() {
                self.admin.broker().client(self.who, namespace)?;
            }
            let grant = PatternGrant { owner: owner_id.clone(), subject: subject.clone(), scope: scope.clone(), giver };
            if self.draft.add_pattern_grant(grant)? {
                self.note_pattern("grant", (owner, to), scope, rule);
            }
        }
        Ok(())
    }

    pub(crate) fn remove_pattern_grants(
        &mut self,
        owner: &SubjectName,
        of: &SubjectName,
        scopes: &[Scope],
    ) -> Result<()> {
        let ((owner_id, rules), subject) = (self.may_grant_as(owner, scopes)?, self.resolve(of)?);
        for (scope, rule) in scopes.iter().zip(rules) {
            let grant =
                PatternGrant { owner: owner_id.clone(), subject: subject.clone(), scope: scope.clone(), giver: None };
            if self.draft.remove_pattern_grant(grant) {
                self.note_pattern("revoke", (owner, of), scope, rule);
            }
        }
        Ok(())
    }

    /// Only those who could have named any owner learn that one does not exist.
    fn may_grant_as(&self, owner: &SubjectName, scopes: &[Scope]) -> Result<(SubjectId, Vec<Rule>)> {
        let id = self.resolve_owner(owner);
        let decide = |scope| self.authority.may_grant_as(id.as_ref().unwrap_or(&SubjectId::ADMINS), scope);
        let rules = scopes.iter().map(decide).collect::<Result<_, _>>().map_err(|denied| {
            Error::from(denied).hint("you can grant on a pattern as yourself, or as a group that you are in")
        })?;
        Ok((id?, rules))
    }

    fn note_pattern(
        &mut self,
        action: &str,
        (owner, subject): (&SubjectName, &SubjectName),
        scope: &Scope,
        rule: Rule,
    ) {
        let names = scope.names().map_or("", Pattern::as_str);
        let details =
            json!({"subject": subject, "actions": scope.actions(), "on": names, "as": owner, "key": scope.keys()});
        self.note(action, (scope.kind().singular(), names), rule, details).namespace = Some(scope.namespace().into());
    }
}

//! Scopes: rights and prohibitions by name.

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Authority, Kind, Scope, SubjectName, shell_quote};
use wardmq_user_store::Scopes;

use crate::change::Change;
use crate::error::{Error, Problem, Result};
use crate::service::Admin;

#[derive(Serialize, ToSchema)]
pub struct ScopeView {
    /// `user:NAME` or `group:NAME`.
    subject: String,
    /// `allow` or `deny`.
    effect: &'static str,
    /// `KIND:ACTION`.
    scope: String,
    /// A namespace, or `*` for all.
    namespace: String,
    /// The names that it is narrowed to.
    on: Option<String>,
    /// The routing keys that it is narrowed to.
    key: Option<String>,
    /// All of it on one line, as `export` writes it.
    text: String,
}

impl ScopeView {
    pub fn of(holder: &SubjectName, scope: &Scope) -> Self {
        Self {
            subject: holder.to_string(),
            effect: if scope.is_deny() { "deny" } else { "allow" },
            scope: scope.right(),
            namespace: scope.namespace().to_owned(),
            on: scope.names().map(ToString::to_string),
            key: scope.keys().map(ToString::to_string),
            text: scope.to_string(),
        }
    }

    pub(crate) fn list(holder: &SubjectName, scopes: &Scopes, authority: &Authority<'_>) -> Vec<Self> {
        let visible = scopes.iter().filter(|scope| is_visible(scope.namespace(), holder, authority));
        visible.map(|scope| Self::of(holder, scope)).collect()
    }
}

/// Whether the actor may see the scopes and reservations of `holder` in a namespace.
pub(crate) fn is_visible(namespace: &str, holder: &SubjectName, authority: &Authority<'_>) -> bool {
    authority.allows(Kind::Scopes, Action::Get, namespace, &holder.as_target())
}

impl Admin {
    /// With a namespace, the scopes that hold there, which includes those for all namespaces.
    pub fn scopes(&self, who: &Actor, holder: Option<&SubjectName>, namespace: Option<&str>) -> Result<Vec<ScopeView>> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let holders = match holder.map(|holder| (holder, directory.subject(&holder.to_string()))) {
            Some((_, Ok(id))) => vec![id],
            Some((holder, Err(missing))) if super::users::is_visible(holder, &authority) => return Err(missing.into()),
            Some(_) => Vec::new(),
            None => {
                let groups = directory.groups().map(|group| group.subject());
                let users = directory.users().map(|user| user.subject());
                groups.chain(users).chain(directory.outsiders().map(|outsider| outsider.subject())).collect()
            }
        };
        let list = |id| ScopeView::list(&directory.policy().name_of(id), directory.scopes(id), &authority);
        let holds_there =
            |view: &ScopeView| namespace.is_none_or(|name| view.namespace == name || view.namespace == ALL_NAMESPACES);
        Ok(holders.iter().flat_map(list).filter(holds_there).collect())
    }
}

impl Change<'_> {
    /// The scopes that `holder` has with the edits so far.
    pub(crate) fn scopes_of(&self, holder: &SubjectName) -> Scopes {
        self.resolve(holder).map(|id| self.draft.scopes(&id).clone()).unwrap_or_default()
    }

    pub(crate) fn add_scopes(&mut self, holder: &SubjectName, scopes: &[Scope]) -> Result<()> {
        let rules: Vec<_> =
            scopes.iter().map(|scope| self.authority.may_add_scope(holder, scope)).collect::<Result<_, _>>()?;
        let add =
            |held: &mut Scopes| scopes.iter().zip(rules).filter(|(scope, _)| held.push(Scope::clone(scope))).collect();
        let added: Vec<_> = self.draft.update_scopes(&self.resolve(holder)?, add)?;
        for (scope, rule) in added {
            self.note_in(scope.namespace(), "scope.add", holder, rule, json!({"scope": scope}));
        }
        Ok(())
    }

    /// One that is not held is an error, or a forgotten `--on` would pass for a revocation.
    pub(crate) fn remove_scopes(&mut self, holder: &SubjectName, scopes: &[Scope]) -> Result<()> {
        let rules: Vec<_> =
            scopes.iter().map(|scope| self.authority.may_remove_scope(holder, scope)).collect::<Result<_, _>>()?;
        let (id, mut held) = (self.resolve(holder)?, self.scopes_of(holder));
        if let Some(missing) = scopes.iter().find(|scope| !held.contains(scope)) {
            let list = format!("wardmq scope list {}", shell_quote(&holder.as_target()));
            return Err(Error::new(Problem::NotFound, format_args!("{holder} does not hold the scope `{missing}`"))
                .hint(format_args!("-n, --on, --key and --deny must be as `{list}` shows them")));
        }
        for (scope, rule) in scopes.iter().zip(rules).filter(|(scope, _)| held.remove(scope)) {
            self.note_in(scope.namespace(), "scope.remove", holder, rule, json!({"scope": scope}));
        }
        Ok(self.draft.update_scopes(&id, |scopes| *scopes = held)?)
    }
}

//! Reservations: who will own what is created under a pattern.

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Kind, Pattern, SubjectName};

use crate::change::Change;
use crate::error::Result;
use crate::scopes;
use crate::service::Admin;

#[derive(Serialize, ToSchema)]
pub struct ReservationView {
    /// A namespace, or `*` for all.
    namespace: String,
    pattern: String,
    /// `user:NAME` or `group:NAME`.
    owner: String,
}

impl ReservationView {
    pub fn of(namespace: &str, pattern: &Pattern, owner: &SubjectName) -> Self {
        Self { namespace: namespace.to_owned(), pattern: pattern.to_string(), owner: owner.to_string() }
    }
}

impl Admin {
    /// With a namespace, the reservations that hold there, which includes those for all namespaces.
    pub fn reservations(&self, who: &Actor, namespace: Option<&str>) -> Vec<ReservationView> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        directory
            .reservations()
            .filter(|found| namespace.is_none_or(|name| found.namespace == name || found.namespace == ALL_NAMESPACES))
            .map(|found| (found, directory.policy().name_of(&found.owner)))
            .filter(|(found, owner)| scopes::is_visible(&found.namespace, owner, &authority))
            .map(|(found, owner)| ReservationView::of(&found.namespace, &found.pattern, &owner))
            .collect()
    }
}

impl Change<'_> {
    pub(crate) fn reserve(&mut self, namespace: &str, pattern: &Pattern, owner: &SubjectName) -> Result<()> {
        let rule = self.authority.may_reserve(namespace, pattern, owner)?;
        let before = self.reserved_for(namespace, pattern);
        if let Some(before) = &before {
            self.authority.may_reserve(namespace, pattern, before)?;
        }
        let id = self.resolve_owner(owner)?;
        self.draft.reserve(namespace, pattern.clone(), id)?;
        if before.as_ref() != Some(owner) {
            self.note_in(namespace, "reservation.add", owner, rule, json!({"pattern": pattern, "was": before}));
        }
        Ok(())
    }

    pub(crate) fn unreserve(&mut self, namespace: &str, pattern: &Pattern) -> Result<()> {
        let Some(owner) = self.reserved_for(namespace, pattern) else {
            self.authority.may(Kind::Scopes, Action::Update, namespace, "")?;
            return Ok(self.draft.unreserve(namespace, pattern)?);
        };
        let rule = self.authority.may_reserve(namespace, pattern, &owner)?;
        self.draft.unreserve(namespace, pattern)?;
        self.note_in(namespace, "reservation.remove", &owner, rule, json!({"pattern": pattern}));
        Ok(())
    }

    fn reserved_for(&self, namespace: &str, pattern: &Pattern) -> Option<SubjectName> {
        let found = self.draft.reservation(namespace, pattern)?;
        Some(self.draft.policy().name_of(&found.owner))
    }
}

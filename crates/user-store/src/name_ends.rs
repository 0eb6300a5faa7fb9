//! Refusing new names and patterns that begin or end with a space. What is stored already stays as it is.

use wardmq_access::{Invalid, Scope, SubjectId, SubjectName, check_name_ends};

use crate::record::Item;
use crate::{Directory, Record, Scopes};

impl Directory {
    /// Checks what `record` would add to this directory.
    pub(crate) fn check_ends(&self, record: &Record) -> Result<(), Invalid> {
        match &record.0 {
            Item::Namespace(namespace) if self.namespace(&namespace.name).is_err() => check_name_ends(&namespace.name),
            Item::Group(group) => {
                self.group(&group.name).map(drop).or_else(|_| check_name_ends(&group.name))?;
                self.check_scope_ends(&group.subject(), &group.scopes)
            }
            Item::User(user) => {
                self.user(&user.name).map(drop).or_else(|_| check_name_ends(&user.name))?;
                for token in user.tokens.iter().filter(|token| !self.has_token(token)) {
                    let scopes = token.only.iter().flatten().flat_map(|text| Scope::parse(text, "/"));
                    scopes.flatten().try_for_each(|scope| scope.check_ends())?;
                }
                self.check_scope_ends(&user.subject(), &user.scopes)
            }
            Item::Outsider(outsider) => {
                if self.scopes(&outsider.subject()).is_empty() {
                    SubjectName::user(&outsider.name).check_ends()?;
                }
                self.check_scope_ends(&outsider.subject(), &outsider.scopes)
            }
            Item::Reservation(new) => {
                let old = self.reservation(&new.namespace, &new.pattern);
                if let SubjectId::Outside(name) = &new.owner
                    && old.is_none_or(|old| old.owner != new.owner)
                {
                    SubjectName::user(name).check_ends()?;
                }
                if old.is_some() { Ok(()) } else { new.pattern.check_ends() }
            }
            Item::PatternGrant(new) if !self.has_pattern_grant(new) => new.scope.check_ends(),
            _ => Ok(()),
        }
    }

    fn check_scope_ends(&self, holder: &SubjectId, scopes: &Scopes) -> Result<(), Invalid> {
        scopes.without(self.scopes(holder)).try_for_each(Scope::check_ends)
    }
}

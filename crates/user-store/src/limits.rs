//! How far the directory can grow. A store that already holds more still opens, and can shrink.

use wardmq_access::SubjectId;

use crate::record::Item;
use crate::{Directory, Error, Record, Scopes, Token};

/// Of each: stored users, groups, outside users with scopes, namespaces, reservations and pattern grants.
const MAX_RECORDS: usize = 1_000_000;
/// Of one user or group.
const MAX_SCOPES: usize = 200_000;
/// A token's narrowing is compiled at each login, and stored with each route that is made with it.
const MAX_TOKEN_SCOPES: usize = 256;
const MAX_TOKEN_SCOPE_BYTES: usize = 16 << 10;
/// Each decision on a token is repeated for each of its makers.
const MAX_TOKEN_MAKERS: usize = 8;

impl Directory {
    /// Refuses a record that would take the directory past a limit.
    pub(crate) fn check_room(&self, record: &Record) -> Result<(), Error> {
        let (what, is_new, count) = match &record.0 {
            Item::User(user) => {
                self.check_scope_count(&user.subject(), &user.scopes)?;
                let new_tokens = user.tokens.iter().filter(|token| !self.has_token(token));
                new_tokens.filter_map(|token| token.only.as_deref()).try_for_each(Token::check_narrowing)?;
                if user.tokens.iter().any(|token| token.made_by.len() > MAX_TOKEN_MAKERS && !self.has_token(token)) {
                    return Err(Error::Invalid(format!(
                        "a token can be limited by {MAX_TOKEN_MAKERS} makers; log in with a password to create this one"
                    )));
                }
                ("users", !self.users.contains_key(&user.name), self.users.len())
            }
            Item::Group(group) => {
                self.check_scope_count(&group.subject(), &group.scopes)?;
                ("groups", !self.groups.contains_key(&group.name), self.groups.len())
            }
            Item::Outsider(outsider) => {
                self.check_scope_count(&outsider.subject(), &outsider.scopes)?;
                ("outside users with scopes", !self.outsiders.contains_key(&outsider.name), self.outsiders.len())
            }
            Item::Namespace(namespace) => {
                ("namespaces", !self.namespaces.contains_key(&namespace.name), self.namespaces.len())
            }
            Item::Reservation(new) => {
                ("reservations", self.reservation(&new.namespace, &new.pattern).is_none(), self.reservations.len())
            }
            Item::PatternGrant(new) => {
                self.check_grant_room(new)?;
                ("pattern grants", true, self.grants.values().map(imbl::OrdMap::len).sum())
            }
            Item::LastLogin(_) | Item::TokenUse(_) | Item::ProxyUse(_) | Item::Installation(_) => return Ok(()),
        };
        if is_new && count >= MAX_RECORDS {
            return Err(Error::Invalid(format!("there can be {MAX_RECORDS} {what}; delete some")));
        }
        self.check_expression_room(record)
    }

    /// Whether this token is stored already, with this very narrowing.
    pub(crate) fn has_token(&self, token: &Token) -> bool {
        self.token(&token.id).is_ok_and(|(_, stored)| stored.only == token.only)
    }

    fn check_scope_count(&self, holder: &SubjectId, scopes: &Scopes) -> Result<(), Error> {
        if scopes.len() > self.scopes(holder).len().max(MAX_SCOPES) {
            return Err(Error::Invalid(format!("a user or a group can hold {MAX_SCOPES} scopes; use patterns")));
        }
        Ok(())
    }
}

impl Token {
    /// Refuses more scopes than a token can be narrowed to. Ask before compiling them.
    pub fn check_narrowing(scopes: &[String]) -> Result<(), Error> {
        if scopes.len() > MAX_TOKEN_SCOPES || scopes.iter().map(String::len).sum::<usize>() > MAX_TOKEN_SCOPE_BYTES {
            return Err(Error::Invalid(format!(
                "a token can be narrowed to {MAX_TOKEN_SCOPES} scopes, of {MAX_TOKEN_SCOPE_BYTES} bytes in all"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::Group;

    #[test]
    fn a_holder_cannot_grow_past_the_limit_but_can_shrink_from_beyond_it() {
        let mut more = (0..).map(|number| format!("queues:get on q{number}").parse().unwrap());
        let mut scopes: Scopes = more.by_ref().take(MAX_SCOPES - 1).collect();
        let [full, one_over, two_over, three_over] = [(); 4].map(|()| {
            scopes.extend(more.next());
            Arc::new(Group { id: 7, name: "team".into(), scopes: scopes.clone(), limits: Default::default() })
        });
        let mut directory = Directory::default();
        directory.check_room(&full.into()).unwrap();
        assert!(directory.check_room(&one_over.clone().into()).unwrap_err().to_string().contains("200000 scopes"));
        directory.put(two_over.into());
        directory.check_room(&one_over.into()).unwrap();
        assert!(directory.check_room(&three_over.into()).is_err());
    }
}

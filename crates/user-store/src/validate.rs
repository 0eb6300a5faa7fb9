//! What a record must satisfy, whether it comes from a command or from a file.

use std::collections::HashSet;

use wardmq_access::{ALL_NAMESPACES, DEFAULT_NAMESPACE, PatternGrant, Scope, SubjectId};
use wardmq_sasl::TOKEN_PREFIX;

use crate::record::Item;
use crate::{Directory, Error, Record, Scopes, Token, User, time};

/// AMQP carries names in short strings.
const MAX_NAME_BYTES: usize = 255;
/// A user cannot be given more tokens than this.
const MAX_TOKENS: usize = 1000;
/// A longer note or description is refused.
const MAX_NOTE_BYTES: usize = 1024;

/// An error, and the field and position in it that are to blame.
#[derive(Debug)]
pub(crate) struct Flaw {
    pub(crate) error: Error,
    pub(crate) field: &'static str,
    pub(crate) position: usize,
}

impl From<Error> for Flaw {
    fn from(error: Error) -> Self {
        Self { error, field: "", position: 0 }
    }
}

fn each<T>(
    field: &'static str,
    items: impl IntoIterator<Item = T>,
    mut check: impl FnMut(T) -> Result<(), Error>,
) -> Result<(), Flaw> {
    let mut items = items.into_iter().enumerate();
    items.try_for_each(|(position, item)| check(item).map_err(|error| Flaw { error, field, position }))
}

fn require(condition: bool, otherwise: impl FnOnce() -> String) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error::Invalid(otherwise())) }
}

impl Directory {
    /// No other record has this one's name or tokens.
    pub(crate) fn check_unique(&self, record: &Record) -> Result<(), Flaw> {
        let exists = |what, name: &str| Error::Exists { what, name: name.into() };
        match &record.0 {
            Item::Group(group) if self.group(&group.name).is_ok_and(|other| other.id != group.id) => {
                Err(exists("group", &group.name).into())
            }
            Item::User(user) if self.user(&user.name).is_ok_and(|other| other.id != user.id) => {
                Err(exists("user", &user.name).into())
            }
            Item::User(user) => {
                let mut own = HashSet::new();
                each("tokens", &user.tokens, |token| {
                    let is_others = self.token(&token.id).is_ok_and(|(other, _)| other.id != user.id);
                    if own.insert(&token.id) && !is_others { Ok(()) } else { Err(exists("token", &token.id)) }
                })
            }
            _ => Ok(()),
        }
    }

    /// The record is well formed, and all that it refers to exists. The scopes and tokens that are in `checked` are
    /// not looked at again.
    pub(crate) fn check(&self, record: &Record, checked: &Self) -> Result<(), Flaw> {
        match &record.0 {
            Item::Namespace(namespace) => {
                check_name("namespace", &namespace.name)?;
                require(namespace.name != ALL_NAMESPACES, || {
                    "* stands for every namespace, and cannot name one".into()
                })?;
                each("limits", [namespace.settings.limits], |limits| {
                    require(limits.channels.is_none(), || "only a user has a limit on channels".into())
                })?;
                each("description", [&namespace.description], |text| check_note(text))
            }
            Item::Group(group) => {
                check_stored_name("group", &group.name)?;
                self.check_scopes(&group.scopes, checked.scopes(&group.subject()))
            }
            Item::User(user) => self.check_user(user, checked),
            Item::Outsider(outsider) => {
                let is_outside = self.subject(&outsider.name).is_ok_and(|subject| subject == outsider.subject());
                require(is_outside, || format!("{:?} is not an outside user's name; write REALM/NAME", outsider.name))?;
                self.check_scopes(&outsider.scopes, checked.scopes(&outsider.subject()))
            }
            Item::Reservation(reservation) => {
                each("namespace", [&reservation.namespace], |name| self.check_place(name))?;
                each("owner", [&reservation.owner], |owner| self.check_subject(owner))
            }
            Item::PatternGrant(grant) => {
                each("scope", [&grant.scope], |scope| {
                    PatternGrant::check_scope(scope)?;
                    self.check_place(scope.namespace())
                })?;
                each("owner", [&grant.owner], |owner| self.check_subject(owner))?;
                each("subject", [&grant.subject], |subject| self.check_subject(subject))
            }
            Item::LastLogin(_) | Item::TokenUse(_) | Item::ProxyUse(_) | Item::Installation(_) => Ok(()),
        }
    }

    pub(crate) fn check_subject(&self, subject: &SubjectId) -> Result<(), Error> {
        self.subject_name(subject).map(drop).ok_or_else(|| match subject {
            SubjectId::Group(id) => Error::not_found("group", format!("#{id}")),
            SubjectId::User(id) => Error::not_found("user", format!("#{id}")),
            SubjectId::Outside(name) => Error::not_found("user", name),
        })
    }

    fn check_user(&self, user: &User, checked: &Self) -> Result<(), Flaw> {
        check_stored_name("user", &user.name)?;
        each("groups", &user.groups, |group| self.check_subject(&SubjectId::Group(*group)))?;
        self.check_scopes(&user.scopes, checked.scopes(&user.subject()))?;
        each("old_password", &user.old_password, |old| {
            require(old.expires.is_some(), || "an old password needs the time when it `expires`".into())
        })?;
        require(user.tokens.len() <= MAX_TOKENS, || format!("a user can have {MAX_TOKENS} tokens; revoke some"))?;
        each("tokens", &user.tokens, |token| self.check_token(token, checked))?;
        each("permissions", &user.permissions, |given| self.namespace(&given.namespace).map(drop))?;
        each("topic_permissions", &user.topic_permissions, |given| self.namespace(&given.namespace).map(drop))
    }

    fn check_token(&self, token: &Token, checked: &Self) -> Result<(), Error> {
        require(token.has_valid_id(), || "a token's id is `token:` and 12 hexadecimal digits".into())?;
        let times_fit = token.expires.into_iter().chain([token.created]).all(time::is_storable);
        require(times_fit, || "a token must expire before the year 10000".into())?;
        check_note(&token.note)?;
        for scope in token.only.iter().filter(|_| !checked.has_token(token)).flatten() {
            Scope::parse(scope, DEFAULT_NAMESPACE)?;
        }
        token.via.map_or(Ok(()), |proxy| self.check_subject(&SubjectId::User(proxy)))
    }

    fn check_scopes(&self, scopes: &Scopes, checked: &Scopes) -> Result<(), Flaw> {
        each("scopes", scopes.without(checked), |scope| self.check_place(scope.namespace()))
    }

    fn check_place(&self, namespace: &str) -> Result<(), Error> {
        if namespace == ALL_NAMESPACES { Ok(()) } else { self.namespace(namespace).map(drop) }
    }
}

fn check_note(text: &str) -> Result<(), Error> {
    require(text.len() <= MAX_NOTE_BYTES, || format!("a note or description can have at most {MAX_NOTE_BYTES} bytes"))
}

fn check_name(what: &str, name: &str) -> Result<(), Error> {
    require((1..=MAX_NAME_BYTES).contains(&name.len()), || {
        format!("a {what} name must have 1 to {MAX_NAME_BYTES} bytes")
    })?;
    // Beside control characters: those that are invisible or reorder text, with which one name passes for another.
    let is_hidden = |c: char| {
        c.is_control() || matches!(c, '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
    };
    require(!name.contains(is_hidden) && name.trim() == name, || {
        format!("the {what} name {name:?} holds an invisible character, or begins or ends with a space")
    })
}

fn check_stored_name(what: &str, name: &str) -> Result<(), Error> {
    require(!name.starts_with(TOKEN_PREFIX), || {
        format!("a {what} name cannot begin with {TOKEN_PREFIX}, as tokens do")
    })?;
    check_name(what, name)?;
    require(!name.contains(['/', ':']), || format!("the {what} name {name:?} cannot hold / or :"))
}

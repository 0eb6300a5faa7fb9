//! Tokens. The secret leaves in one answer and is kept nowhere.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;
use wardmq_access::{ALL_NAMESPACES, Action, Actor, Authority, HeldResource, Kind, Scope, SubjectId, SubjectName};
use wardmq_user_store::{Error as StoreError, Token, User};
use zeroize::Zeroizing;

use crate::change::Change;
use crate::error::{Error, Result};
use crate::service::{Admin, timestamp};
use crate::users;

/// The note on a token that a manifest manages.
const FROM_FILE: &str = "from token_file";
/// The note on the one before it, while that is kept.
const REPLACED: &str = "replaced in token_file";

const MAX_NAME_BYTES: usize = 200;

/// A token that is to be made.
#[derive(Clone, Copy)]
pub struct NewToken<'a> {
    pub user: &'a str,
    /// What it is for. It may be empty.
    pub name: &'a str,
    pub lifetime: Option<Duration>,
    pub only: Option<&'a [Scope]>,
    pub via: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
pub struct TokenView {
    /// The public id, which stands for the token in logs, listings and stamps.
    id: String,
    /// What it is for, in its maker's words.
    name: Option<String>,
    user: String,
    created: String,
    expires: Option<String>,
    expired: bool,
    last_used: Option<String>,
    /// The scopes that it is narrowed to. Without them it has all of the user's rights.
    only: Option<Vec<String>>,
    /// The proxy that it was made for. It works nowhere else.
    via: Option<String>,
    /// Those whose current rights it never exceeds.
    made_by: Vec<String>,
    /// Whether `apply` took it from a `token_file`, and so brings it back while the file holds it.
    from_file: bool,
}

/// Whether the actor may see a user's tokens. People see their own, unless their credential is narrowed.
pub(crate) fn are_visible(user: &User, who: &Actor, authority: &Authority<'_>) -> bool {
    (who.subject() == Some(&user.subject()) && who.narrowing().is_none())
        || users::is_visible(&SubjectName::user(user.name()), authority)
}

impl Admin {
    pub fn tokens(&self, who: &Actor, of: Option<&str>) -> Result<Vec<TokenView>> {
        let (directory, authority) = (self.user_store().directory(), self.access().authority(who));
        let users: Vec<_> = match of {
            None => directory.users().filter(|user| are_visible(user, who, &authority)).collect(),
            Some(name) => {
                if !directory.user(name).is_ok_and(|user| are_visible(user, who, &authority)) {
                    authority.may(Kind::Users, Action::Get, ALL_NAMESPACES, name)?;
                }
                vec![directory.user(name)?]
            }
        };
        Ok(users.iter().flat_map(|user| user.tokens.iter().map(|token| self.token_view(user.name(), token))).collect())
    }

    /// Notes on the parts of a new token's narrowing that match none of its user's rights.
    pub fn idle_scopes(&self, user: &str, only: &[Scope]) -> Vec<String> {
        let (access, directory) = (self.access(), self.user_store().directory());
        let (policy, Ok(id)) = (directory.policy(), directory.user(user).map(User::subject)) else { return Vec::new() };
        let them = Actor::of(policy, id.clone());
        let (holders, shared) = (them.holders(policy), access.rights(&them, &self.all_resources()).resources);
        // What they create, or what is granted under a pattern, can come to have any name.
        let may_gain = |kind: Kind| {
            !kind.grantable().is_empty()
                && (access.holds_somewhere(&them, kind, Action::Create)
                    || directory.reservations().any(|it| holders.contains(&it.owner))
                    || directory.pattern_grants().any(|it| holders.contains(&it.subject)))
        };
        let is_of_use = |scope: &Scope| {
            let (kind, narrowed) = (scope.kind(), Actor::of_token(policy, id.clone(), Some(vec![scope.clone()]), &[]));
            let covers = |held: &HeldResource| {
                (held.kind, scope.actions().intersection(held.actions).is_empty()) == (kind, false)
                    && [ALL_NAMESPACES, &held.namespace].contains(&scope.namespace())
                    && scope.names().is_none_or(|names| names.matches(&held.name, user, &held.namespace) == Ok(true))
            };
            (scope.namespace() == ALL_NAMESPACES || policy.namespace(scope.namespace()).is_some())
                && (scope.actions().iter().any(|action| access.holds_somewhere(&narrowed, kind, action))
                    || may_gain(kind)
                    || shared.iter().any(covers))
        };
        let (useful, idle): (Vec<_>, Vec<_>) = only.iter().filter(|it| !it.is_deny()).partition(|it| is_of_use(it));
        let notes = idle.iter().map(|scope| format!("`{scope}` matches none of the rights that {user} has now"));
        let nothing = useful.is_empty().then(|| "this token allows nothing, since narrowing never adds a right".into());
        nothing.into_iter().chain(notes).collect()
    }

    /// Whoever logs in with it.
    pub(crate) fn holder_of(&self, user: SubjectId, token: &Token) -> Actor {
        let parse =
            |texts: &Vec<String>| texts.iter().flat_map(|text| Scope::parse(text, ALL_NAMESPACES)).flatten().collect();
        Actor::of_token(&self.access().policy(), user, token.only.as_ref().map(parse), &token.made_by)
    }

    fn token_view(&self, user: &str, token: &Token) -> TokenView {
        let policy = self.access().policy();
        TokenView {
            id: token.id().to_owned(),
            name: Some(token.note.clone()).filter(|note| !["", FROM_FILE, REPLACED].contains(&&**note)),
            user: user.to_owned(),
            expired: has_expired(token),
            created: timestamp(token.created),
            expires: token.expires.map(timestamp),
            last_used: self.user_store().token_last_use(token.id()).map(timestamp),
            only: token.only.clone(),
            from_file: token.note == FROM_FILE,
            via: token.via.map(|id| policy.name_of(&SubjectId::User(id)).name().to_owned()),
            made_by: token.made_by.iter().map(|maker| policy.name_of(maker.subject()).as_target()).collect(),
        }
    }
}

impl Change<'_> {
    /// Returns the new token, and its secret text.
    pub fn create_token(&mut self, new: NewToken<'_>) -> Result<(TokenView, Zeroizing<String>)> {
        let (NewToken { user, name, lifetime, only, via }, (mut token, text)) = (new, Token::generate());
        token.note = checked_name(name)?;
        token.expires = lifetime.map(end_of).transpose()?;
        token.only = only.map(|scopes| scopes.iter().map(Scope::to_string).collect());
        let rule = self.authority.may_create_token(user, only, token.expires, self.resources())?;
        users::refuse_own_credential_in_session(self.who, user)?;
        token.via = via.map(|proxy| self.proxy_id(proxy)).transpose()?;
        token.made_by = self.admin.access().makers_of_new_token(self.who, user);

        let view = self.admin.token_view(user, &token);
        self.draft.update_user(user, |user| user.tokens.push(token))?;
        let details = json!({
            "credential": view.id, "name": view.name, "expires": view.expires, "only": view.only, "via": view.via, "made_by": view.made_by,
        });
        self.note_on("token.create", &SubjectName::user(user), rule, details);
        Ok((view, text))
    }

    /// Makes it the user's token from a file. The one before it ends, at once or after `keep_old`. Returns whether it is new.
    pub(crate) fn set_file_token(&mut self, user: &str, mut token: Token, keep_old: Option<Duration>) -> Result<bool> {
        let rule = self.authority.may_create_token(user, None, None, self.resources())?;
        token.made_by = self.admin.access().makers_of_new_token(self.who, user);
        match self.draft.token(token.id()).ok() {
            // Connections know their token by its id, so those of the old secret would stay.
            Some((holder, held)) if holder.name() != user || !held.is_same_as(&token) => {
                return Err(Error::invalid(format_args!("the id {} belongs to another token", token.id()))
                    .hint("each user needs a token of their own, and a new token needs a new id too"));
            }
            Some((_, held)) if held.note == FROM_FILE => return Ok(false),
            // One from `token create` keeps its limits.
            Some((_, held)) => {
                token = held.clone();
                token.expires.take_if(|_| held.note == REPLACED);
            }
            None => {}
        }
        users::refuse_own_credential_in_session(self.who, user)?;
        token.note = FROM_FILE.into();
        let (view, until) = (self.admin.token_view(user, &token), keep_old.map(end_of).transpose()?);
        let replaced = self.draft.update_user(user, |user| {
            user.tokens.retain(|held| held.id() != token.id());
            let mut replaced: Vec<_> =
                user.tokens.extract_if(.., |held| [FROM_FILE, REPLACED].contains(&&*held.note)).collect();
            let ids: Vec<_> = replaced.iter().map(|old| old.id().to_owned()).collect();
            // As with passwords, one that was kept from an earlier rotation ends now.
            replaced.retain(|old| until.is_some() && old.note == FROM_FILE);
            for old in &mut replaced {
                (old.note, old.expires) = (REPLACED.into(), old.expires.into_iter().chain(until).min());
            }
            user.tokens.extend(replaced.into_iter().chain([token]));
            ids
        })?;
        let details = json!({
            "credential": view.id, "made_by": view.made_by, "replaces": replaced,
            "keep_old_seconds": keep_old.map(|span| span.as_secs()),
        });
        self.note_on("token.create", &SubjectName::user(user), rule, details);
        Ok(true)
    }

    /// One answer for a missing user and one who is no proxy, since anyone may ask.
    fn proxy_id(&self, name: &str) -> Result<u64> {
        let is_proxy =
            |subject: &SubjectId| self.admin.access().is_proxy(&Actor::of(self.draft.policy(), subject.clone()));
        match self.draft.user(name).map(User::subject).ok().filter(is_proxy) {
            Some(SubjectId::User(id)) => Ok(id),
            _ => Err(Error::invalid(format_args!("there is no proxy {name:?}"))
                .hint("a proxy is a stored user, outside admins, who holds queues:proxy or exchanges:proxy")),
        }
    }

    pub fn revoke_token(&mut self, id: &str) -> Result<TokenView> {
        if id.starts_with(wardmq_sasl::TOKEN_PREFIX) {
            return Err(Error::invalid("that is a token itself, not its id").hint("see `wardmq token list`"));
        }
        let (user, token) = self.draft.token(id)?;
        let rule = match self.authority.may_revoke_token(user.name()) {
            // The refusal would say whose token it is.
            Err(_) if !are_visible(user, self.who, &self.authority) && self.who.subject() != Some(&user.subject()) => {
                return Err(StoreError::NotFound { what: "token", name: id.to_owned() }.into());
            }
            decision => decision?,
        };
        let view = self.admin.token_view(user.name(), token);
        self.draft.update_user(&view.user, |user| user.tokens.retain(|token| token.id() != view.id))?;
        self.note_on("token.revoke", &SubjectName::user(&view.user), rule, json!({"credential": view.id}));
        Ok(view)
    }
}

pub(crate) fn has_expired(token: &Token) -> bool {
    token.expires.is_some_and(|end| end <= SystemTime::now())
}

fn checked_name(name: &str) -> Result<String> {
    match name.trim() {
        name if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) => {
            Err(Error::invalid(format_args!("a token's name is one line of at most {MAX_NAME_BYTES} bytes")))
        }
        name @ (FROM_FILE | REPLACED) => {
            Err(Error::invalid(format_args!("the name {name:?} is kept for `wardmq apply`")))
        }
        name => Ok(name.to_owned()),
    }
}

fn end_of(lifetime: Duration) -> Result<SystemTime> {
    if lifetime.is_zero() {
        return Err(Error::invalid("a token must last at least one second"));
    }
    SystemTime::now().checked_add(lifetime).ok_or_else(|| Error::invalid("a token must expire before the year 10000"))
}

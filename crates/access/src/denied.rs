//! A refusal.

use std::{fmt, str::FromStr};

use crate::{Action, Actor, Invalid, Kind, Remedy, Rule, SubjectName, Target};

/// Every namespace has these, so a refusal that speaks of them reveals nothing.
const BUILT_IN_EXCHANGES: [&str; 5] = ["amq.direct", "amq.fanout", "amq.headers", "amq.match", "amq.topic"];

/// What an operation needs. It prints as the action's name, or as `any`, `probe`, `own`, `open` or `login`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum Need {
    /// This action.
    Action(Action),
    /// Any action on an existing resource.
    #[display("any")]
    AnyAction,
    /// `create` or another scope on the name of a missing resource.
    #[display("probe")]
    AnyScope,
    /// Ownership of an exchange.
    #[display("own")]
    Ownership,
    /// Any right in a namespace.
    #[display("open")]
    Open,
    /// A valid login.
    #[display("login")]
    Login,
}

impl FromStr for Need {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let others = [Self::AnyAction, Self::AnyScope, Self::Ownership, Self::Open, Self::Login];
        others.into_iter().find(|need| need.to_string() == text).map_or_else(|| text.parse().map(Self::Action), Ok)
    }
}

wardmq_sasl::serde_as_text!(Need);

/// A refusal. It prints as the short text for the client, which names the user, the action and the resource, but
/// not the rule. A refusal for climbing adds the right that is lacking, one for a token's maker names the maker,
/// and one on a built-in exchange adds the command that would allow it. Whoever may inspect the resource is told its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denied(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    who: Actor,
    need: Need,
    kind: Kind,
    namespace: String,
    name: String,
    key: Option<String>,
    rule: Rule,
    owner: Option<Owner>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Owner {
    name: SubjectName,
    /// Whether the actor may inspect the resource, and so be told.
    is_known: bool,
}

impl Denied {
    pub(crate) fn new(who: &Actor, need: Need, target: &Target<'_>, rule: Rule) -> Self {
        let (kind, namespace, name) = (target.kind, target.namespace.into(), target.name.into());
        Self(Box::new(Details { who: who.clone(), need, kind, namespace, name, key: None, rule, owner: None }))
    }

    pub(crate) fn for_key(mut self, key: &[u8]) -> Self {
        self.0.key = Some(String::from_utf8_lossy(key).into());
        self
    }

    pub(crate) fn owned_by(mut self, name: SubjectName, is_known: bool) -> Self {
        self.0.owner = Some(Owner { name, is_known });
        self
    }

    /// Who owns the target, if it exists and the refusal was reported.
    pub fn owner(&self) -> Option<&SubjectName> {
        self.0.owner.as_ref().map(|owner| &owner.name)
    }

    /// Who was refused.
    pub fn actor(&self) -> &Actor {
        &self.0.who
    }

    /// What the operation needed.
    pub fn need(&self) -> Need {
        self.0.need
    }

    /// The kind of the target.
    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    /// The target's namespace, or `*`.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The target's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The routing key, if it was the key that was refused.
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// The rule that decided.
    pub fn rule(&self) -> &Rule {
        &self.0.rule
    }

    /// Clients expect the built-in exchanges to be open, and no owner is there to be asked.
    fn remedy_for_built_in(&self) -> Option<Remedy> {
        let Details { who, need, kind, namespace, name, rule, .. } = &*self.0;
        let action = match need {
            Need::Action(action @ (Action::Get | Action::Publish | Action::Bind)) => *action,
            Need::AnyAction => Action::Get,
            _ => return None,
        };
        (*kind == Kind::Exchanges && *rule == Rule::Nothing && BUILT_IN_EXCHANGES.contains(&name.as_str()))
            .then(|| Remedy::grant(&SubjectName::user(who.name()), action.into(), *kind, namespace, name))
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { who, need, kind, namespace, name, key, rule, owner } = &*self.0;
        write!(f, "user {} may not ", Quoted(who.name()))?;
        match need {
            Need::Login => return f.write_str("log in"),
            Need::Open => return write!(f, "open namespace {}", Quoted(name)),
            Need::Action(Action::Publish) => f.write_str("publish to")?,
            Need::Action(Action::Consume) => f.write_str("consume from")?,
            Need::Action(Action::Grant) => f.write_str("grant on")?,
            Need::Action(action) => action.fmt(f)?,
            // The least action that would do. It is the same for both, so a stranger cannot tell what exists.
            Need::AnyAction | Need::AnyScope => Action::Get.fmt(f)?,
            Need::Ownership => Action::Bind.fmt(f)?,
        }
        match kind {
            _ if name.is_empty() && *kind != Kind::Exchanges => write!(f, " {kind}")?,
            Kind::Scopes | Kind::Connections | Kind::Channels => write!(f, " the {kind} of {}", Quoted(name))?,
            Kind::Users if name.starts_with("group:") => write!(f, " {}", Quoted(name))?,
            _ => write!(f, " {} {}", kind.singular(), Quoted(name))?,
        }
        if !kind.is_broker_wide() {
            write!(f, " in namespace {}", Quoted(namespace))?;
        }
        if let Some(key) = key {
            write!(f, " with routing key {}", Quoted(key))?;
        }
        if let Some(remedy) = self.remedy_for_built_in() {
            write!(f, "; an administrator can allow it with: {remedy}")?;
        } else if let Some(owner) = owner.as_ref().filter(|owner| owner.is_known) {
            write!(f, "; its owner is {}", Quoted(&owner.name.as_target()))?;
        }
        if matches!(rule, Rule::Climbing(_) | Rule::Maker(_)) { write!(f, ": {rule}") } else { Ok(()) }
    }
}

impl std::error::Error for Denied {}

#[derive(derive_more::Display)]
#[display("'{}'", _0.escape_debug())]
struct Quoted<'a>(&'a str);

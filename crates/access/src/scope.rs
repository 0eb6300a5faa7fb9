//! Scopes: rights by name, set by administrators.

use std::{fmt, str::FromStr, sync::Arc};

use crate::error::invalid;
use crate::quoting::{Word, quote, split};
use crate::{Action, ActionSet, Invalid, Kind, Pattern};

/// Stands for every namespace, in a scope or a reservation. No namespace may have this name.
pub const ALL_NAMESPACES: &str = "*";
/// The namespace that exists from the start.
pub const DEFAULT_NAMESPACE: &str = "/";

/// A right, or a prohibition, that applies whoever owns the resource.
///
/// It prints, parses and is stored as
///
/// ```text
/// [deny] KIND:ACTION [in NAMESPACE] [on PATTERN] [key PATTERN] [unowned]
/// ```
///
/// A word that holds white space goes in double quotes. [`FromStr`] takes a missing namespace to be `/`.
///
/// ```
/// let scope: wardmq_access::Scope = "deny exchange:publish on events key audit.*".parse()?;
/// assert_eq!(scope.to_string(), "deny exchanges:publish in / on events key audit.*");
/// # Ok::<(), wardmq_access::Invalid>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Debug)]
#[debug("Scope({:?})", self.to_string())]
pub struct Scope {
    namespace: Arc<str>,
    kind: Kind,
    action: Option<Action>,
    names: Option<Pattern>,
    keys: Option<Pattern>,
    deny: bool,
    unowned: bool,
}

impl Scope {
    /// `KIND:ACTION` in a namespace or in [`ALL_NAMESPACES`]; `None` is `KIND:*`. A kind that belongs to the whole
    /// broker ignores the namespace.
    pub fn new(kind: Kind, action: Option<Action>, namespace: &str) -> Result<Self, Invalid> {
        match action {
            Some(action) if !kind.actions().contains(action) => {
                Err(invalid!("there is no scope {kind}:{action}; the actions on {kind} are {}", kind.actions()))
            }
            _ if namespace.is_empty() => Err(invalid!("a scope's namespace cannot be empty; write * for all")),
            _ => Ok(Self::unchecked(kind, action, namespace, None)),
        }
    }

    pub(crate) fn unchecked(kind: Kind, action: Option<Action>, namespace: &str, names: Option<Pattern>) -> Self {
        let namespace = if kind.is_broker_wide() { ALL_NAMESPACES } else { namespace }.into();
        Self { namespace, kind, action, names, keys: None, deny: false, unowned: false }
    }

    /// Reads the text form, with `namespace` for a text that names none. `resources:grant` gives two scopes,
    /// and any other text gives one.
    pub fn parse(text: &str, namespace: &str) -> Result<Vec<Self>, Invalid> {
        let words = split(text)?;
        let mut words = words.iter().peekable();
        let deny = words.next_if(|word| word.text.eq_ignore_ascii_case("deny")).is_some();
        let Some((kind, action)) = words.next().and_then(|word| word.text.split_once(':')) else {
            return Err(invalid!("{text:?} is not a scope; write KIND:ACTION, such as queues:publish"));
        };
        let action = if action == "*" { None } else { Some(action.parse()?) };
        let kinds = match kind.to_ascii_lowercase().as_str() {
            "resources" | "resource" if action == Some(Action::Grant) => vec![Kind::Queues, Kind::Exchanges],
            _ => vec![kind.parse()?],
        };

        let (mut place, mut names, mut keys, mut unowned) = (None, None, None, false);
        while let Some(Word { text: word, .. }) = words.next() {
            let slot = match word.to_ascii_lowercase().as_str() {
                "in" => &mut place,
                "on" => &mut names,
                "key" => &mut keys,
                "unowned" => {
                    unowned = true;
                    continue;
                }
                _ => {
                    return Err(invalid!("unexpected {word:?} in the scope {text:?}; expected in, on, key or unowned"));
                }
            };
            let value = words.next().ok_or_else(|| invalid!("{word:?} needs a value in the scope {text:?}"))?;
            if slot.replace(value).is_some() {
                return Err(invalid!("{word:?} is given twice in the scope {text:?}"));
            }
        }

        let place = place.map(|word| word.text.as_str());
        let build = |kind: Kind| {
            if kind.is_broker_wide() && place.is_some_and(|place| place != ALL_NAMESPACES) {
                return Err(invalid!("{kind} scopes hold for the whole broker, not in one namespace"));
            }
            let mut scope = Self { deny, ..Self::new(kind, action, place.unwrap_or(namespace))? };
            if let Some(names) = names {
                scope = scope.on(names.pattern()?)?;
            }
            if let Some(keys) = keys {
                scope = scope.key(keys.pattern()?)?;
            }
            if unowned { scope.unowned() } else { Ok(scope) }
        };
        kinds.into_iter().map(build).collect()
    }

    /// Narrows it to names.
    pub fn on(self, names: Pattern) -> Result<Self, Invalid> {
        if matches!(self.kind, Kind::Audit | Kind::Metrics) && (self.deny || !names.is_group()) {
            return Err(invalid!("{} cannot be narrowed to names, but can be given on one group:NAME", self.right()));
        }
        Ok(Self { names: Some(names), ..self })
    }

    /// Narrows `publish` or `bind` to routing keys.
    pub fn key(self, keys: Pattern) -> Result<Self, Invalid> {
        if !matches!(self.action, Some(Action::Publish | Action::Bind)) {
            return Err(invalid!("{} cannot be narrowed to routing keys; only publish and bind can", self.right()));
        }
        Ok(Self { keys: Some(keys), ..self })
    }

    /// Refuses a space or an invisible character at either end of a pattern, unless it was quoted or escaped.
    pub fn check_ends(&self) -> Result<(), Invalid> {
        self.names.iter().chain(&self.keys).try_for_each(Pattern::check_ends)
    }

    /// Makes it a prohibition.
    #[must_use]
    pub fn deny(self) -> Self {
        Self { deny: true, unowned: false, ..self }
    }

    /// Makes what is created under this `create` scope belong to `group:admins` instead of its creator.
    pub fn unowned(self) -> Result<Self, Invalid> {
        if self.deny || self.action != Some(Action::Create) {
            return Err(invalid!("only a scope that allows create can be unowned"));
        }
        Ok(Self { unowned: true, ..self })
    }

    /// What the groups `admins` and `apps` start with.
    pub fn defaults() -> Vec<(crate::SubjectId, Self)> {
        use crate::SubjectId;
        let admins =
            Kind::ALL.iter().map(|kind| (SubjectId::ADMINS, Self::unchecked(*kind, None, ALL_NAMESPACES, None)));
        let apps = ["queues:create", "exchanges:create"]
            .map(|text| (SubjectId::APPS, text.parse().expect("the built-in scopes are valid")));
        admins.chain(apps).collect()
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Its action, or `None` for `KIND:*`.
    pub fn action(&self) -> Option<Action> {
        self.action
    }

    /// The actions that it stands for. `KIND:*` leaves out `proxy` and `impersonate`.
    pub fn actions(&self) -> ActionSet {
        self.action.map_or_else(|| self.kind.actions().without(ActionSet::SPECIAL), ActionSet::from)
    }

    /// Just its `KIND:ACTION`.
    pub fn right(&self) -> String {
        format!("{}:{}", self.kind, self.action.map_or("*", Action::as_str))
    }

    /// Its namespace, or [`ALL_NAMESPACES`].
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The names that it is narrowed to.
    pub fn names(&self) -> Option<&Pattern> {
        self.names.as_ref()
    }

    /// The routing keys that it is narrowed to.
    pub fn keys(&self) -> Option<&Pattern> {
        self.keys.as_ref()
    }

    /// The [weight](Pattern::weight) of its patterns.
    #[doc(hidden)]
    pub fn weight(&self) -> usize {
        self.names.iter().chain(&self.keys).map(Pattern::weight).sum()
    }

    /// Whether it is a prohibition.
    pub fn is_deny(&self) -> bool {
        self.deny
    }

    /// Whether what is created under it belongs to `group:admins`.
    pub fn is_unowned(&self) -> bool {
        self.unowned
    }

    pub(crate) fn is_about(&self, kind: Kind, action: Action) -> bool {
        self.kind == kind && self.actions().contains(action)
    }

    pub(crate) fn holds_in(&self, namespace: &str) -> bool {
        *self.namespace == *ALL_NAMESPACES || *self.namespace == *namespace
    }

    /// Whether it is a reason to let its holder open the namespace.
    pub(crate) fn opens(&self, namespace: &str) -> bool {
        !self.deny && !self.kind.is_broker_wide() && self.holds_in(namespace)
    }

    /// The right that this scope gives or takes, for one of its actions.
    pub(crate) fn allowing(&self, action: Action) -> Self {
        Self { action: Some(action), deny: false, ..self.clone() }
    }

    /// This scope with its placeholders replaced, as far as they are known.
    pub(crate) fn expand(&self, user: Option<&str>, namespace: &str) -> Result<Self, Invalid> {
        let namespace = [&*self.namespace, namespace].into_iter().find(|namespace| *namespace != ALL_NAMESPACES);
        let expand =
            |pattern: &Option<Pattern>| pattern.as_ref().map(|pattern| pattern.expand(user, namespace)).transpose();
        Ok(Self { names: expand(&self.names)?, keys: expand(&self.keys)?, ..self.clone() })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.deny { "deny " } else { "" }, self.right())?;
        if !self.kind.is_broker_wide() {
            write!(f, " in {}", quote(&self.namespace))?;
        }
        for (word, pattern) in [("on", &self.names), ("key", &self.keys)] {
            if let Some(pattern) = pattern {
                write!(f, " {word} {}", quote(pattern.as_str()))?;
            }
        }
        f.write_str(if self.unowned { " unowned" } else { "" })
    }
}

impl FromStr for Scope {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let [scope] = <[Self; 1]>::try_from(Self::parse(text, DEFAULT_NAMESPACE)?)
            .map_err(|_| invalid!("{text:?} is two scopes; write queues:grant and exchanges:grant"))?;
        Ok(scope)
    }
}

wardmq_sasl::serde_as_text!(Scope);

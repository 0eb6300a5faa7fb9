//! Commands that would supply a missing right.

use std::fmt;

use crate::name_ends::escape_ends;
use crate::{ALL_NAMESPACES, ActionSet, DEFAULT_NAMESPACE, Kind, Pattern, Scope, SubjectName, shell_quote};

/// A `wardmq` command. It prints quoted for a POSIX shell, and no name in it can pass for an option.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remedy {
    command: &'static str,
    arguments: Vec<String>,
    options: Vec<(&'static str, Option<String>)>,
}

impl Remedy {
    /// `wardmq grant`.
    pub fn grant(to: &SubjectName, actions: ActionSet, kind: Kind, namespace: &str, name: &str) -> Self {
        let arguments = vec![to.as_target(), actions.to_string(), kind.singular().into(), name.into()];
        Self { command: "grant", arguments, options: namespace_option(namespace) }
    }

    /// `wardmq grant --on`.
    pub fn grant_on(to: &SubjectName, actions: ActionSet, like: &Scope, owner: &SubjectName) -> Self {
        let arguments = vec![to.as_target(), actions.to_string(), like.kind().singular().into()];
        let mut options = Vec::from_iter(like.names().map(|names| ("--on", Some(escape_ends(names.as_str())))));
        options.push(("--as", Some(owner.as_target())));
        options.extend(namespace_option(like.namespace()));
        Self { command: "grant", arguments, options }.for_keys(like.keys())
    }

    /// The same grant, narrowed to routing keys.
    #[must_use]
    pub fn for_keys(mut self, keys: Option<&Pattern>) -> Self {
        self.options.extend(keys.map(|keys| ("--key", Some(escape_ends(keys.as_str())))));
        self
    }

    /// `wardmq reserve`.
    pub fn reserve(namespace: &str, pattern: &Pattern, owner: &SubjectName) -> Self {
        let arguments = vec![escape_ends(pattern.as_str()), owner.as_target()];
        Self { command: "reserve", arguments, options: namespace_option(namespace) }
    }

    /// `wardmq transfer --on`, which does nothing if there is no such resource.
    pub fn transfer_on(namespace: &str, kind: Kind, names: &Pattern, owner: &SubjectName) -> Self {
        let mut options = vec![("--on", Some(escape_ends(names.as_str())))];
        options.extend(namespace_option(namespace));
        Self { command: "transfer", arguments: vec![kind.singular().into(), owner.as_target()], options }
    }

    /// `wardmq scope add`, for scopes that differ only in kind and action.
    pub fn add_scopes(to: &SubjectName, first: &Scope, more: &[Scope]) -> Self {
        Self::scopes("scope add", to, first, more)
    }

    /// `wardmq scope remove`.
    pub fn remove_scope(from: &SubjectName, scope: &Scope) -> Self {
        Self::scopes("scope remove", from, scope, &[])
    }

    /// Such as `grant` or `scope add`.
    pub fn command(&self) -> &'static str {
        self.command
    }

    /// What follows the command, without the options.
    pub fn arguments(&self) -> &[String] {
        &self.arguments
    }

    /// The value of an option such as `--on`.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find(|(option, _)| *option == name)?.1.as_deref()
    }

    /// `wardmq user enable`.
    pub(crate) fn enable(user: &str) -> Self {
        Self { command: "user enable", arguments: vec![user.into()], options: Vec::new() }
    }

    fn scopes(command: &'static str, holder: &SubjectName, first: &Scope, more: &[Scope]) -> Self {
        let rights = std::iter::once(first).chain(more).map(Scope::right);
        let arguments = std::iter::once(holder.as_target()).chain(rights).collect();
        let mut options = Vec::new();
        // A scope is removed by its very text, and is added only with its ends escaped.
        let typed = |pattern: &Pattern| match command {
            "scope remove" => pattern.to_string(),
            _ => escape_ends(pattern.as_str()),
        };
        options.extend(first.names().map(|names| ("--on", Some(typed(names)))));
        options.extend(first.keys().map(|keys| ("--key", Some(typed(keys)))));
        options.extend(first.is_deny().then_some(("--deny", None)));
        if !(first.kind().is_broker_wide() && first.namespace() == ALL_NAMESPACES) {
            options.extend(namespace_option(first.namespace()));
        }
        Self { command, arguments, options }
    }
}

fn namespace_option(namespace: &str) -> Vec<(&'static str, Option<String>)> {
    if namespace == DEFAULT_NAMESPACE { Vec::new() } else { vec![("--namespace", Some(namespace.into()))] }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments: String = self.arguments.iter().map(|argument| format!(" {}", shell_quote(argument))).collect();
        let option = |(name, value): &(&str, Option<String>)| match value {
            None => format!(" {name}"),
            Some(value) => format!(" {name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_quote(value)),
        };
        let options: String = self.options.iter().map(option).collect();
        if self.arguments.iter().any(|argument| argument.starts_with('-')) {
            write!(f, "wardmq {}{options} --{arguments}", self.command)
        } else {
            write!(f, "wardmq {}{arguments}{options}", self.command)
        }
    }
}

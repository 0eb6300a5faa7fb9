//! From a refusal to the narrowest command that would lift it.

use crate::{Access, Action, Actor, Lapsed, Pattern, Remedy, Rule, Scope, SubjectName, Target};

/// What someone was refused.
#[derive(Clone, Debug)]
pub struct Wish<'a> {
    /// The action.
    pub action: Action,
    /// With the owner that it has or will have, if whoever asks may know that.
    pub target: Target<'a>,
    /// Whether it can be given a grant of its own, which is better than one on a pattern.
    pub takes_grants: bool,
    /// The names that a scope or a pattern grant is to cover.
    pub names: Pattern,
    /// The routing key, if that was the obstacle.
    pub keys: Option<Pattern>,
}

/// What to do about a refusal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    /// The scope that nothing supplies.
    pub missing: Option<Scope>,
    /// The command that would remove the obstacle, if there is one.
    pub remedy: Option<Remedy>,
}

impl Access {
    /// For `who`, whom `rule` has refused.
    pub fn advise(&self, who: &Actor, wish: &Wish<'_>, rule: &Rule) -> Advice {
        let policy = self.policy();
        let Some(name) = who.subject().map(|subject| policy.name_of(subject)) else { return Advice::default() };
        let command = |remedy| Advice { missing: None, remedy: Some(remedy) };
        let owner = wish.target.acl.as_ref().map(|acl| acl.owner()).filter(|owner| !self.owns(who, owner));
        match rule {
            Rule::Scope(holder, deny) => command(Remedy::remove_scope(holder, deny)),
            Rule::Lapsed(Lapsed::Disabled) => command(Remedy::enable(name.name())),
            Rule::Proxy(proxy) => wish.supplied(&SubjectName::user(proxy), Action::Proxy, None),
            Rule::Reserved(_, owner) => wish.supplied(&name, Action::Get, Some(owner)),
            Rule::OtherKeys(inner) if !inner.is_given() => Advice::default(),
            Rule::Nothing | Rule::OtherKeys(_) => match (wish.action, owner.map(|owner| policy.name_of(owner))) {
                // In a reservation, any grant on the name lets its holder declare it.
                (Action::Create, Some(owner)) if !wish.takes_grants => wish.supplied(&name, Action::Get, Some(&owner)),
                (action, owner) => wish.supplied(&name, action, owner.as_ref()),
            },
            _ => Advice::default(),
        }
    }
}

impl Wish<'_> {
    fn supplied(&self, to: &SubjectName, action: Action, owner: Option<&SubjectName>) -> Advice {
        let Target { kind, namespace, name, .. } = self.target;
        let keys = self.keys.as_ref().filter(|_| matches!(action, Action::Publish | Action::Bind));
        let scope = Scope::new(kind, Some(action), namespace).and_then(|scope| match kind.grantable().is_empty() {
            true if name.is_empty() => Ok(scope),
            _ => keys.into_iter().try_fold(scope.on(self.names.clone())?, |scope, keys| scope.key(keys.clone())),
        });
        let Ok(scope) = scope else { return Advice::default() };
        let remedy = match owner.filter(|_| kind.grantable().contains(action)) {
            Some(_) if self.takes_grants => Remedy::grant(to, action.into(), kind, namespace, name).for_keys(keys),
            Some(owner) => Remedy::grant_on(to, action.into(), &scope, owner),
            None => Remedy::add_scopes(to, &scope, &[]),
        };
        Advice { missing: Some(scope), remedy: Some(remedy) }
    }
}

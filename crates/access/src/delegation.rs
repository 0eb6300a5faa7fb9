//! What a proxy may say about its clients. It is judged at login, and again in every decision.

use std::time::SystemTime;

use wardmq_sasl::{Delegation, Identity};

use crate::decision::Judge;
use crate::{ALL_NAMESPACES, Access, Action, Actor, Kind, Lapsed, SubjectId, SubjectName, Target};

/// No realm holds a colon, so no outside user's name begins like this.
const VIA_PREFIX: &str = "via:";

impl SubjectId {
    /// Under what the groups that `proxy` last asserted for this user are kept. They are apart from those of the
    /// user's own last login, so that a proxy can neither revive nor suspend a route that was not made through it.
    #[must_use]
    #[doc(hidden)]
    pub fn as_seen_by(&self, proxy: &Self) -> Self {
        Self::Outside(format!("{VIA_PREFIX}{proxy}\t{self}").into())
    }

    /// For a result of [`as_seen_by`](Self::as_seen_by), a text that stands for the proxy.
    #[doc(hidden)]
    pub fn seen_by(&self) -> Option<&str> {
        let Self::Outside(name) = self else { return None };
        Some(name.strip_prefix(VIA_PREFIX)?.split_once('\t')?.0)
    }
}

impl Judge<'_> {
    /// Ends a login that its proxy may no longer name, and drops the groups that the proxy may not assert.
    pub(crate) fn within_the_proxys_say(mut self) -> Self {
        let Some(proxy) = self.who.via().filter(|_| self.who.0.asserted) else { return self };
        let (is_named, holders) = {
            let proxy = self.for_actor(proxy);
            let counts = |holder: &SubjectId| {
                self.who.is_stored_member(self.policy, holder) || proxy.may_assert(&self.policy.name_of(holder))
            };
            let holders = self.holders.iter().filter(|holder| counts(holder)).cloned().collect();
            (proxy.may_assert(&SubjectName::user(self.who.name())), holders)
        };
        self.holders = holders;
        self.lapsed = self.lapsed.or((!is_named).then_some(Lapsed::NotVouchedFor));
        self
    }

    fn may_assert(&self, subject: &SubjectName) -> bool {
        self.decide(Action::Impersonate, &Target::new(Kind::Users, ALL_NAMESPACES, &subject.as_target())).is_ok()
    }

    /// Members of `admins` cannot be proxies, and so are never locked out by a stray scope.
    pub(crate) fn is_proxy(&self) -> bool {
        !self.holders.contains(&SubjectId::ADMINS)
            && (self.who.subject().is_some_and(|user| self.policy.was_used_as_proxy(user)) || self.holds_proxy_scope())
    }

    fn holds_proxy_scope(&self) -> bool {
        let mut scopes = self.holders.iter().flat_map(|holder| self.policy.scopes_of(holder));
        scopes.any(|scope| !scope.is_deny() && scope.action() == Some(Action::Proxy))
    }
}

impl Access {
    /// Whether `who` holds a `proxy` scope, or has ever let a client in. Such a credential lives on an exposed
    /// machine, so it gets no administrative access, not even to its own account, and nothing from a lax mode.
    pub fn is_proxy(&self, who: &Actor) -> bool {
        self.judge(&self.policy(), who).is_proxy()
    }

    /// Whether any proxy, enabled or not, may log a client in under this name.
    pub fn has_proxy_for(&self, name: &str) -> bool {
        let (policy, name) = (self.policy(), SubjectName::user(name));
        policy.subjects().any(|subject| {
            let proxy = Actor::of(&policy, subject.clone());
            let proxy = self.judge(&policy, &proxy).revived();
            proxy.holds_proxy_scope() && proxy.may_assert(&name)
        })
    }
}

impl Delegation for Access {
    fn vouch(&self, client: &Identity) -> Result<Vec<String>, String> {
        let policy = self.policy();
        let (who, narrowing) = Actor::from_identity(&policy, client);
        narrowing.map_err(|error| error.to_string())?;
        self.standing(&who, SystemTime::now()).map_err(|lapsed| lapsed.to_string())?;
        let proxy = self.judge(&policy, who.via().ok_or("it came through no proxy")?);
        // `users:impersonate` alone is for the `user_id` property, and must not give a login in another's name.
        if !proxy.holds_proxy_scope() {
            return Err("the proxy holds no proxy scope".into());
        }
        let counts = |group: &&String| {
            let group = SubjectName::group(group);
            policy.resolve(&group).is_ok() && proxy.may_assert(&group)
        };
        Ok(client.groups().iter().filter(counts).cloned().collect())
    }
}

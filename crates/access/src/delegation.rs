//! What a proxy may say about its clients. It is judged at login, and again in every decision.

use std::time::SystemTime;

use wardmq_sasl::{Delegation, Identity};

use crate::{Access, Actor, SubjectName};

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
        self.valid_until(&who, SystemTime::now()).map_err(|lapsed| lapsed.to_string())?;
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

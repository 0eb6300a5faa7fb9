//! A policy and some resources, set up by name.

use std::sync::Arc;

use parking_lot::Mutex;
use wardmq_access::*;
use wardmq_sasl::testing::IdentityBuilder;

#[derive(Default)]
pub(crate) struct Reports(pub Mutex<Vec<String>>);

impl Observer for Reports {
    fn refused(&self, denied: &Denied) {
        self.0.lock().push(format!("refused {} {}", denied.need(), denied.key().unwrap_or(denied.name())));
    }

    fn would_refuse(&self, denied: &Denied) {
        self.0.lock().push(format!("would {} {}", denied.need(), denied.key().unwrap_or(denied.name())));
    }
}

pub(crate) const NO_RESOURCES: &[Target<'static>] = &[];

pub(crate) struct World {
    pub access: Arc<Access>,
    reports: Arc<Reports>,
}

impl World {
    /// The users alice, bob and carol with no rights, admin in `admins`, the empty group team, and the namespace other.
    pub(crate) fn new() -> Self {
        Self::with(AccessBuilder::default())
    }

    pub(crate) fn with(builder: AccessBuilder) -> Self {
        let mut policy = Policy::initial();
        for (id, name) in (10..).zip(["alice", "bob", "carol", "admin"]) {
            let mut user = UserEntry::new(name);
            user.credentials.push(("password:1".into(), None));
            policy.put_user(id, user);
        }
        policy.put_group(3, "team");
        policy.put_namespace("other", NamespaceSettings::default());
        let reports = Arc::new(Reports::default());
        let world =
            Self { access: AccessBuilder { observer: Some(reports.clone()), ..builder }.build(policy), reports };
        world.join("admins", "admin");
        world
    }

    pub(crate) fn edit(&self, change: impl FnOnce(&mut Policy)) {
        let mut policy = (*self.access.policy()).clone();
        change(&mut policy);
        self.access.install(policy);
    }

    pub(crate) fn id(&self, subject: &str) -> SubjectId {
        self.access.policy().resolve(&name(subject)).unwrap()
    }

    fn number(&self, subject: &str) -> u64 {
        let (SubjectId::User(id) | SubjectId::Group(id)) = self.id(subject) else { panic!("{subject} is not stored") };
        id
    }

    pub(crate) fn edit_user(&self, user: &str, change: impl FnOnce(&mut UserEntry)) {
        let id = self.number(user);
        let mut entry = self.access.policy().user(id).unwrap().clone();
        change(&mut entry);
        self.edit(|policy| policy.put_user(id, entry));
    }

    pub(crate) fn join(&self, group: &str, user: &str) {
        let group = self.number(&format!("group:{group}"));
        self.edit_user(user, |user| user.groups.push(group));
    }

    /// Gives scopes, separated by `;`.
    pub(crate) fn give(&self, subject: &str, scopes: &str) {
        let id = self.id(subject);
        for text in scopes.split(';') {
            self.edit(|policy| assert!(policy.add_scope(id.clone(), scope(text))));
        }
    }

    pub(crate) fn reserve(&self, pattern: &str, owner: &str) {
        let owner = self.id(owner);
        self.edit(|policy| policy.reserve("/", pattern.parse().unwrap(), owner));
    }

    pub(crate) fn set_modes(&self, read: Mode, write: Mode) {
        let modes = Modes::new(Some(read), Some(write));
        self.edit(|policy| policy.put_namespace("/", NamespaceSettings::new(false, modes, Limits::default())));
    }

    pub(crate) fn identity(&self, user: &str) -> IdentityBuilder {
        IdentityBuilder::stored(self.number(user), user).stored_credential("password:1")
    }

    pub(crate) fn admit(&self, identity: IdentityBuilder) -> Actor {
        self.access.admit(&identity.build()).unwrap()
    }

    pub(crate) fn login(&self, user: &str) -> Actor {
        self.admit(self.identity(user))
    }

    pub(crate) fn narrowed(&self, user: &str, scopes: &str) -> Actor {
        self.admit(self.identity(user).narrowed_to(scopes.split(';')))
    }

    pub(crate) fn owned(&self, target: Target<'static>, owner: &str, grants: &[(&str, &str)]) -> Target<'static> {
        let mut acl = Acl::owned_by(self.id(owner));
        for (grantee, actions) in grants {
            acl.grant(self.id(grantee), ActionSet::parse_grant(target.kind(), actions).unwrap());
        }
        target.with_acl(acl)
    }

    pub(crate) fn can<A: Operation>(&self, who: &Actor, target: &Target<'_>) -> bool {
        self.access.check::<A, _>(who, target).is_ok()
    }

    /// Those of `keys` that pass.
    pub(crate) fn keys<A: Operation>(
        &self,
        who: &Actor,
        target: &Target<'_>,
        keys: &[&'static str],
    ) -> Vec<&'static str> {
        let Ok(permit) = self.access.check::<A, _>(who, target) else { return Vec::new() };
        keys.iter().copied().filter(|key| self.access.check_key(who, &permit, key.as_bytes()).is_ok()).collect()
    }

    /// The actions that `who` holds, as text.
    pub(crate) fn actions(&self, who: &Actor, target: &Target<'_>) -> String {
        let held =
            target.kind().actions().iter().filter(|action| self.access.explain(who, *action, target, None).allowed);
        held.collect::<ActionSet>().to_string()
    }

    pub(crate) fn take_reports(&self) -> Vec<String> {
        std::mem::take(&mut self.reports.0.lock())
    }
}

pub(crate) fn name(text: &str) -> SubjectName {
    text.parse().unwrap()
}

pub(crate) fn scope(text: &str) -> Scope {
    text.parse().unwrap()
}

pub(crate) fn queue(name: &str) -> Target<'_> {
    Target::new(Kind::Queues, "/", name)
}

pub(crate) fn exchange(name: &str) -> Target<'_> {
    Target::new(Kind::Exchanges, "/", name)
}

pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0x5eed);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

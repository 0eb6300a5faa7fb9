//! From audit mode to commands.

use std::sync::Arc;

use tempfile::TempDir;
use wardmq_access::*;
use wardmq_audit::{Audit, Filter, Settings, suggest};

use crate::wait;

#[test]
fn only_what_is_missing_is_suggested_and_only_once() {
    let dir = TempDir::new().unwrap();
    let audit = Audit::open(dir.path(), Settings::default()).unwrap();
    let mut policy = Policy::initial();
    policy.put_user(10, UserEntry::new("bob"));
    policy.put_user(11, UserEntry::new("idle"));
    policy.add_scope(SubjectId::User(10), "deny queues:purge".parse().unwrap());
    let access = AccessBuilder {
        modes: Modes::both(Mode::Audit),
        observer: Some(Arc::new(audit.clone())),
        ..Default::default()
    }
    .build(policy.clone());
    let [bob, idle] = [10, 11].map(|id| Actor::of(&policy, SubjectId::User(id)));
    let queue = |name| Target::new(Kind::Queues, "/", name);
    let [orders, scratch, seen] =
        ["orders", "scratch", "seen"].map(|name| queue(name).with_acl(Acl::owned_by(SubjectId::APPS)));

    for who in [&bob, &idle] {
        access.check_open(who, "/", |_| false).unwrap();
    }
    for target in [&orders, &scratch] {
        access.check::<op::Touch, _>(&bob, target).unwrap();
        access.check::<op::Publish, _>(&bob, target).unwrap();
        access.check::<op::Consume, _>(&bob, target).unwrap();
    }
    access.check::<op::Purge, _>(&bob, &orders).unwrap();
    access.check::<op::Touch, _>(&bob, &seen).unwrap();
    access.check::<op::Delete, _>(&bob, &seen).unwrap();
    for name in ["amq.gen-1", "amq.gen-2"] {
        access.check::<op::Probe, _>(&bob, queue(name)).unwrap();
        access.check::<op::Create, _>(&bob, queue(name)).unwrap();
    }
    policy.add_scope(SubjectId::User(10), "queues:delete on seen".parse().unwrap());
    access.install(policy);

    wait(audit.flush()).unwrap();
    let found =
        suggest(&audit.reader(), &Filter::default(), &access, &[(orders, true), (scratch, false), (seen, true)])
            .unwrap();
    let expected = [
        "wardmq reserve orders group:apps",
        "wardmq reserve scratch group:apps",
        "wardmq scope remove bob queues:purge --deny",
        "wardmq scope add bob queues:create --on 'amq.gen-*'",
        "wardmq scope add idle channels:get --on idle",
        "wardmq grant bob publish,consume,purge queue --on orders --as group:apps",
        "wardmq grant bob publish,consume queue --on scratch --as group:apps",
    ];
    assert_eq!((found.commands, found.notes), (expected.map(String::from).into(), vec![]));
}

//! `enforce`, `audit` and `off`.

use wardmq_access::*;

use crate::world::*;

#[test]
fn reading_and_writing_have_their_own_modes() {
    let world = World::new();
    let (bob, orders, events) = (world.login("bob"), world.owned(queue("orders"), "alice", &[]), exchange("events"));
    world.set_modes(Mode::Enforce, Mode::Audit);
    assert!(world.can::<op::Publish>(&bob, &orders) && world.can::<op::Bind>(&bob, &orders));
    assert!(!world.can::<op::Consume>(&bob, &orders) && !world.can::<op::Bind>(&bob, &events));
    assert_eq!(
        world.take_reports(),
        ["would publish orders", "would bind orders", "refused consume orders", "refused bind events"]
    );
    world.set_modes(Mode::Off, Mode::Enforce);
    assert!(world.can::<op::Consume>(&bob, &orders) && world.can::<op::Touch>(&bob, &orders));
    assert!(world.access.check_quietly::<op::Purge, _>(&bob, &orders).is_err());
    assert!(world.take_reports().is_empty());
}

#[test]
fn a_namespace_inherits_the_brokers_modes() {
    let world = World::with(AccessBuilder { modes: Modes::both(Mode::Off), ..Default::default() });
    world.set_modes(Mode::Enforce, Mode::Enforce);
    let opens = |namespace| world.access.check_open(&world.login("bob"), namespace, |_| false).is_ok();
    assert_eq!([opens("/"), opens("other"), opens("missing")], [false, true, false]);
}

#[test]
fn audit_mode_reports_keys_and_lets_them_through() {
    let world = World::new();
    world.give("bob", "exchanges:publish key a");
    world.set_modes(Mode::Audit, Mode::Audit);
    assert_eq!(world.keys::<op::Publish>(&world.login("bob"), &exchange("events"), &["a", "b"]), ["a", "b"]);
    assert_eq!(world.take_reports(), ["would publish b"]);
}

#[test]
fn mode_off_leaves_administration_narrowing_and_reservations_in_place() {
    let world = World::new();
    world.set_modes(Mode::Off, Mode::Off);
    world.reserve("team.*", "group:team");
    let (bob, orders) = (world.login("bob"), world.owned(queue("orders"), "alice", &[]));
    assert!(!world.can::<op::Get>(&bob, &orders) && !world.can::<op::Grant>(&bob, &orders));
    assert!(world.access.authority(&bob).may_grant(&orders, Action::Publish.into()).is_err());
    let token = world.narrowed("bob", "exchanges:publish key a");
    assert!(!world.can::<op::Consume>(&token, &orders));
    assert_eq!(world.keys::<op::Publish>(&token, &exchange("events"), &["a", "b"]), ["a"]);
    assert_eq!(world.access.check::<op::Create, _>(&bob, queue("team.a")).unwrap().owner(), world.id("group:team"));
}

#[test]
fn a_re_check_that_passes_only_in_audit_mode_is_reported() {
    let world = World::new();
    world.set_modes(Mode::Audit, Mode::Audit);
    let (bob, events) = (world.login("bob"), world.owned(exchange("events"), "alice", &[]));
    assert!(world.access.check_quietly::<op::Own, _>(&bob, &events).is_err());
    assert!(world.access.check_quietly::<op::Touch, _>(&bob, &events).is_ok());
    assert!(world.access.check_quietly::<op::Bind, _>(&bob, &events).is_ok());
    assert_eq!(world.take_reports(), ["would bind events"]);
}

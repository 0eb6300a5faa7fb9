//! The authors of routes.

use wardmq_access::*;
use wardmq_sasl::testing::IdentityBuilder;

use crate::world::*;

fn stored(author: &Actor) -> Actor {
    serde_json::from_str(&serde_json::to_string(author).unwrap()).unwrap()
}

#[test]
fn an_author_keeps_the_narrowing_and_uses_the_groups_of_the_last_login() {
    let world = World::new();
    let events = world.owned(exchange("events"), "group:team", &[]);
    let live = world.admit(IdentityBuilder::outside("corp/al").groups(["team"]).narrowed_to(["exchanges:bind"]));
    let author = stored(&live);
    assert_eq!(author, live.as_author());
    world.edit(|policy| policy.set_login_groups(world.id("corp/al"), &[3]));
    assert_eq!(world.actions(&author, &events), "bind");
    world.edit(|policy| policy.set_login_groups(world.id("corp/al"), &[]));
    assert_eq!((world.actions(&author, &events), world.actions(&live, &events)), ("".into(), "bind".into()));
}

#[test]
fn an_inherited_route_keeps_exactly_its_reach() {
    let world = World::new();
    world.give("alice", "exchanges:bind on events key {user}.*; deny exchanges:bind key *.secret");
    let (events, private) =
        (world.owned(exchange("events"), "carol", &[]), world.owned(exchange("private"), "carol", &[]));
    let inbox = world.owned(queue("inbox"), "alice", &[]);
    let reach: [(Action, &dyn Resource); 3] =
        [(Action::Bind, &events), (Action::Bind, &private), (Action::Bind, &inbox)];
    for heir in ["bob", "group:admins"] {
        let pinned = stored(&world.access.pin(&world.login("alice").as_author(), world.id(heir), "/", &reach));
        assert_eq!(world.keys::<op::Bind>(&pinned, &events, &["alice.a", "alice.secret", "bob.a"]), ["alice.a"]);
        assert_eq!(world.actions(&pinned, &world.owned(queue("inbox"), heir, &[])), "bind");
        assert_eq!(world.actions(&pinned, &private), "");
    }
}

#[test]
fn an_inherited_route_can_still_be_stopped() {
    let world = World::new();
    let events = world.owned(exchange("events"), "carol", &[("alice", "bind")]);
    let pinned = world.access.pin(&world.login("alice"), world.id("bob"), "/", &[(Action::Bind, &events)]);
    assert!(world.can::<op::Bind>(&pinned, &events));
    assert!(!world.can::<op::Bind>(&pinned, &world.owned(exchange("events"), "admin", &[])));
    assert!(world.can::<op::Bind>(&pinned, &world.owned(exchange("events"), "admin", &[("bob", "bind")])));
    world.give("bob", "deny exchanges:bind");
    assert!(!world.can::<op::Bind>(&pinned, &events));
}

#[test]
fn no_revocation_of_a_reply_right_is_forgotten_to_make_room() {
    let mut acl = Acl::owned_by(SubjectId::APPS);
    // Ids fall as time rises, so that the oldest is not merely the first in order.
    let revoked_at = |time: u64| SubjectId::User(u64::MAX - time);
    for time in 1..=Acl::MAX_REPLY_RIGHTS as u64 + 1 {
        acl.add_reply_right(revoked_at(time));
        let before = acl.clone();
        acl.revoke(&revoked_at(time), Action::Publish.into());
        acl.note_ended_reply_rights(&before, time);
    }
    let gives = |(time, asked_at)| acl.would_add_reply_right(&revoked_at(time), asked_at);
    assert_eq!([(1, 0), (1, 1), (1, 2), (2, 2), (2, 3)].map(gives), [false, false, true, false, true]);
}

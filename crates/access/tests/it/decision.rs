//! The order of the rules, and each kind of right.

use std::time::{Duration, SystemTime};

use wardmq_access::*;
use wardmq_sasl::testing::IdentityBuilder;

use crate::world::*;

#[test]
fn an_owner_holds_every_action_a_grantee_some_and_a_stranger_none() {
    let world = World::new();
    let orders = world.owned(queue("orders"), "alice", &[("bob", "publish"), ("group:team", "get")]);
    world.join("team", "bob");
    assert_eq!(world.actions(&world.login("alice"), &orders), "get,publish,consume,purge,bind,delete,grant");
    assert_eq!(world.actions(&world.login("bob"), &orders), "get,publish");
    assert_eq!(world.actions(&world.login("carol"), &orders), "");
    let denied = world.access.check::<op::Consume, _>(&world.login("bob"), &orders).unwrap_err();
    assert_eq!(
        denied.to_string(),
        "user 'bob' may not consume from queue 'orders' in namespace '/'; its owner is 'alice'"
    );
    assert_eq!(world.take_reports(), ["refused consume orders"]);
}

#[test]
fn a_deny_beats_ownership_and_admins_but_not_root() {
    let world = World::new();
    world.give("group:admins", "deny queues:consume in * on ord*");
    let orders = world.owned(queue("orders"), "admin", &[]);
    assert!(!world.can::<op::Consume>(&world.login("admin"), &orders));
    assert!(world.can::<op::Purge>(&world.login("admin"), &orders));
    assert!(world.can::<op::Consume>(&Actor::root(), &orders));
}

#[test]
fn a_scope_holds_only_in_its_namespace_and_on_its_names() {
    let world = World::new();
    world.give("bob", "queues:get on {user}.*; queues:purge in other; queues:bind in * on {namespace}-*");
    let bob = world.login("bob");
    assert_eq!(world.actions(&bob, &queue("bob.a")), "get");
    assert_eq!(world.actions(&bob, &queue("other-a")), "");
    assert_eq!(world.actions(&bob, &Target::new(Kind::Queues, "other", "other-a")), "purge,bind");
    world.edit(|policy| policy.remove_namespace("other"));
    assert_eq!(world.actions(&bob, &Target::new(Kind::Queues, "other", "other-a")), "bind");
}

#[test]
fn create_and_proxy_are_not_actions_on_a_resource() {
    let world = World::new();
    world.give("bob", "queues:create; queues:proxy");
    let bob = world.login("bob");
    assert!(!world.can::<op::Touch>(&bob, &world.owned(queue("orders"), "alice", &[])));
    assert!(world.can::<op::Probe>(&bob, &queue("missing")));
    assert!(!world.can::<op::Probe>(&world.login("carol"), &queue("missing")));
}

#[test]
fn key_rules_are_checked_for_each_key() {
    let world = World::new();
    world.give("bob", "exchanges:publish key {user}.*; exchanges:publish key all; deny exchanges:publish key *.secret");
    let (bob, keys) = (world.login("bob"), ["bob.a", "all", "bob.secret", "alice.a"]);
    assert_eq!(world.keys::<op::Publish>(&bob, &exchange("events"), &keys), ["bob.a", "all"]);
    let own = world.owned(exchange("events"), "bob", &[]);
    assert_eq!(world.keys::<op::Publish>(&bob, &own, &keys), ["bob.a", "all", "alice.a"]);
    let permit = world.access.check::<op::Publish, _>(&bob, &own).unwrap();
    assert!(world.access.check_key(&bob, &permit, b"\xff.secret").is_err());
    assert!(world.access.check::<op::Bind, _>(&bob, &own).unwrap().any_key());
}

#[test]
fn the_longest_reservation_names_the_owner() {
    let world = World::new();
    world.give("group:apps", "queues:publish on team.inbox");
    ["alice", "bob"].iter().for_each(|user| world.join("apps", user));
    world.join("team", "alice");
    world.reserve("team.*", "group:team");
    world.reserve("team.bob.*", "bob");
    let owner =
        |user, name| world.access.check::<op::Create, _>(&world.login(user), queue(name)).ok().map(|p| p.owner());
    assert_eq!(owner("alice", "team.a"), Some(world.id("group:team")));
    assert_eq!(owner("bob", "team.a"), None);
    assert_eq!(owner("bob", "team.inbox"), Some(world.id("group:team")));
    assert_eq!(owner("alice", "team.bob.a"), None);
    assert_eq!(owner("bob", "team.bob.a"), Some(world.id("bob")));
    assert_eq!(owner("alice", "free"), Some(world.id("alice")));

    world.give("carol", "queues:create unowned; queues:create on carol.*");
    assert_eq!(owner("carol", "free"), Some(SubjectId::ADMINS));
    assert_eq!(owner("carol", "carol.a"), Some(world.id("carol")));
}

#[test]
fn a_reply_right_is_publish_until_it_is_revoked() {
    let world = World::new();
    let mut acl = Acl::owned_by(world.id("alice"));
    acl.add_reply_right(world.id("bob"));
    assert_eq!(world.actions(&world.login("bob"), &queue("replies").with_acl(acl.clone())), "publish");
    assert!(acl.revoke(&world.id("bob"), Action::Publish.into()));
    assert_eq!(acl, Acl::owned_by(world.id("alice")));
}

#[test]
fn a_narrowing_and_a_proxy_only_take_away() {
    let world = World::new();
    let orders = world.owned(queue("orders"), "alice", &[("bob", "get,publish")]);
    assert_eq!(world.actions(&world.narrowed("bob", "queues:publish; queues:consume"), &orders), "publish");
    assert_eq!(world.actions(&world.narrowed("bob", "queues:* in other"), &orders), "");
    assert!(world.access.admit(&world.identity("bob").narrowed_to(["nonsense"]).build()).is_err());

    let through = |user| world.login(user).through(world.login("carol"));
    assert_eq!(world.actions(&through("bob"), &orders), "");
    world.give("carol", "queues:proxy on orders");
    assert_eq!(world.actions(&through("bob"), &orders), "get,publish");
    assert_eq!(world.actions(&through("admin"), &orders), "");
}

#[test]
fn an_outside_user_is_never_the_stored_one() {
    let world = World::new();
    let orders = world.owned(queue("orders"), "alice", &[("group:team", "get"), ("corp/alice", "purge")]);
    let outsider = world.admit(IdentityBuilder::outside("corp/alice").groups(["team", "unknown"]));
    assert_eq!(world.actions(&outsider, &orders), "get,purge");
}

#[test]
fn opening_takes_a_right_in_the_namespace() {
    let world = World::new();
    world.give("bob", "users:get; deny queues:get; queues:get in other");
    let open = |who: &Actor, namespace, holds| world.access.check_open(who, namespace, |_| holds).map(drop);
    let bob = world.login("bob");
    assert!(open(&bob, "other", false).is_ok() && open(&bob, "/", true).is_ok());
    let (forbidden, missing) = (open(&bob, "/", false).unwrap_err(), open(&bob, "x", true).unwrap_err());
    assert_eq!(forbidden.to_string().replace('/', "x"), missing.to_string());
    assert!(open(&world.narrowed("admin", "queues:get in other"), "/", true).is_err());
}

#[test]
fn impersonating_takes_its_own_scope() {
    let world = World::new();
    world.give("bob", "users:impersonate on alice");
    let may = |who, name| world.access.check_impersonate(&world.login(who), name).is_ok();
    assert_eq!(
        [may("bob", "bob"), may("bob", "alice"), may("bob", "carol"), may("admin", "bob")],
        [true, true, false, false]
    );
}

#[test]
fn a_login_lapses_with_its_user_or_credential() {
    let world = World::new();
    let (bob, now) = (world.login("bob"), SystemTime::UNIX_EPOCH);
    let (orders, soon) = (world.owned(queue("orders"), "bob", &[]), now + Duration::from_secs(5));
    assert_eq!(world.access.valid_until(&bob, now), Ok(None));
    world.edit_user("bob", |user| user.credentials[0].1 = Some(soon));
    assert_eq!(world.access.valid_until(&bob, now), Ok(Some(soon)));
    assert_eq!(world.access.valid_until(&bob, soon), Err(Lapsed::Expired));
    world.edit_user("bob", |user| user.credentials.clear());
    assert_eq!(world.access.valid_until(&bob, now), Err(Lapsed::Revoked));
    assert!(!world.can::<op::Get>(&bob, &orders) && world.can::<op::Get>(&bob.as_author(), &orders));
    world.edit_user("bob", |user| user.enabled = false);
    assert_eq!(world.access.valid_until(&bob, now), Err(Lapsed::Disabled));
    assert!(!world.can::<op::Get>(&bob.as_author(), &orders));
    world.edit(|policy| {
        policy.remove_subject(bob.subject().unwrap());
        policy.put_user(99, UserEntry::new("bob"));
    });
    assert_eq!(world.access.valid_until(&bob, now), Err(Lapsed::Deleted));
    assert!(!world.can::<op::Get>(&world.admit(IdentityBuilder::stored(99, "bob")), &orders));
}

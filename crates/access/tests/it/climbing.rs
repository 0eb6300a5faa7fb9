//! No climbing, by every path.

use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use wardmq_access::*;
use wardmq_sasl::testing::IdentityBuilder;

use crate::world::*;

/// A world in which alice may change anything, and holds only `scopes` besides.
fn delegate(scopes: &str) -> (World, Actor) {
    let world = World::new();
    world.give("alice", &format!("scopes:update in *; users:update; namespaces:update; {scopes}"));
    let alice = world.login("alice");
    (world, alice)
}

#[track_caller]
fn climbs(outcome: Result<Rule, Denied>) -> bool {
    match outcome {
        Ok(_) => false,
        Err(denied) if matches!(denied.rule(), Rule::Climbing(_)) => true,
        Err(denied) => panic!("refused for another reason: {denied}: {}", denied.rule()),
    }
}

#[test]
fn a_scope_is_handed_out_or_a_deny_lifted_only_within_ones_own() {
    for (held, wanted, expected) in [
        ("queues:*", "queues:consume on a", false),
        ("queues:get", "queues:*", true),
        ("queues:get", "queues:get in *", true),
        ("queues:get on a.*", "queues:get on a.b.*", false),
        ("queues:get on a.*", "queues:get on a*", true),
        ("queues:get on a.*", "queues:get", true),
        ("queues:get on a.*", "queues:get on not:a.*", true),
        ("queues:get on a.*", "queues:get on re:a.*", true),
        ("queues:get on re:^a", "queues:get on ab", false),
        ("queues:get on {user}.*", "queues:get on {user}.*", true),
        ("queues:get on {user}.*", "queues:get on alice.x", false),
        ("queues:get on bob.*", "queues:get on {user}.*", false),
        ("queues:get in * on {namespace}.*", "queues:get in other on other.a", false),
        ("exchanges:bind key a*", "exchanges:bind", true),
        ("exchanges:bind key a*", "exchanges:bind key ab", false),
        ("queues:get; deny queues:* on secret.*", "queues:get on *.log", true),
        ("queues:get; deny queues:* on secret.*", "queues:get on public.*", false),
        ("queues:get in *; deny queues:get in other", "queues:get in *", true),
        ("queues:proxy", "queues:proxy", true),
        ("users:impersonate", "users:impersonate on bob", true),
    ] {
        let (world, alice) = delegate(held);
        let (authority, bob) = (world.access.authority(&alice), name("bob"));
        assert_eq!(climbs(authority.may_add_scope(&bob, &scope(wanted))), expected, "{held} gives {wanted}");
        assert_eq!(climbs(authority.may_remove_scope(&bob, &scope(wanted).deny())), expected, "{held} lifts {wanted}");
        assert!(!climbs(authority.may_add_scope(&bob, &scope(wanted).deny())));
    }
}

#[test]
fn admins_hand_out_proxy_but_not_with_a_narrowed_token() {
    let world = World::new();
    let add = |who: &Actor, text| world.access.authority(who).may_add_scope(&name("bob"), &scope(text));
    assert!(!climbs(add(&world.login("admin"), "queues:proxy")));
    let token = world.narrowed("admin", "scopes:update; queues:get");
    assert_eq!(
        ["queues:proxy", "queues:consume", "queues:get"].map(|text| climbs(add(&token, text))),
        [true, true, false]
    );
    assert_eq!(add(&world.login("bob"), "queues:get").unwrap_err().rule(), &Rule::Nothing);
}

#[test]
fn create_is_not_handed_out_by_one_who_would_not_own() {
    let (world, alice) = delegate("queues:create unowned");
    let add = |text| climbs(world.access.authority(&alice).may_add_scope(&name("bob"), &scope(text)));
    assert_eq!([add("queues:create"), add("queues:create unowned")], [true, false]);
}

#[test]
fn every_way_to_take_over_needs_every_kind_of_right() {
    type Endow = fn(&World) -> Vec<Target<'static>>;
    let endowments: [Endow; 4] = [
        |world| vec![world.owned(queue("b.q"), "group:team", &[])],
        |world| vec![world.owned(queue("b.q"), "carol", &[("group:team", "consume")])],
        |world| {
            world.give("group:team", "queues:consume on b.*");
            Vec::new()
        },
        |world| {
            world.reserve("b.*", "group:team");
            Vec::new()
        },
    ];
    for (index, endow) in endowments.iter().enumerate() {
        for (held, expected) in [("queues:* on a.*; exchanges:*", true), ("queues:* on b.*; exchanges:*", false)] {
            let (world, alice) = delegate(held);
            world.join("team", "bob");
            let resources = endow(&world);
            let authority = world.access.authority(&alice);
            let outcomes = [
                authority.may_join("team", "alice", &resources),
                authority.may_set_password("bob", &resources),
                authority.may_create_token("bob", None, None, &resources),
                authority.may_enable("bob", &resources),
                authority.may_delete(&name("bob"), &name("alice"), &resources),
                authority.may_delete(&name("group:team"), &name("alice"), &resources),
            ];
            assert_eq!(outcomes.map(climbs), [expected; 6], "endowment {index}, holding {held}");
            assert!(!climbs(authority.may_delete(&name("bob"), &name("group:admins"), &resources)));
        }
    }
}

#[test]
fn a_disabled_user_still_has_rights_to_take_over() {
    let (world, alice) = delegate("queues:get");
    world.edit_user("bob", |user| user.enabled = false);
    assert!(climbs(world.access.authority(&alice).may_enable("bob", &[world.owned(queue("q"), "bob", &[])])));
}

#[test]
fn only_an_admin_makes_or_takes_over_an_admin() {
    let (world, alice) = delegate("queues:get");
    world.edit(|policy| policy.clear_scopes(&SubjectId::ADMINS));
    let authority = world.access.authority(&alice);
    assert!(climbs(authority.may_join("admins", "alice", NO_RESOURCES)));
    assert!(climbs(authority.may_set_password("admin", NO_RESOURCES)));
}

#[test]
fn a_member_can_bring_in_another_despite_the_groups_own_deny() {
    let (world, alice) = delegate("queues:get");
    world.give("group:team", "queues:*; deny queues:delete");
    world.reserve("team.*", "group:team");
    world.join("team", "alice");
    let resources = [world.owned(exchange("team.x"), "group:team", &[])];
    assert!(!climbs(world.access.authority(&alice).may_join("team", "bob", &resources)));
    world.give("alice", "deny exchanges:bind on team.y");
    assert!(climbs(world.access.authority(&alice).may_join("team", "bob", &resources)));
}

#[test]
fn a_deny_excuses_nothing_unless_it_goes_on_binding() {
    let (world, alice) = delegate("queues:*; deny queues:consume");
    let resources = [world.owned(queue("q"), "bob", &[])];
    world.give("bob", "deny queues:consume");
    assert!(!climbs(world.access.authority(&alice).may_set_password("bob", &resources)));
    assert!(climbs(world.access.authority(&alice).may_delete(&name("bob"), &name("carol"), &resources)));

    let resources = [world.owned(queue("q"), "carol", &[])];
    world.give("group:team", "deny queues:consume");
    world.edit(|policy| policy.set_login_groups(world.id("carol"), &[3]));
    assert!(climbs(world.access.authority(&alice).may_set_password("carol", &resources)));

    let (world, alice) = delegate("exchanges:get");
    world.give("group:team", "queues:*; deny queues:* on not:{user}.*");
    world.join("team", "alice");
    assert!(climbs(world.access.authority(&alice).may_join("team", "bob", NO_RESOURCES)));
}

#[test]
fn a_deny_is_not_shed_by_leaving_or_deleting() {
    let (world, alice) = delegate("queues:* in *");
    world.give("group:team", "deny queues:consume in other");
    let outcomes = || {
        let authority = world.access.authority(&alice);
        let delete = authority.may_delete(&name("group:team"), &name("group:admins"), NO_RESOURCES);
        [authority.may_leave("team", "alice"), delete, authority.may_delete_namespace("other")].map(climbs)
    };
    assert_eq!(outcomes(), [false; 3]);
    world.join("team", "alice");
    assert_eq!(outcomes(), [true; 3]);
}

#[test]
fn a_reservation_or_a_lax_mode_needs_the_rights_that_it_hands_out() {
    let (world, alice) = delegate("queues:* on a.*; exchanges:* on a.*; queues:consume; exchanges:bind");
    let authority = world.access.authority(&alice);
    let reserve = |pattern: &str| climbs(authority.may_reserve("/", &pattern.parse().unwrap(), &name("bob")));
    assert_eq!([reserve("a.b.*"), reserve("*")], [false, true]);
    let set = |read, write| climbs(authority.may_set_namespace("/", Modes::new(read, write)));
    assert_eq!([set(None, None), set(Some(Mode::Off), None), set(None, Some(Mode::Audit))], [false, false, true]);
}

#[test]
fn grants_and_transfers_stay_within_what_is_held() {
    let world = World::new();
    let events = world.owned(exchange("events"), "alice", &[("bob", "grant,get"), ("carol", "*")]);
    let grant =
        |user, action: Action| climbs(world.access.authority(&world.login(user)).may_grant(&events, action.into()));
    let transfer = |user| climbs(world.access.authority(&world.login(user)).may_transfer(&events));
    assert_eq!([grant("bob", Action::Get), grant("bob", Action::Bind)], [false, true]);
    assert_eq!(["alice", "admin", "carol"].map(transfer), [false, false, true]);
    world.give("bob", "exchanges:grant; exchanges:bind key a");
    assert!(transfer("bob") && grant("bob", Action::Bind));
    world.give("alice", "deny exchanges:publish key secret");
    assert!(transfer("alice") && grant("alice", Action::Publish));
}

#[test]
fn a_token_for_one_whom_one_may_impersonate_may_be_narrowed_to_what_one_holds() {
    let (world, alice) = delegate("queues:get");
    let token = |only| {
        climbs(world.access.authority(&alice).may_create_token("admin", Some(&[scope(only)]), None, NO_RESOURCES))
    };
    assert!(token("queues:get"));
    world.give("alice", "users:impersonate");
    assert_eq!([token("queues:get"), token("queues:consume")], [false, true]);
}

#[test]
fn self_service_never_outgrows_the_credential_that_was_used() {
    let world = World::new();
    let soon = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
    let outcomes = |who: Actor| {
        let authority = world.access.authority(&who);
        let token = |expires| authority.may_create_token("bob", None, expires, NO_RESOURCES);
        [authority.may_set_password("bob", NO_RESOURCES), token(None), token(Some(soon))].map(|outcome| outcome.is_ok())
    };
    assert_eq!(outcomes(world.login("bob")), [true; 3]);
    assert_eq!(outcomes(world.login("alice")), [false; 3]);
    assert_eq!(outcomes(world.narrowed("bob", "queues:get")), [false; 3]);
    assert_eq!(outcomes(world.admit(IdentityBuilder::stored(11, "bob"))), [false; 3]);
    assert_eq!(outcomes(world.admit(world.identity("bob").expires(soon))), [false, false, true]);
    assert_eq!(outcomes(world.admit(world.identity("bob").groups(["team"]))), [false; 3]);
    world.give("bob", "deny users:update");
    assert_eq!(outcomes(world.login("bob")), [false; 3]);
}

const PATTERN: &str = r"(not:)?(\*|\?|a|b|\[ab\]|\[!a\]|\{user\}){1,3}";

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn what_is_handed_out_reaches_no_name_beyond_the_giver(held in PATTERN, denied in prop::option::of(PATTERN), given in PATTERN) {
        let (world, alice) = delegate(&format!("queues:get on {held}"));
        if let Some(denied) = denied {
            world.give("alice", &format!("deny queues:get on {denied}"));
        }
        let given = format!("queues:get on {given}");
        if !climbs(world.access.authority(&alice).may_add_scope(&name("bob"), &scope(&given))) {
            world.give("bob", &given);
            let (bob, parts) = (world.login("bob"), ["", "a", "b", "c", "alice", "bob"]);
            for name in parts.iter().flat_map(|a| parts.iter().flat_map(move |b| parts.map(|c| format!("{a}{b}{c}")))) {
                prop_assert!(!world.can::<op::Get>(&bob, &queue(&name)) || world.can::<op::Get>(&alice, &queue(&name)), "{}", name);
            }
        }
    }
}

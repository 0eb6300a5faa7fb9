//! Deciding for many resources at once gives the answers and the reports of deciding for each.

use std::sync::Arc;

use wardmq_access::*;

use crate::world::*;

/// Neighbours differ in one thing only, so that an answer which is wrongly used again shows.
fn neighbours(world: &World) -> Vec<Target<'static>> {
    let elsewhere = |name| Target::new(Kind::Queues, "other", name);
    let round = [
        world.owned(queue("open"), "alice", &[]),
        world.owned(queue("secret"), "alice", &[]),
        world.owned(queue("open"), "alice", &[]),
        world.owned(exchange("open"), "alice", &[]),
        world.owned(elsewhere("open"), "alice", &[]),
        world.owned(elsewhere("secret"), "alice", &[]),
        world.owned(queue("open"), "alice", &[("bob", "get")]),
        world.owned(queue("open"), "alice", &[("bob", "publish")]),
        world.owned(queue("open"), "bob", &[]),
        world.owned(queue("secret"), "bob", &[]),
        queue("open"),
    ];
    round.iter().cycle().take(600).cloned().collect()
}

/// Returns how many are allowed.
fn compare(world: &World, who: &Actor) -> usize {
    let targets = neighbours(world);
    let singly: Vec<_> =
        targets.iter().map(|each| world.access.check_quietly::<op::Get, _>(who, each).is_ok()).collect();
    let reports = world.take_reports();
    let at_once: Vec<_> = world.access.permit_each(who, &targets).map(|permit| permit.is_some()).collect();
    assert_eq!((&at_once, world.take_reports()), (&singly, reports), "{who:?}");
    singly.into_iter().filter(|&is_allowed| is_allowed).count()
}

#[test]
fn scopes_narrowing_and_modes_count_for_each_resource() {
    let many: Vec<_> = (0..300).map(|number| format!("exchanges:get on a{number}")).collect();
    let hidden_behind_many = format!("{};queues:get on secret", many.join(";"));
    let cases = ["queues:get", "exchanges:*", "queues:get on open", "deny queues:get on secret", &hidden_behind_many];
    for scopes in cases {
        for mode in [Mode::Enforce, Mode::Audit, Mode::Off] {
            let world = World::new();
            world.join("team", "bob");
            world.give("group:team", scopes);
            world.set_modes(mode, mode);
            for user in ["alice", "bob", "carol", "admin"] {
                compare(&world, &world.login(user));
                compare(&world, &world.narrowed(user, "queues:get on open"));
            }
            assert!((1..600).contains(&compare(&world, &world.login("bob"))), "{scopes}");
        }
    }
}

struct HidesSecrets;

impl DacController for HidesSecrets {
    fn decide(&self, request: &Request<'_>, _: &Acl) -> Result<Verdict, ControllerError> {
        Ok(if request.name == "secret" { Verdict::deny("by name") } else { Verdict::allow("by name") })
    }
}

#[test]
fn a_custom_controller_is_asked_about_each_resource() {
    let world = World::with(AccessBuilder { dac: Some(Arc::new(HidesSecrets)), ..Default::default() });
    assert!((1..600).contains(&compare(&world, &world.login("carol"))));
}

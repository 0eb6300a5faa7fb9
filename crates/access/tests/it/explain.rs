//! `can`, `who-can` and `whoami`.

use wardmq_access::*;

use crate::world::*;

#[test]
fn a_refusal_comes_with_the_command_that_lifts_it() {
    let world = World::new();
    world.give("group:team", "deny queues:purge in * on o*");
    world.join("team", "bob");
    let remedy = |action, target: Target<'_>| {
        let (bob, names) = (world.login("bob"), Pattern::literal(target.name()).unwrap());
        let rule = world.access.explain(&bob, action, &target, None).rule;
        let wish = Wish { action, target: target.clone(), takes_grants: true, names, keys: None };
        world.access.advise(&bob, &wish, &rule).remedy.unwrap().to_string()
    };
    let owned = |name| world.owned(queue(name), "alice", &[]);
    assert_eq!(remedy(Action::Consume, owned("orders")), "wardmq grant bob consume queue orders");
    assert_eq!(remedy(Action::Get, owned("it's $(x)\n")), r"wardmq grant bob get queue 'it'\''s $(x)'$'\x0a'''");
    assert_eq!(remedy(Action::Get, owned("--json")), "wardmq grant -- bob get queue --json");
    assert_eq!(
        remedy(Action::Create, Target::new(Kind::Queues, "other", "a*")),
        r"wardmq scope add bob queues:create --on 'a\*' --namespace other"
    );
    assert_eq!(
        remedy(Action::Purge, owned("orders")),
        "wardmq scope remove group:team queues:purge --on 'o*' --deny --namespace '*'"
    );
    assert!(world.take_reports().is_empty());
}

#[test]
fn the_rule_for_a_key_is_the_one_that_covers_it() {
    let world = World::new();
    world.give("bob", "exchanges:publish key a; exchanges:publish key b");
    let explain = |key| world.access.explain(&world.login("bob"), Action::Publish, &exchange("events"), key);
    assert_eq!(explain(Some(b"b")).rule.to_string(), "scope exchanges:publish in / key b, held by user:bob");
    assert_eq!(explain(None).keys.unwrap(), "only routing keys that match a or b");
    assert!(!explain(Some(b"c")).allowed);
}

#[test]
fn who_can_lists_users_and_groups_with_their_rules() {
    let world = World::new();
    world.join("team", "bob");
    world.join("team", "carol");
    world.give("carol", "deny queues:*");
    let orders = world.owned(queue("orders"), "alice", &[("group:team", "consume"), ("corp/al", "consume")]);
    let holders = world.access.who_can(Action::Consume, &orders, None);
    let lines: Vec<_> = holders.iter().map(|holder| format!("{} by {}", holder.subject, holder.rule)).collect();
    let expected = [
        "user:admin by scope queues:* in *, held by group:admins",
        "user:alice by owner user:alice",
        "user:bob by grant to group:team",
        "user:corp/al by grant to user:corp/al",
        "group:admins by scope queues:* in *, held by group:admins",
        "group:team by grant to group:team",
    ];
    assert_eq!(lines, expected);

    let rights = world.access.rights(&world.login("bob"), &[orders, world.owned(queue("private"), "alice", &[])]);
    assert_eq!(rights.groups, ["team"]);
    assert_eq!(rights.resources.iter().map(|held| (&*held.name, held.owned)).collect::<Vec<_>>(), [("orders", false)]);
}

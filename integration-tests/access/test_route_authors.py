"""A route has several authors, so that taking a right from one person stops only what that person gets."""

import json

import pika
import pytest
from access_site import code_of, drain

from harness import eventually

MAX_AUTHORS = 16
LEAVINGS = ["group leave team bob", "user disable bob", "user delete bob --yes"]


@pytest.fixture
def team(site):
    """Alice and bob are in the team that owns `team.*`, and that may bind on the shop's fanout exchange `events`."""
    site.call("POST", "groups", {"name": "team"})
    site.run("reserve team.* group:team")
    for user in ("alice", "bob"):
        site.add_user(user, "apps", "team")
    site.add_user("shop", "apps")
    site.add_user("auditor", "admins")
    site.channel("shop").exchange_declare("events", "fanout", durable=True)
    site.grant("group:team", "bind", "exchange", "events")
    site.channel("bob").queue_declare("team.inbox", durable=True)
    return site


def arrivals(site, *keys, queue="team.inbox"):
    for key in keys or ["m"]:
        site.channel("auditor").basic_publish("events", key, key.encode())
    return [body.decode() for body in drain(site.channel("auditor"), queue)]


def authors(site):
    [route] = site.call("GET", "routes")
    return route["authors"]


def reject_one(channel, queue):
    channel.basic_publish("", queue, b"letter", pika.BasicProperties(delivery_mode=2))
    channel.basic_reject(channel.basic_get(queue)[0].delivery_tag, requeue=False)


def add_rabbitmq_user(site, name, tags=""):
    site.call("PUT", f"/api/users/{name}", {"password_hash": "", "tags": tags})
    site.call("PUT", f"/api/permissions/%2F/{name}", dict.fromkeys(["configure", "write", "read"], ".*"))
    site.tokens[name] = site.new_token(name)["token"]


@pytest.mark.parametrize("leaving", LEAVINGS)
def test_a_teams_binding_outlasts_the_member_who_made_it_and_ends_with_the_teams_grant(team, leaving):
    team.channel("bob").queue_bind("team.inbox", "events")
    assert "Routes that" not in team.run(leaving)
    team.restart(crash=True)
    assert arrivals(team) == ["m"]
    assert "queue:team.inbox" in team.run("revoke group:team bind exchange events", user="shop")
    assert arrivals(team) == []


@pytest.mark.parametrize("leaving", LEAVINGS)
@pytest.mark.parametrize("target", ["exchange", "later exchange", "queue"])
def test_a_teams_dead_letters_outlast_the_member_who_declared_the_queue(team, leaving, target):
    bob = team.channel("bob")
    if target == "exchange":
        bob.exchange_declare("team.dead", "fanout", durable=True)
    arguments = {"x-dead-letter-exchange": "team.dead"}
    if target == "queue":
        arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "team.inbox"}
    bob.queue_declare("team.work", durable=True, arguments=arguments)
    bob.exchange_declare("team.dead", "fanout", durable=True)
    bob.queue_bind("team.inbox", "team.dead")
    team.run(leaving)
    alice = team.channel("alice")
    reject_one(alice, "team.work")
    eventually(lambda: drain(alice, "team.inbox"), [b"letter"])


def test_a_repeat_adds_an_author_once_and_then_writes_nothing(team):
    for user in ("bob", "alice"):
        team.channel(user).queue_bind("team.inbox", "events")
    assert authors(team) == ["bob", "group:team", "alice"]

    def log_bytes():
        return [path.read_bytes() for path in sorted((team.broker.data_dir / "messages").rglob("*")) if path.is_file()]

    before = log_bytes()
    for user in ("bob", "alice"):
        team.channel(user).queue_bind("team.inbox", "events")
    assert log_bytes() == before


def test_authors_are_bounded_and_one_who_lost_the_rights_makes_room(team):
    members = [f"member{number}" for number in range(MAX_AUTHORS)]
    for member in members:
        team.add_user(member, "team")
        team.channel(member).queue_bind("team.inbox", "events")
    assert authors(team) == [members[0], "group:team", *members[1:-1]]
    team.run("user disable member3")
    team.channel(members[-1]).queue_bind("team.inbox", "events")
    assert (len(authors(team)), "member3" in authors(team), authors(team)[-1]) == (MAX_AUTHORS, False, members[-1])


def test_rights_of_two_authors_do_not_add_up(team):
    team.run("revoke group:team bind exchange events")
    for user in ("alice", "bob"):
        team.grant(user, "bind", "exchange", "events")
        team.channel(user).queue_bind("team.inbox", "events")
    team.run("revoke alice bind exchange events")
    team.run("group leave team bob")
    assert arrivals(team) == []


def test_a_member_who_takes_the_queue_along_does_not_keep_the_teams_feed(team):
    team.channel("bob").queue_bind("team.inbox", "events")
    team.run("transfer queue team.inbox bob", user="alice")
    team.run("grant group:team bind queue team.inbox", user="bob")
    assert "queue:team.inbox" in team.run("group leave team bob")
    assert arrivals(team) == []


def test_a_members_own_queue_and_a_later_transfer_add_no_team(team):
    bob = team.channel("bob")
    bob.queue_declare("mine", durable=True)
    team.grant("group:team", "bind", "queue", "mine")
    bob.queue_bind("mine", "events")
    team.run("transfer queue mine group:team", user="bob")
    team.run("group leave team bob")
    assert (authors(team), arrivals(team, queue="mine")) == (["bob"], [])


def test_a_dead_letter_target_that_turns_out_to_be_the_members_own_stops_with_them(team):
    bob = team.channel("bob")
    bob.queue_declare("team.work", durable=True, arguments={"x-dead-letter-exchange": ""})
    bob.queue_declare("mine")
    team.grant("group:team", "publish", "queue", "mine")
    bob.queue_bind("team.work", "events")
    team.run("group leave team bob")
    team.channel("shop").basic_publish("events", "mine", b"secret")
    alice = team.channel("alice")
    alice.basic_reject(alice.basic_get("team.work")[0].delivery_tag, requeue=False)
    eventually(lambda: sum(route["waiting"] for route in team.call("GET", "routes")), 1)
    assert drain(bob, "mine") == []


@pytest.mark.parametrize("bound", ["deny", "token"])
def test_acting_for_the_team_gets_nobody_past_their_own_bounds(team, bound):
    secret = None
    if bound == "deny":
        team.add_scope("bob", "deny exchanges:bind key secret")
    else:
        secret = team.new_token("bob", only=["queues:bind", "exchanges:bind key open"])["token"]
    team.connect("bob", secret=secret).channel().queue_bind("team.inbox", "events")
    team.run("group leave team bob")
    assert arrivals(team, "open", "secret") == ["open"]
    team.channel("alice").queue_bind("team.inbox", "events")
    team.run("group leave team alice")
    assert arrivals(team, "open", "secret") == ["open", "secret"]


@pytest.mark.parametrize("binders", [["blue"], ["blue", "green"]])
def test_removing_a_rabbitmq_permission_stops_no_binding(team, binders):
    for user in binders:
        add_rabbitmq_user(team, user)
        team.channel(user).queue_declare("orders", durable=True)
        team.channel(user).queue_bind("orders", "events")
    team.call("DELETE", "/api/permissions/%2F/blue")
    team.restart(crash=True)
    assert arrivals(team, queue="orders") == ["m"]


def test_removing_a_permission_hands_over_nothing_that_still_feeds_its_user(team):
    add_rabbitmq_user(team, "blue")
    team.channel("blue").queue_declare("orders", durable=True)
    team.channel("blue").queue_bind("orders", "events")
    team.grant("blue", "consume", "queue", "orders")
    team.call("DELETE", "/api/permissions/%2F/blue")
    assert arrivals(team, queue="orders") == []


@pytest.mark.parametrize("green_declares_both", [True, False])
def test_a_dead_letter_queue_that_is_declared_anew_is_reached_after_its_author_is_deleted(team, green_declares_both):
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    for user in ("blue", "green"):
        add_rabbitmq_user(team, user)
        team.channel(user).queue_declare("dead", durable=True)
        if user == "blue" or green_declares_both:
            team.channel(user).queue_declare("work", durable=True, arguments=arguments)
    team.run("user delete blue --yes")
    green = team.channel("green")
    green.queue_delete("dead")
    green.queue_declare("dead", durable=True)
    reject_one(green, "work")
    eventually(lambda: drain(green, "dead"), [b"letter"])


@pytest.mark.parametrize("tag", ["administrator", "policymaker"])
def test_a_policy_reaches_new_queues_after_its_author_is_deleted(team, tag):
    add_rabbitmq_user(team, "ops", tag)
    team.channel("ops").exchange_declare("dlx", "fanout", durable=True)
    team.channel("auditor").queue_bind("team.inbox", "dlx")
    team.run("policy create dead ^jobs dead-letter-exchange=dlx --yes", user="ops")
    team.run("user delete ops --yes")
    team.restart(crash=True)
    shop = team.channel("shop")
    shop.queue_declare("jobs.new", durable=True)
    reject_one(shop, "jobs.new")
    eventually(lambda: drain(team.channel("auditor"), "team.inbox"), [b"letter"])


def test_a_suspended_policy_lets_no_lower_one_start_to_drop_messages(team):
    team.run("policy create drop ^team max-length=0 --yes")
    team.add_scope("bob", "policies:update")
    team.run("policy create keep ^team.inbox$ max-length=1000 --priority 5 --yes", user="bob")
    assert "policy" in team.run("group leave team bob")
    team.restart()
    team.channel("alice").basic_publish("", "team.inbox", b"kept")
    assert drain(team.channel("alice"), "team.inbox") == [b"kept"]
    assert [route["policy"] for route in team.call("GET", "routes", state="suspended")] == ["keep"]


@pytest.mark.parametrize(
    "command",
    [
        "revoke group:team bind exchange events",
        "scope add bob exchanges:bind --deny",
        "scope remove bob queues:bind --on lent",
        "group leave team bob",
        "group delete team",
        "transfer exchange events shop",
        "user disable bob",
    ],
)
def test_a_command_lists_the_routes_that_it_suspends_and_a_dry_run_shows_them_first(team, command):
    team.channel("alice").queue_declare("lent", durable=True)
    team.add_scope("bob", "queues:bind on lent")
    if command.startswith("transfer"):
        team.run("revoke group:team bind exchange events")
        team.run("transfer exchange events bob")
    team.channel("bob").queue_bind("lent", "events")
    records = team.call("GET", "audit", event="change")

    planned = json.loads(team.run(f"{command} --dry-run --json"))
    assert [(route["destination"], route["state"]) for route in planned["suspended_routes"]] == [
        ("queue:lent", "suspended")
    ]
    assert "would suspend:" in team.run(f"{command} --dry-run")
    assert (arrivals(team, queue="lent"), team.call("GET", "audit", event="change")) == (["m"], records)
    assert "queue:lent" in team.run(command).split("Routes that it suspended:")[1]
    assert arrivals(team, queue="lent") == []


def test_a_dry_run_of_deleting_a_user_asks_nothing_and_suspends_nothing(team):
    team.channel("bob").queue_declare("mine", durable=True)
    team.channel("bob").queue_bind("mine", "events")
    assert "suspend no route" in team.run("user delete bob --dry-run")
    assert code_of(lambda: team.connect("bob")) == 200


def test_routes_that_the_caller_may_not_see_are_only_counted(team):
    team.channel("bob").queue_declare("mine", durable=True)
    team.channel("bob").queue_bind("mine", "events")
    team.add_user("desk")
    team.add_scope("desk", "users:update")
    answer = json.loads(team.run("user disable bob --json", user="desk"))
    assert ("suspended_routes" in answer, answer["more_suspended_routes"]) == (False, 1)


def test_status_listings_and_metrics_count_what_a_suspended_route_turns_away(team):
    team.channel("bob").queue_bind("team.inbox", "events")
    team.run("revoke group:team bind exchange events")
    channel = team.connect("shop").channel()
    channel.tx_select()
    for _ in range(3):
        channel.basic_publish("events", "same", b"")
    channel.tx_commit()
    assert [route["turned_away"] for route in team.call("GET", "routes")] == [3]
    assert "queue:team.inbox" in team.run("status").split("Suspended routes (1):")[1]
    metrics = team.call("GET", "/metrics")
    assert 'wardmq_routes_suspended{namespace="/"} 1\n' in metrics
    assert 'wardmq_messages_turned_away_total{namespace="/"} 3\n' in metrics


def test_an_export_does_not_widen_a_binding_that_carries_only_some_keys(team):
    team.add_scope("bob", "deny exchanges:bind key secret")
    team.channel("bob").queue_bind("team.inbox", "events")
    exported = team.call("GET", "/api/definitions/%2F")
    team.channel("bob").queue_unbind("team.inbox", "events")
    team.call("POST", "/api/definitions/%2F", exported)
    assert arrivals(team, "secret") == []
    assert ["team.inbox" in text for text in exported["left_out"]] == [True]


def test_deleting_a_disabled_user_lists_the_routes_that_stay_suspended(team):
    team.channel("bob").queue_declare("mine", durable=True)
    team.channel("bob").queue_bind("mine", "events")
    team.run("user disable bob")
    assert "queue:mine" in team.run("user delete bob --yes")
    assert authors(team) == ["bob (deleted)"]


def test_a_policy_that_only_sets_limits_is_audited_when_it_is_suspended_and_resumed(team):
    team.add_scope("bob", "policies:update")
    team.run("policy create short ^team.inbox$ max-length=5 --yes", user="bob")
    team.restart()
    assert "short" in team.run("group leave team bob")
    team.run("group join team bob")
    found = team.call("GET", "audit", text="route-")
    assert [(each["event"], each["details"]["policy"]) for each in found] == [
        ("route-suspended", "short"),
        ("route-resumed", "short"),
    ]


@pytest.mark.parametrize("kind", ["exchange", "queue"])
def test_who_leaves_cannot_go_on_sending_through_a_source_of_their_own(team, kind):
    bob = team.channel("bob")
    if kind == "exchange":
        bob.exchange_declare("door", "fanout")
        team.run("grant group:team bind exchange door", user="bob")
        bob.queue_bind("team.inbox", "door")
    else:
        arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "team.inbox", "x-message-ttl": 0}
        bob.queue_declare("door", arguments=arguments)
        team.run("grant group:team consume queue door", user="bob")
        bob.queue_declare("door", arguments=arguments)
    assert "door" in team.run("group leave team bob")
    bob.basic_publish(*(("door", "") if kind == "exchange" else ("", "door")), b"after")
    eventually(lambda: [route["waiting"] + route["turned_away"] for route in team.call("GET", "routes")], [1])
    assert drain(team.channel("alice"), "team.inbox") == []


def test_a_permission_that_comes_back_narrower_does_not_bring_the_old_feed(team):
    add_rabbitmq_user(team, "blue")
    team.channel("blue").queue_declare("blue.q", durable=True)
    team.channel("blue").queue_bind("blue.q", "events")
    team.call("DELETE", "/api/permissions/%2F/blue")
    for pattern, expected in [("^blue", []), (".*", ["m"])]:
        team.call("PUT", "/api/permissions/%2F/blue", dict.fromkeys(["configure", "write", "read"], pattern))
        assert arrivals(team, queue="blue.q") == expected


def test_who_lost_a_permission_cannot_supply_the_missing_target_of_their_old_route(team):
    add_rabbitmq_user(team, "blue")
    team.run("group join apps blue")
    blue = team.channel("blue")
    blue.queue_declare("team.work", durable=True, arguments={"x-dead-letter-exchange": "loot"})
    team.call("DELETE", "/api/permissions/%2F/blue")
    blue.exchange_declare("loot", "fanout")
    reject_one(team.channel("alice"), "team.work")
    eventually(lambda: [route["waiting"] for route in team.call("GET", "routes", state="suspended")], [1])


def test_a_suspended_policy_gives_way_to_one_that_keeps_dead_letters(team):
    alice = team.channel("alice")
    alice.queue_declare("team.work", durable=True)
    alice.exchange_declare("team.dead", "fanout", durable=True)
    alice.queue_bind("team.inbox", "team.dead")
    team.run("policy create dead ^team.work$ dead-letter-exchange=team.dead --yes")
    team.add_scope("bob", "policies:update")
    team.run("policy create long ^team.work$ max-length=1000 --priority 5 --yes", user="bob")
    team.run("group leave team bob")
    reject_one(alice, "team.work")
    eventually(lambda: drain(alice, "team.inbox"), [b"letter"])

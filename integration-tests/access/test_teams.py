"""What `team add` gives, and handing a team what was imported."""

import json

import pytest
from access_site import code_of, drain


@pytest.fixture
def site(site):
    for user in ("alice", "service", "bob"):
        site.add_user(user)
    site.run("team add pay --member alice --member service")
    site.run("team add ship --member bob")
    return site


def listed(site, path, field, user):
    return sorted(row[field] for row in site.call("GET", path, token=site.tokens[user]))


def test_a_team_creates_under_its_names_and_owns_the_result(site):
    alice = site.channel("alice")
    alice.queue_declare("pay.q")
    alice.exchange_declare("pay.x")
    assert alice.queue_declare("", exclusive=True).method.queue.startswith("amq.gen-")
    assert [code_of(lambda n=name: site.channel("alice").queue_declare(n)) for name in ("q", "ship.q")] == [403, 403]
    assert drain(site.channel("service"), "pay.q") == []

    shown = json.loads(site.run("team show pay --json", user="alice"))
    assert (shown["members"], [it["name"] for it in shown["resources"]]) == (["alice", "service"], ["pay.q", "pay.x"])
    assert listed(site, "teams", "name", "alice") == ["pay"]
    assert site.run("team list").splitlines()[1].split() == ["pay", "alice,service", "pay.*", "0"]
    assert site.run("team show ship", user="alice", status=1) == site.run("team show nope", "alice", 1).replace(
        "nope", "ship"
    )


def test_adding_again_changes_nothing_and_a_failure_leaves_nothing(site):
    before, records = site.run("export"), len(site.call("GET", "audit", event="change"))
    assert "already" in site.run("team add pay --member alice")
    assert 'no user "nobody"' in site.run("team add new --member nobody", status=1)
    assert "reserved for group:pay" in site.run("team add new --names 'pay.*'", status=1)
    assert "built in" in site.run("team add apps", status=1)
    assert "may not" in site.run("team add pay --member bob", user="alice", status=1)
    assert (site.run("export"), len(site.call("GET", "audit", event="change"))) == (before, records)

    assert "overlaps pay.*" in site.broker.cli("team", "add", "eu", "--names", "pay.eu.*").stderr
    site.run("team add 'a*' --member bob")
    assert [code_of(lambda n=name: site.channel("bob").queue_declare(n)) for name in ("a*.q", "ab.q")] == [200, 403]


def test_members_see_the_teams_connections_and_metrics_and_no_others(site):
    for user, queue in [("service", "pay.q"), ("bob", "ship.q")]:
        site.channel(user).queue_declare(queue)
    site.channel("service").basic_publish("", "pay.q", b"m")
    site.run("grant group:pay get queue ship.q")
    assert (
        listed(site, "/api/connections", "user", "alice")
        == listed(site, "/api/channels", "user", "alice")[:1]
        == ["service"]
    )
    [connection] = site.call("GET", "/api/connections", token=site.tokens["alice"])
    assert "may not close" in site.run(f"connection close {connection['name'].split()[-1]}", user="alice", status=1)

    page = site.call("GET", "/metrics", token=site.tokens["alice"])
    assert 'wardmq_queue_ready{namespace="/",queue="pay.q"} 1' in page and 'tenant="group:pay"' in page
    assert not any(word in page for word in ("ship", "wardmq_connections", "resident"))
    assert site.request("GET", "audit", token=site.tokens["alice"])[0] == 403

    site.run("group leave pay service")
    assert listed(site, "/api/connections", "user", "alice") == []


def test_a_scope_on_users_does_not_grow_into_one_on_a_group(site):
    site.add_user("watcher")
    site.run("scope add watcher connections:get --on not:service")
    site.run("scope add watcher scopes:update")
    site.channel("service")
    assert listed(site, "/api/connections", "user", "watcher") == []
    assert "a right that they lack" in site.run("scope add watcher connections:get --on group:pay", "watcher", 1)
    assert "group:NAME" in site.run("scope add watcher metrics:get --on 'pay*'", status=1)


def test_a_teams_policy_governs_only_what_it_owns_and_outlasts_its_maker(site):
    for user, queue in [("service", "pay.q"), ("bob", "ship.q")]:
        site.channel(user).queue_declare(queue)
    site.run("policy set pay.short '.*' max-length=1 --yes", user="alice")
    assert "may not update" in site.run("policy set ship.short '.*' max-length=1 --yes", user="alice", status=1)
    site.run("user delete alice --yes")
    for user, queue, kept in [("service", "pay.q", [b"2"]), ("bob", "ship.q", [b"1", b"2"])]:
        channel = site.channel(user)
        for body in (b"1", b"2"):
            channel.basic_publish("", queue, body)
        assert drain(channel, queue) == kept


def import_topology(site, user=None):
    dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "pay.dead"}
    ends = [("pay.x", "pay.q"), ("other.x", "pay.q"), ("pay.x", "other.q")]
    definitions = {
        "exchanges": [{"vhost": "/", "name": name, "type": "fanout"} for name in ("pay.x", "other.x")],
        "queues": [{"vhost": "/", "name": name} for name in ("pay.dead", "other.q")]
        + [{"vhost": "/", "name": "pay.q", "arguments": dead_letters}],
        "bindings": [{"vhost": "/", "source": a, "destination": b, "destination_type": "queue"} for a, b in ends],
    }
    site.run("reservation remove 'pay.*'")
    site.run("reserve '*' group:admins")
    (site.folder / "definitions.json").write_text(json.dumps(definitions))
    site.run("import definitions.json", user=user)


def owners(site):
    return {it["name"]: it["owner"] for it in site.call("GET", "resources") if not it["name"].startswith("amq.")}


@pytest.mark.parametrize("importer", [None, "operator"])
def test_a_transfer_on_a_pattern_hands_over_all_with_the_routes_live(site, importer):
    site.add_user("operator", "admins")
    import_topology(site, importer)
    site.run("group leave admins operator")
    before = owners(site)
    assert "transfer --on 'pay.*' group:pay" in site.broker.cli("team", "add", "pay").stderr

    preview = site.run("transfer --on 'pay.*' group:pay --dry-run")
    assert all(name in preview for name in ("pay.x", "pay.q", "pay.dead")) and "suspend" not in preview
    assert owners(site) == before
    assert json.loads(site.run("transfer --on 'pay.*' group:pay --json"))["count"] == 3
    site.restart(crash=True)
    assert owners(site) == before | dict.fromkeys(["pay.x", "pay.q", "pay.dead"], "group:pay")
    assert site.call("GET", "routes", state="suspended") == []

    alice = site.channel("alice")
    alice.basic_publish("pay.x", "", b"own")
    site.run("publish exchange other.x foreign")
    alice.basic_reject(alice.basic_get("pay.q")[0].delivery_tag, requeue=False)
    assert (drain(alice, "pay.q"), drain(alice, "pay.dead")) == ([b"foreign"], [b"own"])
    assert "Nothing" in site.run("transfer --on 'pay.*' group:pay")


def test_a_transfer_on_a_pattern_gives_the_new_owner_no_feed_from_outside(site):
    site.add_user("dave", "apps")
    dave = site.channel("dave")
    site.channel("bob").exchange_declare("ship.x", "fanout")
    site.run("grant dave bind exchange ship.x")
    dave.exchange_declare("old.x", "fanout")
    dave.queue_declare("old.q")
    dave.queue_declare("old.private", exclusive=True)
    for source in ("ship.x", "old.x"):
        dave.queue_bind("old.q", source)
    answer = json.loads(site.run("transfer --on 'old.*' group:pay --json", user="dave"))
    assert [it["name"] for it in answer["resources"]] == ["old.q", "old.x"]
    assert [route["source"] for route in answer["suspended_routes"]] == ["exchange:ship.x"]
    assert [route["source"] for route in site.call("GET", "routes", state="live")] == ["exchange:old.x"]


def test_a_transfer_on_a_pattern_is_all_or_nothing(site):
    site.channel("alice").queue_declare("pay.q")
    site.channel("bob").queue_declare("ship.q")
    site.run("grant bob get queue pay.q")
    before = owners(site)
    assert "may not grant" in site.run("transfer queue --on '*.q' service", user="bob", status=1)
    assert owners(site) == before
    assert "transfer --on PATTERN" in site.run("transfer ship.q service", status=2)


@pytest.mark.parametrize("is_member", [False, True])
def test_a_team_takes_over_a_dead_letter_route_only_from_one_of_its_members(site, is_member):
    site.add_user("dave", "apps", *["pay"] * is_member)
    dave = site.channel("dave")
    dave.exchange_declare("old.x", "fanout")
    dave.queue_declare("old.dead")
    dave.queue_declare("old.q", arguments={"x-dead-letter-exchange": "old.x"})
    dave.queue_bind("old.dead", "old.x")
    site.run("transfer --on 'old.*' group:pay", user="dave")
    site.run("group leave pay dave")
    live = sorted(route["source"] for route in site.call("GET", "routes", state="live"))
    assert live == ["exchange:old.x", *["queue:old.q"] * is_member]

    site.channel("alice").queue_declare("old.q", arguments={"x-dead-letter-exchange": "old.x"})
    assert site.call("GET", "routes", state="suspended") == []


def test_a_transfer_leaves_policies_with_their_authors(site):
    site.channel("alice").queue_declare("pay.q")
    site.run("policy set pay.short '.*' max-length=1 --yes", user="alice")
    assert site.call("GET", "/api/queues/%2F/pay.q")["policy"] == "pay.short"
    site.run("transfer --on 'pay.*' group:ship")
    assert site.call("GET", "/api/queues/%2F/pay.q")["policy"] is None
    assert listed(site, "/api/policies", "name", "alice") == ["pay.short"]


def test_whoever_may_update_a_team_can_watch_those_they_add(site):
    site.add_user("outsider", "apps")
    site.channel("outsider")
    site.run("scope add alice users:update --on group:pay")
    assert listed(site, "/api/connections", "user", "alice") == []
    site.run("group join pay outsider", user="alice")
    assert listed(site, "/api/connections", "user", "alice") == ["outsider"]
    site.channel("bob").queue_declare("ship.q")
    assert code_of(lambda: site.channel("outsider").basic_get("ship.q")) == 403
    assert "outsider: consume queue ship.q" in site.run("refusals", user="alice")


@pytest.mark.parametrize("read_mode", ["enforce", "audit"])
def test_a_policys_pattern_does_not_spell_out_another_teams_names(site, read_mode):
    site.call("PATCH", "namespaces/%2F", {"read_mode": read_mode})
    site.channel("bob").queue_declare("ship.in")
    path, token = "/api/policies/%2f/pay.probe", site.tokens["alice"]
    site.call("PUT", path, {"pattern": "^ship[.]i", "definition": {"max-length": 1}}, token=token)
    assert (site.call("GET", path, token=token)["suspended_on"], site.call("GET", path)["suspended_on"]) == (0, 1)

"""A dead-letter route or an alternate exchange, when its author leaves the team or is deleted."""

import pika
import pytest
from access_site import drain

from harness import eventually

KINDS = ["queue", "exchange"]


@pytest.fixture
def team(site):
    """Alice and bob are in the team that `team.*` is reserved for. The auditor may read every queue."""
    site.call("POST", "groups", {"name": "team"})
    site.run("reserve team.* group:team")
    for user in ("alice", "bob"):
        site.add_user(user, "apps", "team")
    site.add_user("carol", "apps")
    site.add_user("auditor", "admins")
    return site


def declare_sink(site, user, exchange):
    """The queue of the same name keeps all that reaches the exchange."""
    channel = site.channel(user)
    channel.exchange_declare(exchange, "fanout", durable=True)
    channel.queue_declare(exchange, durable=True)
    channel.queue_bind(exchange, exchange)


def declare_source(site, user, kind, target, passive=False):
    """`team.source` passes all that it is sent on to `target`."""
    channel = site.channel(user)
    if kind == "queue":
        arguments = {"x-dead-letter-exchange": target, "x-message-ttl": 0}
        channel.queue_declare("team.source", passive, durable=True, arguments=arguments)
    else:
        arguments = {"alternate-exchange": target}
        channel.exchange_declare("team.source", passive=passive, durable=True, arguments=arguments)


def route(site):
    [found] = [route for route in site.call("GET", "routes") if route["kind"] != "binding"]
    return found


def state(site):
    return *route(site)["authors"], route(site)["state"]


def send(site, kind, body):
    exchange, key = ("", "team.source") if kind == "queue" else ("team.source", "")
    site.channel("auditor").basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2))


def assert_arrives(site, sink, *bodies):
    channel, arrived = site.channel("auditor"), []
    eventually(lambda: arrived.extend(drain(channel, sink)) or arrived, list(bodies))


def assert_held_back(site, kind, sink):
    send(site, kind, b"held")
    assert route(site)["state"] == "suspended"
    eventually(lambda: route(site)["waiting"], 1 if kind == "queue" else 0)
    assert drain(site.channel("auditor"), sink) == []


def assert_flows_again(site, kind, sink):
    waited = [b"held"] if kind == "queue" else []
    assert_arrives(site, sink, *waited)
    send(site, kind, b"new")
    assert_arrives(site, sink, b"new")


@pytest.mark.parametrize("kind", KINDS)
def test_who_leaves_the_team_gets_no_more_of_its_messages(team, kind):
    declare_sink(team, "bob", "bobs")
    declare_source(team, "bob", kind, "bobs")
    send(team, kind, b"before")
    assert_arrives(team, "bobs", b"before")
    team.run("group leave team bob")
    assert_held_back(team, kind, "bobs")
    eventually(lambda: [each["target"] for each in team.call("GET", "audit", event="route-suspended")], ["team.source"])

    # She could not have made this route, so declaring it again changes nothing.
    declare_source(team, "alice", kind, "bobs")
    team.restart()
    assert state(team) == ("bob", "suspended")
    team.run("group join team bob")
    assert_flows_again(team, kind, "bobs")


@pytest.mark.parametrize("kind", KINDS)
def test_declaring_again_revives_a_suspended_route(team, kind):
    declare_sink(team, "carol", "sink")
    team.grant("group:team", "publish", "exchange", "sink")
    declare_source(team, "bob", kind, "sink")
    team.run("user disable bob")
    assert_held_back(team, kind, "sink")

    team.grant("carol", "publish", kind, "team.source")
    declare_source(team, "carol", kind, "sink")
    declare_source(team, "alice", kind, "sink", passive=True)
    assert state(team) == ("bob", "suspended")
    declare_source(team, "alice", kind, "sink")
    assert_flows_again(team, kind, "sink")
    team.restart(crash=True)
    assert state(team) == ("bob", "alice", "live")


def test_a_transfer_says_that_it_has_suspended_a_route(team):
    declare_sink(team, "bob", "bobs")
    declare_source(team, "bob", "queue", "bobs")
    assert "suspended" in team.run("transfer queue team.source carol")
    assert "suspended" not in team.run("transfer queue team.source bob")


@pytest.mark.parametrize("kind", KINDS)
def test_an_inherited_route_follows_its_target_to_a_new_owner_but_not_to_a_namesake(team, kind):
    declare_sink(team, "bob", "sink")
    declare_source(team, "bob", kind, "sink")
    team.run("user delete bob --yes")
    team.run("transfer exchange sink alice")
    team.restart()
    send(team, kind, b"inherited")
    assert_arrives(team, "sink", b"inherited")

    team.channel("auditor").exchange_delete("sink")
    team.channel("auditor").queue_delete("sink")
    declare_sink(team, "carol", "sink")
    assert_held_back(team, kind, "sink")
    team.grant("alice", "publish", "exchange", "sink")
    declare_source(team, "alice", kind, "sink")
    assert_flows_again(team, kind, "sink")


def test_an_inherited_policy_leaves_a_later_queue_of_the_same_name_alone(team):
    team.add_scope("bob", "policies:update")
    team.channel("bob").queue_declare("jobs", durable=True)
    team.run("policy create short ^jobs$ max-length=0 --yes", user="bob")
    team.run("user delete bob --yes")
    assert team.call("GET", "/api/queues/%2F/jobs")["policy"] == "short"
    team.channel("auditor").queue_delete("jobs")
    carol = team.channel("carol")
    carol.queue_declare("jobs", durable=True)
    carol.basic_publish("", "jobs", b"kept")
    assert drain(carol, "jobs") == [b"kept"]


def test_an_export_leaves_out_a_policy_whose_route_is_suspended(team):
    """An import would bring it to life with the importer's rights."""
    team.add_scope("bob", "policies:update")
    declare_sink(team, "carol", "private")
    team.channel("bob").queue_declare("jobs", durable=True)
    team.run("policy create divert ^jobs$ dead-letter-exchange=private --yes", user="bob")
    assert team.call("GET", "/api/definitions")["policies"] == []
    team.grant("bob", "publish", "exchange", "private")
    assert [policy["name"] for policy in team.call("GET", "/api/definitions")["policies"]] == ["divert"]

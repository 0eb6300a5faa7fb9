"""Owners that outlast a resource, and rights that must not outlast their source."""

import json
from pathlib import Path

import pytest
from access_site import code_of, drain

from harness import eventually

FAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
DECLARES = {
    "restart": lambda channel: channel.queue_declare("shared"),
    "auto-delete": lambda channel: channel.queue_declare("shared", durable=True, auto_delete=True),
    "x-expires": lambda channel: channel.queue_declare("shared", durable=True, arguments={"x-expires": 3_600_000}),
}


@pytest.fixture
def people(site):
    for user in ("alice", "eve"):
        site.add_user(user, "apps")
    site.add_user("bob")
    return site


def shown(site, kind="queue"):
    status, found = site.request("GET", "resource", kind=kind, name="shared")
    return (found["owner"], found["exists"]) if status == 200 else None


def share_and_lose(site, how, actions="publish"):
    alice = site.channel("alice")
    DECLARES[how](alice)
    site.grant("bob", actions, "queue", "shared")
    if how == "auto-delete":
        alice.basic_cancel(alice.basic_consume("shared", print))
    elif how == "x-expires":
        site.run("policy create soon ^shared$ expires=1 --yes")
        eventually(lambda: site.request("GET", "/api/queues/%2F/shared")[0], 404)
        site.call("DELETE", "/api/policies/%2F/soon")
    site.restart(crash=how == "restart")


def test_a_transient_exchange_returns_to_its_owner_whoever_recovers_first(people):
    people.run("group join apps bob")
    people.channel("alice").exchange_declare("shared", "fanout")
    people.grant("bob", "bind", "exchange", "shared")
    people.restart()
    for user in ("bob", "alice"):
        assert code_of(lambda user=user: people.channel(user).exchange_declare("shared", "fanout")) == 200
    assert shown(people, "exchange") == ("user:alice", True)


@pytest.mark.parametrize("how", DECLARES)
def test_only_someone_with_a_right_brings_a_queue_back_and_only_as_it_was(people, how):
    share_and_lose(people, how)
    assert shown(people) == ("user:alice", False)
    assert code_of(lambda: DECLARES[how](people.channel("eve"))) == 403
    assert code_of(lambda: people.channel("bob").queue_declare("shared", arguments={"x-max-length": 0})) == 406
    assert code_of(lambda: people.channel("bob").queue_declare("shared", exclusive=True)) == 405
    DECLARES[how](people.channel("bob"))
    people.channel("bob").basic_publish("", "shared", b"m")
    assert (drain(people.channel("alice"), "shared"), code_of(lambda: drain(people.channel("bob"), "shared"))) == (
        [b"m"],
        403,
    )


def test_an_auto_delete_exchange_is_remembered(people):
    alice = people.channel("alice")
    alice.exchange_declare("shared", durable=True, auto_delete=True)
    people.grant("bob", "publish", "exchange", "shared")
    alice.queue_declare("q")
    alice.queue_bind("q", "shared")
    alice.queue_delete("q")
    assert shown(people, "exchange") == ("user:alice", False)
    assert code_of(lambda: people.channel("bob").basic_publish("shared", "", b"")) == 404


def test_a_queue_returns_with_the_authors_of_its_dead_letter_route(people):
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-message-ttl": 0}
    people.channel("alice").queue_declare("dead", durable=True)
    people.channel("alice").queue_declare("shared", arguments=arguments)
    people.grant("bob", "publish", "queue", "shared")
    people.restart()
    people.channel("bob").queue_declare("shared", arguments=arguments)
    people.channel("bob").basic_publish("", "shared", b"m")
    eventually(lambda: drain(people.channel("alice"), "dead"), [b"m"])


def test_a_grant_can_be_revoked_and_an_owner_deleted_while_the_queue_is_away(people):
    share_and_lose(people, "restart")
    people.grant("eve", "consume", "queue", "shared")
    people.run("revoke eve consume queue shared", user="alice")
    people.run("user delete alice --yes")
    people.restart(crash=True)
    assert code_of(lambda: people.channel("eve").queue_declare("shared")) == 403
    people.channel("bob").queue_declare("shared")
    assert shown(people) == ("group:admins", True)


def test_a_deny_on_create_keeps_a_grantee_from_bringing_it_back(people):
    share_and_lose(people, "restart")
    people.add_scope("bob", "deny queues:create")
    assert code_of(lambda: people.channel("bob").queue_declare("shared")) == 403


@pytest.mark.parametrize("is_there", [True, False])
@pytest.mark.parametrize("over", ["amqp", "http"])
def test_an_explicit_delete_forgets_the_owner(people, is_there, over):
    share_and_lose(people, "restart")
    assert code_of(lambda: people.channel("eve").queue_delete("shared")) == 403
    if is_there:
        people.channel("alice").queue_declare("shared")
    if over == "amqp":
        people.channel("alice").queue_delete("shared")
    else:
        people.run("queue delete shared --yes", user="alice")
    people.restart(crash=True)
    people.channel("eve").queue_declare("shared")
    assert shown(people) == ("user:eve", True)


def test_a_queue_without_grants_is_not_remembered(people):
    people.channel("alice").queue_declare("shared")
    people.grant("bob", "get", "queue", "shared")
    people.run("revoke bob get queue shared")
    people.restart()
    assert shown(people) is None


def test_an_owner_is_forgotten_after_thirty_days_however_often_the_broker_restarts(people):
    share_and_lose(people, "restart")
    for days, expected in [(29, ("user:alice", False)), (31, None)]:
        people.broker.env |= {"LD_PRELOAD": str(FAKETIME), "FAKETIME": f"+{days}d", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        people.restart()
        assert shown(people) == expected


@pytest.fixture
def team(site):
    site.call("POST", "groups", {"name": "team"})
    site.run("reserve team.* group:team")
    site.add_user("bob", "apps", "team")
    site.add_user("carol", "apps")
    site.channel("bob").queue_declare("team.jobs", durable=True)
    return site


def test_a_member_cannot_give_themselves_what_outlasts_the_membership(team):
    assert (
        "yourself" in team.broker.cli("grant", "bob", "consume", "queue", "team.jobs", token=team.tokens["bob"]).stderr
    )
    assert "someone else" in team.run("transfer queue team.jobs bob", user="bob", status=1)
    team.run("group leave team bob")
    assert code_of(lambda: team.channel("bob").basic_get("team.jobs")) == 403


def test_leaving_lists_the_grants_that_the_member_gave_or_holds(team):
    team.run("grant carol consume,get queue team.jobs", user="bob")
    team.run("revoke carol get queue team.jobs")
    team.grant("carol", "purge", "queue", "team.jobs")
    team.grant("bob", "publish", "queue", "team.jobs")
    team.restart()
    assert "user:carol" in team.run("group leave team bob --dry-run")
    remaining = json.loads(team.run("group leave team bob --json"))["remaining_grants"]
    assert [(each["subject"], each["actions"]) for each in remaining] == [
        ("user:bob", ["publish"]),
        ("user:carol", ["consume"]),
    ]
    assert code_of(lambda: team.channel("carol").basic_get("team.jobs")) == 200


@pytest.mark.parametrize("pattern", ["{user}.*", r"re:^({user}|common)\."])
def test_a_user_scope_stays_out_of_a_longer_names_resources(site, pattern):
    site.call("POST", "groups", {"name": "staff"})
    site.call("POST", "scopes/add", {"subject": "group:staff", "scopes": ["queues:*"], "on": pattern})
    for user in ("al", "al.smith"):
        site.add_user(user, "staff")
        site.channel(user).queue_declare(f"{user}.inbox")
    assert code_of(lambda: site.channel("al").basic_get("al.smith.inbox")) == 403
    site.run("transfer queue al.inbox al.smith")
    assert code_of(lambda: site.channel("al").basic_get("al.inbox")) == 200
    if "common" in pattern:
        site.channel("al.smith").queue_declare("common.news")
        assert code_of(lambda: site.channel("al").basic_get("common.news")) == 200


def test_deleting_and_purging_over_amqp_is_recorded(people):
    alice = people.channel("alice")
    alice.exchange_declare("events", durable=True)
    for name, durable in [("kept", True), ("scratch", False)]:
        alice.queue_declare(name, durable=durable)
        alice.basic_publish("", name, b"m")
        for _ in range(2):
            alice.queue_purge(name)
        for _ in range(2):
            alice.queue_delete(name)
    alice.exchange_delete("events")

    def records():
        found = people.call("GET", "audit", event="change", actor="alice")
        return [(each["action"], each["target"], each.get("details")) for each in found]

    expected = [("queue.purge", "kept", {"messages": 1}), ("queue.delete", "kept", {"messages": 0})]
    eventually(records, [*expected, ("exchange.delete", "events", None)])


def test_a_remembered_queue_counts_against_its_creators_limit_and_can_still_return(people):
    people.run("user set alice --max-queues 1")
    share_and_lose(people, "auto-delete")
    assert code_of(lambda: people.channel("alice").queue_declare("another")) == 406
    DECLARES["auto-delete"](people.channel("alice"))
    people.channel("alice").queue_delete("shared")
    assert code_of(lambda: people.channel("alice").queue_declare("another")) == 200

"""Policies on live queues and exchanges, within their author's rights."""

import pytest

from harness import eventually


def bind(api, exchange, queue):
    api.call("POST", f"bindings/{{v}}/e/{exchange}/q/{queue}", {})


def policy_of(api, queue):
    return api.get(f"queues/{{v}}/{queue}")["policy"]


@pytest.fixture
def dead(api):
    """`dead` gets all that is published to the exchange `lost`."""
    api.call("PUT", "exchanges/{v}/lost", {"type": "fanout", "durable": True})
    api.queue("dead")
    bind(api, "lost", "dead")
    return lambda: api.bodies("dead")


def test_a_length_limit_trims_a_live_queue_and_goes_with_its_policy(api, dead):
    for name in ("jobs", "other"):
        api.queue(name)
        api.publish(name, *"abcd")
    api.policy("short", "^jobs", max_length=2, dead_letter_exchange="lost")
    eventually(dead, ["a", "b"])
    assert (api.bodies("jobs"), api.bodies("other")) == (list("cd"), list("abcd"))
    assert api.get("queues/{v}/jobs")["effective_policy_definition"] == {
        "max-length": 2,
        "dead-letter-exchange": "lost",
    }
    api.queue("jobs.later")
    assert policy_of(api, "jobs.later") == "short"

    api.call("DELETE", "policies/{v}/short")
    api.publish("jobs", "e")
    assert (policy_of(api, "jobs"), api.bodies("jobs")) == (None, list("cde"))


def test_a_ttl_reaches_messages_that_are_there_already(api, dead):
    api.queue("jobs")
    api.publish("jobs", "old")
    api.policy("brief", "^jobs$", message_ttl=50, dead_letter_exchange="lost")
    api.publish("jobs", "new")
    eventually(dead, ["old", "new"])


def test_an_unused_queue_expires(api):
    api.queue("idle")
    api.policy("tidy", "^idle$", expires=50)
    eventually(lambda: api.names("queues/{v}"), [])


def test_overflow_can_refuse_the_publisher(api):
    api.queue("jobs")
    api.policy("full", "^jobs$", max_length_bytes=2, overflow="reject-publish")
    api.publish("jobs", "ab")
    with pytest.raises(AssertionError, match="full"):
        api.publish("jobs", "c")
    assert api.bodies("jobs") == ["ab"]


def test_the_highest_priority_and_the_lower_limit_count(api):
    api.queue("tight", max_length=1)
    api.queue("loose", max_length=9)
    api.policy("low", ".", -1, max_length=2)
    api.policy("high", ".", 1, max_length=3)
    api.policy("not-for-these", ".", 2, "quorum_queues", max_length=0)
    for name in ("tight", "loose"):
        api.publish(name, *"abcd")
    assert (api.bodies("tight"), api.bodies("loose")) == (["d"], list("bcd"))
    api.call("DELETE", "policies/{v}/high")
    eventually(lambda: api.bodies("loose"), list("cd"))


def test_a_limit_set_while_stopped_applies_at_the_next_start(broker, api):
    api.queue("jobs")
    api.publish("jobs", "a", "b")
    broker.stop()
    broker.cli("policy", "set", "short", "^jobs$", "max-length=1", "--yes")
    broker.start("--dev")
    eventually(lambda: api.bodies("jobs"), ["b"])


@pytest.mark.parametrize("crash", [False, True])
def test_policies_outlive_a_restart(broker, api, dead, crash):
    api.queue("jobs")
    api.call("PUT", "exchanges/{v}/events", {"durable": True})
    api.policy("both", "^(jobs|events)$", max_length=1, dead_letter_exchange="lost", alternate_exchange="lost")
    api.policy("deleted", ".", 5, max_length=0, apply_to="exchanges")
    api.call("DELETE", "policies/{v}/deleted")
    before = api.get("policies")
    broker.restart(crash)
    assert api.get("policies") == before
    assert api.publish("nowhere", "unrouted", exchange="events")
    api.publish("jobs", "a", "b")
    eventually(dead, ["unrouted", "a"])


@pytest.mark.parametrize(
    ("definition", "needed"),
    [
        ({"max_length": 0}, "purge"),
        ({"max_length_bytes": 0}, "purge"),
        ({"message_ttl": 0}, "purge"),
        ({"expires": 1}, "delete"),
        ({"message_ttl": 0, "dead_letter_exchange": "lost"}, "consume"),
    ],
)
def test_a_policy_leaves_alone_a_queue_that_its_author_may_not_touch(broker, api, as_user, dead, definition, needed):
    author = as_user("ops", "policies:* queues:* exchanges:*", f"queues:{needed} --on theirs --deny")
    for name in ("theirs", "ours"):
        api.queue(name)
        api.publish(name, name)
    author.policy("sweep", "^(theirs|ours)$", **definition)
    eventually(lambda: [queue for queue in api.get("queues", name="ours") if queue["messages"]], [])
    assert (api.bodies("theirs"), policy_of(api, "theirs")) == (["theirs"], None)
    assert "theirs" not in dead()
    assert author.get("policies/{v}/sweep")["suspended_on"] == 1


def test_a_policy_does_not_divert_what_a_queue_rejects_without_consume(api, as_user, dead):
    author = as_user("ops", "policies:* exchanges:publish queues:purge")
    api.queue("theirs")
    author.policy("tap", "^theirs$", dead_letter_exchange="lost")
    api.publish("theirs", "secret")
    api.fetch("theirs", "reject_requeue_false")
    assert dead() == []


def test_an_alternate_exchange_takes_bind_on_the_source(broker, api, as_user, dead):
    author = as_user("ops", "policies:* exchanges:publish")
    api.call("PUT", "exchanges/{v}/events", {"durable": True})
    author.policy("tap", "^events$", alternate_exchange="lost")
    assert not api.publish("key", "secret", exchange="events")
    broker.cli("grant", "ops", "bind", "exchange", "events")
    assert api.publish("key", "shared", exchange="events")
    assert dead() == ["shared"]


def test_a_policy_is_suspended_while_the_right_is_gone(broker, api, as_user):
    author = as_user("ops", "policies:*")
    api.queue("jobs")
    broker.cli("grant", "ops", "purge", "queue", "jobs")
    author.policy("short", "^jobs$", 5, max_length=1)
    api.policy("fallback", "^jobs$", 0, max_length=3)
    api.publish("jobs", *"ab")
    assert api.bodies("jobs") == ["b"]

    broker.cli("revoke", "ops", "purge", "queue", "jobs")
    api.publish("jobs", *"cde")
    broker.restart()
    assert (policy_of(api, "jobs"), api.bodies("jobs")) == (None, list("bcde"))
    broker.cli("grant", "ops", "purge", "queue", "jobs")
    eventually(lambda: api.bodies("jobs"), ["e"])
    broker.cli("user", "disable", "ops")
    assert policy_of(api, "jobs") is None


def test_dead_letters_wait_while_the_policy_cannot_publish(broker, api, as_user, dead):
    author = as_user("ops", "policies:* queues:consume")
    api.queue("jobs")
    broker.cli("grant", "ops", "publish", "exchange", "lost")
    author.policy("keep", "^jobs$", dead_letter_exchange="lost")
    broker.cli("revoke", "ops", "publish", "exchange", "lost")
    api.publish("jobs", "a")
    api.fetch("jobs", "reject_requeue_false")
    assert (dead(), api.get("queues/{v}/jobs")["dead_letters_waiting"]) == ([], 1)
    broker.cli("grant", "ops", "publish", "exchange", "lost")
    eventually(dead, ["a"])


def test_a_policy_keeps_the_narrowing_of_its_token(broker, api, as_user):
    author = as_user("ops", "policies:* queues:*")
    author.session.auth = ("ops", broker.json("token", "create", "ops", "--only", "policies:update")["token"])
    api.queue("jobs")
    api.publish("jobs", "a")
    author.policy("sweep", "^jobs$", max_length=0)
    broker.restart()
    assert api.bodies("jobs") == ["a"]


def test_an_inherited_policy_gains_no_reach(broker, api, as_user):
    author = as_user("ops", "policies:*", "queues:purge --on jobs.ours")
    for name in ("jobs.ours", "jobs.theirs"):
        api.queue(name)
    author.policy("short", "^jobs", max_length=1)
    broker.cli("user", "delete", "ops", "--yes")
    api.queue("jobs.later")
    assert [policy_of(api, f"jobs.{name}") for name in ("ours", "theirs", "later")] == ["short", None, None]


def test_only_a_route_that_was_in_force_keeps_dead_letters_waiting(broker, api, as_user, dead):
    author = as_user("ops", "policies:* exchanges:publish")
    for queue in "once", "never":
        api.queue(queue)
    broker.cli("grant", "ops", "consume", "queue", "once")
    author.policy("keep", "^(once|never)$", dead_letter_exchange="lost")
    broker.cli("revoke", "ops", "consume", "queue", "once")
    broker.restart()
    for queue, waiting in ("once", 1), ("never", 0):
        api.publish(queue, "a")
        api.fetch(queue, "reject_requeue_false")
        assert api.get(f"queues/{{v}}/{queue}")["dead_letters_waiting"] == waiting
    assert dead() == []

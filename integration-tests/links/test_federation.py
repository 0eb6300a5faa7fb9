"""Federation between two WardMQs."""

import pika
import pytest
from federation_cases import (  # noqa: F401
    bound_keys,
    subscriber,
    test_a_loop_delivers_each_message_once_on_each_side,
    test_a_queue_fetches_only_for_a_consumer,
    test_an_exchange_fetches_what_its_bindings_match,
)
from linking import api, federate, link_states, metric, numbers, take

from harness import eventually


@pytest.fixture
def down(near):
    return near


@pytest.fixture
def up(far):
    return far


def test_messages_wait_upstream_while_either_side_is_down(down, up):
    subscriber(down, "#")
    there = subscriber(up, "none")
    federate(down, up.url(), "events", "exchanges")
    eventually(lambda: bound_keys(up), ["#"])
    down.kill()
    there.basic_publish("events", "k", b"1", pika.BasicProperties(delivery_mode=2))
    up.kill()
    down.start("--dev")
    eventually(lambda: link_states(down), ["error"])
    assert metric(down, "link_up", link="federation of exchange events from up") == 0
    assert "refused" in down.cli("federation", "status").stdout
    up.start("--dev").channel().basic_publish("events", "k", b"2")
    [link] = api(down, "GET", "federation-links/%2F").json()
    api(down, "DELETE", f"federation-links/vhost/%2F/{link['id']}/{link['node']}/restart").checked()
    assert numbers(take(down.channel(), "all", 2)) == [1, 2]


def test_a_set_or_a_pattern_chooses_upstreams(down, up):
    subscriber(down, "#")
    for name in "eu-1", "eu-2", "us-1":
        down.cli("federation", "add", name, up.url(), "--set", f"exchange={name}")
    api(
        down,
        "PUT",
        "parameters/federation-upstream-set/%2F/pair",
        {"value": [{"upstream": "eu-1"}, {"upstream": "us-1"}]},
    )
    for key, chosen in [("pattern=^eu", "eu-1 eu-2"), ("set=pair", "eu-1 us-1"), ("set=all", "eu-1 eu-2 us-1")]:
        down.cli("policy", "set", "f", "^events$", f"federation-upstream-{key}")
        eventually(lambda: " ".join(sorted(each["upstream"] for each in down.json("federation", "status"))), chosen)
    down.cli("federation", "delete", "eu-2")
    assert len(down.json("federation", "list")) == len(down.json("federation", "status")) == 2


def test_nobody_but_admins_draws_on_an_upstream(down, up):
    down.add_user("eve", "apps")
    down.cli("scope", "add", "eve", "policies:*")
    down.channel("eve").queue_declare("payroll")
    down.cli("federation", "add", "up", up.url())
    policy = {"pattern": "payroll", "definition": {"federation-upstream": "up"}}
    assert api(down, "PUT", "policies/%2F/mine", policy, "eve").status == 401
    assert link_states(down) == []


def test_a_bad_upstream_is_refused_by_its_key(down):
    for key, value in ("uri", "http://x"), ("max-hops", 0), ("ack-mode", "never"), ("colour", "red"):
        answer = api(down, "PUT", "parameters/federation-upstream/%2F/up", {"value": {"uri": "amqp://", key: value}})
        assert answer.status == 400 and key in answer.json()["reason"]

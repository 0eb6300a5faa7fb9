"""Dead letters and delayed messages are no way around a quota, and a hold among them loses nothing."""

import time

import pytest
from pika.spec import Basic, Exchange, Queue
from quota_support import held, outcomes, send, tenant
from storage_support import connect, depth, drain, number_of
from wire import properties

from harness import eventually


@pytest.fixture
def broker(make_wardmq):
    return make_wardmq().start("--dev")


def dying_into(key, exchange=""):
    return {"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key, "x-message-ttl": 0}


@pytest.mark.parametrize("detour", ["dead letters", "a delay"])
def test_a_detour_into_a_full_quota_waits_and_counts_against_its_sender(broker, detour):
    alice, admin = tenant(broker, "alice"), connect(broker)
    tenant(broker, "bob")
    broker.cli("grant", "alice", "publish", "queue", "bob")
    broker.cli("user", "set", "bob", "--max-bytes", "1000")
    assert outcomes(broker, "bob", "bob", 1, first=100) == [True]
    if detour == "a delay":
        alice.call(Exchange.Declare(exchange="x", type="x-delayed-message", arguments={"x-delayed-type": "fanout"}))
        admin.call(Queue.Bind(queue="bob", exchange="x"))
        assert all(outcomes(broker, "alice", "", 5, exchange="x", props=properties(headers={"x-delay": 1})))
    else:
        alice.declare("front", arguments=dying_into("bob"))
        assert all(outcomes(broker, "alice", "front", 5))
    time.sleep(0.5)
    assert (held(broker, "alice"), held(broker, "bob")) == (5000, 1000)
    admin.call(Basic.Consume(queue="bob", no_ack=True))
    assert [number_of(admin.expect(Basic.Deliver).body) for _ in range(6)] == [100, 0, 1, 2, 3, 4]


def test_dead_letters_that_multiply_stop_near_the_quota(broker):
    alice, layers = tenant(broker, "alice"), 16
    broker.cli("user", "set", "alice", "--max-bytes", "20000")
    for layer in range(layers):
        alice.call(Exchange.Declare(exchange=f"x{layer}", type="fanout"))
    for layer in range(layers):
        for side in "ab":
            alice.declare(f"{side}{layer}", arguments=dying_into("", f"x{layer + 1}") if layer + 1 < layers else {})
            alice.call(Queue.Bind(queue=f"{side}{layer}", exchange=f"x{layer}"))
    send(alice, "", 1, exchange="x0")
    eventually(lambda: held(broker, "alice") >= 20_000)
    time.sleep(3)
    # All copies would be 65 MB. Each empty queue takes one batch, of at most a few hundred.
    assert held(broker, "alice") < 10_000_000


def test_a_publish_that_is_held_after_many_dead_letters_is_not_lost(broker):
    alice = tenant(broker, "alice")
    broker.cli("user", "set", "alice", "--max-rate", "1500")
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "alice", "x-max-length": 0}
    alice.declare("overflowing", arguments=route)
    send(alice, "overflowing", 3000, size=16)
    eventually(lambda: depth(alice, "alice"), 3000)
    assert drain(broker, "alice") == list(range(3000))

"""A message that comes back waits before its next delivery. Times are bounded only from below."""

import time

import pytest
from disk_site import COUNT
from pika.spec import Queue
from support import bodies, x

from harness import eventually

HOUR = 3_600_000


def retrying(b, kind, holding, delay, which="all", **more):
    arguments = x(queue_type=kind, delayed_retry_type=which, delayed_retry_min=delay, **more)
    return b.queue(arguments, holding, durable=True)


def waits_ms(consumer, times):
    """Nacks a message again and again, and returns how long it stayed away each time."""
    [message], waits = consumer.take(1), []
    for count in range(1, times + 1):
        began = time.monotonic()
        consumer.ch.basic_nack(message.tag)
        [message] = consumer.take(1)
        waits.append((time.monotonic() - began) * 1000)
        assert (message.headers["x-delivery-count"], message.method.redelivered) == (count, True)
    return waits


@pytest.mark.parametrize(
    ("more", "least"),
    [
        ({}, [100, 100, 100]),
        ({"delayed_retry_max": 250}, [100, 200, 250]),
        ({"delayed_retry_multiplier": 3}, [100, 300, 900]),
    ],
    ids=["fixed", "steps", "factor"],
)
def test_the_delay_grows_with_each_return(b, kind, more, least):
    waits = waits_ms(b.consume(retrying(b, kind, "m", 100, **more)), 3)
    assert all(waited >= delay for waited, delay in zip(waits, least, strict=True)), waits


def test_others_go_on_while_one_waits_and_it_is_counted(b, kind, broker):
    q = retrying(b, kind, "ab", HOUR)
    consumer = b.consume(q, prefetch=1)
    consumer.ch.basic_nack(consumer.take(1)[0].tag)
    [second] = consumer.only(1)
    shown = broker.json("queue", "show", q)
    counts = [shown[f"messages{part}"] for part in ("", "_ready", "_unacknowledged", "_delayed")]
    assert (second.body, counts) == ("b", [2, 0, 1, 1])
    assert broker.cli("queue", "delete", q, "--if-empty", "--yes", check=False).returncode == 1


@pytest.mark.parametrize(("which", "waiting"), [("failed", "bc"), ("returned", "a"), ("disabled", "")])
def test_the_type_tells_a_nack_from_a_reject_or_a_lost_channel(b, kind, which, waiting):
    q, ch = retrying(b, kind, "abc", HOUR, which), b.channel()
    nacked, rejected, _ = (b.get(q, ch) for _ in range(3))
    ch.basic_nack(nacked.tag)
    ch.basic_reject(rejected.tag)
    ch.close()
    assert b.drain(q) == [body for body in "abc" if body not in waiting]


def test_a_message_over_the_delivery_limit_is_dead_lettered_without_waiting(b, kind):
    arguments = {"delayed_retry_type": "all", "delayed_retry_min": HOUR, "delivery_limit": 0}
    q, dead = b.dead_lettering("m", durable=True, queue_type=kind, **arguments)
    b.reject_one(q, requeue=True)
    assert b.get(dead).headers["x-first-death-reason"] == "delivery_limit"


def test_a_purge_removes_what_waits(b, kind, api):
    q = retrying(b, kind, "ab", HOUR)
    b.reject_one(q, requeue=True)
    assert b.ch.queue_purge(q).method.message_count == 2
    assert api.get(f"queues/{{v}}/{q}")["messages"] == 0


def test_a_policy_turns_it_on_and_what_waits_is_due_when_the_policy_goes(b, kind, api):
    q = b.queue(x(queue_type=kind), "m", durable=True)
    api.policy("retry", q, delayed_retry_type="all", delayed_retry_min=HOUR, delayed_retry_multiplier=1.5)
    b.reject_one(q, requeue=True)
    consumer = b.consume(q)
    consumer.only(0)
    api.call("DELETE", "policies/{v}/retry")
    assert bodies(consumer.only(1)) == ["m"]


@pytest.mark.parametrize(
    "bad",
    [
        {"type": "always", "min": 1},
        {"type": "all"},
        {"type": "all", "min": 0},
        {"type": "all", "min": "1s"},
        {"type": "all", "min": 10, "max": 9},
        {"type": "all", "min": 10, "multiplier": 0},
        {"type": "all", "min": 10, "multiplier": "2"},
    ],
    ids=str,
)
def test_an_invalid_value_is_refused(b, api, bad):
    keys = {f"delayed-retry-{key}": value for key, value in bad.items()}
    b.wire().channel_error(406, Queue.Declare(queue=b.queue_name(), arguments=x(**keys)))
    assert api.status("PUT", "policies/{v}/bad", {"pattern": "^none$", "definition": keys}) == 400


def test_a_backlog_keeps_waiting_across_a_restart(site, kind):
    q, _ = site.queue(queue_type=kind, delayed_retry_type="returned", delayed_retry_min=HOUR)
    site.fill(q)
    consumer = site.b.consume(q)
    for message in consumer.take(COUNT):
        (consumer.ch.basic_nack if int(message.body) % 3 else consumer.ch.basic_ack)(message.tag)
    consumer.ch.close()
    site.fill(q, [COUNT])  # its confirm means that all before it is on disk too
    site.interrupt()
    site.assert_holds(q, [COUNT])
    assert site.broker.json("queue", "show", q)["messages_delayed"] == COUNT * 2 // 3

    site.broker.cli("policy", "set", "soon", q, "delayed-retry-type=all", "delayed-retry-min=1", "delayed-retry-max=1")
    eventually(lambda: site.broker.json("queue", "show", q)["messages_delayed"], 0)


def test_what_waits_comes_back_in_order_after_a_restart(site):
    q, _ = site.queue(delayed_retry_type="all", delayed_retry_min=1500)
    site.fill(q)
    consumer = site.b.consume(q)
    last = consumer.take(COUNT)[-1]
    began = time.monotonic()
    consumer.ch.basic_nack(last.tag, multiple=True)
    consumer.ch.close()
    site.fill(site.queue()[0], [0])
    site.interrupt()
    site.assert_holds(q, range(COUNT))
    assert time.monotonic() - began >= 1.5

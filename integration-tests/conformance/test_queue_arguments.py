from datetime import datetime

import pytest
from pika.spec import Basic, Confirm, Queue
from support import bodies, x
from wire import properties


def test_message_ttl_removes_messages_with_nobody_reading(b):
    q = b.queue(x(message_ttl=100), "ab")
    b.expect_ready(q, 0)
    assert b.drain(q) == []


def test_expiration_applies_to_its_own_message_only(b):
    q = b.queue()
    b.publish(q, "short", expiration="50")
    b.publish(q, "long", expiration="600000")
    b.expect_ready(q, 1)
    assert b.drain(q) == ["long"]


def test_ttl_zero_delivers_only_to_a_waiting_consumer(b):
    q, dead = b.dead_lettering("a", message_ttl=0)
    assert b.get(dead).body == "a"
    consumer = b.consume(q)
    b.publish(q, "b")
    assert bodies(consumer.take(1)) == ["b"]


def test_non_numeric_expiration_gets_406(b, w):
    w.publish(b.queue(), props=properties(expiration="soon"))
    w.expect_error(406, Basic.Publish)


def test_max_length_drops_the_oldest(b):
    assert b.drain(b.queue(x(max_length=2), "abcd")) == ["c", "d"]


def test_max_length_bytes_counts_only_bodies(b):
    q = b.queue(x(max_length_bytes=8))
    b.publish(q, "aaaa", "bbbb", "cccc", headers={"padding": "x" * 100})
    assert b.drain(q) == ["bbbb", "cccc"]


def test_drop_head_dead_letters_with_reason_maxlen(b):
    q, dead = b.dead_lettering("ab", max_length=1, overflow="drop-head")
    letter = b.get(dead)
    assert (letter.body, letter.headers["x-death"][0]["reason"]) == ("a", "maxlen")
    assert b.drain(q) == ["b"]


@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx"])
def test_full_queue_nacks_the_newest_and_dead_letters_it_only_in_dlx_mode(b, w, overflow):
    q, dead = b.dead_lettering(max_length=2, overflow=overflow)
    w.call(Confirm.Select())
    for body in b"a", b"b", b"c":
        w.publish(q, body)
    assert w.confirms(3) == [True, True, False]
    assert b.drain(q) == ["a", "b"]
    letters = ["c"] if overflow.endswith("dlx") else []
    assert bodies(b.consume(dead).only(len(letters))) == letters


def test_rejected_message_is_dead_lettered_with_its_history(b):
    ex, dlx = b.exchange(), b.exchange()
    q, dead = b.queue(x(dead_letter_exchange=dlx)), b.bound(dlx, "k")
    b.ch.queue_bind(q, ex, "k")
    b.publish("k", "m", exchange=ex, headers={"mine": 1}, message_id="id")
    b.reject_one(q)
    letter = b.get(dead)
    assert (letter.method.exchange, letter.method.routing_key) == (dlx, "k")
    assert (letter.body, letter.props.message_id, letter.headers["mine"]) == ("m", "id", 1)
    assert not letter.method.redelivered
    [death] = letter.headers["x-death"]
    assert isinstance(death.pop("time"), datetime)
    origin = {"queue": q, "reason": "rejected", "exchange": ex}
    assert death == origin | {"count": 1, "routing-keys": ["k"]}
    assert {key: letter.headers["x-first-death-" + key] for key in origin} == origin


def test_expired_dead_letter_loses_its_expiration_and_takes_the_new_key(b):
    q, dead = b.dead_lettering()
    b.publish(q, "m", expiration="20")
    letter = b.get(dead)
    [death] = letter.headers["x-death"]
    assert (letter.method.routing_key, letter.props.expiration) == (dead, None)
    assert (death["reason"], death["original-expiration"]) == ("expired", "20")


def test_dead_letter_routing_key_replaces_cc_routing(b):
    (q, dead), copy = b.dead_lettering(), b.queue()
    b.publish(q, "m", headers={"CC": [copy]})
    b.reject_one(q)
    assert b.get(dead).headers["x-death"][0]["routing-keys"] == [q, copy]
    b.consume(copy).only(1)


def test_cycle_with_rejections_goes_on_and_is_counted_in_one_entry(b):
    q = b.queue(x(dead_letter_exchange=""), "m")
    for _ in range(3):
        b.reject_one(q)
    assert [(d["queue"], d["count"]) for d in b.get(q).headers["x-death"]] == [(q, 3)]


def test_cycle_without_a_rejection_drops_the_message(b):
    dlx = b.exchange("fanout")
    q, watcher = b.queue(x(dead_letter_exchange=dlx, message_ttl=10)), b.bound(dlx)
    b.ch.queue_bind(q, dlx)
    b.publish(q, "m")
    b.consume(watcher).only(1)
    assert b.drain(q) == []


def test_priority_queue_serves_highest_first_and_in_order_within_a_level(b):
    q = b.queue(x(max_priority=5))
    for body, priority in ("a", 1), ("b", 5), ("c", None), ("d", 5), ("e", 3):
        b.publish(q, body, priority=priority)
    assert b.drain(q) == list("bdeac")


def test_ordinary_queue_ignores_priority(b):
    q = b.queue()
    b.publish(q, "low", priority=0)
    b.publish(q, "high", priority=9)
    assert b.drain(q) == ["low", "high"]


def test_quorum_delivery_limit_dead_letters_after_that_many_redeliveries(b):
    q, dead = b.dead_lettering("m", durable=True, queue_type="quorum", delivery_limit=2)
    seen = [b.reject_one(q, requeue=True) for _ in range(3)]
    assert [m.headers.get("x-delivery-count", 0) for m in seen] == [0, 1, 2]
    assert b.get(dead).headers["x-death"][0]["reason"] == "delivery_limit"
    assert b.drain(q) == []


@pytest.mark.parametrize(
    "arguments",
    [
        x(message_ttl=-1),
        x(max_length="ten"),
        x(expires=0),
        x(overflow="sideways"),
        x(dead_letter_routing_key="without-an-exchange"),
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_invalid_argument_gets_406_and_creates_nothing(b, w, arguments):
    q = b.queue_name()
    w.channel_error(406, Queue.Declare(queue=q, arguments=arguments))
    assert not b.exists(q)

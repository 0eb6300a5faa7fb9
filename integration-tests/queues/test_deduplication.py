"""A message whose key was seen lately is confirmed and dropped."""

import itertools
import time

import pytest
from disk_site import COUNT
from pika.exceptions import NackError
from pika.spec import Basic, BasicProperties, Confirm, Exchange, Queue
from storage_support import body, connect, drain
from support import bodies, x
from wire import properties, publish_frames

from harness.web import basic
from harness.web import send as send_request

ON = x(message_deduplication=True)


def keyed(key, **more):
    return x(deduplication_header=key, **more)


def send(b, to, keys, exchange=""):
    """Each key is also its message's body."""
    for key in keys:
        b.publish(to, key, exchange=exchange, headers=keyed(key))


def test_a_duplicate_is_confirmed_dropped_and_counted_even_after_its_original_has_gone(b, kind, broker):
    q = b.queue(ON | x(queue_type=kind), durable=True)
    send(b, q, "aba")
    b.publish(q, "plain", "plain")
    assert b.drain(q) == ["a", "b", "plain", "plain"]
    b.ch.basic_publish("", q, b"a", BasicProperties(headers=keyed("a")), mandatory=True)
    assert b.drain(q) == []
    assert broker.json("queue", "show", q)["messages_deduplicated"] == 2
    metrics = send_request("GET", f"{broker.http_url}/metrics", headers=basic("guest", "guest")).content.decode()
    assert f'wardmq_queue_deduplicated_total{{namespace="/",queue="{q}"}} 2' in metrics


def test_an_exchange_drops_a_duplicate_for_all_behind_it_and_for_nobody_else(b, broker):
    front, sieve = b.exchange("fanout"), b.exchange("fanout", ON)
    b.ch.exchange_bind(sieve, front)
    before, behind = b.bound(front), b.bound(sieve)
    send(b, "", "aab", exchange=front)
    send(b, "", "bc", exchange=sieve)
    assert (b.drain(before), b.drain(behind)) == (list("aab"), list("abc"))
    assert broker.json("exchange", "show", sieve)["messages_deduplicated"] == 2


def test_a_stream_deduplicates_too(b):
    s = b.stream(message_deduplication=True)
    send(b, s, "abab")
    assert bodies(b.read(s, "first").only(2)) == ["a", "b"]


def test_the_header_the_size_and_the_lifetime_can_be_chosen(b):
    named, small, brief = (b.queue(ON | more) for more in (keyed("id"), x(cache_size=2), x(cache_ttl=50)))
    for key in 1, 1, 2:
        b.publish(named, str(key), headers={"id": key} | keyed("same"))
    assert b.drain(named) == ["1", "2"]
    send(b, small, "abacba")
    assert b.drain(small) == list("abca")
    send(b, brief, "a")
    b.publish(brief, "b", headers=keyed("b", cache_ttl=3_600_000))
    time.sleep(0.06)
    send(b, brief, "ab")
    assert b.drain(brief) == list("aba")


def test_a_refused_or_rolled_back_message_leaves_no_key(b):
    q = b.queue(ON | x(max_length=1, overflow="reject-publish"), "z")
    with pytest.raises(NackError):
        send(b, q, "a")
    assert b.drain(q) == ["z"]
    ch = b.channel()
    ch.tx_select()
    ch.basic_publish("", q, b"a", BasicProperties(headers=keyed("a")))
    ch.tx_rollback()
    send(b, q, "a")
    assert b.drain(q) == ["a"]


def test_a_dead_letter_that_comes_round_again_is_no_duplicate(b):
    q = b.queue_name()
    b.ch.queue_declare(q, arguments=ON | x(dead_letter_exchange="", dead_letter_routing_key=q))
    send(b, q, "a")
    b.reject_one(q)
    assert b.get(q).headers["x-first-death-reason"] == "rejected"


def test_a_policy_turns_it_on_and_off(b, api):
    q, ex = b.queue(), b.exchange("fanout")
    behind = b.bound(ex)
    api.policy("once", f"{q}|{ex}", message_deduplication=True)
    for _ in range(2):
        send(b, q, "a")
        send(b, "", "a", exchange=ex)
    api.call("DELETE", "policies/{v}/once")
    send(b, q, "a")
    send(b, "", "a", exchange=ex)
    assert b.drain(q) == b.drain(behind) == ["a", "a"]


@pytest.mark.parametrize(
    "bad",
    [x(message_deduplication="yes"), x(cache_size=0), x(cache_size=10**7 + 1), x(cache_ttl=-1), keyed(5)],
    ids=str,
)
def test_an_invalid_value_gets_406(b, bad):
    w = b.wire()
    w.channel_error(406, Queue.Declare(queue=b.queue_name(), arguments=ON | bad))
    w.channel_error(406, Exchange.Declare(exchange=b.exchange_name(), arguments=ON | bad))


@pytest.mark.parametrize("where", ["classic", "quorum", "exchange"])
def test_a_publisher_that_repeats_itself_after_a_restart_gets_each_stored_once(site, where):
    if where == "exchange":
        (q, _), ex = site.queue(), site.b.exchange("fanout", ON, durable=True)
        site.b.ch.queue_bind(q, ex)
    else:
        (q, _), ex = site.queue(queue_type=where, message_deduplication=True), ""
    for numbers in range(COUNT // 2), range(COUNT):
        assert all(site.fill(q, numbers, ex, props=lambda n: {"headers": keyed(n)}))
        site.interrupt()
    site.assert_holds(q, range(COUNT))


def test_the_key_of_a_transient_message_goes_with_it(site):
    q, _ = site.queue(message_deduplication=True)
    send(site.b, q, "a")
    site.interrupt()
    send(site.b, q, "a")
    assert site.b.drain(q) == ["a"]


def test_a_crash_amid_unconfirmed_messages_stores_each_once(make_wardmq):
    broker, count = make_wardmq().start("--dev"), 5000
    frames = [publish_frames("q", body(n), properties(delivery_mode=2, headers=keyed(n))) for n in range(count)]
    for enough in 1, count // 2, count:
        w = connect(broker)
        w.declare("q", durable=True, arguments=ON)
        w.call(Confirm.Select())
        w.write(*itertools.chain(*frames))
        while w.expect(Basic.Ack).method.delivery_tag < enough:
            pass
        broker.restart(crash=True)
    assert drain(broker, "q") == list(range(count))


def test_a_number_is_the_same_key_as_its_digits_and_an_empty_key_is_none(b):
    q = b.queue(ON)
    for key in 10, "10", "", "":
        b.publish(q, repr(key), headers=keyed(key))
    assert b.drain(q) == ["10", "''", "''"]


def test_a_transient_message_cannot_stand_for_a_persistent_one(b, kind):
    q = b.queue(ON | x(queue_type=kind), durable=True)
    for mode in 1, 2, 2, 1:
        b.publish(q, str(mode), headers=keyed("a"), delivery_mode=mode)
    assert b.drain(q) == (["1", "2"] if kind == "classic" else ["1"])


def test_the_keys_of_one_header_say_nothing_of_another(b, api):
    q = b.queue()
    for header in "ab":
        api.policy("once", q, message_deduplication=True, deduplication_header=header)
        b.publish(q, header, headers={header: "1"})
    api.call("DELETE", "policies/{v}/once")
    assert b.drain(q) == ["a", "b"]

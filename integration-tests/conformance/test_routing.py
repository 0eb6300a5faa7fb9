"""Exchange bindings, alternates, CC and BCC, and the exchange types that RabbitMQ has as plugins."""

import time
from collections import Counter

import pytest
from pika.exceptions import ChannelClosedByBroker
from pika.spec import Basic, Confirm, Exchange, Queue
from support import bodies, only_wardmq, x
from wire import properties

from harness import eventually


def test_exchange_bind_needs_both_ends_and_neither_may_be_the_default(b, w):
    ex = b.exchange()
    w.channel_error(404, Exchange.Bind(destination=ex, source=b.exchange_name()))
    w.channel_error(404, Exchange.Bind(destination=b.exchange_name(), source=ex))
    w.channel_error(403, Exchange.Bind(destination=ex, source=""))
    w.channel_error(403, Exchange.Bind(destination="", source=ex))


def test_unbinding_what_does_not_exist_succeeds(b, w):
    w.call(Queue.Unbind(queue=b.queue_name(), exchange=b.exchange(), routing_key="k"))
    w.call(Queue.Unbind(queue=b.queue(), exchange=b.exchange_name(), routing_key="k"))
    w.call(Exchange.Unbind(destination=b.exchange_name(), source=b.exchange_name()))


def test_bindings_that_differ_only_in_arguments_are_distinct(b):
    ex = b.exchange()
    q = b.bound(ex, "k", match={"a": 1})
    b.ch.queue_bind(q, ex, "k", {"a": 2})
    b.ch.queue_unbind(q, ex, "k", {"a": 1})
    assert b.routable("k", ex)
    b.ch.queue_unbind(q, ex, "k", {"a": 2})
    assert not b.routable("k", ex)


def test_bind_with_no_queue_and_no_key_uses_the_last_queue_for_both(b, w):
    ex, q = b.exchange(), w.declare(b.queue_name()).queue
    w.call(Queue.Bind(queue="", exchange=ex, routing_key=""))
    assert (b.routable(q, ex), b.routable("", ex)) == (True, False)


def test_deleting_a_destination_exchange_removes_bindings_to_it(b):
    source, destination = b.exchange("fanout"), b.exchange("fanout")
    b.ch.exchange_bind(destination, source)
    b.ch.exchange_delete(destination)
    b.ch.exchange_declare(destination, "fanout")
    b.bound(destination)
    assert not b.routable("", source)


def test_auto_delete_cascades_from_a_queue_through_exchanges(b):
    outer, inner = b.exchange(auto_delete=True), b.exchange(auto_delete=True)
    b.ch.exchange_bind(inner, outer)
    b.ch.queue_delete(b.bound(inner))
    b.expect_gone(inner)
    b.expect_gone(outer)


def test_auto_delete_exchange_stays_when_only_a_binding_to_it_goes(b):
    source, destination = b.exchange(), b.exchange(auto_delete=True)
    b.ch.exchange_bind(destination, source)
    b.ch.exchange_unbind(destination, source)
    assert b.exists(destination)


def test_standard_exchanges_cannot_be_deleted(w):
    w.channel_error(403, Exchange.Delete(exchange="amq.direct"))


def test_redeclare_must_repeat_flags_and_the_alternate_but_not_unknown_arguments(b, w):
    same = {"alternate-exchange": b.exchange()}
    ex = b.exchange(arguments=same | x(unknown=1))
    w.call(Exchange.Declare(exchange=ex, arguments=same))
    for change in {"internal": True}, {"auto_delete": True}, {"arguments": {}}:
        w.channel_error(406, Exchange.Declare(exchange=ex, **{"arguments": same} | change))


def test_alternates_chain_and_keep_the_original_address(b):
    last = b.exchange("topic")
    middle = b.exchange("direct", {"alternate-exchange": last}, internal=True)
    first = b.exchange("direct", {"alternate-exchange": middle})
    q = b.bound(last, "a.*")
    b.publish("a.b", "m", exchange=first)
    got = b.get(q).method
    assert (got.exchange, got.routing_key) == (first, "a.b")
    assert not b.routable("other", first)


def test_missing_or_circular_alternate_leaves_a_message_unroutable(b):
    second = b.exchange_name()
    first = b.exchange("direct", {"alternate-exchange": second})
    assert not b.routable("k", first)
    b.ch.exchange_declare(second, arguments={"alternate-exchange": first})
    assert not b.routable("k", first)


def test_binding_to_an_exchange_counts_as_a_route_even_if_it_leads_nowhere(b):
    alternate = b.exchange("fanout")
    ex, rest = b.exchange("fanout", {"alternate-exchange": alternate}), b.bound(alternate)
    b.ch.exchange_bind(b.exchange(), ex)
    assert (b.routable("k", ex), b.drain(rest)) == (False, [])


def test_alternate_of_a_bound_exchange_is_used(b):
    alternate = b.exchange("fanout")
    outer, rest = b.exchange("fanout"), b.bound(alternate)
    b.ch.exchange_bind(b.exchange("direct", {"alternate-exchange": alternate}), outer)
    b.publish("k", "m", exchange=outer)
    assert b.drain(rest) == ["m"]


def test_cc_and_bcc_name_queues_on_the_default_exchange_and_deliver_once(b):
    one, two = b.queue(), b.queue()
    b.publish(b.queue_name(), "m", headers={"CC": [one, one, 7], "BCC": [one, two]})
    assert (b.drain(one), b.drain(two)) == (["m"], ["m"])


def test_cc_keys_match_topic_patterns_through_exchange_bindings(b):
    outer, inner = b.exchange("fanout"), b.exchange("topic")
    b.ch.exchange_bind(inner, outer)
    q = b.bound(inner, "a.*")
    b.publish("other", "m", exchange=outer, headers={"CC": ["a.b"]})
    assert b.drain(q) == ["m"]


@pytest.mark.parametrize("header", ["CC", "BCC"])
def test_cc_that_is_not_an_array_gets_406(b, w, header):
    w.publish(b.queue(), props=properties(headers={header: "text"}))
    w.expect_error(406, Basic.Publish)


def test_headers_binding_to_void_asks_only_for_presence(b):
    assert b.headers_matches({"a": None}, [{"a": 1}, {"b": 1}]) == [{"a": 1}]


def test_headers_binding_without_fields_matches_everything_for_all_and_nothing_for_any(b):
    assert b.headers_matches(x(match="all"), [None, {"a": 1}]) == [None, {"a": 1}]
    assert b.headers_matches(x(match="any"), [None, {"a": 1}]) == []


def test_any_with_x_counts_x_prefixed_headers(b):
    assert b.headers_matches(x(match="any-with-x", b=2), [{"a": 1}, {"x-b": 2}]) == [{"x-b": 2}]


# x-consistent-hash


def spread(b, w, exchange, queues, count=400):
    """The queue that each of `count` keys goes to."""
    for key in map(str, range(count)):
        w.publish(key, key.encode(), exchange=exchange)
    eventually(lambda: sum(b.status(q).message_count for q in queues), count)
    placed = {}
    for q in queues:
        waiting = b.status(q).message_count
        consumer = b.consume(q, auto_ack=True)
        placed |= dict.fromkeys(bodies(consumer.take(waiting)), q)
        consumer.cancel()
    assert len(placed) == count
    return placed


def test_hash_spreads_keys_by_weight_and_always_alike(b, w):
    ex = b.exchange("x-consistent-hash")
    light, heavy = queues = b.bound(ex, "1"), b.bound(ex, "3")
    placed = spread(b, w, ex, queues)
    shares = Counter(placed.values())
    assert 50 < shares[light] < 150 < shares[heavy]
    assert spread(b, w, ex, queues) == placed


def test_new_queue_on_a_hash_takes_keys_without_moving_others(b, w):
    ex = b.exchange("x-consistent-hash")
    queues = [b.bound(ex, "1") for _ in range(3)]
    before = spread(b, w, ex, queues)
    new = b.bound(ex, "1")
    after = spread(b, w, ex, [*queues, new])
    assert {q for key, q in after.items() if q != before[key]} == {new}
    b.ch.queue_delete(new)
    assert spread(b, w, ex, queues) == before


@pytest.mark.parametrize(
    ("arguments", "props"),
    [
        ({"hash-header": "h"}, lambda value: {"headers": {"h": str(value)}}),
        ({"hash-property": "message_id"}, lambda value: {"message_id": str(value)}),
        ({"hash-property": "correlation_id"}, lambda value: {"correlation_id": str(value)}),
        ({"hash-property": "timestamp"}, lambda value: {"timestamp": value}),
    ],
    ids=["header", "message_id", "correlation_id", "timestamp"],
)
def test_hash_on_a_header_or_property_ignores_the_key(b, arguments, props):
    ex = b.exchange("x-consistent-hash", arguments)
    queues = [b.bound(ex, "1") for _ in range(2)]
    for value in range(1, 31):
        for key in "ab":
            b.publish(key, str(value), exchange=ex, **props(value))
    one, two = (set(b.drain(q)) for q in queues)
    assert one and two and not one & two
    assert b.routable("without the value", ex)


@pytest.mark.parametrize("weight", ["", "heavy", "0", "-1"])
def test_hash_weight_must_be_a_positive_integer(b, w, weight):
    w.channel_error(406, Queue.Bind(queue=b.queue(), exchange=b.exchange("x-consistent-hash"), routing_key=weight))


@pytest.mark.parametrize("arguments", [{"hash-property": "app_id"}, {"hash-property": "timestamp", "hash-header": "h"}])
def test_invalid_hash_source_gets_406(b, w, arguments):
    w.channel_error(406, Exchange.Declare(exchange=b.exchange_name(), type="x-consistent-hash", arguments=arguments))


# x-delayed-message


@only_wardmq
def test_delayed_messages_arrive_by_due_time_and_not_before(b):
    ex = b.exchange("x-delayed-message", x(delayed_type="direct"))
    consumer = b.consume(b.bound(ex, "k"))
    started = time.monotonic()
    b.publish("k", "tomorrow", exchange=ex, headers=x(delay=86_400_000))
    b.publish("k", "soon", exchange=ex, headers=x(delay=300))
    [got] = consumer.take(1)
    assert time.monotonic() - started >= 0.29
    assert (got.body, got.method.exchange, got.method.routing_key) == ("soon", ex, "k")
    assert got.headers["x-delay"] == -300
    consumer.only(0)


@only_wardmq
def test_message_without_a_positive_delay_is_routed_at_once_by_the_underlying_type(b):
    ex = b.exchange("x-delayed-message", x(delayed_type="topic"))
    q = b.bound(ex, "a.*")
    for body, headers in ("none", None), ("zero", x(delay=0)), ("negative", x(delay=-5000)), ("junk", x(delay="a")):
        b.publish("a.b", body, exchange=ex, headers=headers)
    b.publish("b", "unmatched", exchange=ex)
    assert b.drain(q) == ["none", "zero", "negative", "junk"]


@only_wardmq
def test_delayed_message_is_confirmed_and_a_delay_may_be_text(b, w):
    ex = b.exchange("x-delayed-message", x(delayed_type="fanout"), durable=True)
    q = b.bound(ex)
    w.call(Confirm.Select())
    w.publish("", props=properties(headers=x(delay="600000"), delivery_mode=2), exchange=ex)
    assert (w.confirms(1), b.drain(q)) == ([True], [])


@only_wardmq
def test_delay_applies_when_the_exchange_is_reached_by_a_binding_or_a_dead_letter(b):
    outer, delayed = b.exchange("fanout"), b.exchange("x-delayed-message", x(delayed_type="fanout"))
    b.ch.exchange_bind(delayed, outer)
    q, source = b.bound(delayed), b.queue(x(dead_letter_exchange=delayed, max_length=0))
    for body, delay in ("late", 600_000), ("soon", 20):
        b.publish("", body, exchange=outer, headers=x(delay=delay))
        b.publish(source, body, headers=x(delay=delay))
    assert bodies(b.consume(q).only(2)) == ["soon", "soon"]


@only_wardmq
@pytest.mark.parametrize("kind", [None, "nope", "x-delayed-message", 1])
def test_delayed_exchange_needs_a_real_underlying_type(b, w, kind):
    arguments = x(delayed_type=kind) if kind else {}
    w.channel_error(406, Exchange.Declare(exchange=b.exchange_name(), type="x-delayed-message", arguments=arguments))


@only_wardmq
def test_more_than_1024_routing_keys_get_406(b):
    q = b.queue()
    b.publish(q, "most", headers={"CC": ["other"] * 1023})
    with pytest.raises(ChannelClosedByBroker, match="406.*1024 routing keys"):
        b.publish(q, "too many", headers={"CC": ["other"] * 1023, "BCC": ["one more"]})
    assert b.get(q, b.channel()).body == "most"

"""Which arguments a declaration accepts, and which a second one must repeat."""

import time

import pytest
from pika.spec import Basic, Exchange, Queue
from support import only_wardmq, x

from harness import against_the_clock

KNOWN = [
    x(message_ttl=1000),
    x(expires=60_000),
    x(max_length=5),
    x(max_length_bytes=5),
    x(overflow="reject-publish"),
    x(dead_letter_exchange=""),
    x(max_priority=3),
    x(single_active_consumer=True),
    x(queue_type="quorum"),
]
INVALID = [
    x(message_ttl="1000"),
    x(message_ttl=2**50),
    x(expires=-1),
    x(max_length=-1),
    x(max_length_bytes=-1),
    x(overflow=1),
    x(dead_letter_exchange=1),
    x(dead_letter_routing_key=1, dead_letter_exchange=""),
    x(max_priority=256),
    x(max_priority=-1),
    x(max_priority="3"),
    x(single_active_consumer="yes"),
    x(queue_type=1),
    pytest.param(x(delivery_limit="3", queue_type="quorum"), marks=only_wardmq),
]


def label(arguments):
    return "{}={}".format(*next(iter(arguments.items())))


@pytest.mark.parametrize("arguments", KNOWN, ids=label)
def test_known_argument_can_be_neither_added_nor_left_out_later(b, w, arguments):
    plain, special = b.queue(durable=True), b.queue(arguments, durable=True)
    w.declare(special, durable=True, arguments=arguments)
    w.channel_error(406, Queue.Declare(queue=plain, durable=True, arguments=arguments))
    if "x-queue-type" not in arguments:
        w.channel_error(406, Queue.Declare(queue=special, durable=True))


@pytest.mark.parametrize("arguments", INVALID, ids=label)
def test_invalid_value_gets_406(b, w, arguments):
    w.channel_error(406, Queue.Declare(queue=b.queue_name(), durable=True, arguments=arguments))


def test_unknown_arguments_are_ignored_everywhere_and_may_differ(b, w):
    q, ex = b.queue(x(unknown=1, ha_policy="all")), b.exchange(arguments=x(unknown=1))
    w.declare(q, arguments=x(unknown=2))
    w.call(Exchange.Declare(exchange=ex, arguments=x(unknown=2)))
    w.call(Basic.Consume(queue=q, arguments=x(unknown=1, cancel_on_ha_failover=True)))


def test_storage_hints_are_accepted(b):
    assert b.drain(b.queue(x(queue_mode="lazy", queue_version=2), "a", durable=True)) == ["a"]
    assert b.drain(b.queue(x(queue_type="quorum", quorum_initial_group_size=3), "a", durable=True), 1) == ["a"]


def test_no_queue_type_is_the_same_as_classic(b, w):
    w.declare(b.queue(), arguments=x(queue_type="classic"))
    w.declare(b.queue(x(queue_type="classic")))


@pytest.mark.parametrize("flags", [{}, {"durable": True, "exclusive": True}, {"durable": True, "auto_delete": True}])
def test_quorum_queue_must_be_durable_and_shared(b, w, flags):
    w.channel_error(406, Queue.Declare(queue=b.queue_name(), arguments=x(queue_type="quorum"), **flags))


def test_redeclare_cannot_change_exclusiveness(b, w):
    w.channel_error(405, Queue.Declare(queue=b.queue(), exclusive=True))
    w.channel_error(405, Queue.Declare(queue=w.declare(b.queue_name(), exclusive=True).queue))


def test_durability_means_nothing_for_an_exclusive_queue(b, w):
    q = w.declare(b.queue_name(), exclusive=True).queue
    assert w.declare(q, exclusive=True, durable=True).queue == q


def test_exclusive_queue_cannot_be_bound_purged_or_read_by_others(b, w):
    q = b.queue(exclusive=True)
    w.channel_error(405, Queue.Bind(queue=q, exchange="amq.direct"))
    w.channel_error(405, Queue.Purge(queue=q))
    w.channel_error(405, Basic.Get(queue=q))


def test_empty_name_before_any_declare_gets_404(w):
    w.channel_error(404, Basic.Get(queue=""))


def test_server_named_queue_can_be_declared_passively_under_its_name(w):
    name = w.declare(exclusive=True).queue
    assert name.startswith("amq.gen-")
    assert w.declare(name, passive=True).queue == name


@only_wardmq
def test_longest_name_fits_in_an_error_text(b, w):
    name = b.queue_name("é" * 108)
    assert len(name.encode()) == 255
    w.channel_error(404, Queue.Declare(queue=name, passive=True))
    assert w.declare(name).queue == name


def test_line_breaks_are_stripped_from_names(b, w):
    q, ex = b.queue_name(), b.exchange_name()
    assert w.declare(q + "\r\n").queue == q
    w.call(Exchange.Declare(exchange=ex + "\n"))
    w.call(Queue.Bind(queue=q + "\n", exchange=ex + "\n", routing_key="k"))
    assert b.routable("k", ex)


@pytest.mark.parametrize("use", ["get", "declare"])
@against_the_clock
def test_use_renews_the_lease_of_x_expires(b, use, slack):
    q = b.queue(x(expires=1000 * slack))
    b.publish(q, *"abcde")
    for _ in range(4):
        time.sleep(0.3 * slack)
        b.get(q) if use == "get" else b.channel().queue_declare(q, arguments=x(expires=1000 * slack))
    assert "e" in b.drain(q)

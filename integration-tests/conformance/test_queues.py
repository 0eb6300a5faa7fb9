import time

from pika.spec import Basic, Channel, Connection, Exchange, Queue
from support import x

from harness import against_the_clock, eventually


def test_server_named_queues_are_distinct_and_usable(b, w):
    first, second = (w.declare(exclusive=True).queue for _ in range(2))
    assert first and second and first != second
    b.publish(first, "m")
    assert w.get(first).body == b"m"


def test_declare_ok_counts_ready_messages_and_consumers(b):
    q = b.queue(holding="abc")
    b.consume(q, prefetch=1).take(1)
    ok = b.ch.queue_declare(q).method
    assert (ok.queue, ok.message_count, ok.consumer_count) == (q, 2, 1)


def test_new_queue_named_amq_gets_403(b, w):
    w.channel_error(403, Queue.Declare(queue="amq." + b.queue_name()))


def test_passive_queue_declare_checks_only_existence(b, w):
    w.declare(b.queue(), passive=True, durable=True, auto_delete=True, arguments=x(max_length=1))
    w.channel_error(404, Queue.Declare(queue=b.queue_name(), passive=True))


def test_redeclare_with_other_flags_gets_406(b, w):
    q = b.queue(durable=True)
    w.channel_error(406, Queue.Declare(queue=q, durable=False))
    w.channel_error(406, Queue.Declare(queue=q, durable=True, auto_delete=True))


def test_redeclare_with_a_changed_or_missing_argument_gets_406(b, w):
    q = b.queue(x(message_ttl=1000))
    w.declare(q, arguments=x(message_ttl=1000))
    w.channel_error(406, Queue.Declare(queue=q, arguments=x(message_ttl=2000)))
    w.channel_error(406, Queue.Declare(queue=q))


def test_exclusive_queue_is_locked_to_other_connections(b, w):
    q = b.queue(exclusive=True)
    w.channel_error(405, Queue.Declare(queue=q, exclusive=True))
    w.channel_error(405, Queue.Declare(queue=q, passive=True))
    w.channel_error(405, Basic.Consume(queue=q))
    w.channel_error(405, Queue.Delete(queue=q))


def test_exclusive_queue_outlives_its_channel_but_not_its_connection(b, w):
    q = w.declare(b.queue_name(), exclusive=True).queue
    w.call(Channel.Close(200, "", 0, 0))
    w.call(Channel.Open(), 2)
    w.declare(q, 2, passive=True)
    w.call(Connection.Close(200, "", 0, 0), 0)
    b.expect_gone(q)


def test_auto_delete_queue_goes_with_its_last_consumer(b):
    q = b.queue(auto_delete=True)
    first, second = b.consume(q), b.consume(q)
    first.cancel()
    assert b.exists(q)
    second.cancel()
    b.expect_gone(q)


def test_purge_counts_and_removes_only_ready_messages(b):
    q, ch = b.queue(holding="abc"), b.channel()
    held = b.get(q, ch)
    assert ch.queue_purge(q).method.message_count == 2
    ch.basic_reject(held.tag, requeue=True)
    assert b.drain(q, 1) == ["a"]


def test_delete_reports_the_message_count_and_is_idempotent(b):
    q = b.queue(holding="ab")
    assert [b.ch.queue_delete(q).method.message_count for _ in range(2)] == [2, 0]


def test_delete_if_empty_gets_406_with_messages(b, w):
    q = b.queue(holding="a")
    w.channel_error(406, Queue.Delete(queue=q, if_empty=True))
    assert b.drain(q) == ["a"]
    w.call(Queue.Delete(queue=q, if_empty=True))


def test_delete_if_unused_gets_406_with_a_consumer(b, w):
    q = b.queue()
    b.consume(q)
    w.channel_error(406, Queue.Delete(queue=q, if_unused=True))
    assert b.exists(q)


def test_bind_needs_both_the_queue_and_the_exchange(b, w):
    w.channel_error(404, Queue.Bind(queue=b.queue_name(), exchange="amq.direct"))
    w.channel_error(404, Queue.Bind(queue=b.queue(), exchange=b.exchange_name()))


def test_bind_and_unbind_are_idempotent(b):
    ex = b.exchange()
    q = b.bound(ex, "k", "k")
    b.publish("k", "once", exchange=ex)
    b.ch.queue_unbind(q, ex, "k")
    b.publish("k", "never", exchange=ex)
    b.ch.queue_unbind(q, ex, "k")
    assert b.drain(q) == ["once"]


def test_empty_name_means_the_last_queue_declared_on_the_channel(b, w):
    ex = b.exchange()
    w.declare(b.queue_name())
    last = w.declare(b.queue_name()).queue
    w.call(Queue.Bind(queue="", exchange=ex, routing_key="k"))
    b.publish("k", *"ab", exchange=ex)
    assert w.get("").body == b"a"
    assert w.call(Queue.Delete(queue="")).message_count == 1
    assert not b.exists(last)


def test_nowait_declares_and_binds_take_effect_without_replies(b, w):
    q, ex = b.queue_name(), b.exchange_name()
    w.send(Exchange.Declare(exchange=ex, nowait=True))
    w.send(Queue.Declare(queue=q, nowait=True))
    w.send(Queue.Bind(queue=q, exchange=ex, routing_key="k", nowait=True))
    w.publish("k", exchange=ex)
    assert w.get(q).body == b"m"


@against_the_clock
def test_x_expires_deletes_a_queue_only_once_it_is_unused(b, slack):
    q = b.queue_name()
    w = b.wire()
    w.send(Queue.Declare(queue=q, arguments=x(expires=500 * slack), nowait=True))
    w.call(Basic.Consume(queue=q, consumer_tag="c"))
    time.sleep(0.8 * slack)
    assert b.exists(q)
    w.call(Basic.Cancel("c"))
    eventually(lambda: b.routable(q), False)
    b.expect_gone(q)


def test_classic_and_quorum_queue_types_are_accepted(b):
    for kind in "classic", "quorum":
        q = b.queue(x(queue_type=kind), "ab", durable=True)
        assert b.drain(q, 2) == ["a", "b"]


def test_unknown_queue_type_gets_406(b, w):
    declare = Queue.Declare(queue=b.queue_name(), durable=True, arguments=x(queue_type="nope"))
    w.channel_error(406, declare)

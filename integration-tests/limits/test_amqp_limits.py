"""What one connection may send and hold. After each test, a connection that was open all along must still work."""

import itertools
import socket

import pika
import pytest
from pika.spec import Basic, Channel, Connection, Exchange, Queue, Tx
from storage_support import connect
from wire import (
    BODY,
    Wire,
    entry,
    frame,
    header_frame,
    headers,
    longstr,
    method_frame,
    properties,
    publish_frames,
    table,
)

from harness import PATIENCE, against_the_clock

MIB = 1 << 20
CONFIG = """
[amqp]
max_message_size = "1 MiB"
max_transaction_size = "1 MiB"
max_consumers = 100
max_unacked = 50
"""


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    return make_shared_wardmq(CONFIG).start("--dev")


@pytest.fixture(autouse=True)
def bystander(broker):
    channel = broker.channel()
    queue = channel.queue_declare("", exclusive=True).method.queue
    yield
    channel.basic_publish("", queue, b"still here")
    assert channel.basic_get(queue, auto_ack=True)[2] == b"still here"
    broker.disconnect()


def bare(broker):
    return Wire(pika.URLParameters(broker.url()))


@pytest.fixture
def w(broker):
    wire = connect(broker)
    yield wire
    wire.sock.close()


@pytest.fixture
def q(w):
    return w.declare(exclusive=True).queue


def test_frame_size(w, q):
    w.publish(q, bytes(128 << 10), chunk=MIB)
    assert w.get(q).size == 128 << 10
    # The size alone is refused: the payload is never waited for.
    w.write(frame(BODY, 1, bytes((128 << 10) + 1))[:7])
    assert "limit of 131072" in w.expect_error(501, channel=0).reply_text


def test_frame_size_before_login(broker):
    def start_ok(size):
        def padded(padding):
            return method_frame(Connection.StartOk({"pad": "x" * padding}, "PLAIN", b"\0guest\0guest"), 0)

        wire = bare(broker)
        wire.greet()
        wire.write(padded(size + 8 - len(padded(0))))
        return wire

    start_ok(32 << 10).expect(Connection.Tune, 0)
    assert "limit of 32768" in start_ok((32 << 10) + 1).expect_error(501, channel=0).reply_text


def test_message_size(w, q):
    w.publish(q, bytes(MIB))
    assert w.get(q).size == MIB
    w.write(method_frame(Basic.Publish(routing_key=q)), header_frame(MIB + 1))
    assert f"max size {MIB}" in w.expect_error(406, Basic.Publish).reply_text
    w.call(Channel.Open())


def nested(depth):
    return entry(b"k", b"F" + table(nested(depth - 1))) if depth > 1 else b""


def test_table_depth(w, q):
    w.publish(q, props=headers(nested(32)))
    assert w.get(q).props == headers(nested(32))
    w.publish(q, props=headers(nested(33)))
    assert "32 deep" in w.expect_error(502, channel=0).reply_text


def test_values_in_arguments(w):
    def values(count):
        return table(entry(b"k", b"A" + longstr(b"V" * (count - 1))))

    w.call(Queue.Declare(exclusive=True), arguments=values(4096))
    w.send(Queue.Declare(exclusive=True), arguments=values(4097))
    assert "4096 values" in w.expect_error(406, Queue.Declare).reply_text


def test_channels(w):
    numbers = range(2, 2048)
    w.write(*(method_frame(Channel.Open(), number) for number in numbers))
    for number in numbers:
        w.expect(Channel.OpenOk, number)
    w.send(Channel.Open(), 2048)
    assert "channel_max (2047)" in w.expect_error(530, channel=0).reply_text


def test_consumers_are_counted_over_all_channels(w, q):
    w.call(Channel.Open(), 2)
    for number in range(100):
        w.call(Basic.Consume(queue=q, consumer_tag=str(number)), 1 + number % 2)
    w.call(Basic.Cancel("0"))
    w.call(Basic.Consume(queue=q))
    w.send(Basic.Consume(queue=q))
    assert "consumer limit (100)" in w.expect_error(530, channel=0).reply_text


@pytest.mark.parametrize(("size", "fitting", "too_many"), [(100_000, 10, 11), (0, 5_000, 20_000)])
def test_transaction_size_counts_even_empty_messages(w, q, size, fitting, too_many):
    w.call(Tx.Select())
    for _ in range(2):
        w.write(*publish_frames(q, bytes(size)) * fitting)
        w.call(Tx.Commit())
    w.write(*publish_frames(q, bytes(size)) * too_many)
    assert f"more than {MIB} bytes" in w.expect_error(406, Basic.Publish).reply_text
    w.call(Channel.Open())
    assert w.declare(q, passive=True).message_count == 2 * fitting


def test_copies_in_a_transaction(w):
    w.call(Exchange.Declare(exchange="wide", type="fanout", auto_delete=True))
    for number in range(1000):
        w.send(Queue.Declare(queue=f"wide.{number}", exclusive=True, nowait=True))
        w.send(Queue.Bind(queue=f"wide.{number}", exchange="wide", nowait=True))
    w.call(Tx.Select())
    w.write(*publish_frames("", exchange="wide") * 4000)
    w.call(Tx.Commit())
    w.write(*publish_frames("", exchange="wide") * 4001, method_frame(Tx.Commit()))
    assert "at most 4000000 messages" in w.expect_error(406, Tx.Commit).reply_text
    w.call(Channel.Open())
    assert w.declare("wide.0", passive=True).message_count == 4000


def test_half_sent_messages(w):
    def all_but_the_last_kib(channel):
        w.call(Channel.Open(), channel)
        w.write(*publish_frames("nowhere", bytes(MIB), channel=channel, chunk=(MIB - 1024) // 8)[:-1])

    # 64 MiB, and one message of the largest size.
    for channel in range(2, 2 + 65):
        all_but_the_last_kib(channel)
    w.sync()
    all_but_the_last_kib(100)
    close = w.expect(Connection.Close, 0).method
    assert (close.reply_code, f"more than {65 * MIB} bytes" in close.reply_text) == (506, True)


@against_the_clock
def test_handshake_time(make_wardmq, slack):
    broker = make_wardmq(f'[amqp]\nlogin_timeout = "{slack}s"').start("--dev")
    prompt, stalled = broker.channel(), bare(broker)
    stalled.authenticate()
    stalled.tune()
    assert stalled.read_to_end() == b""
    prompt.exchange_declare("amq.direct", passive=True)


@against_the_clock
def test_connections_before_login_make_room_for_a_newcomer(make_wardmq, slack):
    broker = make_wardmq(f'[amqp]\nlogin_timeout = "{8 * slack}s"\nmax_logging_in = 3').start("--dev")
    idle = [socket.create_connection(("127.0.0.1", broker.amqp_port), PATIENCE) for _ in range(3)]
    assert broker.channel().is_open
    assert idle[0].recv(1) == b""
    idle[2].sendall(b"AMQP\0\0\x09\x01")
    assert idle[2].recv(1) == b"\x01"


def test_a_consumer_without_prefetch_waits_at_the_limit_on_unacked_messages(w, q):
    w.write(*publish_frames(q) * 53)
    w.call(Basic.Consume(queue=q))
    assert [w.expect(Basic.Deliver).method.delivery_tag for _ in range(50)][-1] == 50
    assert w.declare(q, passive=True).message_count == 3
    w.send(Basic.Ack(2, multiple=True))
    assert [w.expect(Basic.Deliver).method.delivery_tag for _ in range(2)] == [51, 52]
    assert w.declare(q, passive=True).message_count == 1


def test_a_get_past_the_limit_on_unacked_messages_is_refused_and_loses_nothing(w, q):
    w.write(*publish_frames(q) * 52)
    for _ in range(50):
        w.get(q, no_ack=False)
    w.get(q, no_ack=True)
    w.channel_error(406, Basic.Get(queue=q))
    assert w.declare(q, passive=True).message_count == 51


def test_more_methods_than_one_turn_takes_are_all_answered_in_order(w):
    names = [f"many.{number}" for number in range(1000)]
    w.write(*(method_frame(Queue.Declare(queue=name, exclusive=True)) for name in names))
    assert [w.expect(Queue.DeclareOk).method.queue for _ in names] == names


def test_uncommitted_acks_count_against_the_limit_on_unacked_messages(w, q):
    w.write(*publish_frames(q) * 51)
    w.call(Tx.Select())
    for _ in range(50):
        w.send(Basic.Ack(w.get(q, no_ack=False).method.delivery_tag))
    w.channel_error(406, Basic.Get(queue=q))


def test_a_message_whose_routing_takes_too_long_is_refused(w, q):
    patterns = [".".join(words) + ".#.z" for words in itertools.product("a*", repeat=7)]
    w.write(*(method_frame(Queue.Bind(0, q, "amq.topic", pattern, nowait=True)) for pattern in patterns))
    key = ".".join("a" * 120)
    w.publish(key + ".z", exchange="amq.topic", props=properties(headers={"CC": [key] * 10}))
    assert w.declare(q, passive=True).message_count == 1
    w.write(*(method_frame(Queue.Bind(0, q, "amq.topic", "*." + pattern, nowait=True)) for pattern in patterns))
    w.write(*(method_frame(Queue.Bind(0, q, "amq.topic", "a." + pattern, nowait=True)) for pattern in patterns))
    w.publish(key + ".z", exchange="amq.topic", props=properties(headers={"CC": [key] * 400}))
    assert "routing" in w.expect_error(406).reply_text


def test_thousands_of_consumers_on_a_full_socket_do_not_keep_messages_from_another(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    deaf, reader = connect(wardmq), connect(wardmq)
    deaf.declare("q")
    deaf.write(*(method_frame(Basic.Consume(queue="q", no_ack=True, nowait=True)) for _ in range(5000)))
    deaf.sync()
    reader.call(Basic.Consume(queue="q", no_ack=True, arguments={"x-priority": -1}))
    # More than the first one's socket takes, so that the last can only go to the second.
    connect(wardmq).write(*publish_frames("q", bytes(4 * MIB), chunk=100_000) * 5, *publish_frames("q", b"last"))
    while reader.expect(Basic.Deliver).body != b"last":
        pass

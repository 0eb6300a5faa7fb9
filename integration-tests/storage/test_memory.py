"""What holds memory stays under the watermark, and whoever holds the most is stopped before the others are."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from pika.spec import Basic, Channel, Confirm, Connection, Exchange, Queue, Tx
from storage_support import PERSISTENT, connect, read_past_blocking
from wire import BODY, frame, header_frame, method_frame, publish_frames

from harness import PATIENCE, eventually
from harness.usage import peak_resident_bytes, resident_bytes
from harness.web import basic, send

KIB, MIB = 1 << 10, 1 << 20
CHUNK = 64 * KIB
ALARM = "over the memory watermark"


@pytest.fixture
def start(make_wardmq):
    """Starts a broker with a watermark of so many MiB, and a second user."""

    def start(watermark):
        wardmq = make_wardmq(f'[memory]\nwatermark = "{watermark} MiB"').start("--dev")
        wardmq.add_user("carol", "apps")
        return wardmq

    return start


def gauge(wardmq, name):
    page = send("GET", f"{wardmq.http_url}/metrics", headers=basic("guest", "guest")).checked().content.decode()
    return int(re.search(rf"^wardmq_{name} (\d+)$", page, re.MULTILINE)[1])


def answer(wire):
    return read_past_blocking(wire, 4 * PATIENCE).method


def confirming(wardmq, *user):
    wire = connect(wardmq, *user)
    wire.call(Confirm.Select())
    return wire


def announce(wire, size, queue="nowhere", channel=1):
    wire.write(method_frame(Basic.Publish(routing_key=queue), channel), header_frame(size, channel=channel))


def send_body(wire, size, channel=1):
    piece = frame(BODY, channel, bytes(CHUNK))
    wire.sock.settimeout(4 * PATIENCE)
    for _ in range(size // CHUNK):
        wire.sock.sendall(piece)


def assert_confirmed(wire, size, queue="nowhere"):
    announce(wire, size, queue)
    send_body(wire, size)
    assert isinstance(answer(wire), Basic.Ack)


LONG = "x" * 200
MAKERS = {
    "queues": lambda n: Queue.Declare(queue=f"{LONG}{n}", exclusive=True, nowait=True),
    "exchanges": lambda n: Exchange.Declare(exchange=f"{LONG}{n}", nowait=True),
    "bindings": lambda n: Queue.Bind(queue="own", exchange="amq.topic", routing_key=f"{n}.a.b.c.d.e", nowait=True),
}


def make_until_refused(wire, make):
    """Returns the broker's close."""
    for first in range(0, 400_000, 500):
        wire.write(*(method_frame(make(n)) for n in range(first, first + 500)), method_frame(Channel.Flow(active=True)))
        if isinstance(method := answer(wire), Connection.Close):
            return method
    raise AssertionError("nothing was refused")


@pytest.mark.parametrize(("kind", "count"), [("queues", 40_000), ("bindings", 25_000)])
def test_what_a_connection_made_goes_back_to_the_system_when_it_closes(start, kind, count):
    wardmq = start(1024)
    wire, neighbour = connect(wardmq), connect(wardmq, "carol")
    wire.declare("own", exclusive=True)
    before = resident_bytes(wardmq.pid)
    for first in range(0, count, 1000):
        wire.write(*(method_frame(MAKERS[kind](n)) for n in range(first, first + 1000)))
        wire.sync()
    # What is made last lies above the rest, and keeps the allocator from shrinking its heap.
    neighbour.declare("stays")
    grown = resident_bytes(wardmq.pid) - before
    assert grown > 30 * MIB
    wire.call(Connection.Close(200, "", 0, 0), 0)
    assert [queue["name"] for queue in wardmq.json("queue", "list")] == ["stays"]
    eventually(lambda: resident_bytes(wardmq.pid) < before + grown / 3)
    assert gauge(wardmq, "topology_memory_bytes") < MIB


@pytest.mark.parametrize("kind", MAKERS)
def test_topology_is_refused_to_its_maker_before_it_raises_the_alarm(start, kind):
    wardmq = start(128)
    wire, light = connect(wardmq), confirming(wardmq, "carol")
    wire.declare("own")
    close = make_until_refused(wire, MAKERS[kind])
    assert (close.reply_code, "low on memory" in close.reply_text) == (506, True)
    light.declare("light")
    light.call(Basic.Consume(queue="light"))
    assert_confirmed(light, CHUNK)
    connect(wardmq).call(Queue.Delete(queue="own"))
    assert ALARM not in wardmq.log()


def test_consumers_and_stored_topology_count_against_their_maker(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    wardmq.add_user("carol", "apps")
    heavy = connect(wardmq, "carol")
    for n in range(20):
        heavy.declare(f"q{n}", durable=True, arguments={"note": "x" * 50_000})
    wardmq.config_path.write_text('[memory]\nwatermark = "1 MiB"')
    wardmq.restart()
    eventually(lambda: ALARM in wardmq.log())

    heavy = connect(wardmq, "carol")
    heavy.declare("q0", durable=True, arguments={"note": "x" * 50_000})
    heavy.send(Basic.Consume(queue="q0"))
    assert "user 'carol'" in answer(heavy).reply_text
    light = connect(wardmq)
    light.declare("light")
    assert make_until_refused(light, lambda n: Basic.Consume(queue="light", nowait=True)).reply_code == 506

    heavy = connect(wardmq, "carol")
    for n in range(20):
        heavy.call(Queue.Delete(queue=f"q{n}"))
    heavy.declare("again")


def stalled_consumers(wardmq, queue, count):
    """Each has a queue of its own, which is bound to `amq.fanout`."""
    wires = [connect(wardmq) for _ in range(count)]
    for n, wire in enumerate(wires):
        wire.declare(f"{queue}{n}")
        wire.call(Queue.Bind(queue=f"{queue}{n}", exchange="amq.fanout"))
        wire.call(Basic.Consume(queue=f"{queue}{n}"))
    return wires


@pytest.mark.parametrize("size", [4 * KIB, MIB])
def test_consumers_that_do_not_read_hold_a_share_and_one_that_reads_goes_on(start, size):
    wardmq = start(256)
    stalled, publisher = stalled_consumers(wardmq, "q", 200), confirming(wardmq)
    for _ in range(6 * MIB // size):
        publisher.publish("", bytes(size), exchange="amq.fanout", chunk=CHUNK)
        assert isinstance(answer(publisher), Basic.Ack)
    eventually(lambda: gauge(wardmq, "delivery_memory_bytes") > 8 * MIB)

    reader = connect(wardmq, "carol")
    reader.declare("read")
    for _ in range(2 * MIB // size):
        publisher.publish("read", bytes(size), chunk=CHUNK)
    reader.call(Basic.Consume(queue="read", no_ack=True))
    assert all(reader.expect(Basic.Deliver).size == size for _ in range(2 * MIB // size))
    assert gauge(wardmq, "delivery_memory_bytes") < 64 * MIB
    assert ALARM not in wardmq.log()

    # One that wakes up gets all of its messages.
    assert all(stalled[0].expect(Basic.Deliver).size == size for _ in range(6 * MIB // size))


def test_too_many_consumers_that_do_not_read_are_closed_and_lose_nothing(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    wire, size, count = confirming(wardmq), 120 * KIB, 60
    for n in range(200):
        wire.declare(f"q{n}", durable=True)
        wire.call(Queue.Bind(queue=f"q{n}", exchange="amq.fanout"))
    for _ in range(count):
        wire.publish("", bytes(size), PERSISTENT, exchange="amq.fanout", chunk=CHUNK)
    assert all(wire.confirms(count))
    wardmq.config_path.write_text('[memory]\nwatermark = "1 MiB"')
    wardmq.restart()
    stalled = [connect(wardmq) for _ in range(200)]
    for n, each in enumerate(stalled):
        each.send(Basic.Consume(queue=f"q{n}"))
    eventually(lambda: "does not read what it is sent" in wardmq.log())
    wire = connect(wardmq)
    eventually(lambda: any(wire.declare(f"q{n}", passive=True).message_count == count for n in range(200)))


def test_large_publishers_take_turns_under_the_watermark(start):
    wardmq = start(256)
    small, large = confirming(wardmq, "carol"), [confirming(wardmq) for _ in range(6)]
    small.declare("q")
    with ThreadPoolExecutor(len(large)) as pool:
        sent = [pool.submit(assert_confirmed, wire, 64 * MIB, "q") for wire in large]
        while not all(each.done() for each in sent):
            small.publish("nowhere")
            small.expect(Basic.Ack)
            assert small.inbox == []
            time.sleep(0.05)
        [each.result() for each in sent]
    assert small.declare("q", passive=True).message_count == len(large)
    assert peak_resident_bytes(wardmq.pid) < 256 * MIB
    assert ALARM not in wardmq.log()


def test_modest_messages_pass_while_large_ones_wait_in_order(start):
    wardmq = start(256)
    first, second, third = (confirming(wardmq) for _ in range(3))
    announce(first, 32 * MIB)
    eventually(lambda: gauge(wardmq, "unfinished_publish_bytes") >= 32 * MIB)
    for wire in second, third:
        announce(wire, 32 * MIB)
        assert "take turns" in wire.expect(Connection.Blocked, 0).method.reason
    assert gauge(wardmq, "publishers_waiting") == 2
    modest = confirming(wardmq, "carol")
    modest.publish("nowhere", bytes(MIB), chunk=CHUNK)
    assert isinstance(modest.read_command().method, Basic.Ack)
    for wire in first, second, third:
        send_body(wire, 32 * MIB)
        assert isinstance(answer(wire), Basic.Ack)
    eventually(lambda: gauge(wardmq, "unfinished_publish_bytes") == 0)


@pytest.mark.parametrize("how", ["stalls", "trickles", "leaves a transaction open"])
def test_a_slow_sender_loses_its_turn(start, how):
    wardmq = start(256)
    slow, stop = connect(wardmq), threading.Event()
    if how == "leaves a transaction open":
        slow.call(Tx.Select())
    announce(slow, 32 * MIB)
    if how == "leaves a transaction open":
        send_body(slow, 32 * MIB)
    eventually(lambda: gauge(wardmq, "unfinished_publish_bytes") >= 32 * MIB)

    def trickle():
        while how == "trickles" and not stop.wait(0.1):
            with suppress(OSError):
                slow.sock.sendall(frame(BODY, 1, b"x"))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(trickle)
        try:
            assert_confirmed(confirming(wardmq, "carol"), 32 * MIB)
        finally:
            stop.set()
    assert answer(slow).reply_code == 506


def test_interleaved_messages_and_growing_transactions_all_get_through(start):
    wardmq = start(256)
    connect(wardmq).declare("q")

    def interleave(wire):
        wire.call(Channel.Open(), 2)
        announce(wire, 6 * MIB, "q", 1)
        send_body(wire, 3 * MIB, 1)
        announce(wire, 12 * MIB, "q", 2)
        for channel, size in (2, 6 * MIB), (1, 3 * MIB), (2, 6 * MIB):
            send_body(wire, size, channel)
        wire.send(Channel.Flow(active=True))
        assert isinstance(answer(wire), Channel.FlowOk)

    def transact(wire):
        wire.call(Tx.Select())
        for _ in range(200):
            wire.write(*publish_frames("q", bytes(CHUNK), chunk=CHUNK))
        wire.send(Tx.Commit())
        assert isinstance(answer(wire), Tx.CommitOk)

    with ThreadPoolExecutor(16) as pool:
        [each.result() for each in [pool.submit(work, connect(wardmq)) for work in [interleave, transact] * 8]]
    assert connect(wardmq).declare("q", passive=True).message_count == 8 * (2 + 200)
    assert ALARM not in wardmq.log()


def test_a_message_larger_than_the_watermark_gets_through_and_the_alarm_ends(start):
    wardmq = start(100)
    wire = confirming(wardmq)
    wire.declare("q")
    announce(wire, 120 * MIB, "q")
    send_body(wire, 119 * MIB)
    eventually(lambda: ALARM in wardmq.log())
    send_body(wire, MIB)
    assert isinstance(answer(wire), Basic.Ack)
    eventually(lambda: "under the memory watermark again" in wardmq.log())
    assert_confirmed(confirming(wardmq, "carol"), CHUNK)

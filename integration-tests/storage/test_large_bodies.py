"""A body is stored once, wherever it goes, and a large one is read from the disk as the socket takes it."""

import base64
import random
import re
from pathlib import Path

import pika
import pytest
import requests
from pika.spec import Basic
from storage_support import connect, files, is_checkpointed

from harness import PATIENCE, eventually, refused

MIB = 1 << 20
LARGE = random.Random(1).randbytes(3 * MIB + 17)
PERSISTENT = pika.BasicProperties(delivery_mode=2)


@pytest.fixture
def broker(make_wardmq):
    return make_wardmq().start("--dev")


def confirming(broker):
    channel = broker.channel()
    channel.confirm_delivery()
    return channel


def segment_bytes(broker):
    try:
        return sum(path.stat().st_size for path in files(broker.data_dir, "*.seg"))
    except FileNotFoundError:
        return segment_bytes(broker)


def process_figure(broker, file, name):
    return int(re.search(rf"^{name}:\s+(\d+)", Path(f"/proc/{broker.process.pid}/{file}").read_text(), re.M)[1])


def await_message(channel, queue):
    eventually(lambda: channel.queue_declare(queue, passive=True).method.message_count > 0)


def next_message(channel, queue, auto_ack=False):
    await_message(channel, queue)
    return channel.basic_get(queue, auto_ack)


def next_body(channel, queue):
    return next_message(channel, queue, auto_ack=True)[2]


def crash(broker):
    broker.kill()
    return confirming(broker.start("--dev"))


@pytest.mark.parametrize(("size", "count"), [(MIB, 1), (10_000, 100)])
def test_a_fanout_is_stored_once_and_freed_with_its_last_queue(broker, size, count):
    channel, queues = confirming(broker), [f"q{number}" for number in range(200)]
    for queue in queues:
        channel.queue_declare(queue, durable=True)
        channel.queue_bind(queue, "amq.fanout")
    bodies = [LARGE[start : start + size] for start in range(count)]
    for body in bodies:
        channel.basic_publish("amq.fanout", "", body, PERSISTENT)
    eventually(lambda: is_checkpointed(broker) and segment_bytes(broker) > size * count)
    channel = crash(broker)
    assert segment_bytes(broker) < 3 * size * count

    for queue in queues[1:]:
        assert channel.queue_delete(queue).method.message_count == count
    assert [next_body(channel, "q0") for _ in bodies] == bodies
    eventually(lambda: segment_bytes(broker) == 0)


def test_a_large_body_is_not_written_again_as_a_dead_letter_or_after_a_delay(broker):
    channel = confirming(broker)
    channel.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"})
    for step in range(8):
        onward = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": f"q{step + 1}"}
        channel.queue_declare(f"q{step}", durable=True, arguments=onward | ({"x-message-ttl": 1} if step > 1 else {}))
    channel.queue_declare("q8", durable=True)
    channel.queue_bind("q0", "later")
    before = process_figure(broker, "io", "wchar")
    channel.basic_publish("later", "", LARGE, pika.BasicProperties(delivery_mode=2, headers={"x-delay": 50}))
    channel.basic_reject(next_message(channel, "q0")[0].delivery_tag, requeue=False)
    transactional = broker.connect().channel()
    transactional.tx_select()
    transactional.basic_reject(next_message(transactional, "q1")[0].delivery_tag, requeue=False)
    transactional.tx_commit()
    await_message(channel, "q8")
    eventually(lambda: is_checkpointed(broker))
    # The WAL, a segment, and two deliveries, where a system counts writes to sockets.
    assert process_figure(broker, "io", "wchar") - before < 5 * len(LARGE)
    channel.queue_declare("synced", durable=True)
    assert next_body(crash(broker), "q8") == LARGE


def test_a_large_body_of_a_transient_queue_is_safe_once_it_reaches_a_durable_one(broker):
    channel = confirming(broker)
    channel.queue_declare("dead", durable=True)
    channel.queue_declare("brief", arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
    channel.basic_publish("", "brief", LARGE, PERSISTENT)
    eventually(lambda: segment_bytes(broker) > len(LARGE))
    channel.basic_reject(channel.basic_get("brief")[0].delivery_tag, requeue=False)
    await_message(channel, "dead")
    channel.queue_declare("synced", durable=True)
    assert next_body(crash(broker), "dead") == LARGE


@pytest.mark.parametrize("frame_max", [8192, 131_072])
def test_large_and_small_messages_arrive_whole_and_in_order(broker, frame_max):
    bodies = [LARGE[:size] for size in (5, 131_072, 131_073, 0, len(LARGE), 65_536 * 4, 9000, len(LARGE))]
    channel = confirming(broker)
    channel.queue_declare("q", durable=True)
    for body in bodies * 2:
        channel.basic_publish("", "q", body, PERSISTENT)
    parameters = pika.URLParameters(broker.url())
    parameters.frame_max = frame_max
    with pika.BlockingConnection(parameters) as connection:
        reader = connection.channel()
        assert [reader.basic_get("q", auto_ack=True)[2] for _ in bodies] == bodies
        deliveries = reader.consume("q", inactivity_timeout=PATIENCE)
        assert [next(deliveries)[2] for _ in bodies] == bodies

    fetch = {"count": 8, "ackmode": "ack_requeue_false", "encoding": "base64"}
    answer = requests.post(f"{broker.http_url}/api/queues/%2F/q/get", json=fetch, auth=("guest", "guest"), timeout=30)
    assert [base64.b64decode(message["payload"]) for message in answer.json()] == bodies


def test_a_large_body_counts_against_a_queues_length_in_bytes(broker):
    channel = confirming(broker)
    channel.queue_declare("q", arguments={"x-max-length-bytes": 2 * MIB + 100})
    for start in range(4):
        channel.basic_publish("", "q", LARGE[start : start + MIB])
    assert [channel.basic_get("q")[2] for _ in range(3)] == [LARGE[2 : 2 + MIB], LARGE[3 : 3 + MIB], None]


def test_a_large_direct_reply_arrives(broker):
    channel, replies = broker.channel(), []
    channel.queue_declare("requests")
    channel.basic_consume("amq.rabbitmq.reply-to", lambda *delivery: replies.append(delivery[3]), auto_ack=True)
    channel.basic_publish("", "requests", b"", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
    server = broker.connect().channel()
    server.basic_publish("", next_message(server, "requests")[1].reply_to, LARGE)
    eventually(lambda: channel.connection.process_data_events() or replies == [LARGE])


@pytest.mark.parametrize("no_ack", [False, True])
def test_consumers_that_stop_reading_hold_no_body_in_memory(broker, no_ack):
    channel, body = confirming(broker), LARGE * 8
    channel.queue_declare("q")
    at_rest = process_figure(broker, "status", "RssAnon")
    consumers = [connect(broker) for _ in range(8)]
    for consumer in consumers:
        consumer.call(Basic.Qos(prefetch_count=1))
        consumer.call(Basic.Consume(queue="q", no_ack=no_ack))
    for _ in consumers:
        channel.basic_publish("", "q", body)
    eventually(lambda: (process_figure(broker, "status", "RssAnon") - at_rest) * 1024 < 4 * len(body))
    assert consumers[0].expect(Basic.Deliver).body == body


def test_a_damaged_large_body_is_never_delivered_whole_and_stays_queued(broker):
    channel = confirming(broker)
    channel.queue_declare("q", durable=True)
    channel.basic_publish("", "q", LARGE, PERSISTENT)
    eventually(lambda: is_checkpointed(broker))
    assert broker.stop() == 0
    [path] = [path for path in files(broker.data_dir, "*.seg") if path.stat().st_size > len(LARGE)]
    data = bytearray(path.read_bytes())
    data[2 * MIB] ^= 1
    path.write_bytes(data)

    broker.start("--dev")
    with pytest.raises(pika.exceptions.StreamLostError):
        broker.channel().basic_get("q")
    channel = broker.channel()
    eventually(lambda: channel.queue_declare("q", passive=True).method.message_count == 1)
    with refused(406, "cannot be read"):
        channel.basic_get("q")
    assert f"{path.name} is damaged at offset" in broker.log()

"""What it costs to release many delayed messages."""

import random
import re
import time
from pathlib import Path

from pika.spec import Basic, Exchange, Queue
from storage_support import Publisher, connect, number_of
from wire import properties

COUNT, SIZE, DELAY_MS, JITTER_MS = 10_000, 500, 5000, 1000


def bytes_read(wardmq):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{wardmq.pid}/io").read_text())[1])


def test_overdue_messages_are_read_in_one_pass_whatever_their_order(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    publisher, jitter = Publisher(wardmq, "", exchange="later", size=SIZE), random.Random(1)
    delaying = {"x-delayed-type": "fanout"}
    publisher.wire.call(Exchange.Declare(exchange="later", type="x-delayed-message", durable=True, arguments=delaying))
    publisher.wire.declare("q", durable=True)
    publisher.wire.call(Queue.Bind(queue="q", exchange="later"))
    for _ in range(COUNT):
        delay = DELAY_MS + jitter.randrange(JITTER_MS)
        publisher.options["props"] = properties(delivery_mode=2, headers={"x-delay": delay})
        publisher.send(1)
    publisher.wait()
    # An idle exchange moves its messages to segments, and they all come due while the broker is stopped.
    time.sleep(2)
    assert wardmq.stop() == 0
    time.sleep((DELAY_MS + JITTER_MS) / 1000 - 2)

    consumer = connect(wardmq.start("--dev"))
    consumer.call(Basic.Consume(queue="q", no_ack=True))
    assert sorted(number_of(consumer.expect(Basic.Deliver).body) for _ in range(COUNT)) == list(range(COUNT))
    assert bytes_read(wardmq) < 15 * COUNT * SIZE

"""Publishers, consumers, and connections that come and go."""

import random
import socket
import time
from collections.abc import Callable, Iterator

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic, Queue

from harness import PATIENCE
from harness.raw import encoded, handshake
from soaking.ledger import Fate, Ledger, Stream
from soaking.run import WORKER, Run

PERSISTENT = pika.BasicProperties(delivery_mode=2)
# Messages a second for each publisher. With it the script and a release build take about half a core together.
RATE = 60
TRANSACTION = 10
ACK_EVERY = 20
LONGEST_SESSION = 20
# A consumer stays away for up to this long, so that its queue goes to segment files.
LONGEST_ABSENCE = 10
FANOUT = ["fan.a", "fan.b", "fan.c"]


def declare(run: Run) -> None:
    with run.channel() as channel:
        for queue in ["work", "ledger", "dead", "guarded", "inbox", *FANOUT]:
            channel.queue_declare(queue, durable=True)
        expiring = {"x-message-ttl": 300, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
        channel.queue_declare("expiring", durable=True, arguments=expiring)
        channel.exchange_declare("fan", "fanout", durable=True)
        for queue in FANOUT:
            channel.queue_bind(queue, "fan")


def beats(run: Run, chance: random.Random, rate: float) -> Iterator[None]:
    """Paces one session. Time that is lost is not made up for."""
    end = time.monotonic() + chance.uniform(1, LONGEST_SESSION)
    while (started := time.monotonic()) < end and not run.winding_down.is_set():
        yield
        time.sleep(max(0, started + 1 / rate - time.monotonic()))


def confirmed(run: Run, stream: Stream, number: int, size: int) -> None:
    stream.fates[number] = Fate.CONFIRMED
    run.count("confirmed")
    run.count("confirmed bytes", size)


def publish(
    run: Run, stream: Stream, exchange: str, key: str, chance: random.Random, epoch: Callable[[], int] = int
) -> None:
    with run.channel() as channel:
        channel.confirm_delivery()
        for _ in beats(run, chance, RATE):
            number, body = stream.next(chance, epoch())
            channel.basic_publish(exchange, key, body, PERSISTENT)
            confirmed(run, stream, number, len(body))


def transact(run: Run, stream: Stream, chance: random.Random) -> None:
    with run.channel() as channel:
        channel.tx_select()
        for _ in beats(run, chance, 2 * RATE / TRANSACTION):
            batch, commits = [stream.next(chance) for _ in range(TRANSACTION)], chance.random() < 0.8
            for number, body in batch:
                stream.fates[number] = Fate.IN_DOUBT if commits else Fate.VOID
                channel.basic_publish("", "ledger", body, PERSISTENT)
            if commits:
                channel.tx_commit()
                for number, body in batch:
                    confirmed(run, stream, number, len(body))
            else:
                channel.tx_rollback()
            run.count("commits" if commits else "rollbacks")


def deliveries(channel: BlockingChannel, ledger: Ledger, goes_on: Callable[[], bool]) -> Iterator[int]:
    """Yields each message's epoch. It acks in batches, so some are always unacked when it ends."""
    ledger.new_consumer()
    channel.basic_qos(prefetch_count=5 * ACK_EVERY)
    for method, _, body in channel.consume(ledger.queue, inactivity_timeout=0.2):
        if method is not None:
            yield ledger.receive(body, method.redelivered)
            if method.delivery_tag % ACK_EVERY == 0:
                channel.basic_ack(method.delivery_tag, multiple=True)
        if not goes_on():
            return


def consume(run: Run, ledger: Ledger, chance: random.Random) -> None:
    end = time.monotonic() + chance.uniform(1, LONGEST_SESSION)
    with run.channel() as channel:
        for _ in deliveries(channel, ledger, lambda: time.monotonic() < end and not run.over.is_set()):
            pass
    run.winding_down.wait(chance.uniform(0, LONGEST_ABSENCE))


def churn(run: Run, chance: random.Random) -> None:
    """One visit with a queue of its own on the fanout, and a few that break off at a random byte."""
    with run.channel() as channel:
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, "fan")
        channel.basic_consume(queue, lambda *_: None)
        channel.connection.sleep(0.1)
    steps = handshake(WORKER, run.broker.password(WORKER))
    steps += [encoded(Queue.Declare(exclusive=True)), encoded(Basic.Consume()), encoded(Basic.Publish(exchange="fan"))]
    steps += [pika.frame.Header(1, 1000, PERSISTENT).marshal(), pika.frame.Body(1, bytes(1000)).marshal()]
    for _ in range(3):
        *whole, last = steps[: chance.randint(1, len(steps))]
        with socket.create_connection(("127.0.0.1", run.broker.amqp_port), PATIENCE) as sock:
            sock.sendall(b"".join(whole) + last[: chance.randrange(len(last))])
            time.sleep(0.02)
    run.count("passing connections", 4)

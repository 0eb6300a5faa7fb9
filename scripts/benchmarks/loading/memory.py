"""Loads that press on the memory watermark."""

import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

from pika.spec import Basic, Exchange, Queue

from loading.client import Client, Closed, Stuck, login, message
from loading.stage import MIB, TENANT, Load, Stage, comes_true, note, say, timed
from scaling_rig import method

WATERMARK_MIB = 256
GIVE_BACK_SECONDS = 10


def exclusive_queues(stage: Stage) -> Iterator[Any]:
    return (Queue.Declare(queue=f"mine.{number}", exclusive=True) for number in range(stage.scaled(200_000)))


def topic_bindings(stage: Stage) -> Iterator[Any]:
    yield Exchange.Declare(exchange="topics", type="topic")
    yield Queue.Declare(queue="mine", exclusive=True)
    for number in range(stage.scaled(1_000_000)):
        yield Queue.Bind(queue="mine", exchange="topics", routing_key=f"orders.{number}.*")


def come_and_go(topology: Callable[[Stage], Iterator[Any]], watermark_mib: int, stage: Stage) -> None:
    client, after = stage.client(), stage.client()
    after.declare(Queue.Declare(queue="after", durable=True))
    with stage.victim():
        before = stage.resident_mib()
        try:
            client.declare_all(topology(stage))
        except Closed as refusal:
            say(f"refused: {refusal}")
        stage.note_peak_memory(watermark_mib)
        # Given back means all but a quarter of the rise, and what an allocator keeps at hand.
        settled = before + 16 + (stage.resident_mib() - before) / 4
        client.close()
        with timed("waited for memory"):
            comes_true(lambda: stage.resident_mib() <= settled, GIVE_BACK_SECONDS)
    note("then", stage.resident_mib(), "MiB", most=settled)
    with timed("a publish took"):
        after.publish(message("after", 1))
        after.await_confirms(seconds=5)


def stalled_consumers(consumers: int, size: int, stage: Stage) -> None:
    client, count, frames = stage.client(), stage.scaled(consumers), message("large", size)
    client.declare(Queue.Declare(queue="large", durable=True))
    for _ in range(count):
        client.publish(frames)
        client.await_confirms(but=16 * MIB // size)
    client.await_confirms()
    start = login(TENANT) + method(Basic.Qos(prefetch_count=1)) + method(Basic.Consume(queue="large"))
    with ExitStack() as sockets, stage.victim():
        for _ in range(count):
            sockets.enter_context(socket.create_connection(("127.0.0.1", stage.wardmq.amqp_port))).sendall(start)
        comes_true(lambda: client.depth("large") == 0, 5)
        time.sleep(2)
        note("deliveries begun", count - client.depth("large"), f"of {count:,}")
    stage.note_peak_memory(WATERMARK_MIB)


def large_publishers(stage: Stage) -> None:
    clients, frames = [stage.client() for _ in range(stage.scaled(20))], message("large", 100 * MIB)
    clients[0].declare(Queue.Declare(queue="large", durable=True))

    def failure_of(client: Client) -> str | None:
        try:
            client.publish(frames)
            client.await_confirms(seconds=40)
        except (Closed, Stuck) as error:
            return str(error)
        return None

    with stage.victim(), timed("took"), ThreadPoolExecutor(len(clients)) as pool:
        failures = [failure for failure in pool.map(failure_of, clients) if failure]
    note("confirmed", len(clients) - len(failures), f"of {len(clients)}", least=len(clients))
    if failures:
        say(failures[0])
    stage.note_peak_memory(WATERMARK_MIB)


GIVEN_BACK = "the memory goes back, and the alarm ends"
UNDER_WATERMARK = f"under the watermark of {WATERMARK_MIB} MiB; the victim goes on"
LOADS = [
    Load(
        "exclusive-queues",
        "a connection makes 200,000 exclusive queues, and closes",
        f"under the watermark of 128 MiB; {GIVEN_BACK}",
        partial(come_and_go, exclusive_queues, 128),
        watermark_mib=128,
    ),
    Load(
        "topic-bindings",
        "a connection makes a million topic bindings, and closes",
        f"under the watermark of 1 GiB; {GIVEN_BACK}",
        partial(come_and_go, topic_bindings, 1024),
        watermark_mib=1024,
    ),
    Load(
        "stalled-32m",
        "60 consumers stop reading 32 MiB messages",
        UNDER_WATERMARK,
        partial(stalled_consumers, 60, 32 * MIB),
        WATERMARK_MIB,
    ),
    Load(
        "stalled-1m",
        "1,000 consumers stop reading 1 MiB messages",
        UNDER_WATERMARK,
        partial(stalled_consumers, 1000, MIB),
        WATERMARK_MIB,
    ),
    Load(
        "large-publishers",
        "20 connections each publish 100 MiB at once",
        f"all get through, {UNDER_WATERMARK}",
        large_publishers,
        WATERMARK_MIB,
    ),
]

"""Loads that keep the broker's timers busy."""

import random
import time

from pika.spec import Exchange, Queue

from loading.client import Client, message
from loading.stage import MIB, Load, Stage, note, timed
from loading.victim import DELAY, TTL

DELAY_MS = 4000
JITTER_MS = 1000
BATCH = 1000
LATE_TARGET_MS = 100


def release_seconds(stage: Stage, client: Client, jitter_ms: int) -> float:
    """From the first message's due time to the last one's arrival, less the jitter, which no broker can save."""
    chance, batches = random.Random(1), stage.scaled(1_000_000 // BATCH)
    delays = (DELAY_MS + chance.randint(0, jitter_ms) for _ in range(BATCH))
    batch = b"".join(message("", 100, "later", True, **{"x-delay": delay}) for delay in delays)
    began, read = time.monotonic(), stage.read_bytes()
    for _ in range(batches):
        client.publish(batch, BATCH)
        client.await_confirms(but=50 * BATCH)
    stage.await_depth(client, "due", batches * BATCH, 45)
    seconds = time.monotonic() - began - DELAY_MS / 1000
    note("with jitter" if jitter_ms else "without jitter", seconds, "s to release")
    note("reading", (stage.read_bytes() - read) / MIB, "MiB")
    client.call(Queue.Purge(queue="due"), Queue.PurgeOk)
    return seconds - jitter_ms / 1000


def delayed(stage: Stage) -> None:
    client = stage.client()
    client.declare(
        Exchange.Declare(
            exchange="later", type="x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"}
        ),
        Queue.Declare(queue="due", durable=True),
        Queue.Bind(queue="due", exchange="later", routing_key=""),
    )
    with stage.victim(DELAY, LATE_TARGET_MS):
        # Arrivals are polled, so shorter times cannot be told apart.
        plain, jittered = (max(0.05, release_seconds(stage, client, jitter)) for jitter in (0, JITTER_MS))
    note("rate with jitter, less its own second,", plain / jittered, "times that without", least=0.5)
    stage.note_peak_memory()


def expiry_into_headers(stage: Stage) -> None:
    client, count = stage.client(), stage.scaled(50_000)
    client.declare(
        Exchange.Declare(exchange="sorter", type="headers", durable=True),
        Queue.Declare(queue="dead", durable=True),
        Queue.Declare(
            queue="brief", durable=True, arguments={"x-message-ttl": 1000, "x-dead-letter-exchange": "sorter"}
        ),
    )
    client.declare_all(
        Queue.Bind(queue="dead", exchange="sorter", routing_key="", arguments={"x-match": "all", "kind": kind})
        for kind in range(2000)
    )
    with stage.victim(TTL, LATE_TARGET_MS), timed("all arrived after"):
        client.publish(message("brief", 100, kind=1999) * count, count)
        stage.await_depth(client, "dead", count, 45)


LOADS = [
    Load(
        "delayed",
        "a million delayed messages, due in 4 s, without and with 1 s of jitter",
        f"at least half the rate without jitter; the victim's delay under {LATE_TARGET_MS} ms late",
        delayed,
    ),
    Load(
        "expiry",
        "50,000 messages expire into a headers exchange with 2,000 bindings",
        f"the victim's TTL under {LATE_TARGET_MS} ms late",
        expiry_into_headers,
    ),
]

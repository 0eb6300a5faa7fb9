"""Loads that fill the disk."""

import time
from functools import partial

from pika.spec import Basic, Exchange, Queue

from harness import web
from loading.client import Client, message
from loading.stage import MIB, Load, Stage, note, say, timed
from loading.victim import VICTIM
from scaling_rig import method

BODY_BYTES = 4096
BATCH = 64
# Long enough to fill the disk before the first message moves.
DUE_MS = 3000
MOVE_SECONDS = 2
TO_TARGET = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "target"}


def fill_to_alarm(stage: Stage, frames: bytes) -> int:
    """Returns how many messages were confirmed."""
    client, batch = stage.client(), frames * BATCH
    while not client.blocked:
        client.publish(batch, BATCH)
        client.wait(lambda: client.blocked or client.confirmed >= client.published - 4 * BATCH, "confirm or alarm")
    note("blocked after", client.confirmed * BODY_BYTES / MIB, f"MiB ({client.blocked})")
    client.close()
    return client.confirmed


def reject_all(client: Client, count: int) -> None:
    client.call(Basic.Qos(prefetch_count=1000), Basic.QosOk)
    client.declare(Basic.Consume(queue="source"))
    rejected = 0
    while rejected < count:
        client.wait(partial(lambda before: client.delivered > before, rejected), "delivery to reject")
        rejected = client.delivered
        client.send(method(Basic.Nack(rejected, multiple=True, requeue=False)))


def move_on_a_full_disk(way: str, stage: Stage) -> None:
    client = stage.client()
    lifetime = {"x-message-ttl": DUE_MS} if way == "expire" else {}
    client.declare(
        Queue.Declare(queue="target", durable=True),
        Queue.Declare(queue="spare", durable=True),
        Queue.Declare(queue="source", durable=True, arguments=TO_TARGET | lifetime),
        Exchange.Declare(
            exchange="later", type="x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"}
        ),
        Queue.Bind(queue="target", exchange="later", routing_key=""),
    )
    stage.wardmq.cli("grant", VICTIM, "consume", "queue", "spare")
    delayed = message("", BODY_BYTES, "later", True, **{"x-delay": DUE_MS})
    with stage.victim():
        count = fill_to_alarm(stage, delayed if way == "delay" else message("source", BODY_BYTES))
        if way == "reject":
            reject_all(stage.client(), count)
        time.sleep(MOVE_SECONDS + (0 if way == "reject" else DUE_MS / 1000))
    note("least free", stage.least_free / MIB, "MiB", least=1)
    say(f"readiness {web.get(stage.wardmq.http_url + '/health/ready')[0]}")
    with timed("purge, delete and revoke"):
        client.call(Queue.Purge(queue="spare"), Queue.PurgeOk)
        stage.wardmq.cli("revoke", VICTIM, "consume", "queue", "spare")
        client.call(Queue.Delete(queue="spare"), Queue.DeleteOk)
    with timed("all consumed in"):
        client.declare(Basic.Consume(queue="target", no_ack=True))
        client.wait(lambda: client.delivered >= count, "end of the backlog")
    with timed("publishing again after"):
        client.publish(message("target", 1))
        client.await_confirms()
    stage.note_peak_memory()
    with timed("stopped in"):
        assert stage.wardmq.stop() == 0, "SIGTERM did not end it cleanly"


def fanout(stage: Stage) -> None:
    client, names = stage.client(), [f"copy.{number}" for number in range(stage.scaled(1000))]
    client.declare(Exchange.Declare(exchange="all", type="fanout", durable=True))
    client.declare_all(Queue.Declare(queue=name, durable=True) for name in names)
    client.declare_all(Queue.Bind(queue=name, exchange="all", routing_key="") for name in names)
    # A stop writes out whatever is still in memory, so the disk is measured after one.
    used = stage.used_after_restart()
    with stage.victim():
        client, written = stage.client(), stage.written_bytes()
        client.publish(message("", MIB, "all"))
        client.await_confirms()
        time.sleep(3)
    note("written", (stage.written_bytes() - written) / MIB, "MiB", most=10)
    held = stage.used_after_restart()
    note("takes", (held - used) / MIB, "MiB of disk", most=10)
    client = stage.client()
    client.declare_all(Queue.Delete(queue=name) for name in names)
    client.call(Exchange.Delete(exchange="all"), Exchange.DeleteOk)
    stage.await_rest()
    left = sum(path.stat().st_size for path in stage.wardmq.data_dir.rglob("*.seg"))
    note("left of it without the queues", left / MIB, "MiB", most=0)


def backlog(stage: Stage) -> None:
    stage.client().declare(Queue.Declare(queue="backlog", durable=True))
    with stage.victim():
        fill_to_alarm(stage, message("backlog", BODY_BYTES))
        time.sleep(2)
    note("least free", stage.least_free / MIB, "MiB", least=1)


LOADS = [
    *(
        Load(
            f"full-disk-{way}",
            f"a backlog fills a 512 MiB disk to the alarm, and then {what}",
            "the disk never fills; consuming, purging, deleting, revoking and stopping work",
            partial(move_on_a_full_disk, way),
            has_small_disk=True,
        )
        for way, what in [
            ("expire", "expires into another queue"),
            ("reject", "is rejected into another queue"),
            ("delay", "comes due"),
        ]
    ),
    Load("fanout", "one 1 MiB message to 1,000 queues", "a few MiB, freed with the last queue", fanout),
    Load("backlog", "one backlog reaches the disk alarm", "the victim goes on", backlog, has_small_disk=True),
]

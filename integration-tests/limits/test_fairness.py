"""As disk or memory runs short, the owner who holds the most is held back and the others go on."""

import contextlib
import itertools
import resource
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from pika.spec import Connection, Queue
from quota_support import blocked, held, held_back, outcomes, publish_until_blocked, send, tenant
from storage_support import (
    PERSISTENT,
    PRIVATE_MOUNTS,
    TRANSIENT,
    Publisher,
    connect,
    fill,
    frames,
    require_private_mounts,
)

from harness import eventually


@pytest.fixture
def broker(make_wardmq):
    """Its message store is on 96 MiB of its own."""
    require_private_mounts()
    wardmq = make_wardmq('[storage]\nmin_free_disk = "16 MiB"')
    folder = wardmq.data_dir / "messages"
    folder.mkdir(parents=True)
    script = 'mount -t tmpfs -o size=96m tmpfs "$0" && exec "$@"'
    return wardmq.start("--dev", wrapper=[*PRIVATE_MOUNTS, "sh", "-c", script, str(folder)])


def hoard(broker, name):
    """Transient messages are written once, so no checkpoint gives room back."""
    tenant(broker, name)
    publisher = Publisher(broker, name, user=name, size=50_000, props=TRANSIENT)
    return publisher, publish_until_blocked(publisher, 3000)


def alarms(broker):
    return broker.json("status", check=False)["alarms"]


def test_the_largest_owner_is_held_back_then_the_next_and_a_small_one_goes_on(broker):
    tenant(broker, "small")
    first, reason = hoard(broker, "first")
    assert "low on disk" in reason and "user:first" in reason
    assert held_back(broker) == {"user:first": ["disk"]} and "user:first" in broker.log()
    assert "user:second" in hoard(broker, "second")[1]
    assert held(broker, "first") > held(broker, "second") > 1 << 20
    assert all(outcomes(broker, "small", "small", 50))
    assert (held_back(broker), alarms(broker)) == ({"user:first": ["disk"], "user:second": ["disk"]}, [])

    broker.cli("grant", "small", "publish", "queue", "first")
    visitor = connect(broker, "small")
    send(visitor, "first", 1)
    reason = blocked(visitor)
    assert "low on disk" in reason and "first" not in reason

    connect(broker).call(Queue.Purge(queue="first"))
    for wire in (first.wire, visitor):
        wire.expect(Connection.Unblocked, 0)
    eventually(lambda: held_back(broker), {})


@pytest.mark.parametrize("props", [PERSISTENT, TRANSIENT], ids=["persistent", "transient"])
@pytest.mark.parametrize("size", [2000, 1_000_000])
def test_a_publisher_that_never_waits_does_not_reach_the_alarm(broker, size, props):
    fast, _ = tenant(broker, "fast"), tenant(broker, "small")
    burst = b"".join(frames(range(1_000_000 // size), "fast", size, props=props))
    fast.sock.settimeout(1)
    with suppress(TimeoutError):
        for _ in range(200):
            fast.sock.sendall(burst)
    assert "user:fast" in blocked(fast)
    assert all(outcomes(broker, "small", "small", 50))
    assert "the disk is nearly full" not in broker.log()


def test_at_the_true_limit_everyone_is_held_and_nobody_small_is_named(broker):
    small = tenant(broker, "small")
    disk = Path(f"/proc/{broker.pid}/root{broker.data_dir}/messages")
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - (12 << 20)))
    assert publish_until_blocked(Publisher(broker, "small", user="small"), 100_000) == "low on disk"
    send(small, "small", 1)
    assert blocked(small) == "low on disk"
    assert (held_back(broker), alarms(broker)) == ({}, ["disk"])


def test_near_the_memory_watermark_only_the_largest_owner_is_held_back(make_wardmq):
    watermark = 256 << 20
    broker = make_wardmq(f"[memory]\nwatermark = {watermark}").start("--dev")
    large, small = tenant(broker, "large"), tenant(broker, "small")
    fill(broker, "large", 400, user="large", size=50_000)

    def resident():
        return int(Path(f"/proc/{broker.pid}/statm").read_text().split()[1]) * resource.getpagesize()

    # Near the watermark, each user may make only a few MiB of topology.
    crowd = [f"user{number}" for number in range(50)]
    for user in crowd:
        broker.add_user(user, "apps")
    turns, ballast = itertools.cycle([connect(broker, user) for user in crowd]), {"ballast": "x" * 100_000}

    def is_roomy():
        # Between its looks at its memory the broker goes by a high estimate, and may refuse a quick maker briefly.
        with contextlib.suppress(AssertionError):
            first = connect(broker)
            while resident() < watermark * 0.65:
                first.declare(arguments=ballast)
        return resident() < watermark * 0.65

    eventually(is_roomy, False)

    def is_singled_out():
        while resident() < watermark * 0.83:
            next(turns).declare(exclusive=True, arguments=ballast)
        return held_back(broker)

    eventually(is_singled_out, {"user:large": ["memory"]})
    send(large, "large", 1)
    assert "low on memory" in blocked(large)
    send(small, "small", 5)
    small.sync()
    assert small.inbox == []
    connect(broker).call(Queue.Delete(queue="large"))
    large.expect(Connection.Unblocked, 0)

"""Watermarks, a full disk, and what idle queues and acknowledged messages leave behind."""

import os
import resource
from contextlib import suppress
from pathlib import Path
from threading import Thread

import pytest
from pika.spec import Basic, Connection
from storage_support import (
    PRIVATE_MOUNTS,
    TRANSIENT,
    Publisher,
    connect,
    depth,
    drain,
    files,
    fill,
    fill_up,
    number_of,
    require_private_mounts,
)

from harness import PATIENCE, eventually


def publish_until_blocked(publisher, limit):
    while publisher.sent < limit:
        publisher.send(1)
        while publisher.confirmed < publisher.sent:
            command = publisher.wire.read_command(PATIENCE)
            if isinstance(command.method, Connection.Blocked):
                return command.method.reason
            publisher.note(command)
    raise AssertionError("the publisher was never blocked")


def await_unblocked(publisher):
    while not isinstance((command := publisher.wire.read_command(PATIENCE)).method, Connection.Unblocked):
        publisher.note(command)
    publisher.wait()


@pytest.mark.parametrize(
    ("config", "reason"),
    [('[storage]\nmin_free_disk = "1000000 GiB"', "disk"), ('[memory]\nwatermark = "1 MiB"', "memory")],
)
def test_a_watermark_holds_publishers_back_while_consumers_and_the_cli_go_on(make_wardmq, config, reason):
    wardmq = make_wardmq().start("--dev")
    fill(wardmq, "q", 50)
    wardmq.config_path.write_text(config)
    wardmq.restart()
    publisher = Publisher(wardmq, "q", 50)
    assert reason in publish_until_blocked(publisher, 52)
    publisher.send(5)
    wardmq.add_user("carol", "apps")
    connect(wardmq, "carol").declare("new", durable=True)
    drained = drain(wardmq, "q")
    assert drained == list(range(len(drained))) and 50 <= len(drained) <= 52
    assert depth(connect(wardmq), "q") == 0


@pytest.fixture
def small_disk(make_wardmq):
    """Starts a broker whose message store is on 32 MiB of its own, and returns it with that disk's path."""
    require_private_mounts()

    def start(min_free):
        wardmq = make_wardmq(f'[storage]\nmin_free_disk = "{min_free}"')
        folder = wardmq.data_dir / "messages"
        folder.mkdir(parents=True)
        script = 'mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@"'
        wardmq.start("--dev", wrapper=[*PRIVATE_MOUNTS, "sh", "-c", script, str(folder)])
        return wardmq, Path(f"/proc/{wardmq.pid}/root{folder}")

    return start


def test_a_full_disk_confirms_nothing_until_there_is_space_again(small_disk):
    wardmq, disk = small_disk("0 B")
    fill(wardmq, "q", 10)
    # Larger than the reserve, which is for acknowledgements.
    publisher = Publisher(wardmq, "q", 10, size=9 << 20)
    fill_up(disk / "filler")
    # Whether the broker notices before or after it has read the message, it confirms nothing.
    Thread(target=publisher.send, args=[1], daemon=True).start()
    eventually(lambda: "the disk is nearly full" in wardmq.log() or "the disk is full" in wardmq.log())
    wardmq.add_user("carol")
    with suppress(TimeoutError):
        while True:
            assert isinstance(publisher.wire.read_command(0.5).method, Connection.Blocked)

    (disk / "filler").unlink()
    while not isinstance(publisher.wire.read_command(PATIENCE).method, Basic.Ack):
        pass
    Publisher(wardmq, "q", 11).wire.sync()
    assert drain(wardmq, "q") == list(range(11))


@pytest.mark.parametrize("min_free", ["0 B", "8 MiB"])
def test_consumers_alone_make_room_on_a_disk_that_messages_have_filled(small_disk, min_free):
    wardmq, _ = small_disk(min_free)
    consumer = connect(wardmq)
    consumer.declare("q", durable=True)
    publisher = Publisher(wardmq, "q", size=50_000)
    assert "disk" in publish_until_blocked(publisher, 2000)
    consumer.call(Basic.Consume(queue="q"))
    for number in range(publisher.sent):
        delivery = consumer.expect(Basic.Deliver)
        assert number_of(delivery.body) == number
        consumer.send(Basic.Ack(delivery.method.delivery_tag))
    await_unblocked(publisher)


def used(wardmq):
    with suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in files(wardmq.data_dir / "messages") if path.name != "reserve")
    return float("inf")


def test_space_comes_back_around_one_unacked_message_and_an_idle_queue(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    fill(wardmq, "idle", 1)
    fill(wardmq, "busy", 1000, size=20_000)
    holder = connect(wardmq)
    holder.get("busy", no_ack=False)
    assert used(wardmq) > 20_000_000
    assert drain(wardmq, "busy") == list(range(1, 1000))
    eventually(lambda: used(wardmq) < 400_000)
    wardmq.restart(crash=True)
    assert (drain(wardmq, "busy"), drain(wardmq, "idle")) == ([0], [0])


def test_idle_queues_move_their_messages_to_disk_and_hold_no_file_open(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    for number in range(20):
        fill(wardmq, f"q{number}", 3, props=TRANSIENT)
    connect(wardmq).declare("empty", durable=True)
    eventually(lambda: [path.read_bytes().count(b"#000") for path in files(wardmq.data_dir, "*.seg")], [60])
    assert number_of(connect(wardmq).get("q7").body) == 0

    def open_in_store():
        with suppress(FileNotFoundError):
            targets = [os.readlink(link) for link in Path(f"/proc/{wardmq.pid}/fd").iterdir()]
            return sorted(Path(target).name for target in targets if "/messages/" in target)

    eventually(open_in_store, ["0000000001.wal", "changes-1"])


def test_a_segment_that_cannot_be_opened_is_tried_again_later_and_not_at_once(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    fill(wardmq, "q", 30)
    eventually(lambda: len(files(wardmq.data_dir, "*.seg")), 1)
    consumer = connect(wardmq)
    consumer.call(Basic.Qos(prefetch_count=10, global_qos=True))
    limits = resource.prlimit(wardmq.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(wardmq.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    consumer.call(Basic.Consume(queue="q"))
    resource.prlimit(wardmq.pid, resource.RLIMIT_NOFILE, limits)
    assert number_of(consumer.expect(Basic.Deliver).body) == 0
    assert 1 <= wardmq.log().count("cannot read stored messages") <= 3

"""The broker can always get out of a full disk, whether its own messages filled it or another program did."""

import itertools
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from pika.spec import Basic, Connection, Exchange, Queue, Tx
from storage_support import (
    PRIVATE_MOUNTS,
    TRANSIENT,
    Publisher,
    connect,
    depth,
    drain,
    fill,
    number_of,
    read_past_blocking,
    require_private_mounts,
    reserve_of,
)
from wire import properties

from harness import PATIENCE, eventually
from harness.web import get

SIZE = 20_000
TO_TARGET = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "target"}
DELAYING = {"x-delayed-type": "fanout"}


class SmallDisk:
    """A broker whose message store is on 64 MiB of its own. Another process holds the mount, so it outlives a stop."""

    def __init__(self, wardmq):
        self.wardmq, folder = wardmq, wardmq.data_dir / "messages"
        folder.mkdir(parents=True)
        script = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo && exec cat'
        command = [*PRIVATE_MOUNTS, "sh", "-c", script, str(folder)]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline()
        self.path = Path(f"/proc/{self.holder.pid}/root{folder}")

    def start(self):
        enter = ["nsenter", f"--target={self.holder.pid}", "--user", "--mount", "--preserve-credentials"]
        self.wardmq.start("--dev", wrapper=[*enter, f"--wdns={self.wardmq.folder}"])

    def restart(self):
        assert self.wardmq.stop() == 0, self.wardmq.log()
        self.start()

    def readiness(self):
        return get(f"{self.wardmq.http_url}/health/ready")[0]


@pytest.fixture
def disk(make_wardmq):
    require_private_mounts()
    disk = SmallDisk(make_wardmq('[storage]\nmin_free_disk = "20 MiB"'))
    with disk.holder:
        disk.start()
        yield disk


def fill_to_the_alarm(wardmq, key, **options):
    """Returns how many messages were confirmed."""
    publisher = Publisher(wardmq, key, size=SIZE, **options)
    while True:
        publisher.send(1)
        command = publisher.wire.read_command(PATIENCE)
        if isinstance(command.method, Connection.Blocked):
            publisher.wire.sock.close()
            return publisher.confirmed
        publisher.note(command)


def take(wire, count, answer):
    numbers = []
    for _ in range(count):
        delivery = wire.expect(Basic.Deliver)
        numbers.append(number_of(delivery.body))
        wire.send(answer(delivery.method.delivery_tag))
    return numbers


def reject(wardmq, count, in_transactions=False):
    wire = connect(wardmq)
    if in_transactions:
        wire.call(Tx.Select())
    for _ in range(count):
        wire.send(Basic.Reject(wire.get("source", no_ack=False).method.delivery_tag, requeue=False))
        if in_transactions:
            wire.call(Tx.Commit())
    wire.sync()


def set_limit(wardmq, definition):
    wardmq.cli("policy", "create", "limit", "^source$", definition, "--yes")


def let_a_backlog_die(wardmq, how):
    """Fills the disk with messages that then all want to go to `target`, and returns how many they are."""
    wire = connect(wardmq)
    wire.declare("target", durable=True)
    if how == "delayed":
        wire.call(Exchange.Declare(exchange="later", type="x-delayed-message", durable=True, arguments=DELAYING))
        wire.call(Queue.Bind(queue="target", exchange="later"))
        props = properties(delivery_mode=2, headers={"x-delay": 6000})
        return fill_to_the_alarm(wardmq, "", exchange="later", props=props)
    wire.declare("source", durable=True, arguments=TO_TARGET)
    count = fill_to_the_alarm(wardmq, "source")
    if how in ("rejected", "rejected in transactions"):
        reject(wardmq, count, in_transactions=how != "rejected")
    else:
        set_limit(wardmq, {"expired": "message-ttl=0", "over a limit": "max-length=0"}[how])
    return count


@pytest.mark.parametrize("how", ["expired", "rejected", "rejected in transactions", "over a limit", "delayed"])
def test_a_backlog_that_fills_the_disk_drains_through_its_target(disk, how):
    count = let_a_backlog_die(disk.wardmq, how)
    assert count * SIZE > 10 << 20
    consumer = connect(disk.wardmq)
    eventually(lambda: depth(consumer, "target") > 0)
    # Time for the broker to fill its disk, if it is going to.
    time.sleep(2)
    consumer.call(Basic.Qos(prefetch_count=20))
    consumer.call(Basic.Consume(queue="target"))
    received = take(consumer, count, Basic.Ack)
    # The publish that met the alarm was not confirmed, and may have got in or not.
    assert len(set(received)) == count and max(received) <= count
    assert "the disk is full" not in disk.wardmq.log()
    eventually(disk.readiness, 200)


@pytest.fixture
def full(disk):
    """Another program has filled the disk under an idle broker, whose queue `source` holds 600 messages."""
    wardmq, wire = disk.wardmq, connect(disk.wardmq)
    wardmq.add_user("bob")
    wire.declare("target", durable=True)
    wire.declare("source", durable=True, arguments=TO_TARGET)
    wardmq.cli("grant", "bob", "consume", "queue", "source")
    fill(wardmq, "other", 10)
    publisher = Publisher(wardmq, "source", size=SIZE).send(600)
    # Until a checkpoint a message takes room twice, so the publisher may be held back for a moment.
    while publisher.confirmed < publisher.sent:
        publisher.note(read_past_blocking(publisher.wire))
    eventually(disk.readiness, 200)
    use_up_the_room(disk)
    return disk


def use_up_the_room(disk):
    """The broker answers a full disk by giving up its reserve. All but 6 MiB of that is taken too."""
    eventually(lambda: sum(path.stat().st_size for path in disk.path.glob("wal/*")) < 1 << 20)
    names = (f"probe{number}" for number in itertools.count())

    def is_full():
        has_reserve = reserve_of(disk.path) > 2 << 20
        excess = shutil.disk_usage(disk.path).free - (6 << 20)
        with open(disk.path / "filler", "ab") as filler:
            filler.write(bytes(max(excess, 0)))
        refused = refusal(disk.wardmq, Exchange.Declare(exchange=next(names), durable=True))
        return refused == 506 and not has_reserve and shutil.disk_usage(disk.path).free < 7 << 20

    eventually(is_full)
    assert disk.readiness() == 503


def refusal(wardmq, method):
    wire = connect(wardmq)
    wire.send(method)
    with wire.sock:
        return getattr(wire.read_command().method, "reply_code", None)


def waiting(wardmq):
    return wardmq.json("queue", "show", "source")["dead_letters_waiting"]


def test_letters_wait_for_room_and_go_on_by_themselves(full):
    wardmq = full.wardmq
    reject(wardmq, 20)
    reject(wardmq, 20, in_transactions=True)
    assert (waiting(wardmq), depth(connect(wardmq), "target")) == (40, 0)
    assert number_of(connect(wardmq).get("source").body) == 40
    (full.path / "filler").unlink()
    eventually(lambda: depth(connect(wardmq), "target"), 40)
    assert drain(wardmq, "target") == list(range(40))
    eventually(full.readiness, 200)


def test_live_messages_pass_expired_ones_that_wait_and_other_timers_run(disk):
    wardmq, wire = disk.wardmq, connect(disk.wardmq)
    wire.declare("target", durable=True)
    wire.declare("source", durable=True, arguments=TO_TARGET)
    publisher = Publisher(wardmq, "source", props=properties(delivery_mode=2, expiration="0"))
    # Only the front of a queue expires, so the first message shields those behind it.
    Publisher(wardmq, "source", 9000).send(1).wait()
    publisher.send(3000).wait()
    Publisher(wardmq, "source", 9001, props=TRANSIENT).send(1).wait()
    use_up_the_room(disk)
    assert [number_of(wire.get("source").body) for _ in range(2)] == [9000, 9001]
    assert (waiting(wardmq), depth(wire, "target")) == (3000, 0)

    wire.declare("brief", arguments={"x-expires": 50})
    eventually(lambda: "brief" not in wardmq.cli("queue", "list").stdout)
    (disk.path / "filler").unlink()
    eventually(lambda: depth(wire, "target"), 3000)
    assert drain(wardmq, "target") == list(range(3000))


@pytest.mark.parametrize("remove", [Queue.Purge, Queue.Delete])
def test_purge_and_delete_free_the_space_of_waiting_letters(full, remove):
    reject(full.wardmq, 600)
    assert waiting(full.wardmq) == 600
    wire = connect(full.wardmq)
    wire.call(remove(queue="source"))
    eventually(lambda: sum(path.stat().st_size for path in full.path.rglob("*.seg")) < 1 << 20)
    full.restart()
    assert depth(connect(full.wardmq), "target") == 0
    assert connect(full.wardmq).declare("source", durable=True, arguments=TO_TARGET).message_count == 0


def test_consuming_revoking_and_restarting_work_on_a_full_disk(full):
    wardmq = full.wardmq
    set_limit(wardmq, "message-ttl=0")
    eventually(lambda: waiting(wardmq) > 0)
    wardmq.cli("revoke", "bob", "consume", "queue", "source")
    full.restart()
    assert full.readiness() == 503
    assert wardmq.cli("can", "bob", "consume", "queue", "source", check=False).returncode == 1
    assert drain(wardmq, "other") == list(range(10))
    (full.path / "filler").unlink()
    eventually(lambda: depth(connect(wardmq), "target"), 600)
    assert drain(wardmq, "target") == list(range(600))


def test_nothing_durable_is_added_to_a_full_disk(full):
    for method in [
        Queue.Declare(queue="new", durable=True),
        Exchange.Declare(exchange="new", durable=True),
        Queue.Bind(queue="other", exchange="amq.fanout"),
    ]:
        assert refusal(full.wardmq, method) == 506
    wire = connect(full.wardmq)
    assert wire.declare("other", durable=True).message_count == 10
    wire.declare("transient", exclusive=True)
    wire.call(Queue.Bind(queue="transient", exchange="amq.fanout"))

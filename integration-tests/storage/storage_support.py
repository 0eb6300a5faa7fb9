"""Numbered messages in bulk, over a bare socket: pika alone is too slow to fill files."""

import json
import subprocess
import urllib.request
from contextlib import suppress

import pika
import pytest
from pika.spec import Basic, Confirm, Connection, Queue
from wire import Wire, properties, publish_frames

from harness import PATIENCE, eventually
from harness.web import basic

PERSISTENT, TRANSIENT = properties(delivery_mode=2), properties(delivery_mode=1)
CAPABILITIES = {"authentication_failure_close": True, "connection.blocked": True}
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def body(number, size=16):
    return (b"#%011d" % number).ljust(size, b".")


def number_of(content):
    return int(content[1:12])


def connect(wardmq, user="guest", heartbeat=0):
    wire = Wire(pika.URLParameters(wardmq.url(user)))
    wire.authenticate(capabilities=CAPABILITIES)
    wire.tune(heartbeat=heartbeat)
    wire.open()
    return wire


def frames(numbers, key, size=16, exchange="", props=PERSISTENT):
    for number in numbers:
        yield from publish_frames(key, body(number, size), props, exchange=exchange, chunk=100_000)


def read_past_blocking(wire, patience=PATIENCE):
    """The next command that is no news of being blocked."""
    while isinstance((command := wire.read_command(patience)).method, Connection.Blocked | Connection.Unblocked):
        pass
    return command


class Publisher:
    """Publishes numbers from `first` on. All below `confirmed` are confirmed."""

    def __init__(self, wardmq, key, first=0, user="guest", **options):
        self.wire, self.key, self.options = connect(wardmq, user), key, options
        self.wire.call(Confirm.Select())
        self.first = self.sent = self.confirmed = first

    def send(self, count):
        self.wire.write(*frames(range(self.sent, self.sent + count), self.key, **self.options))
        self.sent += count
        return self

    def note(self, command):
        assert isinstance(command.method, Basic.Ack), command
        self.confirmed = self.first + command.method.delivery_tag

    def wait(self, window=0):
        while self.confirmed < self.sent - window:
            self.note(self.wire.read_command(PATIENCE))
        return self


def fill(wardmq, queue, count, user="guest", **options):
    publisher = Publisher(wardmq, queue, user=user, **options)
    publisher.wire.declare(queue, durable=True)
    while publisher.sent < count:
        publisher.send(min(100, count - publisher.sent)).wait(100)
    publisher.wait().wire.sock.close()


def depth(wire, queue):
    return wire.declare(queue, passive=True).message_count


def deliveries(wardmq, queue, user="guest"):
    """Removes all that is ready, and returns it."""
    wire = connect(wardmq, user)
    count = depth(wire, queue)
    wire.call(Basic.Consume(queue=queue, no_ack=True))
    received = [wire.expect(Basic.Deliver) for _ in range(count)]
    assert wire.call(Queue.Declare(queue=queue, passive=True)).message_count == 0
    wire.sock.close()
    return received


def drain(wardmq, queue, user="guest"):
    return [number_of(delivery.body) for delivery in deliveries(wardmq, queue, user)]


def post(wardmq, route, content, user="guest"):
    headers = basic(user, wardmq.password(user)) | {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{wardmq.http_url}/api/ward/{route}", json.dumps(content).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as response:
        return json.load(response)


def files(folder, pattern="*"):
    return sorted(path for path in folder.rglob(pattern) if path.is_file())


def await_checkpoint(folder):
    """After it the messages are in segments, and the WAL is new and has no room written ahead."""

    def wal_bytes():
        with suppress(FileNotFoundError):
            return sum(path.stat().st_size for path in folder.rglob("*.wal"))

    eventually(lambda: (wal_bytes() or 4096) < 4096)


def contents(folder):
    return {path: path.read_bytes() for path in files(folder)}


def require_private_mounts():
    if subprocess.run([*PRIVATE_MOUNTS, "mount", "-t", "tmpfs", "tmpfs", "/mnt"], capture_output=True).returncode:
        pytest.skip("this system allows no private mounts")


def fill_up(path):
    with open(path, "ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
        for _ in range(1000):
            file.write(bytes(1 << 16))


def is_checkpointed(wardmq):
    """Whether the first WAL file has gone, so that all it held is in segments."""
    return not (wardmq.data_dir / "messages/wal/0000000001.wal").exists()


def spoil(folder, pattern, number):
    """Flips a bit of a message, and returns the file."""
    [path] = [path for path in files(folder, pattern) if body(number, 0) in path.read_bytes()]
    data = bytearray(path.read_bytes())
    data[data.index(body(number, 0))] ^= 1
    path.write_bytes(data)
    return path


def reserve_of(store):
    """The size of the message store's reserve, which it gives up on a full disk."""
    try:
        return (store / "reserve").stat().st_size
    except FileNotFoundError:
        return 0

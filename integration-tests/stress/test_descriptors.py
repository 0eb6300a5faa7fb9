"""Very many connections, and more than there are descriptors for."""

import re
import resource
import time
from pathlib import Path

import pytest
from pika.spec import Confirm
from storage_support import PERSISTENT, body, files, number_of
from stress_support import HEAVY

from harness import eventually
from harness.usage import cpu_seconds, descriptors, resident_bytes

WAVE = 250
# The monitor of a proxy, and the stores, open one now and then.
PASSING = 3
STORED = 15


def max_connections(front):
    return int(re.search(r"max_connections=(\d+)", front.server.log())[1])


def await_descriptors(front, count):
    eventually(lambda: descriptors(front.server.pid) <= count + PASSING)


def test_thousands_connect_with_the_usual_soft_limit_and_leave_nothing_behind(make_front):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 16_384:
        pytest.skip("the hard limit on open files is below 16,384")
    front = make_front()
    count = 10_000
    if make_front.is_proxy:
        count = min(count, max_connections(front) // WAVE * WAVE) if HEAVY else 750
    pid, clients = front.server.pid, []
    before, memory = descriptors(pid), resident_bytes(pid)
    while len(clients) < count:
        wave = [front.knock() for _ in range(WAVE)]
        assert [client.refusal() for client in wave] == [None] * WAVE
        clients += wave
    print(f"{count} connections, {(resident_bytes(pid) - memory) // count} bytes each")
    assert descriptors(pid) >= count
    for client in clients[:: count // 50]:
        client.round_trip()
    for client in clients:
        client.reset()
    await_descriptors(front, before)
    eventually(lambda: front.broker.json("connection", "list"), [])


def store(client):
    """Enough that the messages go to a segment file, which has to be opened for writing and for reading."""
    client.declare("public.kept", durable=True)
    client.call(Confirm.Select())
    for number in range(STORED):
        client.publish("public.kept", body(number, 100_000), PERSISTENT, chunk=100_000)


def read_back(client, broker):
    assert all(client.confirms(STORED))
    eventually(lambda: bool(files(broker.data_dir, "*.seg")))
    assert [number_of(client.get("public.kept").body) for _ in range(STORED)] == list(range(STORED))


def test_sockets_never_take_the_last_descriptors(make_front):
    front = make_front(open_files="256:256")
    server, broker = front.server, front.broker
    before, regular = descriptors(server.pid), front.connect()
    admitted = []
    while (close := (client := front.knock()).refusal()) is None:
        admitted.append(client)
    assert (close.reply_code, len(admitted) + 1) == (530, max_connections(front))
    assert "open files" in close.reply_text and "refusing connections: the limit on open files" in server.log()

    idle = [front.dial(port) for port in (server.amqp_port, server.http_port) for _ in range(300)]
    store(regular)
    read_back(regular, broker)
    broker.cli("user", "add", "carol", "--no-password")
    broker.cli("grant", "carol", "consume", "queue", "public.kept")
    assert "carol" in broker.cli("audit", "tail").stdout
    assert "Too many open files" not in server.log()

    for sock in idle + [client.sock for client in admitted]:
        sock.close()
    await_descriptors(front, before + 2)
    front.assert_serves()


def test_accept_waits_calmly_while_the_system_gives_no_descriptors(make_front):
    front = make_front()
    pid, regular = front.server.pid, front.connect()
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    waiting = [front.knock() for _ in range(20)]
    eventually(lambda: "cannot accept connections" in front.server.log())
    used = cpu_seconds(pid)
    time.sleep(0.5)
    assert cpu_seconds(pid) - used < 0.15, "accept spins"
    regular.round_trip()
    store(regular)
    eventually(lambda: "cannot write its files" in front.broker.log() or make_front.is_proxy)

    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert [client.refusal() for client in waiting] == [None] * 20
    read_back(regular, front.broker)
    front.broker.cli("user", "add", "carol", "--no-password")
    front.broker.cli("audit", "verify")


def test_too_low_a_limit_is_refused_at_start(make_wardmq):
    with pytest.raises(AssertionError, match="the limit on open files is 100; raise it to at least 256"):
        make_wardmq().start(wrapper=["prlimit", "--nofile=100:100"])


def test_the_kernel_is_told_to_look_after_silent_sockets(make_front):
    front = make_front()
    front.connect()
    ports = {f"{port:04X}" for port in (front.server.amqp_port, front.broker.amqp_port)}
    established, keepalive_timer = "01", "02"

    def timers_of_accepted_sockets():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        return {row[5][:2] for row in rows if row[1][-4:] in ports and row[3] == established}

    eventually(timers_of_accepted_sockets, {keepalive_timer})

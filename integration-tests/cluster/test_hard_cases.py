"""Strangers, clients that stall, and members that are needed just when they can do the least."""

import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from history import PERSISTENT
from pika.spec import Basic
from storage_support import Publisher, connect

from harness import eventually
from harness.usage import allow_all_descriptors
from harness.web import basic, get

STRANGER = ("127.0.0.2", 0)


@pytest.fixture
def sockets():
    with ExitStack() as stack:
        yield lambda port, **options: stack.enter_context(socket.create_connection(("127.0.0.1", port), **options))


def test_a_follower_that_needs_a_copy_gets_it_although_nothing_can_be_committed_without_it(cluster, tmp_path):
    leader = cluster.leader()
    behind, other = cluster.others(leader)
    channel = leader.channel("app")
    channel.queue_declare("orders", durable=True)
    behind.stop()
    shutil.copytree(behind.data_dir, tmp_path / "old")
    cluster.start()
    Publisher(leader, "orders", user="app", size=100_000).send(400).wait()
    eventually(lambda: not (leader.data_dir / "cluster/0000000001.log").exists())
    behind.wipe()
    (tmp_path / "old").rename(behind.data_dir)
    other.kill()
    waiting = Publisher(leader, "orders", user="app").send(1)
    behind.start()
    eventually(lambda: "the copy is complete" in behind.log().rpartition("listening for the cluster")[2])
    cluster.leader().channel("app").basic_publish("", "orders", b"again", PERSISTENT)
    assert waiting.confirmed == 0 and "has lost entries that it had synced" in leader.log()


def test_idle_strangers_on_the_cluster_port_do_not_hold_up_an_election(cluster, sockets):
    leader = cluster.leader()
    allow_all_descriptors()
    for node in cluster.others(leader) * 2500:
        sockets(node.cluster_port, source_address=STRANGER)
    leader.kill()
    cluster.leader().channel("app")


def test_a_removed_leader_that_only_the_roster_knew_still_lends_its_vote(cluster):
    n4 = cluster.newcomer("n4").start()
    cluster["n1"].cli("cluster", "add", "n4", f"127.0.0.1:{n4.cluster_port}")
    cluster.settle()["n1"].transfer("n4")
    cluster["n3"].kill()
    cluster["n1"].cli("cluster", "remove", "n4")
    assert n4.exit_status() == 1
    cluster.leader().add_user("later")


def unfinished(method, path, headers):
    headers = {"Host": "x", "Content-Type": "application/json", "Content-Length": 99} | headers
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n{{".encode()


def test_an_unfinished_request_keeps_no_node_from_leading_again(cluster, sockets):
    first = cluster.leader()
    sockets(first.http_port).sendall(unfinished("POST", "/api/ward/tokens", basic("app", first.password("app"))))
    first.channel("app")
    first.transfer()
    first.transfer(first.name)
    assert cluster.leader() is first


def test_unfinished_requests_of_strangers_leave_room_for_a_probe(cluster, sockets):
    follower = cluster.others(cluster.leader())[0]
    for _ in range(512):
        sockets(follower.http_port, source_address=STRANGER).sendall(unfinished("POST", "/api/ward/session", {}))
    assert get(follower.http_url + "/health/live")[0] == 200


def test_a_relay_ends_with_its_connection_although_the_client_does_not_read(cluster):
    leader = cluster.leader()
    follower = cluster.others(leader)[0]

    def is_connected(wire):
        port = f":{wire.sock.getsockname()[1]:04X} 01 "
        return any(
            port in line
            for line in Path("/proc/net/tcp").read_text().splitlines()
            if f":{follower.amqp_port:04X} " in line
        )

    stalled = connect(follower, "app")
    stalled.declare("flood", durable=True)
    stalled.call(Basic.Consume(queue="flood", no_ack=True))
    Publisher(leader, "flood", user="app", size=100_000).send(300).wait()
    assert is_connected(stalled)
    leader.cli("user", "disable", "app")
    eventually(lambda: is_connected(stalled), False)

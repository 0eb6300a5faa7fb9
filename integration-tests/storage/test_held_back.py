"""Publishers that the memory watermark holds back, and what they hold meanwhile."""

import socket
import struct

import pytest
from pika.spec import Connection
from storage_support import connect
from wire import publish_frames

from harness import PATIENCE, against_the_clock, eventually

MEBIBYTE = 1 << 20


@pytest.fixture(scope="module")
def short_of_memory(make_shared_wardmq):
    wardmq = make_shared_wardmq('[memory]\nwatermark = "1 MiB"').start("--dev")
    eventually(lambda: "over the memory watermark" in wardmq.log())
    return wardmq


def test_a_large_message_is_held_back_before_it_is_whole(short_of_memory):
    wire = connect(short_of_memory)
    wire.write(*publish_frames("q", bytes(2 * MEBIBYTE), chunk=65_536)[:19])
    assert "memory" in wire.expect(Connection.Blocked, 0).method.reason


def test_a_publisher_that_vanishes_while_held_back_gives_up_its_queue(short_of_memory):
    wire = connect(short_of_memory)
    wire.declare("mine", exclusive=True)
    wire.publish("mine")
    wire.expect(Connection.Blocked, 0)
    wire.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wire.sock.close()
    eventually(lambda: "mine" not in short_of_memory.cli("queue", "list").stdout)


@against_the_clock
def test_a_half_sent_message_cannot_keep_the_alarm_on(make_wardmq, slack):
    wardmq = make_wardmq('[memory]\nwatermark = "110 MiB"').start("--dev")
    hoarder = connect(wardmq)
    hoarder.sock.settimeout(3 * slack)
    for part in publish_frames("q", bytes(128 * MEBIBYTE), chunk=131_064)[:-1]:
        try:
            hoarder.sock.sendall(part)
        except TimeoutError:
            break
    while isinstance((answer := hoarder.read_command(2 * PATIENCE)).method, Connection.Blocked):
        pass
    assert answer.method.reply_code == 506
    eventually(lambda: "under the memory watermark again" in wardmq.log())

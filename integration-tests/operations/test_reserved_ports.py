"""The harness's ports: no two users of one machine can get the same."""

import socket

import pytest

from harness import free_port
from harness.ports import reserve_port


def test_no_port_is_given_twice():
    held = [reserve_port() for _ in range(500)]
    ports = {each.getsockname()[1] for each in held}
    for each in held:
        each.close()
    assert len(ports) == 500


def test_a_port_stays_taken_before_a_start_and_after_a_stop(wardmq):
    assert wardmq.stop() == 0
    for port in (free_port(), wardmq.amqp_port, wardmq.http_port):
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(("127.0.0.1", port))
    wardmq.start()

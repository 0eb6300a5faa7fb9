"""Clients that misbehave, and the places that they connect to."""

import os
import socket
import struct
from contextlib import suppress

import pika
from pika.spec import Channel, Connection
from wire import Wire

from harness import PATIENCE
from harness.raw import handshake

HEAVY = bool(os.environ.get("STRESS_HEAVY"))


class Front:
    """What clients connect to: `broker` itself, or a proxy before it. They may use the queues `public.*`."""

    def __init__(self, server, broker, secret, sockets):
        self.server, self.broker, self.secret, self.sockets = server, broker, secret, sockets

    def dial(self, port=None):
        """A socket that has sent nothing."""
        return self.sockets.enter_context(
            socket.create_connection(("127.0.0.1", port or self.server.amqp_port), PATIENCE)
        )

    def knock(self, heartbeat=0):
        """A client that has sent its whole handshake and read nothing."""
        client = Patient(pika.ConnectionParameters("127.0.0.1", self.server.amqp_port))
        self.sockets.enter_context(client.sock)
        client.write(*handshake("", self.secret, heartbeat))
        return client

    def connect(self, heartbeat=0):
        client = self.knock(heartbeat)
        assert client.refusal() is None
        return client

    def assert_serves(self):
        client = self.connect()
        client.round_trip()
        client.sock.close()


class Patient(Wire):
    def read_command(self, timeout=PATIENCE):
        return super().read_command(timeout)

    def refusal(self):
        """Reads the answers to the handshake, and returns the close if there is one."""
        while not isinstance(method := self.read_command().method, (Channel.OpenOk, Connection.Close)):
            pass
        return method if isinstance(method, Connection.Close) else None

    def round_trip(self):
        queue = f"public.{self.sock.getsockname()[1]}"
        self.declare(queue, exclusive=True)
        self.publish(queue, b"hello")
        assert self.get(queue).body == b"hello"

    def reset(self):
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.sock.close()


def await_hang_up(sock, seconds=PATIENCE):
    sock.settimeout(seconds)
    with suppress(ConnectionError):
        while sock.recv(1 << 16):
            pass

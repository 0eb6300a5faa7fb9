"""What scaling.py measures with: the broker's own clocks, and clients that cost next to nothing."""

import socket
import struct
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pika.spec import Basic, Channel, Connection, Queue

from harness import Wardmq, web
from harness.usage import peak_resident_bytes, resident_bytes

METHOD, HEADER, BODY = 1, 2, 3
FRAME_MAX = 128 << 10
TIMEOUT_SECONDS = 120
# Declaring it changes nothing, and the answer repeats the name.
ECHO = "amq.rabbitmq.reply-to"
REFUSALS = (b"PRECONDITION_FAILED", b"NOT_FOUND", b"NOT_ALLOWED", b"RESOURCE_ERROR")


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method(what: Any, channel: int = 1) -> bytes:
    return frame(METHOD, channel, struct.pack(">I", what.INDEX) + b"".join(what.encode()))


def publish(key: str, body: bytes, exchange: str = "", properties: bytes = b"\0\0", channel: int = 1) -> list[bytes]:
    room = FRAME_MAX - 8
    return [
        method(Basic.Publish(exchange=exchange, routing_key=key), channel),
        frame(HEADER, channel, struct.pack(">HHQ", 60, 0, len(body)) + properties),
        *(frame(BODY, channel, body[start : start + room]) for start in range(0, len(body), room)),
    ]


@dataclass
class Cost:
    cpu_ms: float
    memory_mb: float


@dataclass
class Rig:
    """One fresh broker, with one connection on which channel 1 is open."""

    wardmq: Wardmq
    costs: dict[str, Cost] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.socket = socket.create_connection(("127.0.0.1", self.wardmq.amqp_port), TIMEOUT_SECONDS)
        login = [
            Connection.StartOk({}, "PLAIN", b"\0guest\0guest"),
            Connection.TuneOk(2047, FRAME_MAX, 0),
            Connection.Open("/"),
        ]
        self.send([b"AMQP\0\0\x09\x01", *(method(step, 0) for step in login), method(Channel.Open())])

    def send(self, frames: Iterable[bytes], until: bytes = b"", times: int = 0) -> None:
        """Returns once the broker has handled all frames, and has sent `until` that many times."""
        data = b"".join([*frames, method(Queue.Declare(queue=ECHO, passive=True))])
        writer = threading.Thread(target=self.socket.sendall, args=(data,), daemon=True)
        writer.start()
        tail, echoed = b"", False
        while not echoed or times > 0:
            received = self.socket.recv(1 << 20)
            text = tail + received
            assert received and not any(word in text for word in REFUSALS), f"refused: {text[-300:]!r}"
            echoed |= ECHO.encode() in text
            times -= text.count(until) - tail.count(until)
            tail = text[-32:]
        writer.join()

    def call(self, methods: Iterable[Any]) -> None:
        self.send(map(method, methods))

    def http(self, verb: str, path: str, body: object = None) -> bytes:
        url = f"{self.wardmq.http_url}/api/{path}"
        return web.send(verb, url, body, web.basic("guest", "guest"), TIMEOUT_SECONDS).checked().content

    def _cpu_ms(self) -> float:
        """The sum in /proc/PID/stat, but from the process's CPU clock, which does not round to 10 ms."""
        return time.clock_gettime(~self.wardmq.pid << 3 | 2) * 1000

    @contextmanager
    def measure(self, job: str) -> Iterator[None]:
        """Notes the CPU time, and how far resident memory rose at its peak."""
        Path(f"/proc/{self.wardmq.pid}/clear_refs").write_text("5")
        memory, cpu = resident_bytes(self.wardmq.pid), self._cpu_ms()
        yield
        self.costs[job] = Cost(self._cpu_ms() - cpu, max(0, peak_resident_bytes(self.wardmq.pid) - memory) / 2**20)

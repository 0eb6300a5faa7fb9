"""An AMQP client that sends prebuilt frames, and only counts what comes back."""

import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from pika import spec
from pika.spec import Basic, BasicProperties, Channel, Confirm, Connection, Queue

from harness import Wardmq
from scaling_rig import ECHO, FRAME_MAX, METHOD, method, publish

PATIENCE_SECONDS = 20
CAPABILITIES = {"capabilities": {"connection.blocked": True, "authentication_failure_close": True}}


class Stuck(Exception):
    """The broker did not do something in time."""


class Closed(Exception):
    """The broker closed the channel or the connection."""


def login(user: str, namespace: str = "/", password: str | None = None) -> bytes:
    """All from the protocol header to `channel.open`."""
    steps = [
        Connection.StartOk(CAPABILITIES, "PLAIN", f"\0{user}\0{password or Wardmq.password(user)}"),
        Connection.TuneOk(2047, FRAME_MAX, 0),
        Connection.Open(namespace),
    ]
    return b"".join([b"AMQP\0\0\x09\x01", *(method(step, 0) for step in steps), method(Channel.Open())])


def message(key: str, size: int, exchange: str = "", persistent: bool = True, **headers: object) -> bytes:
    properties = BasicProperties(delivery_mode=2 if persistent else 1, headers=headers or None)
    return b"".join(publish(key, b"m" * size, exchange, b"".join(properties.encode())))


class Client:
    """One connection, with channel 1 in confirm mode."""

    def __init__(self, port: int, user: str, namespace: str = "/") -> None:
        self.published = self.confirmed = self.delivered = 0
        self.blocked: str | None = None
        self._closed: str | None = None
        self._answers: deque[Any] = deque()
        self._news = threading.Condition()
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Unlike settimeout, this leaves the reader to wait as long as it takes.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", PATIENCE_SECONDS, 0))
        threading.Thread(target=self._read, daemon=True).start()
        self.send(login(user, namespace))
        self.call(Confirm.Select(), Confirm.SelectOk)

    def _read(self) -> None:
        with suppress(OSError, struct.error), self._socket.makefile("rb", 1 << 18) as stream:
            while True:
                kind, _, size = struct.unpack(">BHI", stream.read(7))
                payload = stream.read(size + 1)
                if kind == METHOD:
                    with self._news:
                        self._take(payload)
                        self._news.notify_all()
        with self._news:
            self._closed = self._closed or "the connection ended"
            self._news.notify_all()

    def _take(self, payload: bytes) -> None:
        (index,) = struct.unpack_from(">I", payload)
        if index == Basic.Deliver.INDEX:
            self.delivered += 1
            return
        got = spec.methods[index]()
        got.decode(payload, 4)
        if isinstance(got, Basic.Ack):
            self.confirmed = max(self.confirmed, got.delivery_tag)
        elif isinstance(got, Basic.Nack):
            self._closed = "a publish was nacked"
        elif isinstance(got, Connection.Blocked | Connection.Unblocked):
            self.blocked = getattr(got, "reason", None)
        elif isinstance(got, Connection.Close | Channel.Close):
            self._closed = f"{got.reply_code} {got.reply_text}"
        else:
            self._answers.append(got)

    def holds(self, condition: Callable[[], object], seconds: float) -> bool:
        """Whether the condition comes true in time."""
        with self._news:
            self._news.wait_for(lambda: condition() or self._closed, seconds)
            if not condition() and self._closed:
                raise Closed(self._closed)
            return bool(condition())

    def wait(self, condition: Callable[[], object], what: str, seconds: float = PATIENCE_SECONDS) -> None:
        if not self.holds(condition, seconds):
            raise Stuck(f"no {what} in {seconds:g} s" + (f", blocked: {self.blocked}" if self.blocked else ""))

    def send(self, frames: bytes) -> None:
        try:
            self._socket.sendall(frames)
        except BlockingIOError:
            raise Stuck(f"not read from for {PATIENCE_SECONDS} s") from None
        except OSError as error:
            raise Closed(self._closed or error) from None

    def call(self, request: Any, answer: type) -> Any:
        self.send(method(request))
        while True:
            self.wait(lambda: self._answers, f"answer to {request.NAME}")
            if isinstance(got := self._answers.popleft(), answer):
                return got

    def declare(self, *requests: Any) -> None:
        self.declare_all(requests)

    def declare_all(self, requests: Iterable[Any]) -> None:
        """Returns once the broker has handled them all."""
        remaining = iter(requests)
        while batch := list(islice(remaining, 1000)):
            for request in batch:
                request.nowait = True
            self.send(b"".join(map(method, batch)))
        self.call(Queue.Declare(queue=ECHO, passive=True), Queue.DeclareOk)

    def depth(self, queue: str) -> int:
        return int(self.call(Queue.Declare(queue=queue, passive=True), Queue.DeclareOk).message_count)

    def publish(self, frames: bytes, count: int = 1) -> None:
        """`count` is how many messages the frames hold."""
        self.published += count
        self.send(frames)

    def await_confirms(self, but: int = 0, seconds: float = PATIENCE_SECONDS) -> None:
        self.wait(lambda: self.confirmed >= self.published - but, "confirm", seconds)

    def close(self) -> None:
        """Without a goodbye, which a blocked connection would not get to say."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

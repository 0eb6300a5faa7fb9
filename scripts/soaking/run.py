"""What the threads of one run share."""

import random
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError

from harness import Wardmq

WORKER = "worker"
CLIENT_ERRORS = (AMQPError, AMQPConnectorException, OSError)


class Run:
    def __init__(self, broker: Wardmq, seed: int) -> None:
        self.broker, self.seed = broker, seed
        self.winding_down, self.over = threading.Event(), threading.Event()
        self.counts: Counter[str] = Counter()
        self.breaches: dict[str, list[str]] = {}
        self.threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        # Odd from just before a kill until the broker listens again.
        self._outages = 0

    def count(self, what: str, number: int = 1) -> None:
        with self._lock:
            self.counts[what] += number

    def breach(self, kind: str, detail: str) -> None:
        with self._lock:
            self.breaches.setdefault(kind, []).append(detail)

    def chance_for(self, name: str) -> random.Random:
        return random.Random(f"{self.seed}/{name}")

    def crash(self) -> None:
        self._outages += 1
        self.broker.restart(crash=True)
        self._outages += 1
        self.count("kills")

    def outage_test(self) -> Callable[[], bool]:
        """Returns a test of whether the broker has been down at any time since this call."""
        before = self._outages
        return lambda: before % 2 == 1 or self._outages != before

    def repeat(self, name: str, session: Callable[[random.Random], None], until: threading.Event) -> threading.Thread:
        """Runs `session` again and again on a thread. Only a kill excuses an error."""

        def loop() -> None:
            chance = self.chance_for(name)
            while not until.is_set():
                was_down = self.outage_test()
                try:
                    session(chance)
                except CLIENT_ERRORS as error:
                    if not was_down():
                        self.breach("disturbed", f"{name}: {error!r}")
                    time.sleep(0.1)
                except Exception:
                    return self.breach("script failed", f"{name}: {traceback.format_exc()}")

        thread = threading.Thread(target=loop, name=name, daemon=True)
        self.threads.append(thread)
        thread.start()
        return thread

    @contextmanager
    def channel(self, user: str = WORKER, password: str | None = None) -> Iterator[BlockingChannel]:
        parameters = pika.URLParameters(self.broker.url(user, password))
        try:
            connection = pika.BlockingConnection(parameters)
        except ValueError as error:
            # This is how pika reports a socket that is reset just after it has connected.
            raise ConnectionResetError(error) from error
        try:
            yield connection.channel()
        finally:
            with suppress(*CLIENT_ERRORS):
                connection.close()

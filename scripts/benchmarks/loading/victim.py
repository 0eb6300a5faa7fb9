"""A second tenant, in a process of its own so that the load's generator cannot delay it."""

import itertools
import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import NamedTuple

from pika.spec import Basic, Exchange, Queue

from loading.client import PATIENCE_SECONDS, Client, Closed, Stuck, message

VICTIM = "victim"
TIMER_MS = 50
PAUSE_SECONDS = 0.01


class Probe(NamedTuple):
    name: str
    frames: bytes
    timer_ms: int = 0


PUBLISHES = (Probe("transient", message("inbox", 1, persistent=False)), Probe("persistent", message("inbox", 1)))
DELAY = (Probe("delay", message("inbox", 1, "later", False, **{"x-delay": TIMER_MS}), TIMER_MS),)
TTL = (Probe("TTL", message("brief", 1, persistent=False), TIMER_MS),)


def _probe(port: int, probes: tuple[Probe, ...], parent: Connection) -> None:
    """Sends one message at a time, and waits for its confirm and its delivery, until the parent speaks."""
    client = Client(port, VICTIM, VICTIM)
    expiring = {"x-message-ttl": TIMER_MS, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "inbox"}
    client.declare(
        Queue.Declare(queue="inbox", durable=True),
        Queue.Declare(queue="brief", durable=True, arguments=expiring),
        Exchange.Declare(exchange="later", type="x-delayed-message", arguments={"x-delayed-type": "fanout"}),
        Queue.Bind(queue="inbox", exchange="later", routing_key=""),
        Queue.Purge(queue="inbox"),
        Basic.Consume(queue="inbox", no_ack=True),
    )
    parent.send("ready")
    worst = (0.0, "")
    for probe in itertools.cycle(probes):
        began, how = time.monotonic(), probe.name
        try:
            client.publish(probe.frames)
            while not client.holds(lambda: min(client.confirmed, client.delivered) >= client.published, 0.1):
                # A wait that has only begun says nothing yet.
                if parent.poll() and time.monotonic() - began > 1:
                    how += f", still waiting: {client.blocked}" if client.blocked else ", still waiting"
                    break
        except (Closed, Stuck) as error:
            worst = (float("inf"), str(error))
            break
        worst = max(worst, ((time.monotonic() - began) * 1000 - probe.timer_ms, how))
        if parent.poll(PAUSE_SECONDS):
            break
    parent.send(worst)


class Victim:
    def __init__(self, port: int, probes: tuple[Probe, ...]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_probe, args=(port, probes, theirs), daemon=True)
        self._process.start()
        if not self._pipe.poll(PATIENCE_SECONDS):
            raise Stuck("the victim could not start")
        self._pipe.recv()

    def stop(self) -> tuple[float, str]:
        """Returns its worst wait in milliseconds, beyond what a timer was set to, and what that was for."""
        if not self._pipe.poll():
            self._pipe.send("stop")
        worst: tuple[float, str] = self._pipe.recv()
        self._process.join()
        return worst

"""A flood of wrong passwords."""

import os
import socket
import threading
import time
from contextlib import suppress

from harness import usage
from loading.client import Client, login
from loading.stage import Load, Stage, note, timed

FLOOD_SECONDS = 4


def guess(port: int, number: int, stop: threading.Event) -> None:
    """From a loopback address of its own, and for a name of its own."""
    attempt = login(f"user-{number}", password="a wrong password")
    while not stop.is_set():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 30, (f"127.0.1.{number + 1}", 0)) as peer:
            peer.sendall(attempt)
            while (answer := peer.recv(4096)) and b"ACCESS_REFUSED" not in answer:
                pass
        stop.wait(0.01)


def flood(stage: Stage) -> None:
    wardmq, stop = stage.wardmq, threading.Event()
    wardmq.add_user("newcomer", "apps")
    cores = len(os.sched_getaffinity(wardmq.pid))
    with stage.victim():
        for number in range(stage.scaled(200)):
            threading.Thread(target=guess, args=(wardmq.amqp_port, number, stop), daemon=True).start()
        began, used = time.monotonic(), usage.cpu_seconds(wardmq.pid)
        time.sleep(FLOOD_SECONDS)
        busy = (usage.cpu_seconds(wardmq.pid) - used) / (time.monotonic() - began)
        # The victim's own messages take a little too.
        note("busy", busy, f"of {cores} cores", most=cores / 2 + 0.1)
        with timed("a first honest login took"):
            Client(wardmq.amqp_port, "newcomer")
    stop.set()


LOADS = [Load("passwords", "wrong passwords from 200 addresses", "at most half the cores", flood)]

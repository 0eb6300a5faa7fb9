"""Faults made on purpose, to show that the checks can fail."""

import random
import time
from contextlib import ExitStack

from soaking.run import Run
from soaking.traffic import PERSISTENT

CONFIG = '[access]\nmode = "off"\n'
# Of each kind, so that a long run does not fill the machine.
MAX_LEAKS = 200


class Saboteur:
    def __init__(self, run: Run) -> None:
        self.run, self.held, self.leaks = run, ExitStack(), 0

    def steal(self, _chance: random.Random) -> None:
        """Drops a message of one queue, and sends one of another to the back."""
        with self.run.channel() as channel:
            channel.basic_get("work", auto_ack=True)
            if body := channel.basic_get("ledger", auto_ack=True)[2]:
                channel.basic_publish("", "ledger", body, PERSISTENT)
        time.sleep(0.5)

    def leak(self, _chance: random.Random) -> None:
        """Leaves a connection open with a transaction in its memory, and a message on disk that nobody consumes."""
        if self.leaks < MAX_LEAKS:
            self.leaks += 1
            channel = self.held.enter_context(self.run.channel())
            channel.queue_declare("forgotten", durable=True)
            channel.basic_publish("", "forgotten", bytes(1 << 20), PERSISTENT)
            channel.tx_select()
            channel.basic_publish("", "forgotten", bytes(1 << 20))
        time.sleep(0.3)

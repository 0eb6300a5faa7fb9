"""A broker whose backlogs are far larger than its memory budget, and which a test can stop or crash."""

import time

from pika.spec import Confirm
from support import Broker, x
from wire import properties

from harness import eventually

COUNT, SIZE = 600, 4000
CONFIG = """
[storage]
memory_budget = "256 KiB"
"""


class Site:
    """A broker that can be interrupted, with the conformance suite's shorthands as `b`."""

    def __init__(self, broker, crash):
        self.broker, self.crash = broker, crash
        broker.add_user("shop", "apps")
        self.b = Broker(broker.url("shop"))

    def interrupt(self, pause=0):
        if self.crash:
            self.broker.kill()
        else:
            self.b.conn.close()
            assert self.broker.stop() == 0
        time.sleep(pause)
        self.b = Broker(self.broker.start().url("shop"))

    def queue(self, **arguments):
        """A durable queue, and the durable queue that its dead letters go to."""
        dead = self.b.queue(durable=True)
        return self.b.queue(x(dead_letter_exchange="", dead_letter_routing_key=dead, **arguments), durable=True), dead

    def fill(self, key, numbers=range(COUNT), exchange="", props=lambda _: {}):
        """Publishes persistent messages that start with their number, and returns whether each was acked."""
        w = self.b.wire()
        w.call(Confirm.Select())
        for n in numbers:
            w.publish(key, (b"%d" % n).ljust(SIZE), properties(delivery_mode=2, **props(n)), exchange=exchange)
        outcomes = w.confirms(len(numbers))
        w.sock.close()
        return outcomes

    def take_all(self, queue, count):
        eventually(lambda: self.b.status(queue).message_count, count)
        return self.b.consume(queue, auto_ack=True).only(count)

    def assert_holds(self, queue, numbers, reason=None):
        messages = self.take_all(queue, len(numbers))
        assert [int(m.body) for m in messages] == list(numbers)
        assert all(m.headers.get("x-first-death-reason") == reason for m in messages)

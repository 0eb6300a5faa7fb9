"""Clients that go on through every fault and write down what they saw, and the checker of that history."""

import hashlib
import itertools
import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import pika
from pika.exceptions import AMQPError

from harness import eventually

PERSISTENT = pika.BasicProperties(delivery_mode=2)
PARTS = 3  # of a transaction
QUEUES = {"read": "fan", "kept": "fan", "transactions": None}


def body(source, number):
    """Any reader can tell whether it is unaltered. A few are large enough to be stored apart."""
    head = f"{source}:{number}:".encode()
    return head + hashlib.shake_128(head).digest(200_000 if number % 199 == 50 else number % 700)


def identify(content):
    source, number, _ = content.split(b":", 2)
    assert content == body(source.decode(), int(number)), f"message {source}:{number} was altered"
    return source.decode(), int(number)


@dataclass
class History:
    confirmed: list = field(default_factory=list)  # (source, number) of each publish to the fanout
    committed: list = field(default_factory=list)  # the number of each transaction
    read: list = field(default_factory=list)  # bodies, as the one consumer of `read` got them
    kept: list = field(default_factory=list)  # bodies in `kept` at the end
    transactions: list = field(default_factory=list)

    def check(self):
        read, kept, parts = (
            [identify(each) for each in bodies] for bodies in (self.read, self.kept, self.transactions)
        )
        confirmed = set(self.confirmed)
        for queue, found in (("read", read), ("kept", kept)):
            lost = confirmed - set(found)
            assert not lost, f"{len(lost)} confirmed messages never came out of `{queue}`, such as {min(lost)}"
            for source in {source for source, _ in confirmed}:
                numbers = [each[1] for each in dict.fromkeys(found) if each[0] == source and each in confirmed]
                assert numbers == sorted(numbers), f"`{queue}` gave the messages of {source} out of order"
        assert len(set(kept)) == len(kept), "a message that was published once is in `kept` twice"
        halves = {each for each in kept if each[0] != "transient"} - set(read)
        assert not halves, f"a fanout reached only one queue: {min(halves)}"
        wholes = {number // PARTS for _, number in parts} | set(self.committed)
        expected = [number * PARTS + part for number in sorted(wholes) for part in range(PARTS)]
        assert sorted(number for _, number in parts) == expected, "a transaction is lost, or is there in part"


class Workload:
    """Two publishers, one of transactions, and a consumer. Each reconnects through any node."""

    def __init__(self, cluster, seed, user="app"):
        self.cluster, self.user, self.history = cluster, user, History()
        self.random, self.is_over, self.errors = random.Random(seed), threading.Event(), []
        self.numbers = {source: itertools.count() for source in ("p1", "p2", "transient", "tx")}
        with self.connect(cluster.leader()) as connection:
            channel = connection.channel()
            channel.exchange_declare("fan", "fanout", durable=True)
            for queue, exchange in QUEUES.items():
                channel.queue_declare(queue, durable=True)
                if exchange:
                    channel.queue_bind(queue, exchange)
        jobs = [(self.publish, "p1"), (self.publish, "p2"), (self.transact,), (self.consume,)]
        self.threads = [threading.Thread(target=self.keep_at, args=job, daemon=True) for job in jobs]
        for thread in self.threads:
            thread.start()

    def connect(self, node):
        login = pika.PlainCredentials(self.user, node.password(self.user))
        options = {"heartbeat": 3, "socket_timeout": 3, "stack_timeout": 7}
        return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", node.amqp_port, "/", login, **options))

    def keep_at(self, job, *arguments):
        while not self.is_over.is_set():
            try:
                with self.connect(self.random.choice(list(self.cluster.nodes.values()))) as connection:
                    job(connection.channel(), *arguments)
            except (AMQPError, pika.adapters.utils.connection_workflow.AMQPConnectorException, OSError):
                time.sleep(0.05)
            except Exception as error:
                self.errors.append(error)
                return

    def publish(self, channel, source):
        channel.confirm_delivery()
        while not self.is_over.is_set():
            number = next(self.numbers[source])
            if number % 3 == 0:
                channel.basic_publish("fan", "", body("transient", next(self.numbers["transient"])))
            channel.basic_publish("fan", "", body(source, number), PERSISTENT, mandatory=True)
            self.history.confirmed.append((source, number))
            time.sleep(0.002)

    def transact(self, channel):
        channel.tx_select()
        while not self.is_over.is_set():
            number = next(self.numbers["tx"])
            for part in range(PARTS):
                channel.basic_publish("", "transactions", body("tx", number * PARTS + part), PERSISTENT)
            channel.tx_commit()
            self.history.committed.append(number)
            time.sleep(0.01)

    def consume(self, channel):
        channel.basic_qos(prefetch_count=50)
        # Exclusive, so that it does not overtake what its own last connection still holds.
        for method, _, content in channel.consume("read", exclusive=True, inactivity_timeout=0.1):
            if self.is_over.is_set():
                return
            if method:
                self.history.read.append(content)
                channel.basic_ack(method.delivery_tag)

    def await_progress(self, confirms=20):
        goal = len(self.history.confirmed) + confirms
        eventually(lambda: len(self.history.confirmed) >= goal or bool(self.errors))

    def stop(self):
        self.is_over.set()
        for thread in self.threads:
            thread.join()
        assert self.errors == []

    def finish(self):
        """Takes what is left in the queues, and returns the history. The cluster must be whole."""
        self.stop()
        for queue in QUEUES:
            eventually(lambda queue=queue: self.drain(queue))
        return self.history

    def drain(self, queue):
        with suppress(AMQPError), self.connect(self.cluster.leader()) as connection:
            channel, found = connection.channel(), []
            channel.basic_qos(prefetch_count=0)
            declared = channel.queue_declare(queue, passive=True).method
            if declared.consumer_count:
                return False
            for _, _, content in itertools.islice(channel.consume(queue, auto_ack=False), declared.message_count):
                found.append(content)
            getattr(self.history, queue).extend(found)
            return True
        return False

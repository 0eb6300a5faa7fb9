"""Shorthands over pika's blocking client."""

import os
import time
import uuid
from contextlib import suppress
from typing import NamedTuple

import pika
import pytest
from pika.exceptions import AMQPError, ChannelClosedByBroker, NackError, UnroutableError
from pika.spec import Confirm
from wire import PATIENCE, QUIET, Wire

from harness import eventually

OTHER_BROKER = os.environ.get("AMQP_URL")
only_wardmq = pytest.mark.skipif(bool(OTHER_BROKER), reason="RabbitMQ differs, or needs a plugin that it does not ship")


def x(**arguments):
    """x(max_length=1) is {"x-max-length": 1}."""
    return {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}


def bodies(messages):
    return [message.body for message in messages]


def offsets(messages):
    return [message.offset for message in messages]


class Message(NamedTuple):
    method: object
    props: pika.BasicProperties
    body: str

    @property
    def tag(self):
        return self.method.delivery_tag

    @property
    def headers(self):
        return self.props.headers or {}

    @property
    def offset(self):
        return self.headers["x-stream-offset"]


class Consumer:
    def __init__(self, ch, queue, **options):
        self.ch, self.inbox = ch, []
        self.tag = ch.basic_consume(queue, self.receive, **options)

    def receive(self, _ch, method, props, body):
        self.inbox.append(Message(method, props, body.decode()))

    def take(self, count):
        """The next `count` deliveries."""
        deadline = time.monotonic() + PATIENCE
        while len(self.inbox) < count:
            assert time.monotonic() < deadline, f"wanted {count}, got {bodies(self.inbox)}"
            self.ch.connection.process_data_events(0.02)
        taken, self.inbox = self.inbox[:count], self.inbox[count:]
        return taken

    def only(self, count):
        """The next `count` deliveries, after which no more may follow."""
        taken = self.take(count)
        self.ch.connection.sleep(QUIET)
        assert bodies(self.inbox) == []
        return taken

    def until(self, body):
        """The next deliveries, up to and including the one with `body`."""
        taken = self.take(1)
        while taken[-1].body != body:
            taken += self.take(1)
        return taken

    def cancel(self):
        self.ch.basic_cancel(self.tag)


class Broker:
    """One case's view of the broker. `ch` is in confirm mode, so publish() waits for routing."""

    def __init__(self, url):
        self.params = pika.URLParameters(url)
        self.queues, self.exchanges, self.wires = [], [], []
        self.conn = pika.BlockingConnection(self.params)
        self.ch = self.conn.channel()
        self.ch.confirm_delivery()

    def clean_up(self):
        for wire in self.wires:
            wire.sock.close()
        if not self.conn.is_open:
            self.conn = pika.BlockingConnection(self.params)
        ch = self.conn.channel()
        for names, delete in (self.queues, "queue_delete"), (self.exchanges, "exchange_delete"):
            for name in names:
                try:
                    getattr(ch, delete)(name)
                except ChannelClosedByBroker:  # an exclusive queue, going with its owner
                    ch = self.conn.channel()
        with suppress(AMQPError):
            self.conn.close()

    # Connections

    def socket(self):
        """A raw connection on which nothing has been sent yet."""
        self.wires.append(Wire(self.params))
        return self.wires[-1]

    def wire(self, **tune):
        wire = self.socket()
        wire.authenticate()
        wire.tune(**tune)
        wire.open()
        return wire

    def channel(self, prefetch=None, **qos):
        ch = self.conn.channel()
        if prefetch is not None:
            ch.basic_qos(prefetch_count=prefetch, **qos)
        return ch

    # Topology

    def queue_name(self, suffix=""):
        self.queues.append(f"conf.q.{uuid.uuid4().hex}{suffix}")
        return self.queues[-1]

    def exchange_name(self, suffix=""):
        self.exchanges.append(f"conf.x.{uuid.uuid4().hex}{suffix}")
        return self.exchanges[-1]

    def queue(self, arguments=None, holding=(), **flags):
        """Declare a queue and publish one message for each item of `holding`."""
        name = self.queue_name()
        self.ch.queue_declare(name, arguments=arguments, **flags)
        self.publish(name, *holding)
        return name

    def quorum(self, holding=(), **arguments):
        return self.queue(x(queue_type="quorum", **arguments), holding, durable=True)

    def stream(self, holding=(), **arguments):
        return self.queue(x(queue_type="stream", **arguments), holding, durable=True)

    def dead_lettering(self, holding=(), durable=False, **arguments):
        """A queue with x(**arguments), and the queue its dead letters go to."""
        target = self.queue()
        arguments = x(dead_letter_exchange="", dead_letter_routing_key=target, **arguments)
        return self.queue(arguments, holding, durable=durable), target

    def exchange(self, kind="direct", arguments=None, **flags):
        name = self.exchange_name()
        self.ch.exchange_declare(name, kind, arguments=arguments, **flags)
        return name

    def bound(self, exchange, *keys, match=None):
        """A new queue bound to `exchange` with each key and the binding arguments `match`."""
        name = self.queue()
        for key in keys or [""]:
            self.ch.queue_bind(name, exchange, key, match)
        return name

    def exists(self, name):
        ch = self.conn.channel()
        try:
            (ch.exchange_declare if name in self.exchanges else ch.queue_declare)(name, passive=True)
        except ChannelClosedByBroker as error:
            assert error.reply_code in (404, 405)
            return error.reply_code == 405
        ch.close()
        return True

    def routable(self, key, exchange=""):
        """Probe with a mandatory publish, which unlike a declare is not use of the queue."""
        try:
            self.ch.basic_publish(exchange, key, b"probe", mandatory=True)
        except UnroutableError:
            return False
        except NackError:  # the queue was on its way out
            pass
        return True

    def expect_gone(self, name):
        eventually(lambda: self.exists(name), False)

    def status(self, queue):
        return self.ch.queue_declare(queue, passive=True).method

    def expect_ready(self, queue, count):
        eventually(lambda: self.status(queue).message_count, count)

    # Messages

    def publish(self, key, *messages, exchange="", **props):
        for body in messages:
            self.ch.basic_publish(exchange, key, body.encode(), pika.BasicProperties(**props))

    def burst(self, key, messages):
        """Publish without waiting between messages, then wait for all their confirms."""
        wire = self.wire()
        wire.call(Confirm.Select())
        for body in messages:
            wire.publish(key, body.encode())
        assert all(wire.confirms(len(messages)))

    def get(self, queue, ch=None):
        """Wait for one message. Got on a channel of the caller's, it stays unacknowledged."""
        deadline = time.monotonic() + PATIENCE
        while True:
            method, props, body = (ch or self.ch).basic_get(queue, auto_ack=ch is None)
            if method:
                return Message(method, props, body.decode())
            assert time.monotonic() < deadline, f"{queue} stayed empty"
            time.sleep(0.01)

    def drain(self, queue, at_least=0):
        """Remove and return the bodies in `queue`, first waiting for `at_least` of them."""
        found = [self.get(queue).body for _ in range(at_least)]
        while (body := self.ch.basic_get(queue, auto_ack=True)[2]) is not None:
            found.append(body.decode())
        return found

    def reject_one(self, queue, requeue=False):
        ch = self.channel()
        message = self.get(queue, ch)
        ch.basic_reject(message.tag, requeue)
        ch.close()
        return message

    def consume(self, queue, ch=None, prefetch=None, **options):
        return Consumer(ch or self.channel(prefetch), queue, **options)

    def read(self, stream, offset=None, prefetch=1000, tag=None, **arguments):
        """A consumer of `stream` from `offset`, with x(**arguments)."""
        if offset is not None:
            arguments["stream_offset"] = offset
        consumer = self.consume(stream, prefetch=prefetch, consumer_tag=tag, arguments=x(**arguments))
        # RabbitMQ sends consume-ok just before it looks up the offset; a round trip waits for that.
        consumer.ch.queue_declare(stream, passive=True)
        return consumer

    def oldest(self, stream):
        """The oldest message left in `stream`, which must not be empty."""
        consumer = self.read(stream, "first", prefetch=1)
        [message] = consumer.take(1)
        consumer.ch.close()
        return message

    def topic_matches(self, pattern, keys):
        """Those of `keys` that a topic binding with `pattern` lets through."""
        exchange = self.exchange("topic")
        queue = self.bound(exchange, pattern)
        for key in keys:
            self.publish(key, key, exchange=exchange)
        return self.drain(queue)

    def headers_matches(self, match, tables):
        """Those of `tables` that a headers binding with the arguments `match` lets through."""
        exchange = self.exchange("headers")
        queue = self.bound(exchange, "ignored", match=match)
        for i, table in enumerate(tables):
            self.publish("", str(i), exchange=exchange, headers=table)
        return [tables[int(i)] for i in self.drain(queue)]

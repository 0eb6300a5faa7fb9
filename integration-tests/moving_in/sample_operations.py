"""Tries the same operations as each user of rabbitmq-definitions.json, on whichever broker has imported that file.

To record rabbitmq-answers.tsv, import the file into a new RabbitMQ on this machine and run:

    python sample_operations.py AMQP_PORT > rabbitmq-answers.tsv
"""

import sys
from contextlib import suppress

import pika
from pika.exceptions import ChannelClosedByBroker, ProbableAccessDeniedError, ProbableAuthenticationError

USERS = ["ops-admin", "orders-svc", "billing-svc", "audit-reader", "task-worker", "dashboard"]
# Each is both a queue and an exchange, made afresh by ops-admin for each user.
NAMES = ["orders.x", "billing.x", "shop.audit.x", "other"]
KEYS = ["order.new", "invoice.sent", "billing-svc.note", "other"]


def connect(port, user, vhost, password=None):
    credentials = pika.PlainCredentials(user, password or f"{user}-pass")
    return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port, vhost, credentials))


def on_name(name):
    def consume(channel):
        channel.basic_cancel(channel.basic_consume(name, lambda *_: None))

    def create_and_read(channel):
        channel.queue_declare(f"{name}.mine", exclusive=True)
        channel.basic_get(f"{name}.mine")

    dead_letters = {"x-dead-letter-exchange": "billing.dlx"}
    return {
        "declare a new queue": lambda c: c.queue_declare(f"{name}.new", exclusive=True),
        "declare a new exchange": lambda c: c.exchange_declare(f"{name}.new"),
        "declare a new queue and read it": create_and_read,
        "declare with dead letters": lambda c: c.queue_declare(f"{name}.dl", exclusive=True, arguments=dead_letters),
        "declare the queue again": lambda c: c.queue_declare(name, durable=True),
        "declare the queue passively": lambda c: c.queue_declare(name, passive=True),
        "publish to the queue": lambda c: c.basic_publish("", name, b""),
        "publish to the exchange": lambda c: c.basic_publish(name, "key", b""),
        "consume": consume,
        "get": lambda c: c.basic_get(name, auto_ack=True),
        "purge": lambda c: c.queue_purge(name),
        "bind the queue to orders.x": lambda c: c.queue_bind(name, "orders.x", "key"),
        "bind the exchange to billing.x": lambda c: c.exchange_bind(name, "billing.x", "key"),
        "unbind the queue from billing.x": lambda c: c.queue_unbind(name, "billing.x", "made"),
    }


def on_key(key):
    return {
        "publish to shop.events": lambda c: c.basic_publish("shop.events", key, b""),
        "bind orders.x to shop.events": lambda c: c.queue_bind("orders.x", "shop.events", key),
        "bind billing.x to shop.events": lambda c: c.queue_bind("billing.x", "shop.events", key),
    }


def deletions(name):
    return {
        "delete the queue": lambda c: c.queue_delete(name),
        "delete the exchange": lambda c: c.exchange_delete(name),
    }


def operations(vhost):
    yield "use a server-named queue", "", lambda c: c.basic_get(c.queue_declare("", exclusive=True).method.queue)
    yield "publish to the exchange", "amq.direct", lambda c: c.basic_publish("amq.direct", "key", b"")
    yield "publish as someone else", "", lambda c: c.basic_publish("", "other", b"", pika.BasicProperties(user_id="x"))
    for targets, make in ((NAMES, on_name), (KEYS if vhost == "shop" else [], on_key), (NAMES, deletions)):
        for target in targets:
            yield from ((operation, target, run) for operation, run in make(target).items())


def reset(port, vhost):
    with connect(port, "ops-admin", vhost) as connection:
        channel = connection.channel()
        for name in NAMES:
            channel.queue_delete(name)
            channel.exchange_delete(name)
            channel.exchange_delete(f"{name}.new")
            channel.queue_declare(name, durable=True)
            channel.exchange_declare(name)
        for name in NAMES:
            channel.queue_bind(name, "billing.x", "made")


def answers(port):
    """Yields user, virtual host, operation, target, and `ok` or the reply code."""
    for user, password in (("cert-only", "x"), ("orders-svc", "wrong")):
        answer = "403"
        with suppress(ProbableAuthenticationError), connect(port, user, "shop", password):
            answer = "ok"
        yield user, "shop", "log in with a wrong password", "", answer
    for vhost in ("/", "jobs", "shop"):
        for user in USERS:
            try:
                connection = connect(port, user, vhost)
            except ProbableAccessDeniedError:
                yield user, vhost, "connect", "", "530"
                continue
            yield user, vhost, "connect", "", "ok"
            with connection:
                if vhost != "/":
                    reset(port, vhost)
                    yield from ((user, vhost, *answer) for answer in try_all(connection, vhost))


def try_all(connection, vhost):
    for operation, target, run in operations(vhost):
        channel = connection.channel()
        channel.confirm_delivery()
        try:
            run(channel)
            channel.close()
            yield operation, target, "ok"
        except ChannelClosedByBroker as refusal:
            yield operation, target, str(refusal.reply_code)


if __name__ == "__main__":
    for row in answers(int(sys.argv[1])):
        print(*row, sep="\t")

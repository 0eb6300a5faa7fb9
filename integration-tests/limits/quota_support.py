"""Tenants with queues of their own, and what they hold."""

from pika.spec import Basic, Confirm, Connection
from storage_support import connect, frames

from harness import PATIENCE

SIZE = 1000 - 64
"""A body that counts as 1,000 bytes."""


def tenant(wardmq, name, *groups):
    """Adds a user who owns a durable queue of the same name, and returns a connection of theirs."""
    wardmq.add_user(name, "apps", *groups)
    wire = connect(wardmq, name)
    wire.declare(name, durable=True)
    return wire


def send(wire, key, count, first=0, size=SIZE, **options):
    wire.write(*frames(range(first, first + count), key, size, **options))


def outcomes(wardmq, user, key, count, **options):
    """Publishes with confirms on a new connection. True stands for an ack."""
    wire = connect(wardmq, user)
    wire.call(Confirm.Select())
    send(wire, key, count, **options)
    answers = []
    while len(answers) < count:
        method = wire.expect((Basic.Ack, Basic.Nack)).method
        answers += [isinstance(method, Basic.Ack)] * (method.delivery_tag - len(answers))
    return answers


def blocked(wire):
    return wire.expect(Connection.Blocked, 0).method.reason


def publish_until_blocked(publisher, limit):
    while publisher.sent < limit:
        publisher.send(1)
        while publisher.confirmed < publisher.sent:
            command = publisher.wire.read_command(PATIENCE)
            if isinstance(command.method, Connection.Blocked):
                return command.method.reason
            if not isinstance(command.method, Connection.Unblocked):
                publisher.note(command)
    raise AssertionError("the publisher was never blocked")


def held(wardmq, name, kind="user"):
    [found] = [each for each in wardmq.json(kind, "list") if each["name"] == name]
    return found["held_bytes"]


def held_back(wardmq):
    return {each["tenant"]: each["held_back_for"] for each in wardmq.json("status", check=False)["held_back"]}

"""Deleting a user, a group or a namespace spans both stores, and is finished even across a crash."""

import pika
import pytest
from admin_support import audit_records, fails, names
from half_made import edited_halfway

from harness import refused

DURABLE = pika.BasicProperties(delivery_mode=2)


@pytest.fixture
def broker(make_wardmq):
    broker = make_wardmq('[user_store]\nbackend = "file"').start()
    for user in ("alice", "bob"):
        broker.add_user(user, "apps")
    broker.cli("group", "add", "team")
    broker.cli("namespace", "add", "lab")
    broker.cli("scope", "add", "alice", "queues:create", "-n", "lab")
    for namespace in ("/", "lab"):
        channel = broker.channel("alice", namespace=namespace)
        channel.queue_declare("orders", durable=True)
        channel.basic_publish("", "orders", b"kept", DURABLE)
    return broker


def delete(broker, line, crash):
    """With `crash`, an edit makes the user store refuse its half, and the broker dies before it can try again."""
    if crash:
        fails(edited_halfway(broker, lambda: broker.cli(*line.split(), check=False)), "SIGHUP", "next start")
        broker.restart(crash=True)
        assert any(record.get("action") == "change.resume" for record in audit_records(broker))
    else:
        broker.cli(*line.split())


@pytest.mark.parametrize("crash", [False, True])
def test_a_user(broker, crash):
    broker.channel("bob").queue_declare("bobs", durable=True)
    broker.cli("grant", "alice", "consume", "queue", "bobs")
    broker.cli("reserve", "a.*", "alice")
    delete(broker, "user delete alice --transfer-to bob --yes", crash)

    assert broker.channel("bob").basic_get("orders")[2] == b"kept"
    assert broker.json("grants", "queue", "orders", "-n", "lab")["owner"] == "user:bob"
    assert broker.json("grants", "queue", "bobs")["grants"] == []
    assert broker.json("reservation", "list")[0]["owner"] == "user:bob"
    broker.add_user("alice", "apps")
    assert broker.json("whoami", user="alice")["resources"] == []


@pytest.mark.parametrize("crash", [False, True])
def test_a_group(broker, crash):
    broker.cli("group", "join", "team", "bob")
    broker.cli("transfer", "queue", "orders", "group:team")
    delete(broker, "group delete team", crash)
    assert broker.json("grants", "queue", "orders")["owner"] == "group:admins"
    assert broker.json("user", "show", "bob")["groups"] == ["apps"]


@pytest.mark.parametrize("crash", [False, True])
def test_a_namespace(broker, crash):
    inside = broker.connect("alice", namespace="lab")
    delete(broker, "namespace delete lab --yes", crash)
    if not crash:
        with refused(320):
            inside.sleep(30)
    assert names(broker.json("namespace", "list")) == ["/"]
    broker.cli("namespace", "add", "lab")
    broker.restart(crash=True)
    assert broker.json("grants", "queue", "-n", "lab") == []
    assert broker.json("scope", "list", "alice") == []
    assert broker.channel("alice").basic_get("orders")[2] == b"kept"


def test_an_heir_that_cannot_inherit_changes_nothing(broker):
    for heir, word in (("nobody", "no user"), ("alice", "own heir")):
        fails(broker.cli("user", "delete", "alice", "--transfer-to", heir, "--yes", check=False), word)
    assert broker.restart(crash=True).json("grants", "queue", "orders")["owner"] == "user:alice"

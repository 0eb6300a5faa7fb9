"""A token that someone makes for another user never allows more than its maker holds."""

import pika
import pytest
from admin_support import can_log_in, fails

from harness import refused


@pytest.fixture(params=["sled", "file"])
def broker(make_wardmq, request):
    """`desk` has made `broker.token` for `new`, who was then given every queue and exchange."""
    broker = make_wardmq(f"[user_store]\nbackend = '{request.param}'\n").start()
    broker.add_user("boss", "admins")
    broker.add_user("desk")
    broker.cli("scope", "add", "desk", "users:*")
    broker.cli("scope", "add", "desk", "queues:*", "exchanges:*", "--on", "open*")
    broker.add_user("new")
    broker.token = create(broker, "new", user="desk")
    broker.cli("scope", "add", "new", "queues:*", "exchanges:*")
    for name in "open", "payroll":
        broker.channel("boss").queue_declare(name, durable=True)
    return broker


def create(broker, holder, *flags, **login):
    return broker.cli("token", "create", holder, *flags, **login).stdout.strip()


def assert_bounded(broker, user, token):
    broker.channel(user, token).basic_get("open")
    with refused(403, "payroll"):
        broker.channel(user, token).basic_get("payroll")


def test_it_follows_its_makers_rights(broker):
    assert_bounded(broker, "new", broker.token)
    assert_bounded(broker.restart(), "new", broker.token)
    assert [token["made_by"] for token in broker.json("token", "list", "new")] == [["desk"]]
    broker.channel("new").basic_get("payroll")

    broker.cli("grant", "desk", "consume", "queue", "payroll")
    consuming = broker.channel("new", broker.token)
    consuming.basic_consume("payroll", print)
    broker.cli("revoke", "desk", "consume", "queue", "payroll")
    with refused(403):
        consuming.queue_declare("open", passive=True)


def test_a_disabled_or_deleted_maker_holds_nothing(broker):
    channel = broker.channel("new", broker.token)
    broker.cli("user", "disable", "desk")
    with refused(320):
        channel.basic_get("open")
    assert not can_log_in(broker, "new", broker.token)
    broker.cli("user", "enable", "desk")
    assert can_log_in(broker, "new", broker.token)
    broker.cli("user", "delete", "desk", "--yes")
    broker.add_user("desk", "admins")
    assert not can_log_in(broker, "new", broker.token)
    assert broker.json("token", "list", "new") == []


def test_tokens_by_admins_and_by_their_own_user_are_not_bounded(broker):
    tokens = [create(broker, "new", **login) for login in ({}, {"user": "boss"}, {"user": "new"})]
    broker.cli("user", "delete", "boss", "--yes")
    for token in tokens:
        broker.channel("new", token).basic_get("payroll")


def test_a_narrowed_admin_passes_the_narrowing_on(broker):
    narrowed = create(broker, "boss", "--only", "users:*", "--only", "queues:* on open")
    broker.add_user("later")
    token = create(broker, "later", token=narrowed)
    broker.cli("scope", "add", "later", "queues:*")
    assert_bounded(broker, "later", token)


def test_no_credential_or_right_made_with_it_escapes(broker):
    assert_bounded(broker, "new", create(broker, "new", token=broker.token))
    broker.cli("group", "join", "admins", "new")
    broker.cli("user", "add", "third", "--no-password", token=broker.token)
    token = create(broker, "third", token=broker.token)
    for command in [
        "user passwd new --password-stdin",
        "user passwd third --password-stdin",
        "group join admins third",
        "token create boss",
        "scope add third queues:consume",
        "grant third consume queue payroll",
    ]:
        fails(broker.cli(*command.split(), stdin="chosen", token=broker.token, check=False), "may not")
    broker.cli("scope", "add", "third", "queues:*")
    assert_bounded(broker, "third", token)


def test_its_routes_are_bounded_too(broker):
    broker.cli("group", "add", "team")
    broker.cli("group", "join", "team", "new")
    broker.cli("scope", "add", "group:team", "exchanges:bind")
    broker.cli("transfer", "queue", "open", "group:team")
    broker.channel("boss").exchange_declare("open.news", "fanout", durable=True)
    broker.channel("new", broker.token).queue_bind("open", "open.news")
    broker.restart()
    broker.channel("boss").basic_publish("open.news", "", b"seen", mandatory=True)
    broker.cli("scope", "remove", "desk", "exchanges:*", "--on", "open*")
    with pytest.raises(pika.exceptions.UnroutableError):
        broker.channel("boss").basic_publish("open.news", "", b"withheld", mandatory=True)

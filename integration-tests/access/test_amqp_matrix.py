"""Every AMQP method that a client can send, against everyone who might send it."""

import pika
import pytest
from access_site import code_of
from pika import spec

ROLES = ("owner", "grantee", "scoped", "denied", "stranger")
OK = 200
HOLDERS = (OK, OK, OK, 403, 403)
EVERYONE = (OK,) * len(ROLES)


def publish(channel, exchange, key, **properties):
    channel.basic_publish(exchange, key, b"m", pika.BasicProperties(**properties))


def commit(channel, exchange):
    channel = channel.connection.channel()
    channel.tx_select()
    publish(channel, exchange, "")
    channel.tx_commit()


# The method, a variant of it, the rights that it takes, the call, and what each role gets. Rights are on `q`, a queue,
# and on `x` and `y`, exchanges. The grantee and the scope holder get exactly those rights. The denied user is granted
# everything, and denied one of those rights at a time.
CASES = [
    ("Queue.Declare", "again", "q:get", lambda c, q, x, y: c.queue_declare(q), HOLDERS),
    ("Queue.Declare", "passive", "q:purge", lambda c, q, x, y: c.queue_declare(q, passive=True), HOLDERS),
    (
        "Queue.Declare",
        "unlike",
        "q:get",
        lambda c, q, x, y: c.queue_declare(q, durable=True),
        (406, 406, 406, 403, 403),
    ),
    ("Queue.Declare", "new", "q:create", lambda c, q, x, y: c.queue_declare(q + "-new"), (OK, 403, OK, 403, 403)),
    (
        "Queue.Declare",
        "missing",
        "q:get",
        lambda c, q, x, y: c.queue_declare(q + "-no", True),
        (404, 403, 404, 403, 403),
    ),
    ("Queue.Purge", "", "q:purge", lambda c, q, x, y: c.queue_purge(q), HOLDERS),
    ("Queue.Delete", "", "q:delete", lambda c, q, x, y: c.queue_delete(q), HOLDERS),
    ("Queue.Delete", "missing", "q:get", lambda c, q, x, y: c.queue_delete(q + "-no"), (OK, 403, OK, 403, 403)),
    ("Queue.Bind", "", "q:bind x:bind", lambda c, q, x, y: c.queue_bind(q, x, "new"), HOLDERS),
    ("Queue.Bind", "again", "q:get", lambda c, q, x, y: c.queue_bind(q, x, "old"), HOLDERS),
    ("Queue.Unbind", "", "q:bind", lambda c, q, x, y: c.queue_unbind(q, x, "old"), HOLDERS),
    ("Exchange.Declare", "again", "x:get", lambda c, q, x, y: c.exchange_declare(x), HOLDERS),
    ("Exchange.Declare", "passive", "x:bind", lambda c, q, x, y: c.exchange_declare(x, passive=True), HOLDERS),
    (
        "Exchange.Declare",
        "unlike",
        "x:get",
        lambda c, q, x, y: c.exchange_declare(x, "topic"),
        (406, 406, 406, 403, 403),
    ),
    ("Exchange.Declare", "new", "x:create", lambda c, q, x, y: c.exchange_declare(x + "-new"), (OK, 403, OK, 403, 403)),
    ("Exchange.Delete", "", "x:delete", lambda c, q, x, y: c.exchange_delete(x), HOLDERS),
    ("Exchange.Delete", "missing", "x:get", lambda c, q, x, y: c.exchange_delete(x + "-no"), (OK, 403, OK, 403, 403)),
    ("Exchange.Bind", "", "x:bind y:publish", lambda c, q, x, y: c.exchange_bind(y, x, "new"), HOLDERS),
    ("Exchange.Bind", "again", "y:get", lambda c, q, x, y: c.exchange_bind(y, x, "old"), HOLDERS),
    ("Exchange.Unbind", "", "y:publish", lambda c, q, x, y: c.exchange_unbind(y, x, "old"), HOLDERS),
    ("Basic.Publish", "", "x:publish", lambda c, q, x, y: publish(c, x, "old"), HOLDERS),
    ("Basic.Publish", "default", "q:publish", lambda c, q, x, y: publish(c, "", q), HOLDERS),
    ("Basic.Publish", "cc", "q:publish", lambda c, q, x, y: publish(c, "", "no", headers={"CC": [q]}), HOLDERS),
    ("Basic.Publish", "bcc", "q:publish", lambda c, q, x, y: publish(c, "", "no", headers={"BCC": [q]}), HOLDERS),
    ("Basic.Publish", "unroutable", "", lambda c, q, x, y: publish(c, "", q + "-no"), EVERYONE),
    ("Basic.Publish", "missing", "x:get", lambda c, q, x, y: publish(c, x + "-no", ""), (404, 403, 404, 403, 403)),
    (
        "Basic.Publish",
        "user-id",
        "",
        lambda c, q, x, y: publish(c, "", "no", user_id="owner"),
        (OK, 406, 406, 406, 406),
    ),
    ("Basic.Consume", "", "q:consume", lambda c, q, x, y: c.basic_consume(q, lambda *_: None), HOLDERS),
    ("Basic.Get", "", "q:consume", lambda c, q, x, y: c.basic_get(q), HOLDERS),
    ("Tx.Commit", "", "x:publish", lambda c, q, x, y: commit(c, x), HOLDERS),
    # These reach only what their own channel holds. A tag from another channel is unknown.
    ("Basic.Ack", "", "", lambda c, q, x, y: (c.basic_ack(1), c.basic_qos()), (406,) * 5),
    ("Basic.Nack", "", "", lambda c, q, x, y: (c.basic_nack(1), c.basic_qos()), (406,) * 5),
    ("Basic.Reject", "", "", lambda c, q, x, y: (c.basic_reject(1), c.basic_qos()), (406,) * 5),
    ("Basic.Qos", "", "", lambda c, q, x, y: c.basic_qos(prefetch_count=1), EVERYONE),
    ("Basic.Recover", "", "", lambda c, q, x, y: c.basic_recover(requeue=True), EVERYONE),
    ("Basic.RecoverAsync", "", "", lambda c, q, x, y: send(c, spec.Basic.RecoverAsync(requeue=True)), EVERYONE),
    ("Basic.Cancel", "", "", lambda c, q, x, y: send(c, spec.Basic.Cancel("held", nowait=True)), EVERYONE),
    ("Channel.Open", "", "", lambda c, q, x, y: c.connection.channel(), EVERYONE),
    ("Channel.Flow", "", "", lambda c, q, x, y: c.flow(True), EVERYONE),
    ("Channel.Close", "", "", lambda c, q, x, y: c.close(), EVERYONE),
    ("Confirm.Select", "", "", lambda c, q, x, y: c.connection.channel().confirm_delivery(), EVERYONE),
    ("Tx.Select", "", "", lambda c, q, x, y: c.connection.channel().tx_select(), EVERYONE),
    ("Tx.Rollback", "", "", lambda c, q, x, y: rollback(c), EVERYONE),
]
# These name no queue or exchange. The tests at the end cover them.
CONNECTION_METHODS = {"Connection.Open", "Connection.UpdateSecret", "Connection.Close"}
# Sent by the broker, or before there is a user.
NOT_REQUESTS = {
    *("Connection.Start", "Connection.Secure", "Connection.Tune", "Connection.Blocked", "Connection.Unblocked"),
    *("Basic.Return", "Basic.Deliver", "Basic.GetEmpty"),
    "Access.Request",  # AMQP 0-8 only
}


def send(channel, method):
    channel._impl._send_method(method)
    channel.basic_qos()


def rollback(channel):
    channel = channel.connection.channel()
    channel.tx_select()
    channel.tx_rollback()


@pytest.fixture(scope="module")
def site(shared_site):
    shared_site.add_user("owner", "apps")
    for role in ROLES[1:]:
        shared_site.add_user(role, may_open=True)
    return shared_site


def attempt(site, case, role, prefix, without=None):
    """Makes fresh resources, gives the role its rights, and returns what the call gets."""
    _, variant, rights, call, _ = case
    names = {letter: f"{prefix}-{letter}" for letter in "qxy"}
    kinds = {"q": "queue", "x": "exchange", "y": "exchange"}
    owner = site.channel("owner")
    owner.queue_declare(names["q"])
    owner.exchange_declare(names["x"])
    owner.exchange_declare(names["y"])
    owner.queue_bind(names["q"], names["x"], "old")
    owner.exchange_bind(names["y"], names["x"], "old")
    publish(owner, "", names["q"])
    owner.basic_get(names["q"])
    takes_any_action = variant in ("again", "passive", "unlike", "missing")
    for right in rights.split():
        letter, action = right.split(":")
        kind, name = kinds[letter], names[letter]
        if role == "grantee" and action != "create" and right != without:
            site.grant(role, action, kind, name)
        if role == "scoped" and right != without:
            site.add_scope(role, f"{kind}:{action} on {name}*")
        if role == "denied":
            site.grant(role, "*", kind, name)
            site.add_scope(role, f"{kind}:* on {name}-*")
            if right == without:
                site.add_scope(role, f"deny {kind}:{'*' if takes_any_action else action} on {name}*")
    channel = site.channel(role)
    code = code_of(lambda: call(channel, *names.values()))
    for opened in (owner, channel):
        if opened.is_open:
            opened.close()
    return code


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[1]}".strip("-"))
def test_each_role_gets_what_its_rights_allow(site, case):
    method, variant, rights, _, expected = case
    prefix, rights = f"{method}-{variant}", rights.split()
    got = [
        attempt(site, case, role, f"{prefix}-{role}", rights[0] if role == "denied" and rights else None)
        for role in ROLES
    ]
    assert dict(zip(ROLES, got, strict=True)) == dict(zip(ROLES, expected, strict=True))
    if len(rights) > 1:
        for number, right in enumerate(rights):
            for role in ("grantee", "scoped", "denied"):
                assert attempt(site, case, role, f"{prefix}-{role}{number}", right) == 403, f"{role} without {right}"


def test_the_matrix_has_every_method():
    requests = {method.NAME for method in spec.methods.values() if not method.NAME.endswith("Ok")} - NOT_REQUESTS
    assert {case[0] for case in CASES} | CONNECTION_METHODS == requests


def test_opening_a_namespace_takes_a_right_in_it(site):
    site.call("POST", "namespaces", {"name": "other"})
    site.add_scope("owner", "queues:create in other")
    site.channel("owner", "other").queue_declare("q")
    site.call("POST", "scopes/remove", {"subject": "owner", "scopes": ["queues:create in other"]})
    site.grant("grantee", "get", "queue", "q", "other")
    site.add_scope("scoped", "exchanges:get in other")
    site.add_scope("denied", "deny queues:get in other")
    assert [code_of(lambda role=role: site.connect(role, "other").close()) for role in ROLES] == [OK, OK, OK, 530, 530]

    texts = []
    for namespace in ("other", "nowhere"):
        with pytest.raises(pika.exceptions.AMQPConnectionError) as refusal:
            site.connect("stranger", namespace)
        texts.append(str(refusal.value).replace(namespace, ""))
    assert texts[0] == texts[1]


@pytest.mark.parametrize("role", ROLES)
def test_a_secret_is_updated_only_with_ones_own(site, role):
    connection = site.connect(role)
    connection.update_secret(site.new_token(role)["token"], "renewal")
    other = ROLES[ROLES.index(role) - 1]
    assert code_of(lambda: connection.update_secret(site.tokens[other], "takeover")) in (403, 530)
    assert connection.is_closed

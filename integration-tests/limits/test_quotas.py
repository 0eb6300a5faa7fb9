"""What counts against an owner, and what `--max-bytes` and `--max-rate` do."""

import time

import pytest
from pika.spec import Basic, Confirm, Connection, Exchange, Queue, Tx
from quota_support import SIZE, blocked, held, held_back, outcomes, send, tenant
from storage_support import connect, depth, drain, number_of
from wire import properties

from harness import eventually, web


@pytest.fixture
def broker(make_wardmq):
    return make_wardmq().start("--dev")


def api(broker, method, path, body=None, user="guest"):
    return web.send(method, f"{broker.http_url}/{path}", body, web.basic(user, broker.password(user)))


def http_publish(broker, user, key):
    message = {"routing_key": key, "payload": "x" * SIZE, "payload_encoding": "string", "properties": {}}
    return api(broker, "POST", "api/exchanges/%2F/amq.default/publish", message, user)


def test_the_count_follows_acks_restarts_transfers_purges_and_deletion(broker):
    alice, _ = tenant(broker, "alice"), tenant(broker, "bob")
    assert all(outcomes(broker, "alice", "alice", 10))
    delivery = alice.get("alice", no_ack=False)
    assert (held(broker, "alice"), held(broker, "bob"), held(broker, "/", "namespace")) == (10_000, 0, 10_000)
    alice.send(Basic.Ack(delivery.method.delivery_tag))
    eventually(lambda: held(broker, "alice"), 9000)
    broker.restart()
    assert held(broker, "alice") == 9000
    broker.cli("transfer", "queue", "alice", "bob")
    assert (held(broker, "alice"), held(broker, "bob"), held(broker, "/", "namespace")) == (0, 9000, 9000)
    admin = connect(broker)
    admin.call(Queue.Purge(queue="alice"))
    assert held(broker, "bob") == 0
    assert all(outcomes(broker, "bob", "bob", 2))
    broker.cli("user", "delete", "bob", "--transfer-to", "alice", "--yes")
    assert held(broker, "alice") == 2000
    admin.call(Queue.Delete(queue="bob"))
    assert (held(broker, "alice"), held(broker, "/", "namespace")) == (0, 0)


def test_expired_messages_leave_the_count_and_large_headers_are_in_it(broker):
    tenant(broker, "alice")
    assert all(outcomes(broker, "alice", "alice", 5, props=properties(expiration="50")))
    eventually(lambda: held(broker, "alice"), 0)
    assert all(outcomes(broker, "alice", "alice", 5, size=16, props=properties(headers={"h": "x" * 3000})))
    assert held(broker, "alice") > 14_000
    drain(broker, "alice")
    eventually(lambda: held(broker, "alice"), 0)


def test_delayed_messages_count_against_the_exchanges_owner_and_are_never_dropped(broker):
    alice, _ = tenant(broker, "alice"), tenant(broker, "bob")
    arguments = {"x-delayed-type": "fanout"}
    alice.call(Exchange.Declare(exchange="later", type="x-delayed-message", durable=True, arguments=arguments))
    connect(broker).call(Queue.Bind(queue="bob", exchange="later"))
    broker.cli("user", "set", "bob", "--max-bytes", "0")
    assert all(outcomes(broker, "alice", "", 3, exchange="later", props=properties(headers={"x-delay": 20})))
    eventually(lambda: held(broker, "bob") > 0)
    broker.cli("user", "set", "bob", "--max-bytes", "none")
    admin = connect(broker)
    eventually(lambda: depth(admin, "bob"), 3)
    assert (held(broker, "alice"), held(broker, "bob")) == (0, 3000)

    broker.cli("user", "set", "alice", "--max-bytes", "2000")
    in_an_hour = properties(headers={"x-delay": 3_600_000}, delivery_mode=2)
    assert outcomes(broker, "alice", "", 3, exchange="later", props=in_an_hour) == [True, True, False]
    broker.restart(crash=True)
    assert held(broker, "alice") == 2000
    connect(broker).call(Exchange.Delete(exchange="later"))
    assert held(broker, "alice") == 0


def test_waiting_dead_letters_count_and_reach_an_empty_queue_past_its_quota(broker):
    alice, _ = tenant(broker, "alice"), tenant(broker, "bob")
    broker.cli("user", "set", "bob", "--max-bytes", "0")
    broker.cli("grant", "alice", "publish", "queue", "bob")
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "bob", "x-message-ttl": 0}
    alice.declare("dying", durable=True, arguments=route)
    broker.cli("revoke", "alice", "publish", "queue", "bob")
    assert all(outcomes(broker, "alice", "dying", 4))
    eventually(lambda: depth(alice, "dying"), 0)
    eventually(lambda: held(broker, "alice"), 4000)
    broker.restart()
    eventually(lambda: held(broker, "alice"), 4000)
    broker.cli("grant", "alice", "publish", "queue", "bob")
    admin = connect(broker)
    admin.call(Basic.Consume(queue="bob", no_ack=True))
    assert [number_of(admin.expect(Basic.Deliver).body) for _ in range(4)] == [0, 1, 2, 3]
    eventually(lambda: held(broker, "alice"), 0)


@pytest.mark.parametrize(("kind", "name"), [("user", "alice"), ("group", "team"), ("namespace", "/")])
def test_a_confirmed_publish_past_the_quota_is_nacked_and_not_stored(broker, kind, name):
    broker.cli("group", "add", "team")
    tenant(broker, "alice", "team")
    if kind == "group":
        broker.cli("transfer", "queue", "alice", "group:team")
    broker.cli(kind, "set", name, "--max-bytes", "5KB")
    assert outcomes(broker, "alice", "alice", 8) == [True] * 5 + [False] * 3
    assert outcomes(broker, "guest", "alice", 1) == [False]
    assert held_back(broker) == {f"{kind}:{name}": ["max-bytes"]}
    assert f"{kind}:{name}" in broker.cli("status").stdout and f"{kind}:{name}" in broker.log()
    page = api(broker, "GET", "metrics").content.decode()
    assert f'wardmq_tenant_held_back{{tenant="{kind}:{name}",cause="max-bytes"}} 1' in page
    assert f'wardmq_tenant_held_bytes{{tenant="{kind}:{name}"}} 5000' in page
    assert drain(broker, "alice") == list(range(5))
    eventually(lambda: held_back(broker), {})
    assert outcomes(broker, "alice", "alice", 1) == [True]


def test_a_fanout_reaches_the_owners_who_have_room_and_each_copy_counts(broker):
    alice, _, admin = tenant(broker, "alice"), tenant(broker, "bob"), connect(broker)
    alice.declare("second")
    for queue in ("alice", "second", "bob"):
        admin.call(Queue.Bind(queue=queue, exchange="amq.fanout"))
    broker.cli("user", "set", "alice", "--max-bytes", "4000")
    assert outcomes(broker, "guest", "", 3, exchange="amq.fanout") == [True, True, False]
    assert [depth(admin, queue) for queue in ("alice", "second", "bob")] == [2, 2, 3]


def test_a_transaction_is_refused_whole_and_http_says_why(broker):
    alice = tenant(broker, "alice")
    broker.cli("user", "set", "alice", "--max-bytes", "3000")
    alice.call(Tx.Select())
    send(alice, "alice", 4)
    alice.channel_error(406, Tx.Commit())
    assert depth(alice, "alice") == 0
    alice.call(Tx.Select())
    send(alice, "alice", 3)
    alice.call(Tx.Commit())
    answer = http_publish(broker, "alice", "alice")
    assert answer.status == 400 and "max-bytes quota of user:alice" in answer.json()["reason"]
    assert depth(alice, "alice") == 3


@pytest.mark.parametrize("relief", ["consume", "purge", "delete", "raise", "transfer"])
def test_a_publish_without_confirms_waits_for_room(broker, relief):
    alice, admin = tenant(broker, "alice"), connect(broker)
    broker.cli("user", "set", "alice", "--max-bytes", "3000")
    send(alice, "alice", 5)
    assert "max-bytes quota of user:alice" in blocked(alice)
    assert depth(admin, "alice") == 3
    {
        "consume": lambda: [admin.get("alice") for _ in range(3)],
        "purge": lambda: admin.call(Queue.Purge(queue="alice")),
        "delete": lambda: admin.call(Queue.Delete(queue="alice")),
        "raise": lambda: broker.cli("user", "set", "alice", "--max-bytes", "none"),
        "transfer": lambda: broker.cli("transfer", "queue", "alice", "group:apps"),
    }[relief]()
    alice.expect(Connection.Unblocked, 0)
    alice.sync()
    if relief != "delete":
        assert drain(broker, "alice") == list(range(3 if relief in ("consume", "purge") else 0, 5))


def test_a_held_publisher_learns_no_strangers_name_and_can_be_revoked_or_stopped(broker):
    tenant(broker, "secretive")
    bob, admin = tenant(broker, "bob"), connect(broker)
    broker.cli("grant", "bob", "publish", "queue", "secretive")
    broker.cli("user", "set", "secretive", "--max-bytes", "0")
    send(bob, "secretive", 1)
    send(admin, "secretive", 1)
    assert "secretive" not in blocked(bob) and "user:secretive" in blocked(admin)
    assert api(broker, "GET", "api/ward/usage", user="bob").json() == []
    assert api(broker, "GET", "api/ward/usage", user="secretive").json()[0]["held_back_for"] == ["max-bytes"]
    broker.cli("user", "disable", "bob")
    bob.expect_dropped(320)
    assert broker.stop() == 0


@pytest.mark.parametrize(
    ("kind", "name", "other"), [("user", "al", "al"), ("group", "team", "bo"), ("namespace", "/", "guest")]
)
def test_a_rate_is_shared_and_drops_nothing(broker, kind, name, other):
    broker.cli("group", "add", "team")
    first, _ = tenant(broker, "al", "team"), tenant(broker, "bo", "team")
    second = connect(broker, other)
    second.declare("other")
    broker.cli(kind, "set", name, "--max-rate", "100")
    began = time.monotonic()
    for wire, queue in ((first, "al"), (second, "other")):
        send(wire, queue, 100, size=16)
    for wire in (first, second):
        wire.sync()
        assert wire.inbox == []
    assert time.monotonic() - began > 0.95
    assert drain(broker, "al") == drain(broker, "other") == list(range(100))


def test_a_rate_holds_over_http_and_in_transactions(broker):
    alice = tenant(broker, "alice")
    broker.cli("user", "set", "alice", "--max-rate", "4")
    alice.call(Tx.Select())
    began = time.monotonic()
    send(alice, "alice", 4)
    alice.call(Tx.Commit())
    for _ in range(4):
        http_publish(broker, "alice", "alice").checked()
    assert time.monotonic() - began > 0.95
    assert depth(alice, "alice") == 8


def test_a_slowed_publisher_leaves_others_alone_and_is_let_go_at_once(broker):
    alice, _ = tenant(broker, "alice"), tenant(broker, "bob")
    broker.cli("user", "set", "alice", "--max-rate", "1")
    alice.call(Confirm.Select())
    send(alice, "alice", 500, size=16)
    eventually(lambda: held_back(broker), {"user:alice": ["max-rate"]})
    assert all(outcomes(broker, "bob", "bob", 500, size=16))
    assert depth(connect(broker), "alice") < 500
    broker.cli("user", "set", "alice", "--max-rate", "none")
    assert all(alice.confirms(500))

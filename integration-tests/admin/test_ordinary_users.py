"""What people without administrative scopes can do and see over HTTP, and what it does to their connections."""

import json

import pika
import pytest
from admin_support import audit_records, can_log_in, fails, names, request

from harness import eventually, refused


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq("[throttle]\nenabled = false").start()
    for user in ("alice", "bob"):
        broker.add_user(user, "apps")
    broker.add_user("stranger")
    broker.channel("alice").queue_declare("private")
    return broker


def test_an_owner_grants_revokes_and_transfers(broker):
    broker.channel("alice").queue_declare("orders")
    broker.cli("grant", "bob", "publish", "queue", "orders", user="alice")
    bob = broker.channel("bob")
    bob.basic_publish("", "orders", b"x")
    with refused(403):
        broker.channel("bob").basic_get("orders")
    fails(broker.cli("grant", "stranger", "publish", "queue", "orders", user="bob", check=False), "may not grant")

    broker.cli("revoke", "bob", "publish", "queue", "orders", user="alice")
    with refused(403):
        bob.basic_publish("", "orders", b"x")
    broker.cli("transfer", "queue", "orders", "bob", user="alice")
    assert broker.channel("bob").basic_get("orders")[2] == b"x"
    fails(broker.cli("transfer", "queue", "orders", "alice", user="alice", check=False), "may not")

    changes = [r for r in audit_records(broker) if r["event"] == "change" and r.get("target") == "orders"]
    assert [(r["action"], r["actor"], r["rule"]) for r in changes] == [
        (action, "alice", "owner user:alice") for action in ("grant", "revoke", "transfer")
    ]
    assert all(r["credential"].startswith("password:") and r["address"].startswith("127.0.0.1:") for r in changes)


def test_a_reply_right_is_listed_and_revoked(broker):
    alice, bob = broker.channel("alice"), broker.channel("bob")
    alice.queue_declare("answers")
    bob.queue_declare("work")
    broker.cli("grant", "alice", "publish", "queue", "work", user="bob")
    alice.basic_publish("", "work", b"?", pika.BasicProperties(reply_to="answers"))
    assert bob.basic_get("work", auto_ack=True)[2] == b"?"
    bob.basic_publish("", "answers", b"!")
    broker.cli("grant", "bob", "publish", "queue", "answers", user="alice")

    def grants():
        return broker.json("grants", "queue", "answers", user="alice")["grants"]

    assert grants() == [{"subject": "user:bob", "actions": ["publish", "reply"]}]
    broker.cli("revoke", "bob", "reply", "queue", "answers", user="alice")
    assert grants() == [{"subject": "user:bob", "actions": ["publish"]}]
    broker.cli("revoke", "bob", "publish", "queue", "answers", user="alice")
    with refused(403):
        bob.basic_publish("", "answers", b"!")


@pytest.mark.parametrize(
    "line",
    [
        "user list",
        "group list",
        "token list",
        "namespace list",
        "scope list",
        "reservation list",
        "grants",
        "route list",
    ],
)
def test_listings_show_a_stranger_nothing(broker, line):
    assert broker.json(*line.split(), user="stranger") == []


@pytest.mark.parametrize(
    "line",
    [
        "user show {user}",
        "user disable {user}",
        "user enable {user}",
        "user set {user} --max-queues 1",
        "user passwd {user} --password-stdin",
        "user delete {user} --yes",
        "user add {user} --no-password",
        "group show {group}",
        "group add {group}",
        "group join {group} stranger",
        "group leave {group} {user}",
        "group delete {group}",
        "token create {user}",
        "token list {user}",
        "scope add {user} queues:get",
        "scope remove {user} queues:get",
        "reserve x.* {user}",
        "namespace add {namespace}",
        "namespace set {namespace} --mode off",
        "namespace delete {namespace} --yes",
        "grants queue {queue} -n {namespace}",
        "grant {user} get queue {queue}",
        "revoke {user} get queue {queue}",
        "transfer queue {queue} {user}",
        "can {user} get queue {queue}",
        "who-can get queue {queue}",
    ],
)
def test_a_stranger_is_refused_in_the_same_words_whether_or_not_it_exists(broker, line):
    real = {"user": "alice", "group": "apps", "queue": "private", "namespace": "/"}
    unreal = {key: f"no-{key}" for key in real}
    said = []
    for words in (real, unreal):
        done = broker.cli(*line.format(**words).split(), user="stranger", stdin="pw", check=False)
        fails(done, "user 'stranger' may not", "hint:")
        said.append(done.stderr)
    for key in (key for key in real if f"{{{key}}}" in line):
        said[1] = said[1].replace(unreal[key], real[key])
    assert said[0] == said[1]


def test_a_stranger_learns_nothing_by_the_side(broker):
    assert request(broker, "PATCH", "users/alice", {}, user="stranger").status == 403
    assert request(broker, "PATCH", "namespaces/%2F", {}, user="stranger").status == 403
    fails(broker.cli("export", user="stranger", check=False), "may not get users")
    fails(broker.cli("apply", "-", "--dry-run", stdin="[groups.apps]", user="stranger", check=False), "may not")
    fails(broker.cli("reservation", "remove", "x", user="stranger", check=False), "may not")

    token = broker.json("token", "create", "alice")["id"]
    refusal = broker.cli("token", "revoke", token, user="stranger", check=False)
    fails(refusal, "no token")
    assert "alice" not in refusal.stderr
    broker.cli("token", "revoke", token)

    real, unreal = (
        broker.cli("can", "stranger", "get", "queue", name, user="stranger", check=False).stdout
        for name in ("private", "absent")
    )
    assert real.startswith("no: ") and real == unreal.replace("absent", "private")


def test_an_owner_may_ask_about_others_and_sees_her_own_rights(broker):
    answer = broker.cli("can", "bob", "consume", "queue", "private", "--json", user="alice", check=False)
    assert json.loads(answer.stdout)["remedy"] == "wardmq grant bob consume queue private"
    holders = broker.json("who-can", "consume", "queue", "private", user="alice")
    assert {holder["subject"] for holder in holders} == {"user:admin", "user:alice", "group:admins"}
    me = broker.json("whoami", user="alice")
    assert me["groups"] == ["apps"] and "private" in names(me["resources"])
    assert "private" in names(broker.json("grants", user="alice"))
    assert "private" not in names(broker.json("grants", user="bob"))


def test_people_look_after_their_own_credentials(broker):
    old = broker.add_user("carol", "apps")
    created = broker.json("token", "create", "carol", user="carol")
    assert broker.json("whoami", token=created["token"])["credential"] == created["id"]
    assert broker.json("token", "list", user="carol")[0]["last_used"] is not None
    by_token = broker.connect("carol", created["token"])
    broker.cli("token", "revoke", created["id"], user="carol")
    with refused(320):
        by_token.sleep(30)
    fails(broker.cli("whoami", token=created["token"], check=False), "login refused", "WARDMQ_TOKEN")

    broker.cli("user", "passwd", "carol", "--password-stdin", "--keep-old", "1h", stdin="second", user="carol")
    assert can_log_in(broker, "carol", old) and can_log_in(broker, "carol", "second")
    fails(broker.cli("user", "passwd", "carol", "--password-stdin", stdin="x", user="carol", check=False), "may not")
    broker.cli("user", "passwd", "carol", "--password-stdin", "--keep-old", "1s", stdin="third")
    assert not can_log_in(broker, "carol", old)
    eventually(lambda: can_log_in(broker, "carol", "second"), False)
    assert can_log_in(broker, "carol", "third")


def test_addresses_and_limits_take_effect(broker):
    password = broker.add_user("dave", "apps")
    broker.cli("user", "set", "dave", "--from", "10.0.0.0/8")
    assert not can_log_in(broker, "dave", password)
    broker.cli("user", "set", "dave", "--from", "127.0.0.1", "--max-queues", "1")
    channel = broker.channel("dave")
    channel.queue_declare("dave.1")
    with pytest.raises(pika.exceptions.AMQPError, match="limit"):
        channel.queue_declare("dave.2")


def test_names_cannot_drive_the_terminal(broker):
    name = "a\x1b[2J\x9b\u202e\t../b"
    broker.channel("bob").queue_declare(name)
    assert name in names(broker.json("grants", user="bob"))
    for args in (["grants"], ["whoami"], ["grant", "alice", "get", "queue", name], ["grants", "queue", name + "?"]):
        done = broker.cli(*args, user="bob", check=False)
        assert r"a\u{1b}[2J\u{9b}\u{202e}\t../b" in done.stdout + done.stderr
        assert not set(done.stdout + done.stderr) & set("\x1b\x9b\u202e")

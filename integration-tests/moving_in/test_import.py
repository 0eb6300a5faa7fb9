"""`wardmq import`, with files that RabbitMQ 4.2.5 exported. Each password is the user's name and `-pass`."""

import base64
import hashlib
import json
from pathlib import Path

import pika
import pytest
import sample_operations

from harness import eventually, refused

HERE = Path(__file__).parent
SAMPLE = HERE / "rabbitmq-definitions.json"


def sample():
    return json.loads(SAMPLE.read_text())


def run_import(broker, definitions, *flags, **options):
    return broker.cli("import", "-", "--json", *flags, stdin=json.dumps(definitions), check=False, **options)


def report_of(broker, definitions, *flags):
    done = run_import(broker, definitions, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def state_of(broker):
    return broker.cli("export").stdout, broker.json("route", "list"), broker.json("grants")


def log_in(broker, user, namespace="shop"):
    return broker.channel(user, f"{user}-pass", namespace)


# By operation and user: WardMQ's answer where RabbitMQ's is another. docs/compatibility.md explains each.
DIFFERENCES = {
    ("bind billing.x to shop.events", "billing-svc"): "ok",
    ("bind orders.x to shop.events", "orders-svc"): "ok",
    ("connect", "dashboard"): "ok",
    **{("declare the queue again", user): "ok" for user in ("audit-reader", "billing-svc", "dashboard", "orders-svc")},
    ("declare the queue passively", "audit-reader"): "403",
    **{("publish as someone else", user): "406" for user in ("audit-reader", "billing-svc", "dashboard")},
    ("unbind the queue from billing.x", "orders-svc"): "ok",
}


def test_the_samples_users_are_allowed_and_refused_what_rabbitmq_does(make_wardmq):
    broker = make_wardmq()
    broker.cli("import", SAMPLE)
    ours = {row[:4]: row[4] for row in sample_operations.answers(broker.start().amqp_port)}
    theirs = [line.split("\t") for line in (HERE / "rabbitmq-answers.tsv").read_text().splitlines()]
    assert len(theirs) > 500
    differing = [(row[2], row[0], ours[tuple(row[:4])]) for row in theirs if ours[tuple(row[:4])] != row[4]]
    assert set(differing) == {(*key, answer) for key, answer in DIFFERENCES.items()}
    assert len(differing) == 26


def test_the_sample_arrives_whole_and_a_dry_run_changes_nothing(wardmq):
    before = state_of(wardmq)
    rehearsed = report_of(wardmq, sample(), "--dry-run")
    assert state_of(wardmq) == before
    report = report_of(wardmq, sample())
    assert rehearsed == report | {"dry_run": True}
    lists = ["users", "vhosts", "permissions", "topic_permissions", "policies", "queues", "exchanges", "bindings"]
    assert {name: sum(count.values()) for name, count in report["imported"].items()} == {
        name: len(sample()[name]) for name in lists
    } | {"operator_policies": 1}
    assert report["not_carried"] == []

    wardmq.restart(crash=True)
    log_in(wardmq, "orders-svc").basic_publish(
        "shop.events", "order.new", b"one", pika.BasicProperties(headers={"audit": True})
    )
    assert log_in(wardmq, "audit-reader").basic_get("shop.audit.log")[2] == b"one"
    billing = log_in(wardmq, "billing-svc")
    billing.basic_reject(billing.basic_get("billing.invoices")[0].delivery_tag, requeue=False)
    eventually(lambda: billing.basic_get("billing.dead")[2], b"one")
    assert wardmq.json("user", "show", "orders-svc")["max_connections"] == 20
    assert {each["name"]: each["max_queues"] for each in wardmq.json("namespace", "list")}["shop"] == 500
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        wardmq.connect("guest")


def test_hashes_become_argon2id_at_first_login_and_a_second_import_changes_nothing(make_wardmq):
    broker = make_wardmq("[user_store]\nbackend = 'file'").start()
    broker.cli("import", SAMPLE)
    file = broker.data_dir / "users.toml"
    assert "$rabbitmq-sha512$" in file.read_text()
    channel = log_in(broker, "audit-reader")
    eventually(lambda: "$rabbitmq-sha512$" in file.read_text(), False)
    before = file.read_text()

    assert not any(count["new"] for count in report_of(broker, sample())["imported"].values())
    assert file.read_text() == before
    channel.basic_get("shop.audit.log")
    log_in(broker.restart(), "audit-reader")
    stored = b"".join(path.read_bytes() for path in broker.data_dir.rglob("*") if path.is_file())
    assert sample()["users"][0]["password_hash"].encode() not in stored


def test_a_topic_permission_to_read_filters_messages_whatever_is_bound(wardmq):
    wardmq.cli("import", SAMPLE)
    billing, admin = log_in(wardmq, "billing-svc"), log_in(wardmq, "ops-admin")
    billing.queue_declare("billing.spy")
    billing.queue_bind("billing.spy", "shop.events", "#")
    for key in ("invoice.sent", "order.new"):
        admin.basic_publish("shop.events", key, key.encode())
    assert [billing.basic_get("billing.spy")[2] for _ in range(2)] == [b"order.new", None]


BINDING = {"vhost": "shop", "source": "shop.events", "destination": "billing.dead", "destination_type": "queue"}
PERMISSION = {"user": "dashboard", "vhost": "jobs", "configure": "", "write": "", "read": ""}
FAULTS = [
    ("bindings", BINDING | {"destination_type": "topic"}, "queue or exchange"),
    ("exchanges", {"vhost": "shop", "name": "typo", "type": "topci"}, "topci"),
    ("queues", {"vhost": "gone", "name": "q"}, 'no namespace "gone"'),
    ("queues", {"vhost": "shop", "name": "q", "arguments": {"x-message-ttl": -1}}, "x-message-ttl"),
    ("queues", {"vhost": "shop", "name": "billing.dead", "auto_delete": True}, "twice"),
    ("queues", {"vhost": "/", "name": "existing", "durable": True}, "durable"),
    ("queues", {"name": "where"}, "differ in `vhost`"),
    ("queues", {"vhost": "shop", "name": "q", "durable": "maybe"}, "true or false"),
    ("policies", {"vhost": "shop", "name": "p", "pattern": "(", "definition": {"max-length": 1}}, "pattern"),
    ("permissions", PERMISSION | {"user": "nobody"}, 'no user "nobody"'),
    ("permissions", PERMISSION | {"read": "("}, "not a regular expression"),
    ("users", {"name": "short", "password_hash": "c2hvcnQ="}, "not a usable password hash"),
    (
        "parameters",
        {"vhost": "shop", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 2}},
        "limit is 2",
    ),
]


def test_one_fault_anywhere_imports_nothing(wardmq):
    wardmq.add_user("alice", "apps")
    wardmq.channel("alice").queue_declare("existing")
    before = state_of(wardmq)
    broken = [(sample() | {name: [*sample()[name], entry]}, words) for name, entry, words in FAULTS]
    broken += [({"name": "package"}, "not a definitions file"), (sample() | {"Topic-Permissions": []}, "did you mean")]
    for definitions, words in broken:
        done = run_import(wardmq, definitions)
        assert done.returncode == 1, words
        assert words in done.stderr
    assert "line 1" in wardmq.cli("import", "-", stdin='{"users": [}', check=False).stderr
    assert "names its own virtual hosts" in run_import(wardmq, sample(), "-n", "shop").stderr
    assert state_of(wardmq) == before


def test_what_has_no_counterpart_is_listed_and_gives_no_right(wardmq):
    policy = {"vhost": "/", "pattern": ".*", "definition": {"shards-per-node": 2, "max-length": 1}}
    definitions = {
        "users": [
            {"name": "a/b", "password": "a/b-pass"},
            {"name": "odd", "password_hash": "AAAA", "hashing_algorithm": "my_hashing", "limits": {"max-links": 1}},
            {"name": "ann", "password": "ann-pass", "tags": "Administrator"},
        ],
        "permissions": [
            {"user": "a/b", "vhost": "/", "configure": "", "write": "", "read": ""},
            {"user": "ann", "vhost": "/", "configure": "^(?!secret).*", "write": ".*", "read": "(*ANY)b"},
        ],
        "topic_permissions": [{"user": "ann", "vhost": "/", "exchange": "amq.topic", "write": "a{,2}", "read": ".*"}],
        "exchanges": [{"vhost": "/", "name": "dice", "type": "x-random"}],
        "queues": [{"vhost": "/", "name": "b"}],
        "bindings": [{"vhost": "/", "source": "dice", "destination": "b", "destination_type": "queue"}],
        "policies": [policy | {"name": "some"}],
        "parameters": [{"vhost": "/", "component": "shovel", "name": "s", "value": {"src-uri": "amqp://u:hidden@h"}}],
        "novelties": [],
    }
    report = report_of(wardmq, definitions)
    assert [omission["what"].removesuffix(' in "/"') for omission in report["not_carried"]] == [
        'user "a/b"',
        'password of user "odd"',
        '"max-links" of user "odd"',
        'read permission of "ann"',
        'write topic permission of "ann" on "amq.topic"',
        'shovel "s"',
        '"novelties"',
        'exchange "dice"',
        'binding from "dice" to "b"',
        '"shards-per-node" of policy "some"',
    ]
    assert "hidden" not in json.dumps(report)
    assert wardmq.json("user", "show", "ann")["groups"] == []
    log_in(wardmq, "ann", "/").queue_declare("open")
    for attempt in (
        lambda channel: channel.queue_declare("secret.plans"),
        lambda channel: channel.basic_get("b"),
        lambda channel: channel.basic_publish("amq.topic", "a", b""),
    ):
        with refused(403):
            attempt(log_in(wardmq, "ann", "/"))


def test_an_old_export_as_windows_saves_it(wardmq):
    md5 = base64.b64encode(b"salt" + hashlib.md5(b"saltold-pass").digest()).decode()
    definitions = {
        "rabbit_version": "3.5.7",
        "users": [{"name": "old", "password_hash": md5, "tags": "monitoring, management"}],
        "vhosts": [{"name": "legacy"}],
        "permissions": [{"user": "old", "vhost": "legacy", "configure": "", "write": ".*", "read": ".*"}],
        "policies": [{"vhost": "legacy", "name": "ha", "pattern": "", "definition": {"ha-mode": "all"}, "priority": 0}],
        "queues": [{"name": "q", "vhost": "legacy", "durable": "True", "auto_delete": False, "arguments": []}],
        "exchanges": [{"name": "e", "vhost": "legacy", "type": "Fanout", "durable": True, "arguments": []}],
        "bindings": [
            {"source": source, "vhost": "legacy", "destination": "q", "destination_type": "Queue", "routing_key": "q"}
            for source in ("", "e")
        ],
    }
    file = wardmq.folder / "old.json"
    file.write_text(json.dumps(definitions, indent=1), encoding="utf-16")
    assert "save the file as UTF-8" in wardmq.cli("import", file, check=False).stderr
    file.write_text(json.dumps(definitions, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert wardmq.json("import", file)["not_carried"] == []
    channel = log_in(wardmq, "old", "legacy")
    channel.basic_publish("e", "", b"one")
    assert channel.basic_get("q")[2] == b"one"
    assert wardmq.json("user", "show", "old")["groups"] == ["rabbitmq-monitoring"]


def test_the_export_of_one_virtual_host_goes_where_it_is_told_or_where_it_was(make_wardmq):
    broker = make_wardmq().start("--dev")
    broker.cli("import", HERE / "rabbitmq-shop.json")
    broker.cli("import", HERE / "rabbitmq-shop.json", "-n", "copy")
    assert report_of(broker, {"queues": [{"name": "billing.dead"}]})["imported"]["queues"]["new"] == 1
    for namespace in ("shop", "copy", "/"):
        broker.channel(namespace=namespace).queue_declare("billing.dead", passive=True)
    assert {each["name"]: each["max_queues"] for each in broker.json("namespace", "list")} == {
        "/": None,
        "shop": 500,
        "copy": 500,
    }


def test_nobody_imports_more_than_they_hold(wardmq):
    wardmq.add_user("boss", "admins")
    wardmq.add_user("lead")
    wardmq.cli("namespace", "add", "team")
    wardmq.cli("scope", "add", "lead", "queues:*", "exchanges:*", "policies:*", "scopes:*", "-n", "team")
    wardmq.cli("scope", "add", "lead", "users:*")
    before = state_of(wardmq)
    everything = {"configure": ".*", "write": ".*", "read": ".*"}
    for user, definitions in (
        ("lead", {"users": [{"name": "mole", "password": "x", "tags": ["administrator"]}]}),
        ("lead", {"users": [{"name": "boss", "password_hash": sample()["users"][1]["password_hash"]}]}),
        ("lead", {"permissions": [{"user": "lead", "vhost": "/", **everything}]}),
        ("lead", {"queues": [{"name": "q", "vhost": "team"}, {"name": "q", "vhost": "/"}]}),
        ("boss", {"users": [{"name": "boss", "tags": []}], "queues": [{"name": "q", "vhost": "team"}]}),
    ):
        done = run_import(wardmq, definitions, user=user)
        assert done.returncode == 1, definitions
        assert ("may not" if user == "lead" else "would take away rights") in done.stderr
    assert state_of(wardmq) == before
    limited = {"users": [{"name": "lead", "limits": {"max-queues": 0}}], "queues": [{"name": "q", "vhost": "team"}]}
    assert "limit on queues" in run_import(wardmq, limited, user="lead").stderr
    assert run_import(wardmq, {"queues": [{"name": "q"}]}, "-n", "team", user="lead").returncode == 0

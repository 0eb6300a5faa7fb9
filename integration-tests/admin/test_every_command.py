"""Each command gives the same result over the control socket, with no broker running, and over HTTP."""

import json
import tomllib

import pytest
from admin_support import fails, names


class Operator:
    def __init__(self, broker, way):
        self.broker, self.way = broker, way
        self.login = {"user": "operator"} if way == "http" else {}

    def __call__(self, line, **options):
        return self.broker.cli(*line.split(), **self.login, **options)

    def json(self, line):
        return json.loads(self(line + " --json").stdout)

    def table(self, line):
        return [row.split() for row in self(line).stdout.splitlines()]


@pytest.fixture(scope="module", params=["socket", "offline", "http"])
def run(request, make_shared_wardmq):
    broker = make_shared_wardmq().start()
    broker.add_user("operator", "admins")
    broker.add_user("alice", "apps")
    broker.add_user("bob")
    channel = broker.channel("alice")
    channel.exchange_declare("events", "topic", durable=True)
    for queue in ("orders", "gift", "bound"):
        channel.queue_declare(queue, durable=True)
    channel.queue_bind("bound", "events", "a.#")
    channel.queue_declare("log", durable=True, arguments={"x-queue-type": "stream"})
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("log", print, consumer_tag="indexer", arguments={"x-stream-automatic-offset-tracking": True})
    broker.disconnect()
    if request.param == "offline":
        assert broker.stop() == 0
    return Operator(broker, request.param)


def test_users(run):
    added = run("user add carol --group apps --password-stdin --from 10.0.0.0/8 --max-queues 3", stdin="s3cret\n")
    assert added.stdout == "Added user carol.\n"
    fails(run("user add carol --no-password", check=False), "exists already")
    assert ["carol", "yes", "yes", "apps", "0", "-", "-"] in run.table("user list")

    run("user set carol --from-anywhere --max-connections 7")
    run("user disable carol")
    shown = run.json("user show carol")
    assert (shown["addresses"], shown["max_connections"], shown["max_queues"]) == ([], 7, 3)
    assert not shown["enabled"]
    run("user enable carol")
    assert run.json("user set carol --max-queues none")["max_queues"] is None
    assert ["Enabled:", "yes"] in run.table("user show carol")
    assert "The old one works until" in run("user passwd carol --password-stdin --keep-old 1h", stdin="new").stdout

    fails(run("user delete carol", check=False), "--yes")
    assert "group:admins" in run("user delete carol --yes").stdout
    fails(run("user show carol", check=False), "no user", "wardmq user list")


def test_a_user_is_not_half_added(run):
    fails(run("user add half --group apps --group nope --no-password", check=False), 'no group "nope"')
    assert "half" not in names(run.json("user list"))


def test_groups(run):
    run("group add team")
    assert run("group join team bob").stdout == "bob is now in team.\n"
    assert run("group join team bob").stdout == "bob is already in team.\n"
    assert ["team", "bob", "0", "-", "-"] in run.table("group list")
    run("group leave team bob")
    no_quota = {"held_bytes": 0, "max_bytes": None, "max_rate": None}
    assert run.json("group show team") == {"name": "team", "members": [], "scopes": []} | no_quota
    run("group delete team")
    assert names(run.json("group list")) == ["admins", "apps"]
    fails(run("group delete admins", check=False), "built in")


def test_scopes(run):
    run("scope add bob queue:purge resources:grant --on logs.*")
    run("scope add bob exchanges:publish --key audit.* --deny -n *")
    assert run("scope add bob queues:purge --on logs.*").stdout.startswith("Held already")
    assert [scope["text"] for scope in run.json("scope list bob")] == [
        "queues:purge in / on logs.*",
        "queues:grant in / on logs.*",
        "exchanges:grant in / on logs.*",
        "deny exchanges:publish in * key audit.*",
    ]
    fails(run("scope remove bob queues:purge", check=False), "does not hold", "--on")
    run("scope remove bob queues:purge resources:grant --on logs.*")
    assert run.table("scope list bob")[1:] == [["user:bob", "deny", "exchanges:publish", "*", "-", "audit.*"]]
    run("scope remove bob exchanges:publish --key audit.* --deny -n *")
    assert run("scope list bob").stdout == "No scopes.\n"

    run("scope add corp/dana queues:get")
    assert run.json("can corp/dana get queue orders")["allowed"]
    fails(run("scope add nobody queues:get", check=False), 'no user "nobody"')
    fails(run("scope add bob queues:get -n nowhere", check=False), 'no namespace "nowhere"')
    fails(run("scope add bob users:get -n nowhere", check=False), "whole broker")


def test_grants_and_why(run):
    no = run("can bob consume queue orders", check=False)
    assert (no.returncode, no.stderr) == (1, "")
    remedy = no.stdout.splitlines()[-1].removeprefix("to allow it: wardmq ")
    run(remedy)
    assert run("can bob consume queue orders").stdout == "yes: grant to user:bob\n"

    run("grant bob publish,get queue orders")
    assert ["user:bob", "get,publish,consume", "-"] in run.table("grants queue orders")
    holders = {holder["subject"]: holder["rule"] for holder in run.json("who-can consume queue orders")}
    assert (holders["user:alice"], holders["user:bob"]) == ("owner user:alice", "grant to user:bob")

    run("revoke bob consume,get queue orders")
    assert ["queue", "orders", "yes", "user:alice", "user:bob=publish"] in run.table("grants")
    assert not run.json("revoke bob consume queue orders")["changed"]
    assert "can still consume: owner" in run("revoke alice consume queue orders").stderr
    fails(run("grant bob get queue nope", check=False), 'no queue "nope"')
    fails(run("grant nobody get queue orders", check=False), 'no user "nobody"')
    fails(run("grant bob consume exchange events", check=False), "cannot be granted")


def test_transfer(run):
    run("transfer queue gift group:apps")
    assert run.json("grants queue gift")["owner"] == "group:apps"
    fails(run("transfer exchange amq.topic bob", check=False), "group:admins")


def test_teams_patterns_and_refusals(run):
    run("queue create cargo.old")
    assert run("team add cargo --member bob").stdout == "Team cargo owns what is created under cargo.*.\n"
    assert ["cargo", "bob", "cargo.*", "0"] in run.table("team list")
    assert run.table("transfer --on cargo.* group:cargo")[-1][:2] == ["queue", "cargo.old"]
    run("grant alice publish,bind queue --on cargo.* --as group:cargo --key k")
    assert ["group:cargo", "queue", "cargo.*", "user:alice", "publish,bind", "k"] in run.table("grants")
    assert ["/", "queue", "cargo.old", "-"] in run.table("team show cargo")
    assert run.json("revoke alice publish,bind queue --on cargo.* --as group:cargo")["changed"]
    assert run.json("grants --patterns") == run.json("refusals")["refusals"] == []
    run("queue delete cargo.old --yes")
    run("reservation remove cargo.*")
    run("group delete cargo")


def test_routes(run):
    assert run.table("route list")[1:] == [
        ["binding", "exchange:events", "queue:bound", "a.#", "-", "alice", "live", "0", "0"]
    ]
    assert run.json("route list --suspended") == []
    run("user disable alice")
    assert [route["destination"] for route in run.json("route list --suspended")] == ["queue:bound"]
    run("user enable alice")
    assert run.json("route list --suspended") == []


def test_forgetting_a_reader(run):
    fails(run("queue forget log indexer", check=False), "has no reader", "--of")
    assert names(run.json("queue show log")["named_readers"]) == ["indexer"]
    run("queue forget log indexer --of alice")
    assert run.json("queue show log")["named_readers"] == []


def test_reservations(run):
    run("reserve pay.* alice")
    run("reserve pay.* group:apps")
    assert run.table("reservation list")[1:] == [["/", "pay.*", "group:apps"]]
    run("reservation remove pay.*")
    assert run.json("reservation list") == []
    fails(run("reservation remove pay.*", check=False), "no reservation")


def test_tokens(run):
    created = run.json("token create bob --ttl 30d --only queues:publish")
    plain = run("token create bob")
    assert plain.stdout.startswith("wmq_") and len(plain.stdout.split()) == 1
    narrowed, full = run.json("token list bob")
    assert (narrowed["id"], narrowed["only"]) == (created["id"], ["queues:publish in *"])
    assert narrowed["expires"] > narrowed["created"] and full["expires"] is None
    run(f"token revoke {created['id']}")
    assert [row[0] for row in run.table("token list")[1:]] == [full["id"]]
    fails(run(f"token revoke {created['id']}", check=False), "no token")


def test_namespaces(run):
    run("namespace add a/b?c --stamp on --max-queues 5")
    run("namespace set a/b?c --mode audit --write-mode off")
    assert ["a/b?c", "audit", "off", "yes", "classic", "-", "5", "0", "-", "-"] in run.table("namespace list")
    assert run.json("namespace set a/b?c --read-mode inherit")["read_mode"] == "inherit"
    assert run.json("namespace set a/b?c --default-queue-type quorum")["default_queue_type"] == "quorum"
    fails(run("namespace add ..", check=False), "cannot be used")
    fails(run("namespace delete a/b?c", check=False), "--yes")
    run("namespace delete a/b?c --yes")
    assert names(run.json("namespace list")) == ["/"]


def test_export_and_apply(run):
    exported = run("export").stdout
    assert tomllib.loads(exported) == run.json("export")
    assert run("apply -", stdin=exported).stdout == "Nothing to change.\n"
    assert "+ user:erin: member of apps" in run("apply -", stdin='[users.erin]\ngroups = ["apps"]').stdout
    run("apply - --prune --yes", stdin=exported)
    assert run("export").stdout == exported


def test_whoami_and_config_check(run):
    me = run.json("whoami")
    assert (me["name"], me["root"]) == (("operator", False) if run.way == "http" else ("root", True))
    assert ["Name:", me["name"]] in run.table("whoami")
    assert run.json("config check")["valid"]

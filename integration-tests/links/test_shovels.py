"""Shovels beyond what RabbitMQ's do: rights, secrets, and ends that fail."""

import json

import pika
import pytest
from authority import Authority
from linking import (
    api,
    expect_shovel,
    fill,
    first_of_each,
    metric,
    numbers,
    put_shovel,
    ready,
    shovel,
    take,
    take_until,
)

from harness import eventually, free_port

SECRET = "s3cr/t@pass"
WITH_TLS = """
[[listener]]
protocol = "amqp"

[[listener]]
protocol = "amqp"
bind = "127.0.0.1:{port}"
tls = {{ cert = "{0}", key = "{1}" }}
"""


def declared(site, *queues, user="guest", **options):
    channel = site.channel(user)
    for name in queues:
        channel.queue_declare(name, durable=True, **options)
    return channel


@pytest.fixture
def shared(near):
    """Ann's shovel from her queue `out` into Bob's `in`. Returns their channels."""
    for user in "ann", "bob":
        near.add_user(user, "apps")
    ann, bob = declared(near, "out", user="ann"), declared(near, "in", user="bob")
    assert put_shovel(near, "s", "ann", src_queue="out", dest_queue="in").status == 401
    near.cli("grant", "ann", "publish", "queue", "in", user="bob")
    near.cli("shovel", "add", "s", "--src-queue", "out", "--dest-queue", "in", user="ann")
    expect_shovel(near, "s", "running")
    return ann, bob


def test_a_local_shovel_stops_when_a_right_goes_and_goes_on_when_it_returns(near, shared):
    ann, bob = shared
    fill(near, "out", [1], "ann")
    assert numbers(take(bob, "in", 1)) == [1]
    near.cli("revoke", "ann", "publish", "queue", "in", user="bob")
    fill(near, "out", [2, 3], "ann")
    expect_shovel(near, "s", "terminated", "suspended")
    eventually(lambda: ready(ann, "out"), 2)
    assert (ready(bob, "in"), metric(near, "links_down", namespace="/")) == (0, 1)
    assert [each["kind"] for each in near.json("route", "list", "--suspended")] == ["shovel"]
    near.cli("grant", "ann", "publish", "queue", "in", user="bob")
    assert numbers(take(bob, "in", 2)) == [2, 3]


def test_it_cannot_put_another_name_on_a_message(near, shared):
    put_shovel(near, "s", "ann", src_queue="out", dest_queue="in", dest_publish_properties={"user_id": "bob"}).checked()
    fill(near, "out", [1], "ann")
    assert take(shared[1], "in", 1)[0][1].user_id is None


def test_an_export_does_not_lend_it_an_importers_rights(near, shared):
    exported = api(near, "GET", "definitions").json()
    assert (exported["parameters"], exported["left_out"]) == ([], ['shovel "s" in namespace "/"'])


@pytest.mark.parametrize("way", ["shovel", "move"])
def test_no_key_of_a_message_steers_anothers_dead_letters(near, shared, way):
    ann, bob = shared
    bob.queue_declare("secret")
    bob.queue_declare("wait", arguments={"x-dead-letter-exchange": ""})
    near.cli("grant", "ann", "publish", "queue", "wait", user="bob")
    ann.exchange_declare("mine", "fanout")
    ann.queue_declare("feed")
    ann.queue_bind("feed", "mine")
    ann.basic_publish("mine", "secret", b"1", pika.BasicProperties(headers={"CC": ["secret"], "BCC": ["secret"]}))
    if way == "move":
        near.cli("queue", "move", "feed", "--to", "wait", user="ann")
    else:
        put_shovel(near, "t", "ann", src_queue="feed", dest_queue="wait").checked()
    eventually(lambda: ready(bob, "wait"), 1)
    bob.basic_reject(bob.basic_get("wait")[0].delivery_tag, requeue=False)
    eventually(lambda: ready(bob, "wait"), 1)
    assert ready(bob, "secret") == 0


def test_a_teams_shovel_keeps_to_its_makers_limits_and_is_no_longer_a_leavers(near):
    near.add_user("ann", "apps")
    near.cli("team", "add", "pay", "--member", "ann")
    for name in "pay.a", "pay.b":
        near.cli("queue", "create", name, user="ann")
    near.cli("user", "set", "ann", "--max-connections", "1")
    put_shovel(near, "s", "ann", src_queue="pay.a", dest_queue="pay.b").checked()
    expect_shovel(near, "s", "terminated", "limit")
    near.cli("group", "leave", "pay", "ann")
    expect_shovel(near, "s", "running")
    assert api(near, "DELETE", "parameters/shovel/%2F/s", user="ann").status == 401


def test_its_own_queue_is_not_fed_for_an_author_who_has_lost_the_right(near, shared):
    ann, bob = shared
    bob.exchange_declare("news", "fanout", durable=True)
    near.cli("grant", "ann", "bind", "exchange", "news", user="bob")
    for user in "ann", "guest":
        put_shovel(near, "t", user, src_exchange="news", dest_queue="in").checked()
        expect_shovel(near, "t", "running")
    [hers] = [each["name"] for each in near.json("queue", "list", user="ann") if each["name"].startswith("amq.")]
    near.cli("revoke", "ann", "bind", "exchange", "news", user="bob")
    eventually(lambda: len(near.json("queue", "list")), 4)
    expect_shovel(near, "t", "running")
    bob.basic_publish("news", "", b"1")
    assert (numbers(take(bob, "in", 1)), ready(ann, hers)) == ([1], 0)


def test_it_outlasts_its_author(near, shared):
    near.cli("user", "delete", "ann", "--yes")
    near.restart(crash=True)
    fill(near, "out", [1])
    assert numbers(take(near.channel("bob"), "in", 1)) == [1]


def test_only_those_concerned_see_it_and_only_its_authors_change_it(near, shared):
    near.add_user("eve", "apps")
    declared(near, "a", "b", user="eve")
    assert [bool(shovel(near, "s", user)) for user in ("ann", "bob", "eve")] == [True, True, False]
    assert api(near, "GET", "parameters", user="eve").json() == []
    assert api(near, "GET", "parameters/shovel/%2F/s", user="eve").status == 404
    assert put_shovel(near, "s", "eve", src_queue="a", dest_queue="b").status == 401
    assert put_shovel(near, "theft", "eve", src_queue="out", dest_queue="b").status == 401
    assert api(near, "DELETE", "shovels/vhost/%2F/s/restart", user="bob").status == 401
    assert api(near, "DELETE", "parameters/shovel/%2F/s", user="eve").status == 401
    assert api(near, "DELETE", "shovels/vhost/%2F/s/restart", user="ann").status == 204
    near.cli("shovel", "delete", "s", user="ann")
    actions = [each["action"] for each in near.json("audit", "search", "--event", "change")]
    assert [each for each in actions if each.startswith(("param", "link"))] == [
        "parameter.set",
        "link.restart",
        "parameter.delete",
    ]


def test_only_admins_name_an_address(near):
    near.add_user("ann", "apps")
    declared(near, "a", "b", user="ann")
    for side in "src_uri", "dest_uri":
        for uri in near.url("ann"), ["amqp://", near.url("ann")]:
            assert put_shovel(near, "s", "ann", src_queue="a", dest_queue="b", **{side: uri}).status in (400, 401)
    assert put_shovel(near, "s", "ann", src_queue="a", dest_queue="b", dest_keep_keys=True).status == 401
    upstream = {"value": {"uri": near.url("ann")}}
    assert api(near, "PUT", "parameters/federation-upstream/%2F/up", upstream, "ann").status == 401
    assert api(near, "GET", "parameters").json() == []


def test_it_crosses_namespaces_with_the_rights_in_both(near):
    near.cli("namespace", "add", "other")
    near.add_user("ann", "apps")
    declared(near, "a", user="ann")
    there = near.channel(namespace="other")
    there.queue_declare("b", durable=True)
    assert put_shovel(near, "s", "ann", src_queue="a", dest_uri="amqp:///other", dest_queue="b").status == 401
    near.cli("grant", "ann", "publish", "queue", "b", "-n", "other")
    put_shovel(near, "s", "ann", src_queue="a", dest_uri="amqp:///other", dest_queue="b").checked()
    fill(near, "a", [1])
    assert numbers(take(there, "b", 1)) == [1]


def test_the_password_shows_nowhere(near, far):
    far.cli("user", "add", "relay", "--group", "apps", "--password-stdin", stdin=SECRET)
    uri = f"amqp://relay@127.0.0.1:{far.amqp_port}"
    options = ["--dest-uri", uri, "--dest-queue", "in", "--set", "dest-add-forward-headers=true", "--password-stdin"]
    near.cli("shovel", "add", "s", "--src-queue", "out", *options, stdin=SECRET)
    near.cli("federation", "add", "up", uri, "--password-stdin", stdin=SECRET)
    near.cli("policy", "set", "f", "^out$", "federation-upstream=up")
    expect_shovel(near, "s", "running")
    fill(near, "out", [1])
    shown = [str(take(far.channel(), "in", 1)[0][1].headers)]
    far.kill()
    expect_shovel(near, "s", "terminated", "127.0.0.1")
    shown += [
        api(near, "GET", path).checked().content.decode()
        for path in ("parameters", "shovels", "federation-links", "definitions", "connections")
    ]
    shown += [
        near.cli(*words.split()).stdout
        for words in ("shovel list", "federation list", "federation status", "export", "audit search --json")
    ]
    assert "relay:****@" in shown[0] and "relay:****@" in shown[1]
    assert [text for text in [*shown, near.log()] if "s3cr" in text] == []

    # What a tool has read, it can send back.
    far.start("--dev")
    stored = api(near, "GET", "parameters/shovel/%2F/s").json()
    stored["value"]["src-prefetch-count"] = 5
    assert api(near, "PUT", "parameters/shovel/%2F/s", stored).status == 204
    expect_shovel(near, "s", "running")
    stored["value"]["dest-uri"] = stored["value"]["dest-uri"].replace(str(far.amqp_port), str(free_port()))
    assert api(near, "PUT", "parameters/shovel/%2F/s", stored).status == 400


@pytest.mark.parametrize("victim", ["near", "far"])
@pytest.mark.parametrize("direction", ["push", "pull"])
def test_nothing_is_lost_when_either_broker_dies(near, far, direction, victim):
    (source, target), count = (near, far) if direction == "push" else (far, near), 30_000
    declared(source, "out")
    channel = declared(target, "in")
    fill(source, "out", range(count))
    remote = {"dest_uri" if direction == "push" else "src_uri": far.url()}
    put_shovel(near, "s", src_queue="out", dest_queue="in", src_prefetch_count=100, **remote).checked()
    eventually(lambda: ready(channel, "in") > 0)
    (near if victim == "near" else far).restart(crash=True)
    assert first_of_each(take_until(target.channel(), "in", count - 1)) == list(range(count))


def test_a_clean_restart_repeats_nothing(near, far):
    declared(near, "out")
    channel = declared(far, "in")
    fill(near, "out", range(20_000))
    put_shovel(near, "s", src_queue="out", dest_uri=far.url(), dest_queue="in", src_prefetch_count=100).checked()
    eventually(lambda: ready(channel, "in") > 0)
    near.restart()
    assert take_until(channel, "in", 19_999) == list(range(20_000))


def test_an_end_that_is_away_or_refuses_shows_and_costs_no_delivery(near, far):
    declared(near, "out", arguments={"x-queue-type": "quorum", "x-delivery-limit": 1})
    fill(near, "out", range(5))
    far.kill()
    put_shovel(near, "s", src_queue="out", dest_uri=far.url("relay"), dest_queue="in", dest_predeclared=True).checked()
    expect_shovel(near, "s", "terminated", "refused")
    assert metric(near, "link_up", link="shovel s") == 0 and metric(near, "link_failures_total") > 0
    far.start("--dev")
    expect_shovel(near, "s", "terminated", "ACCESS_REFUSED")
    channel = declared(far, "in", arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    far.add_user("relay", "admins")
    api(near, "DELETE", "shovels/vhost/%2F/s/restart").checked()
    eventually(lambda: shovel(near, "s")["blocked_status"], "blocked")
    assert "blocked" in near.cli("shovel", "list").stdout and "Links that are down" in near.cli("status").stdout
    found = []
    eventually(lambda: found.extend(numbers(take(channel, "in"))) or sorted(found), list(range(5)))
    eventually(lambda: (metric(near, "link_up"), metric(near, "link_forwarded_total")), (1, 5))


@pytest.mark.parametrize(
    "target", [{"dest_queue": "in", "dest_predeclared": True}, {"dest_exchange": "", "dest_exchange_key": "in"}]
)
def test_a_destination_queue_that_is_deleted_loses_nothing(near, target):
    channel = declared(near, "out", "in")
    put_shovel(near, "s", src_queue="out", **target).checked()
    expect_shovel(near, "s", "running")
    channel.queue_delete("in")
    fill(near, "out", range(3))
    expect_shovel(near, "s", "terminated")
    channel.queue_declare("in", durable=True)
    assert numbers(take(channel, "in", 3)) == [0, 1, 2]


def test_an_exchange_source_misses_nothing_while_the_shovel_is_down(near, far):
    far.channel().exchange_declare("events", "fanout", durable=True)
    put_shovel(near, "s", src_uri=far.url(), src_exchange="events", dest_queue="in").checked()
    expect_shovel(near, "s", "running")
    near.restart().kill()
    far.channel().basic_publish("events", "", b"1")
    assert numbers(take(near.start("--dev").channel(), "in", 1)) == [1]
    near.cli("shovel", "delete", "s")
    assert far.json("queue", "list") == []


def test_a_change_to_its_source_deletes_nothing_that_waits(near, far):
    there, fields = far.channel(), {"src_exchange": "events", "dest_queue": "in", "dest_predeclared": True}
    there.exchange_declare("events", "fanout", durable=True)
    put_shovel(near, "s", src_uri=far.url(), **fields).checked()
    expect_shovel(near, "s", "terminated", "destination")
    there.basic_publish("events", "", b"1")
    put_shovel(near, "s", src_uri=[f"amqp://127.0.0.1:{free_port()}", far.url()], **fields).checked()
    assert numbers(take(declared(near, "in"), "in", 1)) == [1]
    near.cli("queue", "delete", "in", "--yes")
    there.basic_publish("events", "", b"2")
    put_shovel(near, "s", src_uri=far.url(), src_exchange_key="other", **fields).checked()
    eventually(lambda: sorted(each["messages"] for each in far.json("queue", "list")), [0, 1])


def test_restarts_while_the_destination_refuses_cost_only_one_message_its_deliveries(near, far):
    declared(far, "out", arguments={"x-queue-type": "quorum", "x-delivery-limit": 1})
    fill(far, "out", range(50))
    declared(near, "in", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    put_shovel(near, "s", src_uri=far.url(), src_queue="out", dest_queue="in").checked()
    for _ in range(2):
        eventually(lambda: shovel(near, "s")["blocked_status"], "blocked")
        assert far.json("queue", "show", "out")["messages_unacknowledged"] == 1
        near.restart()


def test_a_stream_here_is_read_on_from_its_place_without_being_told(near):
    channel = declared(near, "log", arguments={"x-queue-type": "stream"})
    put_shovel(
        near, "s", src_queue="log", dest_queue="in", dest_queue_args={"x-max-length": 1, "x-overflow": "reject-publish"}
    ).checked()
    expect_shovel(near, "s", "running")
    fill(near, "log", [0])
    eventually(lambda: (ready(channel, "in"), shovel(near, "s")["pending"]), (1, 0))
    fill(near, "log", [1, 2])
    assert take_until(near.restart().channel(), "in", 2) == [0, 1, 2]


def test_a_queue_does_not_expire_while_a_shovel_feeds_it(near):
    channel = declared(near, "out")
    put_shovel(
        near, "s", src_queue="out", dest_queue="in", dest_queue_args={"x-expires": 50}, dest_keep_keys=True
    ).checked()
    channel.queue_bind("out", "amq.topic", "#")
    channel.basic_publish("amq.topic", "order.new", b"1")
    eventually(lambda: shovel(near, "s")["forwarded"], 1)
    channel.queue_declare("control", arguments={"x-expires": 500})
    eventually(lambda: [each["name"] for each in near.json("queue", "list")], ["in", "out"])
    method = channel.basic_get("in", auto_ack=True)[0]
    assert (method.exchange, method.routing_key) == ("amq.topic", "order.new")
    near.cli("shovel", "delete", "s")
    eventually(lambda: [each["name"] for each in near.json("queue", "list")], ["out"])


def test_a_mistake_is_refused_without_its_password(near):
    assert put_shovel(near, "s", src_queue="round").status == 400
    for path, body in (
        ("parameters/shovel/%2F/s", "amqp://u:s3cr@h"),
        ("definitions", {"parameters": ["amqp://u:s3cr@h"]}),
    ):
        answer = api(near, "POST" if path == "definitions" else "PUT", path, body)
        assert answer.status == 400 and b"s3cr" not in answer.content


def test_a_stream_is_copied_once_across_a_restart(near):
    channel = declared(near, "log", arguments={"x-queue-type": "stream"})
    channel.queue_declare("in", durable=True)
    fill(near, "log", range(100))
    put_shovel(near, "s", src_queue="log", src_consumer_args={"x-stream-offset": "first"}, dest_queue="in").checked()
    eventually(lambda: ready(channel, "in"), 100)
    fill(near.restart(), "log", [100])
    assert take_until(near.channel(), "in", 100) == list(range(101))


def test_a_large_message_and_its_sender_arrive(near, far):
    near.add_user("ann", "admins")
    body = bytes(range(256)) * 40_000
    declared(near, "out", user="ann").basic_publish("", "out", body, pika.BasicProperties(user_id="ann"))
    channel = declared(far, "in")
    put_shovel(far, "s", src_uri=near.url(), src_queue="out", dest_queue="in").checked()
    [(_, props, arrived)] = take(channel, "in", 1)
    assert (arrived == body, props.user_id) == (True, "ann")


def test_it_speaks_tls_and_trusts_only_what_it_is_told_to(near, make_wardmq, tmp_path):
    authority, port = Authority(tmp_path), free_port()
    far = make_wardmq(WITH_TLS.format(*authority.server(), port=port)).start("--dev")
    channel, uri = declared(far, "in"), f"amqps://guest:guest@127.0.0.1:{port}"
    put_shovel(near, "s", src_queue="out", dest_uri=uri, dest_queue="in").checked()
    expect_shovel(near, "s", "terminated", "certificate")
    assert put_shovel(near, "s", src_queue="out", dest_uri=f"{uri}?verify=verify_none", dest_queue="in").status == 400
    put_shovel(near, "s", src_queue="out", dest_uri=f"{uri}?cacertfile={authority.pem}", dest_queue="in").checked()
    expect_shovel(near, "s", "running")
    fill(near, "out", [1])
    assert numbers(take(channel, "in", 1)) == [1]


def test_a_backup_has_it(near, make_wardmq, tmp_path):
    declared(near, "out", "in")
    put_shovel(near, "s", src_queue="out", dest_queue="in").checked()
    near.cli("backup", tmp_path / "backup")
    restored = make_wardmq()
    restored.cli("restore", tmp_path / "backup")
    fill(restored.start("--dev"), "out", [1])
    assert numbers(take(restored.channel(), "in", 1)) == [1]


def test_an_import_carries_links_operator_policies_and_global_parameters(near, far, make_wardmq):
    cap = {"pattern": "^in$", "apply-to": "queues", "priority": 0, "definition": {"max-length": 7}}
    parameters = [
        ("shovel", "local", {"src-uri": "amqp:///shop", "src-queue": "out", "dest-uri": "amqp://", "dest-queue": "in"}),
        ("shovel", "remote", {"src-uri": far.url(), "src-queue": "q", "dest-uri": "amqp://", "dest-queue": "in"}),
        ("shovel", "other-protocol", {"src-uri": "amqp://h", "src-protocol": "amqp10", "src-address": "q"}),
        ("operator_policy", "cap", cap),
    ]
    file = {
        "vhosts": [{"name": "/"}, {"name": "shop"}],
        "queues": [{"vhost": "shop", "name": "out", "arguments": {"x-max-priority": 3}}, {"vhost": "/", "name": "in"}],
        "parameters": [
            {"vhost": "/", "component": kind, "name": name, "value": value} for kind, name, value in parameters
        ],
        "global_parameters": [{"name": "cluster_name", "value": "rabbit@old"}, {"name": "region", "value": {"a": 1}}],
    }
    near.json("import", "-", "--dry-run", stdin=json.dumps(file))
    assert (near.json("shovel", "list"), len(api(near, "GET", "global-parameters").json())) == ([], 1)
    report = near.json("import", "-", stdin=json.dumps(file))
    assert [report["imported"][each]["new"] for each in ("parameters", "operator_policies", "global_parameters")] == [
        2,
        1,
        1,
    ]
    assert ["src-protocol" in each["reason"] for each in report["not_carried"]] == [True]
    assert any("starts at once" in note for note in report["notes"])
    for destination, is_remote in (
        ({"dest-uri": "amqp://", "dest-keep-keys": True}, False),
        ({"dest-uri": "amqp://127.0.0.1:1"}, True),
    ):
        value = {"src-uri": "amqp://", "src-queue": "a", "dest-queue": "b", **destination}
        other = {"parameters": [{"vhost": "/", "component": "shovel", "name": "other", "value": value}]}
        planned = near.json("import", "-", "--dry-run", stdin=json.dumps(other))
        assert not planned["not_carried"]
        assert any("another broker" in note for note in planned["notes"]) == is_remote
    fill(near, "out", [1], namespace="shop")
    assert numbers(take(near.channel(), "in", 1)) == [1]
    assert api(near, "GET", "cluster-name").json()["name"] != "rabbit@old"
    assert "guest:guest" not in near.cli("audit", "search", "--json").stdout

    exported = api(near, "GET", "definitions").content.decode()
    assert near.json("import", "-", stdin=exported)["not_carried"] == []
    other = make_wardmq().start("--dev")
    assert ["password" in each["reason"] for each in other.json("import", "-", stdin=exported)["not_carried"]] == [True]
    assert other.json("queue", "show", "in")["operator_policy"] == "cap"
    assert api(other, "GET", "global-parameters/region").json()["value"] == {"a": 1}

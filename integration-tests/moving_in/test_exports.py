"""What `rabbitmqctl export_definitions` writes, and the settings in any export that have no counterpart here."""

import json

import pika
import pytest
import requests

from harness import PATIENCE, eventually

DURABLE = {"vhost": "/", "durable": True, "auto_delete": False}


@pytest.fixture
def broker(make_wardmq):
    return make_wardmq().start("--dev")


def report_of(broker, **definitions):
    return broker.json("import", "-", stdin=json.dumps(definitions))


def left_out(report):
    return [omission["what"] for omission in report["not_carried"]]


def binding(source, destination, kind="queue"):
    return {"vhost": "/", "source": source, "destination": destination, "destination_type": kind}


def test_limits_as_pairs(broker):
    report = report_of(
        broker,
        vhosts=[
            {"name": "shop", "limits": [["max-queues", -1], ["max-connections", 50], ["max-channels", 1]]},
            {"name": "jobs", "limits": []},
        ],
        users=[{"name": "ann", "limits": [["max-channels", 4]]}],
        parameters=[{"component": "vhost-limits", "name": "limits", "vhost": "jobs", "value": [["max-queues", 9]]}],
    )
    assert left_out(report) == ['"max-channels" of vhost "shop"']
    limits = {each["name"]: (each["max_connections"], each["max_queues"]) for each in broker.json("namespace", "list")}
    assert limits == {"/": (None, None), "shop": (50, None), "jobs": (None, 9)}
    assert broker.json("user", "show", "ann")["max_channels"] == 4


def test_every_binding_with_a_missing_end_is_listed_and_the_rest_work(broker):
    channel = broker.channel()
    channel.queue_declare("existing")
    channel.queue_declare("listener", exclusive=True)
    kept = [binding("news", "archive"), binding("news", "existing"), binding("amq.fanout", "news", "exchange")]
    loose = [binding("news", "gone"), binding("news", "listener"), binding("inner", "archive")]
    report = report_of(
        broker,
        queues=[DURABLE | {"name": "archive"}],
        exchanges=[DURABLE | {"name": "news", "type": "fanout", "arguments": {"alternate-exchange": "inner"}}],
        bindings=[*loose, binding("news", "archive", "exchange"), *kept],
    )
    assert [omission["reason"].partition(";")[0] for omission in report["not_carried"]] == [
        f"the file lacks the {end}"
        for end in ('queue "gone"', 'queue "listener"', 'exchange "inner"', 'exchange "archive"')
    ]
    assert report["notes"] == [
        'The alternate-exchange of the exchange "news" in "/" is "inner", which is in neither the file nor the broker.'
    ]
    channel.basic_publish("amq.fanout", "", b"one")
    assert [channel.basic_get(queue)[2] for queue in ("archive", "existing", "listener")] == [b"one", b"one", None]


def test_queues_keep_their_types_beside_a_default_type(broker):
    shop = DURABLE | {"vhost": "shop"}
    report = report_of(
        broker,
        vhosts=[{"name": "shop", "metadata": {"default_queue_type": "quorum"}}],
        queues=[
            shop | {"name": "orders", "arguments": {"x-queue-type": "quorum"}},
            shop | {"name": "older", "type": "classic", "arguments": {"x-queue-type": "undefined"}},
            shop | {"name": "log", "type": "rabbit_stream_queue"},
            shop | {"name": "plain"},
            shop | {"name": "sensor", "type": "rabbit_mqtt_qos0_queue"},
        ],
    )
    assert left_out(report) == ['queue "sensor" in "shop"']
    types = {queue["name"]: queue["type"] for queue in broker.json("queue", "list", "-n", "shop")}
    assert types == {"orders": "quorum", "older": "classic", "log": "stream", "plain": "quorum"}
    broker.channel(namespace="shop").queue_declare("orders", durable=True)


def test_settings_without_a_counterpart_are_listed(broker):
    delayed = {"name": "later", "type": "x-delayed-message", "arguments": {"x-delayed-type": "x-random"}}
    report = report_of(
        broker,
        vhosts=[
            {
                "name": "shop",
                "description": "long" * 300,
                "tracing": True,
                "metadata": {"protected_from_deletion": True},
            }
        ],
        exchanges=[DURABLE | delayed],
    )
    assert left_out(report) == [
        'description and tags of vhost "shop"',
        '"tracing" of vhost "shop"',
        '"protected_from_deletion" of vhost "shop"',
        'exchange "later" in "/"',
    ]
    broker.restart().channel(namespace="shop")


def test_what_works_differently_is_noted(broker):
    def policy(name, apply_to, definition):
        return {"vhost": "/", "name": name, "pattern": name, "apply-to": apply_to, "definition": definition}

    report = report_of(
        broker,
        queues=[DURABLE | {"name": name, "arguments": {"x-queue-mode": "lazy"}} for name in "ab"],
        exchanges=[DURABLE | {"name": "shards", "type": "x-consistent-hash"}],
        policies=[
            policy("wide", "queues", {"delivery-limit": 3}),
            policy("narrow", "quorum_queues", {"delivery-limit": 3}),
            policy("plain", "all", {"message-ttl": 3}),
        ],
    )
    assert [note.partition(". ")[0] for note in report["notes"]] == [
        'The setting "x-queue-mode" in "/" is kept, and has no effect here.',
        'The exchange "shards" in "/" hashes differently, so a key may go to another queue.',
        'The policy "wide" in "/" applies to classic queues here',
    ]


def test_definitions_as_a_form_upload(broker):
    def upload(path, **request):
        with requests.Session() as session:
            session.auth, session.trust_env = ("guest", "guest"), False
            return session.post(f"{broker.http_url}/api/{path}", timeout=PATIENCE, **request).status_code

    # Larger than the body of any other route may be.
    text = (
        "\ufeff" + json.dumps({"queues": [{"name": "jobs", "arguments": {"x-queue-mode": "lazy"}}]}) + " " * (3 << 20)
    )
    for path, namespace in [("definitions", "/"), ("definitions/shop", "shop")]:
        assert upload(path, data={"redirect": "/"}, files={"file": ("definitions.json", text)}) == 204
        broker.channel(namespace=namespace).queue_declare("jobs", passive=True)
    assert "has no effect here" in broker.log()
    assert upload("definitions", files={"other": text}) == upload("definitions", files={"file": b"\xff"}) == 400
    assert upload("definitions", data="--b\r\n", headers={"Content-Type": "multipart/form-data; boundary=b"}) == 400


def test_oslo_messagings_fanout_over_a_stream(broker):
    """Its declarations with `rabbit_stream_fanout`, once for each of two servers."""
    received = {"compute1": [], "compute2": []}
    channels = [broker.channel() for _ in received]
    for channel, bodies in zip(channels, received.values(), strict=True):
        channel.basic_qos(prefetch_count=10)
        channel.exchange_declare("compute_fanout", "fanout", durable=True, auto_delete=True)
        channel.queue_declare(
            "compute_fanout", durable=True, arguments={"x-queue-type": "stream", "x-max-age": "1800s"}
        )
        channel.queue_bind("compute_fanout", "compute_fanout", "compute")
        channel.basic_consume(
            "compute_fanout",
            lambda _, __, properties, body, bodies=bodies: bodies.append((properties.headers["x-stream-offset"], body)),
            consumer_tag="1",
            arguments={"x-stream-offset": "last"},
        )
    broker.channel().basic_publish("compute_fanout", "", b"cast", pika.BasicProperties(delivery_mode=2))

    def delivered():
        for channel in channels:
            channel.connection.process_data_events()
        return list(received.values())

    eventually(delivered, [[(0, b"cast")]] * 2)

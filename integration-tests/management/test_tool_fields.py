"""The routes, fields and types that rabbitmqadmin, NServiceBus and Telegraf cannot do without."""

import os
import resource
import shutil

import pika
import pytest
from management_api import Api

from harness import eventually

LISTINGS = "users vhosts permissions nodes connections channels consumers exchanges queues queues/detailed bindings"


def types_of(answer, fields):
    return {field: type(answer.get(field)) for field in fields}


def publish(channel, queue, body, **properties):
    channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2, **properties))


def test_no_listing_has_a_null(broker, api):
    broker.cli("user", "add", "robot", "--no-password")
    api.queue("jobs")
    broker.channel().basic_consume("jobs", lambda *_: None)
    for path in LISTINGS.split():
        items = api.get(path)
        assert items, path
        assert [field for item in items for field, value in item.items() if value is None] == [], path
    assert api.get("queues/{v}/jobs")["policy"] is None


def test_a_node_tells_its_descriptors_disk_and_memory(make_wardmq):
    broker = make_wardmq("[storage]\nmin_free_disk = '200MiB'").start("--dev")
    api = Api(broker.http_url)
    [node] = api.get("nodes")
    assert (node["being_drained"], node["rates_mode"], node["enabled_plugins"]) == (False, "basic", [])
    assert node["fd_total"] == resource.prlimit(broker.pid, resource.RLIMIT_NOFILE)[0]
    eventually(lambda: api.get("nodes")[0]["fd_used"] == len(os.listdir(f"/proc/{broker.pid}/fd")))
    assert node["disk_free_limit"] == 200 << 20
    assert 0 < node["disk_free"] <= shutil.disk_usage(broker.data_dir).total
    assert not {"proc_total", "proc_used", "run_queue"} & set(node)

    memory = api.get(f"nodes/{node['name']}/memory")["memory"]
    assert memory["total"]["rss"] > memory["messages"] + memory["topology"]
    assert api.status("GET", "nodes/other/memory") == 404


def test_the_overview_the_version_and_the_feature_flags(broker, api, as_user):
    overview = api.get("overview")
    assert (api.get("version"), overview["disable_stats"]) == (overview["rabbitmq_version"], False)
    assert [(each["ip"], each["port"]) for each in overview["contexts"]] == [("127.0.0.1", str(broker.http_port))]
    assert as_user("stranger").get("overview")["contexts"] == []
    assert {"topic", "x-delayed-message"} <= {each["name"] for each in overview["exchange_types"]}

    flags = {flag["name"]: flag for flag in api.get("feature-flags")}
    assert flags["stream_queue"]["state"] == flags["quorum_queue"]["state"] == "enabled"
    texts = dict.fromkeys(("desc", "doc_url", "stability", "provided_by"), str)
    assert types_of(flags["stream_queue"], texts) == texts
    assert [api.status("PUT", f"feature-flags/{name}/enable") for name in ("stream_queue", "khepri_db")] == [204, 400]
    assert api.get("deprecated-features") == api.get("deprecated-features/used") == []


def test_a_delivery_limit_is_the_one_in_force(api):
    api.queue("classic")
    api.queue("usual", queue_type="quorum")
    api.queue("own", queue_type="quorum", delivery_limit=3)
    api.queue("lifted", queue_type="quorum")
    # What NServiceBus does at its start.
    api.policy("nsb.lifted.delivery-limit", "^lifted$", apply_to="quorum_queues", delivery_limit=-1)
    limits = {queue["name"]: queue.get("delivery_limit") for queue in api.get("queues")}
    assert limits == {"classic": None, "usual": 20, "own": 3, "lifted": "unlimited"}
    assert api.get("queues/{v}/lifted")["effective_policy_definition"] == {"delivery-limit": -1}


@pytest.mark.parametrize(("setting", "usual"), [("", 1_800_000), ("consumer_timeout = 'off'", 0)])
def test_a_consumer_timeout_is_the_one_in_force(make_wardmq, setting, usual):
    broker = make_wardmq(f"[amqp]\n{setting}").start("--dev")
    api, channel = Api(broker.http_url), broker.channel()
    api.queue("plain")
    api.queue("slow", consumer_timeout=7_200_000)
    for queue in ("plain", "slow"):
        channel.basic_consume(queue, lambda *_: None)
    assert [consumer["consumer_timeout"] for consumer in api.get("consumers")] == [usual, 7_200_000]


def test_a_queue_tells_its_bytes_and_its_oldest_timestamp(broker, api):
    def figures():
        [listed], shown = api.get("queues"), api.get("queues/{v}/jobs")
        fields = ("message_bytes", "message_bytes_ready", "message_bytes_unacknowledged", "head_message_timestamp")
        assert [listed.get(field) for field in fields] == [shown.get(field) for field in fields]
        return [listed.get(field) for field in fields]

    api.queue("jobs", delayed_retry_type="all", delayed_retry_min=600_000)
    assert figures() == [0, 0, 0, None]
    channel = broker.channel()
    for timestamp, body in [(1000, b"1"), (2000, b"22"), (3000, b"4444")]:
        publish(channel, "jobs", body, timestamp=timestamp)
    broker.restart()
    assert figures() == [7, 7, 0, 1000]
    channel = broker.channel()
    first, second = (channel.basic_get("jobs")[0] for _ in range(2))
    assert not first.redelivered
    assert figures() == [7, 4, 3, 1000]
    channel.basic_reject(second.delivery_tag)
    channel.queue_declare("jobs", passive=True)
    assert figures() == [7, 4, 1, 1000]
    channel.basic_ack(first.delivery_tag)
    channel.queue_declare("jobs", passive=True)
    assert figures() == [6, 4, 0, 3000]


def test_the_oldest_timestamp_of_any_priority_counts_and_a_stream_has_none(broker, api):
    api.queue("graded", max_priority=5)
    api.queue("log", queue_type="stream")
    channel = broker.channel()
    for queue in ("graded", "log"):
        publish(channel, queue, b"low", timestamp=1000)
        publish(channel, queue, b"high", timestamp=2000, priority=5)
    assert api.get("queues", columns="message_bytes,head_message_timestamp") == [
        {"message_bytes": 7, "head_message_timestamp": 1000},
        {"message_bytes": 7},
    ]
    assert api.get("vhosts/{v}")["message_stats"]["publish"] == 4


def test_one_listing_reads_the_heads_of_a_thousand_queues(broker, api):
    channel = broker.channel()
    for number in range(1001):
        channel.queue_declare(f"q{number:04}")
        channel.queue_bind(f"q{number:04}", "amq.fanout")
    channel.basic_publish("amq.fanout", "", b"", pika.BasicProperties(timestamp=5))
    assert [queue.get("head_message_timestamp") for queue in api.get("queues")] == [5] * 1000 + [None]
    assert api.get("queues", page=3, page_size=500)["items"][0]["head_message_timestamp"] == 5


def test_detailed_queues_are_all_queues_unless_a_namespace_has_that_name(broker, api):
    api.queue("jobs")
    assert api.names("queues/detailed") == ["jobs"]
    broker.cli("namespace", "add", "detailed")
    api.call("PUT", "queues/detailed/own", {})
    assert api.names("queues/detailed") == ["own"]


def test_an_empty_flag_is_off(api):
    api.queue("a.b")
    api.queue("a-b")
    assert api.names("queues", name="a.b", use_regex="", sort_reverse="") == ["a.b"]


def test_settings_that_a_virtual_host_lacks_are_refused(api):
    for body in ({"tracing": True}, {"tracing": "true"}, {"metadata": {"protected_from_deletion": True}}):
        assert api.status("PUT", "vhosts/shop", body) == 400
    assert api.status("PUT", "vhosts/shop", {"tracing": None}) == 201
    assert api.status("PUT", "vhosts/shop", api.get("vhosts/shop")) == 204

"""Two management libraries at work, as --dev's guest."""

import amqpstorm.management
import pyrabbit2
import pytest

from harness import PATIENCE, eventually, refused


def test_amqpstorm(broker):
    api = amqpstorm.management.ManagementApi(broker.http_url, "guest", "guest")
    assert api.aliveness_test() == api.healthchecks.get() == {"status": "ok"}
    assert api.node(api.nodes()[0]["name"])["name"] == api.overview()["node"]
    assert api.cluster_name()["name"] == api.overview()["cluster_name"]

    names = [f"jobs.{number}" for number in range(5)]
    for name in names:
        api.queue.declare(name, durable=True)
    assert [queue["name"] for queue in api.queue.list(page_size=2)] == names
    assert len(api.queue.list(show_all=True, name=r"\.[12]$", use_regex=True)) == 2
    api.exchange.declare("events", "topic")
    api.exchange.bind("events", "amq.fanout", "any")
    api.queue.bind("jobs.0", "events", "order.*")
    assert api.basic.publish("paid", "order.paid", "amq.fanout", properties={"app_id": "shop"}) == {"routed": True}
    [message] = api.basic.get("jobs.0", requeue=True)
    assert (message.body, message.app_id) == ("paid", "shop")
    api.queue.purge("jobs.0")
    assert api.queue.declare("jobs.0", passive=True)["messages"] == 0
    api.queue.unbind("jobs.0", "events", "order.*")
    api.exchange.unbind("events", "amq.fanout", "any")
    assert api.exchange.bindings("events") == api.exchange.bindings("amq.fanout") == []
    api.exchange.delete("events")
    api.queue.delete("jobs.0")
    with pytest.raises(amqpstorm.management.ApiError) as missing:
        api.queue.get("jobs.0")
    assert missing.value.error_code == 404

    client = broker.channel()
    [connection], [channel] = api.connection.list(), api.channel.list()
    assert api.channel.get(channel["name"])["connection_details"]["name"] == connection["name"]
    api.connection.close(api.connection.get(connection["name"])["name"], "enough")
    with refused(320, "enough"):
        client.connection.sleep(PATIENCE)


def test_pyrabbit2(broker):
    api = pyrabbit2.Client(f"127.0.0.1:{broker.http_port}", "guest", "guest", timeout=30)
    assert api.is_alive()
    broker.cli("namespace", "add", "shop")
    api.create_exchange("shop", "events", "fanout")
    api.create_queue("shop", "jobs", durable=True)
    api.create_binding("shop", "events", "jobs", "key")
    api.create_policy("shop", "short", pattern="^jobs$", definition={"max-length": 2})
    assert [policy["name"] for policy in api.get_all_policies()] == ["short"]
    assert all(api.publish("shop", "events", "", body) for body in "abc")
    assert api.get_queue_depth("shop", "jobs") == api.get_overview()["queue_totals"]["messages"] == 2
    assert [queue["policy"] for queue in api.get_queues("shop", "^jo", regex=True)] == ["short"]
    assert [message["payload"] for message in api.get_messages("shop", "jobs")] == ["b"]
    api.purge_queue("shop", "jobs")
    api.delete_binding("shop", "events", "jobs", "key")
    assert not api.publish("shop", "events", "", "lost")
    assert api.publish("shop", "amq.default", "jobs", "direct")
    api.delete_policy("shop", "short")
    api.delete_exchange("shop", "events")
    api.delete_queue("shop", "jobs")
    assert api.get_queues("shop") == []

    broker.channel(namespace="shop")
    assert api.get_channel(api.get_channels()[0]["name"])["vhost"] == "shop"
    api.delete_connection(api.get_connections()[0]["name"])
    eventually(lambda: len(api.get_connections()), 0)

    stranger = pyrabbit2.Client(f"127.0.0.1:{broker.http_port}", "stranger", broker.add_user("stranger"), timeout=30)
    with pytest.raises(pyrabbit2.api.PermissionError):
        stranger.create_queue("shop", "mine")

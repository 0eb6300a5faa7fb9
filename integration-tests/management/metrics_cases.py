"""Work that leaves the same `rabbitmq_*` series on WardMQ and on RabbitMQ. Both are tested against these figures."""

import pytest
from pika.exceptions import NackError, UnroutableError

from harness import eventually

GROWTH = {
    "connections": 1,
    "connections_opened_total": 2,
    "connections_closed_total": 1,
    "channels": 2,
    "channels_opened_total": 3,
    "channels_closed_total": 1,
    "consumers": 2,
    "queues": 3,
    "queues_declared_total": 5,
    "queues_created_total": 4,
    "queues_deleted_total": 1,
    "queue_messages": 6,
    "queue_messages_ready": 4,
    "queue_messages_unacked": 2,
    "queue_consumers": 2,
    "global_publishers": 2,
    "global_consumers": 2,
    "global_messages_received_total": 12,
    "global_messages_received_confirm_total": 9,
    "global_messages_routed_total": 15,
    "global_messages_confirmed_total": 8,
    "global_messages_unroutable_dropped_total": 2,
    "global_messages_unroutable_returned_total": 1,
    "channel_messages_unroutable_dropped_total": 2,
    "channel_messages_unroutable_returned_total": 1,
    "global_messages_delivered_total": 11,
    "global_messages_delivered_consume_auto_ack_total": 6,
    "global_messages_delivered_consume_manual_ack_total": 1,
    "global_messages_delivered_get_auto_ack_total": 1,
    "global_messages_delivered_get_manual_ack_total": 3,
    "global_messages_get_empty_total": 1,
    "global_messages_redelivered_total": 1,
    "global_messages_acknowledged_total": 1,
    "message_size_bytes_count": 12,
    "message_size_bytes_sum": 6 * 100 + 101 + 20_000,
}
SIZES = {"100": 10, "1000": 11, "10000": 11, "100000": 12, "100000000": 12, "+Inf": 12}
QUEUE = {
    "queue_messages": 5,
    "queue_messages_ready": 3,
    "queue_messages_unacked": 2,
    "queue_consumers": 1,
    "queue_messages_bytes": 500,
    "queue_messages_ready_bytes": 300,
    "queue_messages_unacked_bytes": 200,
    "queue_messages_acked_total": 1,
    "queue_messages_redelivered_total": 1,
    "queue_info": 1,
}
FAMILIES = (
    "queue_coarse_metrics queue_consumer_count queue_metrics queue_delivery_metrics exchange_metrics exchange_names "
    "connection_churn_metrics node_coarse_metrics node_metrics vhost_status"
).split()


def work(site):
    site.connect().channel().connection.close()
    connection = site.connect()
    plain, confirming = connection.channel(), connection.channel()
    confirming.confirm_delivery()
    for queue in "held", "held", "drained", "gone":
        plain.queue_declare(queue, durable=True)
    plain.queue_declare("full", durable=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    plain.queue_declare("held", passive=True)
    plain.queue_delete("gone")
    plain.exchange_declare("both", "fanout", durable=True)
    for queue in "held", "drained":
        plain.queue_bind(queue, "both")
    assert plain.basic_get("held")[0] is None

    for _ in range(6):
        confirming.basic_publish("both", "", b"m" * 100)
    confirming.basic_publish("", "full", b"")
    with pytest.raises(NackError):
        confirming.basic_publish("", "full", b"")
    with pytest.raises(UnroutableError):
        confirming.basic_publish("", "nowhere", b"", mandatory=True)
    for key, size in ("nowhere", 101), ("nowhere", 20_000), ("drained", 0):
        plain.basic_publish("", key, b"m" * size)

    plain.basic_ack(plain.basic_get("held")[0].delivery_tag)
    plain.basic_reject(plain.basic_get("held")[0].delivery_tag, requeue=True)
    plain.basic_get("held")
    plain.basic_get("drained", auto_ack=True)
    plain.basic_qos(prefetch_count=1)
    plain.basic_consume("held", print)
    plain.basic_consume("drained", print, auto_ack=True)


def check(site, scrape):
    """`scrape` takes a path and returns its page."""
    before = scrape("/metrics")
    work(site)

    def growth(page, name, **labels):
        return page.value(f"rabbitmq_{name}", **labels) - (before.value(f"rabbitmq_{name}", **labels) or 0)

    def grown():
        page = scrape("/metrics")
        return {name: growth(page, name) for name in GROWTH if f"rabbitmq_{name}" in page.names}

    eventually(grown, GROWTH)
    page = scrape("/metrics")
    assert {le: growth(page, "message_size_bytes_bucket", le=le) for le in SIZES} == SIZES

    every_family = "&".join(f"family={family}" for family in FAMILIES)
    for path, prefix in (
        ("/metrics/per-object", "rabbitmq_"),
        (f"/metrics/detailed?{every_family}", "rabbitmq_detailed_"),
    ):

        def of_the_queue(path=path, prefix=prefix):
            page = scrape(path)
            return {name: page.value(prefix + name, vhost="/", queue="held") for name in QUEUE}

        eventually(of_the_queue, QUEUE)
        assert scrape(path).value(f"{prefix}exchange_messages_published_total", vhost="/", exchange="both") == 6
    assert scrape("/metrics/detailed").names >= {"rabbitmq_build_info", "rabbitmq_identity_info"}
    for query in "", "family=unknown", "family=queue_coarse_metrics&vhost=other":
        assert not any("detailed" in name for name in scrape(f"/metrics/detailed?{query}").names)

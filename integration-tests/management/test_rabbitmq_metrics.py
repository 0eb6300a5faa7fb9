"""The series that RabbitMQ's dashboards and alerts read. rabbitmq/test_metrics.py holds RabbitMQ to the same."""

import metrics_cases

from harness import web
from harness.metrics import Page


def test_the_series_have_the_values_that_rabbitmq_gives(make_wardmq):
    site = make_wardmq().start("--dev")

    def scrape(path):
        return Page(site.http_url + path, web.basic("guest", "guest"))

    metrics_cases.check(site, scrape)
    page, [node] = (
        scrape("/metrics"),
        web.send("GET", f"{site.http_url}/api/nodes", None, web.basic("guest", "guest")).json(),
    )
    [identity] = page.labels("rabbitmq_identity_info")
    assert (identity["rabbitmq_node"], identity["rabbitmq_endpoint"]) == (node["name"], "aggregated")
    limits = ("resident_memory_limit_bytes", "disk_space_available_limit_bytes", "process_max_fds")
    assert [page.value(f"rabbitmq_{name}") for name in limits] == [
        node["mem_limit"],
        node["disk_free_limit"],
        node["fd_total"],
    ]
    # Queries join each of them to the identity, which takes one series a node.
    assert {len(page.labels(name)) for name in page.names if name.startswith("rabbitmq_") and "bucket" not in name} == {
        1
    }


def test_a_watermark_raises_its_alarm(make_wardmq):
    site = make_wardmq('[storage]\nmin_free_disk = "1000000 GiB"').start("--dev")
    page = Page(f"{site.http_url}/metrics", web.basic("guest", "guest"))
    alarms = ("free_disk_space_watermark", "memory_used_watermark", "file_descriptor_limit")
    assert [page.value(f"rabbitmq_alarms_{name}") for name in alarms] == [1, 0, 0]

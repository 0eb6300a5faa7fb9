"""RabbitMQ's own metrics are what WardMQ's `rabbitmq_*` series say they are."""

import os
from pathlib import Path

import metrics_cases
import pytest

from harness import web
from harness.metrics import Page
from harness.rabbitmq import running

OURS_ALONE = {"wardmq_version"}


@pytest.fixture
def fresh_rabbitmq(tmp_path):
    """Its counts of other tests' work would come in late."""
    prefix = os.environ.get("RABBITMQ_PREFIX") or pytest.skip("scripts/test-rabbitmq runs this")
    with running(tmp_path, Path(prefix)) as site:
        yield site


def shapes(page):
    return {each.name: set(each.labels) - OURS_ALONE for each in page.samples if each.name.startswith("rabbitmq_")}


def test_the_same_work_gives_the_same_series(fresh_rabbitmq, broker):
    def theirs(path):
        return Page(f"http://127.0.0.1:{fresh_rabbitmq.metrics_port}{path}")

    metrics_cases.check(fresh_rabbitmq, theirs)
    metrics_cases.work(broker)
    families = [f"/metrics/detailed?family={family}" for family in metrics_cases.FAMILIES]
    for path in "/metrics", "/metrics/per-object", *families:
        ours, known = shapes(Page(broker.http_url + path, web.basic("guest", "guest"))), shapes(theirs(path))
        assert [name for name, labels in ours.items() if name not in known or labels - known[name]] == [], path
        assert len(ours) > 2, path

"""Metrics, health and log levels."""

import json
from signal import SIGHUP

import pika
import pytest
from pika.exceptions import ProbableAuthenticationError
from prometheus_client.parser import text_string_to_metric_families

from harness import eventually, refused
from harness.web import get

ODD_NAME = 'a"} 1\\n\\'


def token_of(wardmq, user, *scopes):
    wardmq.add_user(user)
    if scopes:
        wardmq.cli("scope", "add", user, *scopes)
    return wardmq.json("token", "create", user)["token"]


def scrape(wardmq, token):
    status, text = get(f"{wardmq.http_url}/metrics", token)
    assert status == 200, text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {(sample.name.removeprefix("wardmq_"), *sample.labels.values()): sample.value for sample in samples}


def test_health_needs_no_login_and_metrics_need_their_scope(wardmq):
    assert [get(wardmq.http_url + path)[0] for path in ("/health/live", "/health/ready", "/metrics")] == [200, 200, 401]
    assert get(f"{wardmq.http_url}/metrics", token_of(wardmq, "nosy", "queues:get"))[0] == 403


def test_metrics_count_logins_refusals_depth_and_syncs(wardmq):
    token = token_of(wardmq, "prometheus", "metrics:get")
    wardmq.cli("scope", "add", "prometheus", "queues:get", "--on", "a*")
    wardmq.add_user("alice", "apps")
    before = scrape(wardmq, token)

    channel = wardmq.channel("alice")
    for queue in ODD_NAME, "hidden":
        channel.queue_declare(queue, durable=True)
        for _ in range(3):
            channel.basic_publish("", queue, b"12345", pika.BasicProperties(delivery_mode=2))
    channel.basic_get(ODD_NAME)
    with pytest.raises(ProbableAuthenticationError):
        wardmq.connect("alice", "wrong")
    with refused(403):
        wardmq.channel("alice").exchange_delete("amq.direct")
    with refused(403):
        wardmq.channel("prometheus").queue_purge("hidden")

    after = scrape(wardmq, token)
    growth = {key: value - before.get(key, 0) for key, value in after.items()}
    assert growth["logins_total", "refused"] == 1 and growth["logins_total", "accepted"] >= 3
    assert growth["refusals_total", "enforce"] >= 1 and growth["refusals_total", "audit"] == 0
    assert (after["messages_ready", "/"], after["messages_unacked", "/"], after["queues", "/"]) == (5, 1, 2)
    assert after["messages_published_total", "/"] == 6
    assert [after[f"queue_{name}", "/", ODD_NAME] for name in ("ready", "unacked", "ready_bytes")] == [2, 1, 10]
    assert not any("hidden" in key for key in after)
    assert growth[("sync_seconds_count",)] >= 8 and growth[("sync_seconds_sum",)] > 0
    buckets = [value for key, value in after.items() if key[0] == "sync_seconds_bucket"]
    assert buckets == sorted(buckets) and buckets[-1] == after[("sync_seconds_count",)]
    assert after["alarm", "disk"] == 0 and after[("disk_free_bytes",)] > 0


def test_a_watermark_raises_an_alarm_and_the_broker_stays_ready(make_wardmq):
    wardmq = make_wardmq('[storage]\nmin_free_disk = "1000000 GiB"').start()
    assert scrape(wardmq, token_of(wardmq, "prometheus", "metrics:get"))["alarm", "disk"] == 1
    assert [get(f"{wardmq.http_url}/health/{probe}")[0] for probe in ("live", "ready")] == [200, 200]


def test_the_log_level_changes_live_for_those_who_may(make_wardmq):
    wardmq = make_wardmq('[log]\nformat = "json"').start()
    reader, writer = token_of(wardmq, "reader", "loggers:get"), token_of(wardmq, "writer", "loggers:*")

    def logs_a_reload():
        """A reload is logged at the level info, and puts the configured level back before that."""
        lines = [json.loads(line) for line in wardmq.log().splitlines() if line.startswith("{")]
        return any(line["message"] == "reload finished" for line in lines)

    assert wardmq.cli("log-level", token=reader).stdout == "info\n"
    assert wardmq.cli("log-level", "off", token=reader, check=False).returncode == 1
    assert "not a log level" in wardmq.cli("log-level", "loud", check=False).stderr
    assert wardmq.json("log-level", "WARN,wardmq_sasl=debug", token=writer) == {"level": "warn,wardmq_sasl=debug"}
    wardmq.signal(SIGHUP)
    eventually(logs_a_reload)
    assert wardmq.cli("log-level").stdout == "info\n"

    wardmq.cli("log-level", "error")
    assert wardmq.stop() == 0 and "stopping" not in wardmq.log()
    assert "no broker is running" in wardmq.cli("log-level", check=False).stderr
    assert wardmq.start().stop() == 0 and "stopping" in wardmq.log()
    assert "log-level.set" in next((wardmq.data_dir / "audit").glob("*.jsonl")).read_text()

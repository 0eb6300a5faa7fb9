"""The main job, start to end. scripts/check-release runs it on installed binaries."""

import pika

from harness import refused
from harness.web import get


def test_one_team_shares_a_queue_with_another_and_a_crash_loses_nothing(wardmq):
    wardmq.add_user("alice", "apps")
    wardmq.add_user("bob", "apps")
    wardmq.channel("alice").queue_declare("orders", durable=True)
    with refused(403):
        wardmq.channel("bob").basic_publish("", "orders", b"too early")
    wardmq.cli("grant", "bob", "publish", "queue", "orders", user="alice")
    wardmq.channel("bob").basic_publish("", "orders", b"one pizza", pika.BasicProperties(delivery_mode=2))

    wardmq.restart(crash=True)
    with refused(403):
        wardmq.channel("bob").basic_get("orders")
    assert wardmq.channel("alice").basic_get("orders")[2] == b"one pizza"
    assert get(f"{wardmq.http_url}/health/ready")[0] == 200

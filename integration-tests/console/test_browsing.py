"""`/api/ward/messages` and `peek`, which read a queue and leave it alone."""

from urllib.parse import urlencode

import pytest
from admin_support import request

from harness.web import basic


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq().start()
    broker.add_user("alice", "apps")
    return broker


def browse(broker, queue, **query):
    login = basic("alice", broker.password("alice"))
    return request(broker, "GET", f"messages?{urlencode({'queue': queue, **query})}", headers=login)


def test_a_peek_is_no_delivery_and_cuts_text_between_characters(broker):
    channel = broker.channel("alice")
    channel.queue_declare("peeked")
    channel.basic_publish("", "peeked", "ééé".encode())
    [message] = broker.json("peek", "peeked", "--truncate", "3")
    assert broker.json("queue", "show", "peeked")["message_stats"]["deliver_get"] == 0
    assert (message["payload"], message["payload_encoding"]) == ("é", "string")


def test_pages_hold_each_ready_message_once_while_a_consumer_works(broker):
    channel = broker.channel("alice")
    channel.queue_declare("busy", durable=True, arguments={"x-queue-type": "quorum"})
    bodies = [f"{number}:".ljust(600_000 if number % 4 == 0 else 9, "x") for number in range(10)]
    for body in bodies:
        channel.basic_publish("", "busy", body.encode())
    first, _held = (channel.basic_get("busy")[0] for _ in range(2))
    channel.basic_reject(first.delivery_tag)
    channel.queue_declare("busy", passive=True)

    page = browse(broker, "busy", count=3).body
    assert ([each["payload"] for each in page["messages"]], page["total"]) == ([bodies[0], *bodies[2:4]], 9)
    assert page["messages"][0]["redelivered"] and page["messages"][0]["properties"]["headers"]["x-delivery-count"] == 1
    for _ in range(4):
        channel.basic_get("busy", auto_ack=True)
    page = browse(broker, "busy", count=5, **{"from": page["next"]}).body
    assert ([each["payload"] for each in page["messages"]], page["next"]) == (bodies[5:], None)

    records = broker.json("audit", "search", " BUSY message.get")
    assert [record["details"]["messages"] for record in records] == [3, 5]


@pytest.mark.parametrize("query", [{"count": 0}, {"count": 1001}, {"from": "1"}, {"offset": "first"}, {"offset": "?"}])
def test_bad_input_is_refused(broker, query):
    broker.channel("alice").queue_declare("plain")
    assert browse(broker, "plain", **query).status == 400

"""What each person is shown, what is recorded, and what bad input gets."""

import json

import pytest
from management_api import Api

from harness import eventually


def test_totals_cover_only_what_may_be_seen(broker, api, as_user):
    alice = as_user("alice", "queues:create")
    api.queue("theirs")
    api.publish("theirs", *"abc")
    alice.queue("mine")
    alice.publish("mine", "a")
    broker.channel().basic_consume("mine", lambda *_: None)

    seen, everything = alice.get("overview"), api.get("overview")
    assert seen["object_totals"] == {"queues": 1, "exchanges": 0, "connections": 0, "channels": 0, "consumers": 1}
    assert (seen["queue_totals"]["messages"], seen["message_stats"]["publish"], seen["listeners"]) == (1, 1, [])
    assert (everything["queue_totals"]["messages"], everything["message_stats"]["publish"]) == (4, 4)
    assert (everything["object_totals"]["connections"], everything["object_totals"]["channels"]) == (1, 1)
    assert alice.get("queues", page=1)["total_count"] == 1
    assert [consumer["channel_details"] for consumer in alice.get("consumers")] == [{}]


def test_a_stranger_cannot_tell_what_exists(broker, api, as_user):
    stranger = as_user("stranger", "channels:get --on nobody")
    api.queue("here")
    api.call("POST", "bindings/{v}/e/amq.direct/q/here", {"routing_key": "here"})
    api.policy("here", "^$", max_length=1)
    broker.cli("namespace", "add", "here")
    for route in [
        "GET queues/{v}/@",
        "DELETE queues/{v}/@",
        "GET queues/@",
        "GET queues/@/jobs",
        "PUT queues/@/jobs",
        "GET exchanges/@/amq.default",
        "GET policies/{v}/@",
        "GET bindings/{v}/e/amq.direct/q/here/@",
        "DELETE bindings/{v}/e/amq.direct/q/here/@",
    ]:
        here, gone = (stranger.send(*route.replace("@", name).split()) for name in ("here", "gone"))
        assert (here.status_code, here.text.replace("here", "gone")) == (
            gone.status_code,
            gone.text.replace("here", "gone"),
        )


def test_a_refusal_asks_for_no_other_login(as_user):
    refusal = as_user("stranger").send("PUT", "queues/{v}/jobs")
    assert (refusal.status_code, refusal.json()["error"]) == (401, "not_authorised")
    assert "WWW-Authenticate" not in refusal.headers


def test_changes_are_audited_without_message_content(broker, api):
    api.queue("jobs")
    api.queue("jobs")
    api.call("PUT", "exchanges/{v}/events", {})
    api.call("POST", "bindings/{v}/e/events/q/jobs", {"routing_key": "k"})
    api.policy("short", "^jobs$", max_length=5)
    api.publish("jobs", "top secret", headers={"card": "top secret"})
    api.bodies("jobs")
    broker.channel()
    [channel] = api.get("channels")
    for path in [
        f"channels/{channel['name']}",
        "connections/username/guest",
        "policies/{v}/short",
        "bindings/{v}/e/events/q/jobs/k",
        "exchanges/{v}/events",
        "queues/{v}/jobs/contents",
        "queues/{v}/jobs",
    ]:
        api.call("DELETE", path)
    log = "".join(path.read_text() for path in sorted((broker.data_dir / "audit").glob("*.jsonl")))
    changes = [event for event in map(json.loads, log.splitlines()) if event["event"] == "change"]
    assert [event["action"] for event in changes if event.get("actor") == "guest"] == [
        *("queue.create", "exchange.create", "binding.create", "policy.set", "message.publish", "message.get"),
        *("channel.close", "connection.close", "policy.delete", "binding.delete", "exchange.delete"),
        *("queue.purge", "queue.delete"),
    ]
    assert "top secret" not in log


def test_peeking_is_no_delivery(api):
    api.queue("jobs", queue_type="quorum", delivery_limit=1)
    api.publish("jobs", "a", "b")
    for _ in range(3):
        assert [(found["payload"], found["redelivered"]) for found in api.fetch("jobs", "peek")] == [
            ("a", False),
            ("b", False),
        ]
    assert api.get("queues/{v}/jobs")["messages_ready"] == 2


def test_an_answer_means_that_it_is_on_disk(broker, api):
    api.queue("jobs")
    api.publish("jobs", "taken", "kept")
    api.fetch("jobs", "ack_requeue_false", count=1)
    broker.restart(crash=True)
    assert api.bodies("jobs") == ["kept"]


def test_any_field_sorts_and_nested_columns_are_picked(api):
    for name, limit in [("a", 10), ("b", 9)]:
        api.queue(name, max_length=limit)
    api.queue("c")
    assert api.names("queues", sort="arguments.x-max-length") == ["c", "b", "a"]
    columns = "name,name.deeper,message_stats.ack_details.rate,unknown"
    assert api.get("queues/{v}/a", columns=columns) == {"name": "a", "message_stats": {"ack_details": {"rate": 0}}}


def test_bad_input_is_named_and_changes_nothing(api):
    api.queue("jobs")
    publish, message = "exchanges/{v}/amq.default/publish", {"routing_key": "jobs", "payload": "x"}
    for method, path, body, status, words in [
        ("GET", "queues?use_regex=true&name=(", None, 400, "regular expression"),
        ("GET", "queues?use_regex=true&name=(a{999}){999}", None, 400, "size limit"),
        ("GET", f"queues?name={'a' * 3000}", None, 400, "at most"),
        ("PUT", f"queues/{{v}}/{'a' * 256}", {}, 400, "255"),
        ("PUT", "queues/{v}/a%00b", {}, 400, "NUL"),
        ("PUT", "queues/{v}/new", {"arguments": [1]}, 400, "object"),
        ("PUT", "queues/{v}/new", {"arguments": {"a": 2**63}}, 400, "too large"),
        ("POST", publish, message | {"payload_encoding": "base64"}, 400, "base64"),
        ("POST", publish, message | {"routing_key": "k" * 256}, 400, "255"),
        ("POST", publish, message | {"properties": {"priority": 256}}, 400, "priority"),
        ("POST", publish, message | {"properties": {"reply_to": "r" * 256}}, 400, "reply_to"),
        ("POST", publish, message | {"properties": {"expiration": "soon"}}, 400, "expiration"),
        ("POST", "queues/{v}/jobs/get", {"count": 0, "ackmode": "peek"}, 400, "count"),
    ]:
        answer = api.send(method, path, body)
        assert answer.status_code == status and words in answer.json()["reason"], (path, answer.text)
    assert [(queue["name"], queue["messages"]) for queue in api.get("queues")] == [("jobs", 0)]


def test_an_alarm_fails_the_health_checks(make_wardmq):
    broker = make_wardmq('[memory]\nwatermark = "1 MiB"\n').start("--dev")
    api = Api(broker.http_url)
    eventually(lambda: api.status("GET", "health/checks/alarms"), 503)
    assert api.status("GET", "aliveness-test/{v}") == 503
    assert api.get("nodes")[0]["mem_alarm"]
    assert broker.cli("status", check=False).returncode == 1
    api.queue("jobs")
    with pytest.raises(AssertionError, match="held back"):
        api.publish("jobs", "a")

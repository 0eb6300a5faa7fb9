"""Shapes and status codes that RabbitMQ has too. With RABBITMQ_PORTS set, these run against it."""

import base64

from management_api import segment

from harness import PATIENCE, eventually, refused

MESSAGE = {"routing_key": "jobs", "payload": "", "payload_encoding": "string", "properties": {}}
POLICY = {"pattern": "^jobs$", "definition": {"max-length": 5}}
FETCH = {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}

# In order, since each step builds on the ones before it.
STEPS = [
    ("PUT queues/{v}/jobs", {"durable": True}, 201),
    ("PUT queues/{v}/jobs", {"durable": "true", "arguments": {}}, 204),
    ("PUT queues/{v}/jobs", {"durable": True, "auto_delete": True}, 400),
    ("PUT queues/{v}/bad", {"durable": "perhaps"}, 400),
    ("PUT queues/{v}/bad", {"durable": True, "arguments": {"x-message-ttl": "soon"}}, 400),
    ("PUT queues/nowhere/jobs", {"durable": True}, 404),
    ("GET queues/nowhere", None, 404),
    ("GET queues/{v}/", None, 200),
    ("GET queues/{v}/missing", None, 404),
    ("GET queues/{v}?page=2", None, 400),
    ("GET queues/{v}?page=0", None, 400),
    ("GET queues/{v}?page=x", None, 400),
    ("GET queues/{v}?page=1&page_size=501", None, 400),
    ("POST queues/{v}/jobs", {}, 405),
    ("PUT exchanges/{v}/events", {"type": "topic", "durable": True}, 201),
    ("PUT exchanges/{v}/events", {"type": "topic", "durable": True, "arguments": []}, 204),
    ("PUT exchanges/{v}/events", {"type": "fanout", "durable": True}, 400),
    ("PUT exchanges/{v}/bad", {"type": "sideways"}, 400),
    ("PUT exchanges/{v}/amq.mine", {"type": "topic"}, 401),
    ("GET exchanges/{v}/amq.default", None, 200),
    ("GET exchanges/{v}/missing", None, 404),
    ("POST bindings/{v}/e/events/q/jobs", {"routing_key": "a"}, 201),
    ("POST bindings/{v}/e/events/q/jobs", {"routing_key": "a"}, 201),
    ("POST bindings/{v}/e/events/q/missing", {}, 404),
    ("POST bindings/{v}/e/amq.default/q/jobs", {}, 401),
    ("GET bindings/{v}/e/events/q/jobs/a", None, 200),
    ("DELETE exchanges/{v}/events?if-unused=true", None, 400),
    ("DELETE bindings/{v}/e/events/q/jobs/b", None, 404),
    ("DELETE bindings/{v}/e/events/q/jobs/a", None, 204),
    ("GET bindings/{v}/e/events/q/jobs/a", None, 404),
    ("POST exchanges/{v}/amq.default/publish", MESSAGE, 200),
    ("POST exchanges/{v}//publish", MESSAGE, 200),
    ("POST exchanges/{v}/missing/publish", MESSAGE, 404),
    ("POST exchanges/{v}/events/publish", {"payload": ""}, 400),
    ("POST exchanges/{v}/events/publish", MESSAGE | {"properties": {"user_id": "someone"}}, 400),
    ("POST queues/{v}/jobs/get", FETCH, 200),
    ("POST queues/{v}/jobs/get", {"count": 1}, 400),
    ("POST queues/{v}/missing/get", FETCH, 404),
    ("PUT policies/{v}/limit", POLICY, 201),
    ("PUT policies/{v}/limit", POLICY | {"priority": 2}, 204),
    ("PUT policies/{v}/bad", POLICY | {"pattern": "("}, 400),
    ("PUT policies/{v}/bad", POLICY | {"definition": {}}, 400),
    ("PUT policies/{v}/bad", POLICY | {"definition": {"colour": "red"}}, 400),
    ("PUT policies/{v}/bad", POLICY | {"definition": {"max-length": -1}}, 400),
    ("PUT policies/{v}/bad", POLICY | {"apply-to": "users"}, 400),
    ("DELETE policies/{v}/limit", None, 204),
    ("DELETE policies/{v}/limit", None, 404),
    ("GET policies/{v}/limit", None, 404),
    ("DELETE queues/{v}/jobs?if-empty=true", None, 400),
    ("DELETE queues/{v}/jobs/contents", None, 204),
    ("DELETE queues/{v}/missing/contents", None, 404),
    ("DELETE queues/{v}/jobs?if-empty=true", None, 204),
    ("DELETE queues/{v}/jobs", None, 404),
    ("DELETE exchanges/{v}/amq.direct", None, 401),
    ("DELETE exchanges/{v}/events", None, 204),
    ("DELETE exchanges/{v}/events", None, 404),
    ("GET connections/missing", None, 404),
    ("GET channels/missing", None, 404),
    ("GET aliveness-test/{v}", None, 200),
    ("GET health/checks/alarms", None, 200),
    ("GET health/checks/local-alarms", None, 200),
    ("GET health/checks/virtual-hosts", None, 200),
    ("GET health/checks/node-is-quorum-critical", None, 200),
    ("GET health/checks/is-in-service", None, 200),
    ("GET health/checks/ready-to-serve-clients", None, 200),
    ("GET health/checks/protocol-listener/amqp", None, 200),
    ("GET health/checks/protocol-listener/mqtt", None, 503),
    ("GET health/checks/port-listener/1", None, 503),
]


def part(whole, expected):
    """As much of `whole` as `expected` speaks of."""
    if not (isinstance(expected, dict) and expected and isinstance(whole, dict)):
        return whole
    return {key: part(whole.get(key), value) for key, value in expected.items()}


def settles(probe, expected):
    """RabbitMQ's counts lag by some seconds."""
    eventually(lambda: part(probe(), expected), expected)


def only(items):
    return items[0] if len(items) == 1 else None


def test_status_codes(either):
    answers = [(route, body, either.status(*route.split(), body)) for route, body, _ in STEPS]
    assert [(answer, step[2]) for answer, step in zip(answers, STEPS, strict=True) if answer != step] == []


def test_errors_have_a_word_and_a_reason(either):
    for method, path, body, word in [
        ("GET", "queues/{v}/missing", None, "Object Not Found"),
        ("PUT", "exchanges/{v}/bad", {"type": "sideways"}, "bad_request"),
        ("DELETE", "exchanges/{v}/amq.direct", None, "not_authorised"),
    ]:
        answer = either.send(method, path, body).json()
        assert (answer["error"], type(answer["reason"])) == (word, str)


def test_a_queue_has_what_keda_and_flower_read(either, channel):
    either.queue("celery", max_length=10)
    either.publish("celery", "a", "b", "c")
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("celery", lambda *_: None)
    counts = {"name": "celery", "messages": 3, "messages_ready": 2, "messages_unacknowledged": 1, "consumers": 1}
    declared = {"durable": True, "auto_delete": False, "exclusive": False, "type": "classic", "state": "running"}
    settles(lambda: only(either.get("queues/{v}")), counts | declared | {"arguments": {"x-max-length": 10}})
    settles(lambda: either.get("queues/{v}/celery"), counts | {"message_stats": {"deliver_get": 1, "deliver": 1}})

    def publish_rate():
        channel.basic_publish("", "celery", b"more")
        page = either.get("queues/{v}", page=1, use_regex="true", pagination="false", name="^cel.*$", page_size=100)
        return page["items"][0].get("message_stats", {}).get("publish_details", {}).get("rate", 0)

    eventually(lambda: publish_rate() > 0)


def test_paging_filtering_sorting_and_columns(either):
    for name in ("b.two", "a.one", "C.three", "a-four"):
        either.queue(name)
    either.publish("b.two", "x", "y")
    either.publish("a.one", "x")

    def page(**query):
        answer = either.get("queues/{v}", **{"page": 1} | query)
        return answer | {"items": [queue["name"] for queue in answer["items"]]}

    counts = {"page": 2, "page_count": 2, "page_size": 2, "item_count": 1, "filtered_count": 3, "total_count": 4}
    assert page(page=2, page_size=2, name="O") == counts | {"items": ["b.two"]}
    assert page(name="a.")["items"] == ["a.one"]
    assert page(name="^[ac]\\.", use_regex="true")["items"] == ["C.three", "a.one"]
    assert part(page(name="none"), {"items": 0, "page_count": 0}) == {"items": [], "page_count": 0}
    assert page(sort="name", sort_reverse="true", page_size=1)["items"] == ["b.two"]
    eventually(lambda: page(sort="messages", sort_reverse="true", page_size=2)["items"], ["b.two", "a.one"])
    eventually(lambda: either.get("queues/{v}", columns="name,messages")[-1], {"name": "b.two", "messages": 2})


def test_a_message_keeps_its_properties_and_bytes(either, channel):
    either.queue("jobs")
    headers = {"text": "é", "number": 7, "flag": True, "list": [1, "a"], "table": {"inner": 1.5}}
    properties = {"content_type": "text/plain", "headers": headers, "priority": 3, "timestamp": 1700000000}
    properties |= {"correlation_id": "c", "reply_to": "r", "expiration": "600000", "type": "t", "user_id": "guest"}
    assert either.publish("jobs", "héllo", **properties)
    assert not either.publish("nobody", "lost")
    binary = MESSAGE | {"payload": base64.b64encode(b"\xff\x00\x01").decode(), "payload_encoding": "base64"}
    either.call("POST", "exchanges/{v}/amq.default/publish", binary)

    text, data = either.fetch("jobs", "ack_requeue_true")
    assert text == {
        "exchange": "",
        "routing_key": "jobs",
        "redelivered": False,
        "message_count": 1,
        "properties": properties | {"delivery_mode": 2},
        "payload": "héllo",
        "payload_encoding": "string",
        "payload_bytes": 6,
    }
    assert (data["payload"], data["payload_encoding"]) == (binary["payload"], "base64")
    [cut] = either.fetch("jobs", "ack_requeue_false", count=1, truncate=1)
    assert (cut["payload"], cut["payload_bytes"], cut["redelivered"]) == ("h", 6, True)
    assert channel.basic_get("jobs", auto_ack=True)[2] == b"\xff\x00\x01"
    assert either.fetch("jobs", "ack_requeue_false") == []


def test_a_rejected_message_is_dead_lettered(either):
    either.queue("dead")
    either.queue("jobs", dead_letter_exchange="", dead_letter_routing_key="dead")
    either.publish("jobs", "a")
    assert either.bodies("jobs", "reject_requeue_true") == either.bodies("jobs", "reject_requeue_false") == ["a"]
    eventually(lambda: either.bodies("dead", "ack_requeue_true"), ["a"])


def test_bindings_are_found_again_by_their_properties_key(either):
    either.queue("jobs")
    between = "bindings/{v}/e/amq.topic/q/jobs"
    for key, arguments in [("", {}), ("a b.#~", {}), ("k", {}), ("k", {"x": 1}), ("k", {"x": 2})]:
        either.call("POST", between, {"routing_key": key, "arguments": arguments})
    either.call("POST", "bindings/{v}/e/amq.direct/e/amq.topic", {"routing_key": "up"})

    implicit = {"source": "", "destination": "jobs", "destination_type": "queue", "routing_key": "jobs"}
    assert part(either.get("queues/{v}/jobs/bindings")[0], implicit) == implicit
    assert len(either.get("bindings/{v}")) == 7
    assert only(either.get("exchanges/{v}/amq.topic/bindings/destination"))["destination_type"] == "exchange"
    bindings = either.get("exchanges/{v}/amq.topic/bindings/source")
    assert {found["properties_key"] for found in bindings if not found["arguments"]} == {"~", "a+b.%23%7E", "k"}
    for gone, binding in enumerate(bindings, 1):
        path = f"{between}/{segment(binding['properties_key'])}"
        assert either.get(path) == binding
        either.call("DELETE", path)
        assert either.get(between) == bindings[gone:]


def test_exchanges_and_policies(either):
    either.call("PUT", "exchanges/{v}/events", {"type": "topic", "internal": True})
    either.policy("unrouted", "^events$", 3, "exchanges", alternate_exchange="amq.fanout")
    assert {"", "amq.direct", "amq.topic", "events"} <= set(either.names("exchanges/{v}"))
    exchange = {"name": "events", "vhost": either.vhost, "type": "topic", "durable": False, "auto_delete": False}
    settles(lambda: either.get("exchanges/{v}/events"), exchange | {"internal": True, "policy": "unrouted"})
    policy = {"vhost": either.vhost, "name": "unrouted", "pattern": "^events$", "apply-to": "exchanges", "priority": 3}
    settles(lambda: only(either.get("policies/{v}")), policy | {"definition": {"alternate-exchange": "amq.fanout"}})


def test_connections_channels_and_consumers(either, channel):
    either.queue("jobs")
    channel.confirm_delivery()
    channel.basic_qos(prefetch_count=7)
    channel.basic_consume("jobs", lambda *_: None, consumer_tag="worker")
    who = {"user": "guest", "vhost": either.vhost, "state": "running"}
    connection = {"channels": 1, "protocol": "AMQP 0-9-1", "auth_mechanism": "PLAIN", "ssl": False, "type": "network"}
    connection |= {"peer_host": "127.0.0.1", "user_provided_name": "checkout", "frame_max": 131072}
    settles(lambda: only(either.get("vhosts/{v}/connections")), who | connection)
    name = only(either.get("vhosts/{v}/connections"))["name"]
    details = {"name": f"{name} (1)", "number": 1, "confirm": True, "prefetch_count": 7, "consumer_count": 1}
    settles(lambda: only(either.get(f"connections/{segment(name)}/channels")), who | details)
    assert either.get(f"channels/{segment(details['name'])}")["connection_details"]["name"] == name
    consumer = {"consumer_tag": "worker", "ack_required": True, "active": True, "prefetch_count": 7}
    consumer |= {"queue": {"name": "jobs"}, "channel_details": {"connection_name": name, "user": "guest"}}
    settles(lambda: only(either.get("consumers/{v}")), consumer)

    assert either.status("DELETE", f"connections/{segment(name)}", headers={"X-Reason": "moving on"}) == 204
    with refused(320, "moving on"):
        channel.connection.sleep(PATIENCE)
    eventually(lambda: either.get("vhosts/{v}/connections"), [])


def test_overview_and_nodes(either, ports):
    overview, [node] = either.get("overview"), either.get("nodes")
    assert set(overview["object_totals"]) == {"queues", "exchanges", "connections", "channels", "consumers"}
    assert ("amqp", ports[0]) in [(listener["protocol"], listener["port"]) for listener in overview["listeners"]]
    assert overview["rabbitmq_version"].startswith("4.")
    well = {"name": overview["node"], "running": True, "mem_alarm": False, "disk_free_alarm": False, "partitions": []}
    settles(lambda: either.get(f"nodes/{node['name']}"), well)
    assert either.get(f"health/checks/port-listener/{ports[0]}")["status"] == "ok"

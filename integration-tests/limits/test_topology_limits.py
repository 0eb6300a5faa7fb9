"""What a namespace may hold, by whichever way it comes."""

import pytest
from management_api import Api, segment

from harness import refused

CONFIG = "[topology]\nmax_queues = 2\nmax_exchanges = 2\nmax_bindings = 2"


def queue(number):
    return {"vhost": "/", "name": f"n{number}", "durable": True, "auto_delete": False, "arguments": {}}


def exchange(number):
    return queue(number) | {"type": "direct"}


def binding(number):
    ends = {"source": "amq.topic", "destination": "amq.direct", "destination_type": "exchange"}
    return ends | {"vhost": "/", "routing_key": f"n{number}", "arguments": {}}


# How to add and remove one over AMQP, and its entry in a definitions file.
KINDS = {
    "queues": (lambda ch, name: ch.queue_declare(name, durable=True), lambda ch, name: ch.queue_delete(name), queue),
    "exchanges": (
        lambda ch, name: ch.exchange_declare(name, durable=True),
        lambda ch, name: ch.exchange_delete(name),
        exchange,
    ),
    "bindings": (
        lambda ch, name: ch.exchange_bind("amq.direct", "amq.topic", name),
        lambda ch, name: ch.exchange_unbind("amq.direct", "amq.topic", name),
        binding,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_counts_hold_for_clients_and_imports_and_never_lose_what_is_stored(make_wardmq, kind):
    add, remove, entry = KINDS[kind]
    broker = make_wardmq(CONFIG).start("--dev")
    api, channel = Api(broker.http_url), broker.channel()
    add(channel, "n0")

    too_many = api.send("POST", "definitions", {kind: [entry(1), entry(2)]})
    assert (too_many.status_code, f"topology.max_{kind}" in too_many.text) == (400, True)
    assert len(api.get("definitions")[kind]) == 1
    api.call("POST", "definitions", {kind: [entry(0), entry(1), entry(1)]})

    add(channel, "n1")
    with refused(406, "limit (2) of vhost '/'", f"topology.max_{kind}"):
        add(channel, "n2")
    broker.cli("namespace", "add", "other")
    add(broker.channel(namespace="other"), "n2")

    broker.config_path.write_text(CONFIG.replace("2", "1"))
    channel = broker.restart().channel()
    assert len(api.get("definitions/{v}")[kind]) == 2
    remove(channel, "n0")
    remove(channel, "n1")
    add(channel, "n2")
    with refused(406, "limit (1)"):
        add(channel, "n3")


@pytest.fixture(scope="module")
def small(make_shared_wardmq):
    return make_shared_wardmq('[topology]\nmax_size = "1 MiB"').start("--dev")


@pytest.mark.parametrize(
    ("arguments", "key", "fitting"),
    [({"pad": "x" * 100_000}, "k", 2), ({"x-max-priority": 255}, "k", 5), ({}, "." * 255, 7)],
    ids=["arguments", "priorities", "words"],
)
def test_size_counts_what_makes_one_entry_large_and_comes_back(small, arguments, key, fitting):
    def add(channel, number):
        channel.queue_declare(f"q{number}", arguments=arguments)
        channel.queue_bind(f"q{number}", "amq.topic", key)

    for _ in range(2):
        channel = small.channel()
        for number in range(fitting):
            add(channel, number)
        with refused(406, "size limit (1048576)", "topology.max_size"):
            add(channel, fitting)
        channel = small.channel()
        for number in range(fitting + 1):
            channel.queue_delete(f"q{number}")


@pytest.mark.parametrize("kind", ["queues", "exchanges"])
def test_names_made_over_http_are_those_that_amqp_can_reach(small, kind):
    api, channel = Api(small.http_url), small.channel()
    api.call("PUT", f"{kind}/{{v}}/{'n' * 255}", {"type": "direct"})
    (channel.queue_declare if kind == "queues" else channel.exchange_declare)("n" * 255, passive=True)
    api.call("DELETE", f"{kind}/{{v}}/{'n' * 255}")
    for name, reason in ("n" * 256, "255 bytes"), ("two\nlines", "line break"), ("ends\r", "line break"):
        put = api.send("PUT", f"{kind}/{{v}}/{segment(name)}", {"type": "direct"})
        imported = api.send("POST", "definitions", {kind: [KINDS[kind][2](0) | {"name": name}]})
        for answer in put, imported:
            assert (answer.status_code, reason in answer.text) == (400, True), answer.text
    assert api.get("definitions")[kind] == []


def test_policies(small):
    api = Api(small.http_url, vhost="policed")
    api.call("PUT", "vhosts/{v}")
    policy = {"vhost": "policed", "pattern": "a", "definition": {"max-length": 1}}
    api.call("POST", "definitions", {"policies": [policy | {"name": f"p{number}"} for number in range(1024)]})
    api.policy("p0", "a" * 4096, max_length=2)
    assert "4096 bytes" in api.send("PUT", "policies/{v}/p0", policy | {"pattern": "a" * 4097}).text
    assert "1024 policies" in api.send("PUT", "policies/{v}/more", policy).text
    assert len(api.get("policies/{v}")) == 1024

"""What federation must do between any two brokers, `down` and `up`. The modules that import these supply the two."""

import pika
from linking import api, federate, fill, link_states, numbers, ready, take

from harness import eventually


def subscriber(site, key):
    channel = site.channel()
    channel.exchange_declare("events", "topic", durable=True)
    channel.queue_declare("all", durable=True)
    channel.queue_bind("all", "events", key)
    return channel


def bound_keys(site):
    """Those that links have copied to this broker."""
    bindings = api(site, "GET", "exchanges/%2F/events/bindings/source").checked().json()
    return [each["routing_key"] for each in bindings if each["destination_type"] == "exchange"]


def test_an_exchange_fetches_what_its_bindings_match(down, up):
    here, there = subscriber(down, "eu.*"), subscriber(up, "#")
    federate(down, up.url(), "events", "exchanges")
    eventually(lambda: (link_states(down), bound_keys(up)), (["running"], ["eu.*"]))
    for number, key in enumerate(["eu.a", "us.a", "eu.b"]):
        there.basic_publish(
            "events", key, str(number).encode(), pika.BasicProperties(headers={"mine": 1}, user_id="guest")
        )
    arrived = take(here, "all", 2)
    assert [(method.exchange, method.routing_key) for method, _, _ in arrived] == [
        ("events", "eu.a"),
        ("events", "eu.b"),
    ]
    [hop] = arrived[0][1].headers["x-received-from"]
    assert (hop["exchange"], hop["cluster-name"]) == ("events", api(up, "GET", "cluster-name").json()["name"])
    assert "guest:guest" not in hop["uri"] and (arrived[0][1].headers["mine"], arrived[0][1].user_id) == (1, None)

    here.queue_bind("all", "events", "us.*")
    here.queue_unbind("all", "events", "eu.*")
    eventually(lambda: bound_keys(up), ["us.*"])
    there.basic_publish("events", "eu.c", b"3")
    there.basic_publish("events", "us.b", b"4")
    assert (numbers(take(here, "all", 1)), numbers(take(there, "all", 5))) == ([4], list(range(5)))

    api(down, "DELETE", "policies/%2F/events").checked()
    eventually(
        lambda: (link_states(down), [each["name"] for each in api(up, "GET", "queues/%2F").json()]), ([], ["all"])
    )


def test_a_loop_delivers_each_message_once_on_each_side(down, up):
    channels = subscriber(down, "#"), subscriber(up, "#")
    federate(down, up.url(), "events", "exchanges", max_hops=5)
    federate(up, down.url(), "events", "exchanges", max_hops=5)
    eventually(lambda: [(link_states(site), bound_keys(site)) for site in (down, up)], [(["running"], ["#"])] * 2)
    # An echo of the first round would arrive before the second round does.
    for first in 0, 100:
        for number in range(first, first + 100):
            channels[number % 2].basic_publish("events", "k", str(number).encode())
        for channel in channels:
            assert sorted(numbers(take(channel, "all", 100))) == list(range(first, first + 100))
    assert [ready(channel, "all") for channel in channels] == [0, 0]


def test_a_queue_fetches_only_for_a_consumer(down, up):
    here, there = down.channel(), up.channel()
    for channel in here, there:
        channel.queue_declare("jobs", durable=True)
    fill(up, "jobs", range(50))
    federate(down, up.url(), "jobs", "queues")
    eventually(lambda: link_states(down), ["running"])
    assert (ready(here, "jobs"), ready(there, "jobs")) == (0, 50)
    arrived = take(here, "jobs", 50)
    assert numbers(arrived) == list(range(50))
    assert arrived[0][1].headers["x-received-from"][0]["queue"] == "jobs"
    eventually(lambda: there.queue_declare("jobs", passive=True).method.consumer_count, 0)

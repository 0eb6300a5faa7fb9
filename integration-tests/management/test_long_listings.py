"""Listings that are longer than what the broker goes through at once."""

from functools import reduce

import pytest

from harness import eventually

COUNT = 600
PAGE_SIZE = 70


@pytest.fixture
def crowded(broker, api):
    """Queues of two owners, declared out of order, each bound twice."""
    broker.add_user("alice", "apps")
    channels = [broker.channel(), broker.channel("alice")]
    for owner, channel in enumerate(channels):
        channel.exchange_declare(f"events.{owner}", "topic")
    for number in (step * 37 % COUNT for step in range(COUNT)):
        owner, name = number // 100 % 2, f"Jobs.{number}"
        channels[owner].queue_declare(name, arguments={"x-max-length": 10 + number % 7})
        for key in "ba":
            channels[owner].queue_bind(name, f"events.{owner}", key)
        for _ in range(number % 3):
            channels[owner].basic_publish("", name, b"x" * (number % 5))
    return api


def every_page(api, path, **query):
    first = api.get(path, page=1, page_size=PAGE_SIZE, **query)
    rest = [api.get(path, page=page, page_size=PAGE_SIZE, **query) for page in range(2, first["page_count"] + 1)]
    items = [item for page in [first, *rest] for item in page["items"]]
    assert first["filtered_count"] == len(items)
    return items


def test_pages_follow_the_order_of_any_field(crowded):
    queues = crowded.get("queues")
    assert len(queues) == COUNT
    fields = "name messages message_bytes_ready owner durable type arguments.x-max-length message_stats.publish"
    for field in fields.split():
        ranked = sorted((reduce(dict.get, field.split("."), queue), queue["name"]) for queue in queues)
        for reverse, step in [("false", 1), ("true", -1)]:
            paged = every_page(crowded, "queues", sort=field, sort_reverse=reverse)
            assert [queue["name"] for queue in paged] == [name for _, name in ranked][::step], field


def test_pages_hold_and_count_only_what_the_caller_may_see(crowded, as_user):
    reader = as_user("reader", "queues:get --on Jobs.1*", "queues:get --on Jobs.15* --deny")
    names = sorted(f"Jobs.{number}" for number in range(COUNT) if str(number)[0] == "1" and str(number)[:2] != "15")
    assert [queue["name"] for queue in every_page(reader, "queues")] == names
    page = reader.get("queues", page=1, name="jobs.10")
    assert (page["filtered_count"], page["total_count"]) == (11, len(names))
    assert reader.get("overview")["object_totals"]["queues"] == len(names)
    bindings = [(each["source"], each["destination"], each["routing_key"]) for each in every_page(reader, "bindings")]
    declared = [(f"events.{int(name[5:]) // 100 % 2}", name, key) for name in names for key in "ab"]
    assert bindings == sorted([("", name, name) for name in names] + declared)


def test_every_exclusive_queue_goes_with_its_connection(broker, api):
    channel = broker.channel()
    for _ in range(COUNT):
        channel.queue_declare("", exclusive=True)
    assert len(api.get("queues")) == COUNT
    broker.disconnect()
    eventually(lambda: api.get("queues"), [])

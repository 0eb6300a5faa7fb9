"""Messages that arrive in one write, and differ only in their key, are each authorized and counted."""

import pika
import pytest
from access_site import drain
from pika.spec import Basic
from wire import Wire, publish_frames


@pytest.fixture
def burst(site):
    """Sends bob's messages to alice's exchange `events`, which feeds her queue `inbox`."""
    for user in ("alice", "bob"):
        site.add_user(user, "apps")
    channel = site.channel("alice")
    channel.exchange_declare("events", "topic")
    channel.queue_declare("inbox")
    channel.queue_bind("inbox", "events", "a.#")
    site.grant("bob", "publish", "exchange", "events")

    def send(*keys):
        wire = Wire(pika.URLParameters(site.broker.url("bob", site.tokens["bob"])))
        wire.authenticate()
        wire.tune()
        wire.open()
        wire.write(*(frame for key in keys for frame in publish_frames(key, key.encode(), exchange="events")))
        return wire

    return send


def test_a_forbidden_key_ends_the_channel_where_it_stands(site, burst):
    site.add_scope("bob", "deny exchanges:publish key a.secret")
    burst(*["a.open"] * 5, "a.secret", "a.open").expect_error(403, Basic.Publish)
    assert drain(site.channel("alice"), "inbox") == [b"a.open"] * 5


@pytest.fixture
def carol(site, burst):
    site.add_user("carol", "apps")
    site.grant("carol", "bind", "exchange", "events")
    channel = site.channel("carol")
    channel.queue_declare("spy")
    return channel


def test_a_binding_carries_only_the_keys_that_its_author_may_have(site, burst, carol):
    site.add_scope("carol", "deny exchanges:bind key a.secret")
    carol.queue_bind("spy", "events", "#")
    burst(*["a.open"] * 4, "a.secret", "a.secret", "a.other", "a.secret").sync()
    assert drain(carol, "spy") == [b"a.open"] * 4 + [b"a.other"]


def test_an_alternate_exchange_gets_only_the_keys_that_its_author_may_publish(site, burst):
    alice = site.channel("alice")
    alice.exchange_declare("rest", "fanout")
    alice.exchange_declare("first", "fanout", arguments={"alternate-exchange": "rest"})
    alice.exchange_bind("first", "events", "b.#")
    alice.queue_bind("inbox", "rest")
    site.add_scope("alice", "deny exchanges:publish on rest key b.secret")
    burst("b.open", "b.secret", "b.other").sync()
    assert drain(alice, "inbox") == [b"b.open", b"b.other"]


def test_a_suspended_binding_counts_each_that_it_turns_away_once(site, burst, carol):
    carol.queue_bind("spy", "events", "stray")
    site.run("user disable carol")
    burst(*["a.open"] * 4, "stray", "stray", *["a.open"] * 4, "stray").sync()
    assert [route["turned_away"] for route in site.call("GET", "routes") if route["state"] == "suspended"] == [3]
    assert len(drain(site.channel("alice"), "inbox")) == 8

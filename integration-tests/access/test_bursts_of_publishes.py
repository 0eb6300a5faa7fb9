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
    channel.exchange_declare("events", "direct")
    channel.queue_declare("inbox")
    for key in ("open", "secret"):
        channel.queue_bind("inbox", "events", key)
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
    site.add_scope("bob", "deny exchanges:publish key secret")
    burst(*["open"] * 5, "secret", "open").expect_error(403, Basic.Publish)
    assert drain(site.channel("alice"), "inbox") == [b"open"] * 5


def test_a_suspended_binding_counts_each_that_it_turns_away_once(site, burst):
    site.add_user("carol", "apps")
    site.channel("carol").queue_declare("spy")
    site.grant("carol", "bind", "exchange", "events")
    site.channel("carol").queue_bind("spy", "events", "stray")
    site.run("user disable carol")
    burst(*["open"] * 4, "stray", "stray", *["open"] * 4, "stray").sync()
    assert [route["turned_away"] for route in site.call("GET", "routes") if route["state"] == "suspended"] == [3]
    assert len(drain(site.channel("alice"), "inbox")) == 8

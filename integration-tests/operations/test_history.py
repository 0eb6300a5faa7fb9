"""The last hour of depths and rates, which the console's charts open with."""

import itertools
import time
from urllib.parse import urlencode

import pika
import pytest

from harness import eventually
from harness.web import basic, send


@pytest.fixture(scope="module")
def site(make_shared_wardmq):
    site = make_shared_wardmq('[metrics]\nhistory_interval = "1s"').start()
    for user, group in ("boss", "admins"), ("alice", "apps"), ("bob", "apps"):
        site.add_user(user, group)
    return site


def ask(site, user, **choice):
    return send("GET", f"{site.http_url}/api/ward/history?{urlencode(choice)}", None, basic(user, site.password(user)))


def summary(site, user, **choice):
    """The last depths, and how many messages were published, delivered and acknowledged in all."""
    answer = ask(site, user, **choice).checked().json()
    samples, interval = answer["samples"], answer["interval_seconds"]
    flows = (round(sum(each[flow] for each in samples) * interval) for flow in ("published", "delivered", "acked"))
    return (samples[-1]["ready"], samples[-1]["unacked"], *flows) if samples else None


def test_everyone_gets_the_past_of_what_they_may_see_and_no_more(site):
    alice, bob = site.channel("alice"), site.channel("bob")
    alice.queue_declare("orders")
    alice.exchange_declare("shop")
    alice.queue_bind("orders", "shop", "order")
    bob.queue_declare("mail")
    for key in ["order"] * 5 + ["nowhere"]:
        alice.basic_publish("shop", key, b"m")
    for _ in range(7):
        bob.basic_publish("", "mail", b"m")
    alice.basic_ack(alice.basic_get("orders")[0].delivery_tag)
    alice.basic_get("orders")

    eventually(lambda: summary(site, "boss"), (10, 1, 12, 2, 1))
    assert summary(site, "boss", namespace="/") == (10, 1, 12, 2, 1)
    for choice in {}, {"namespace": "/"}, {"namespace": "/", "queue": "orders"}:
        assert summary(site, "alice", **choice) == (3, 1, 5, 2, 1)
    assert summary(site, "bob") == (7, 0, 7, 0, 0)
    assert summary(site, "alice", namespace="/", exchange="shop") == (0, 0, 6, 5, 0)
    assert summary(site, "boss", namespace="/", exchange="amq.default") == (0, 0, 7, 7, 0)
    for choice in {"queue": "orders"}, {"queue": "missing"}, {"exchange": "shop"}, {"exchange": "amq.default"}:
        assert ask(site, "bob", namespace="/", **choice).status in ([403, 404] if "missing" in str(choice) else [403])

    # Changes without a publish or a delivery show too, and a queue's successor has none of its past.
    alice.close()
    bob.queue_delete("mail")
    site.channel("alice").queue_declare("mail")
    eventually(lambda: summary(site, "boss"), (4, 0, 12, 2, 1))
    assert summary(site, "alice", namespace="/", queue="mail") == (0, 0, 0, 0, 0)
    site.channel("alice").queue_purge("orders")
    eventually(lambda: summary(site, "alice"), (0, 0, 5, 2, 1))


def test_samples_are_an_interval_apart_and_keep_their_times(site):
    def times():
        return [sample["at"] for sample in ask(site, "alice").json()["samples"]]

    earlier = times()
    eventually(lambda: len(times()) > len(earlier))
    later = times()
    assert later[: len(earlier)] == earlier and {b - a for a, b in itertools.pairwise(later)} == {1000}
    assert abs(later[-1] / 1000 - time.time()) < 30


@pytest.mark.parametrize(
    ("choice", "status"),
    [
        ({"queue": "q"}, 400),
        ({"namespace": "/", "queue": "q", "exchange": "x"}, 400),
        ({"vhost": "/"}, 400),
        ({"namespace": "/", "queue": "missing"}, 404),
        ({"namespace": "missing"}, 404),
    ],
)
def test_a_choice_that_names_nothing_is_refused(site, choice, status):
    assert ask(site, "boss", **choice).status == status


def test_it_starts_with_the_depth_that_was_recovered(make_wardmq):
    site = make_wardmq().start("--dev")
    channel = site.channel()
    channel.queue_declare("kept", durable=True)
    channel.basic_publish("", "kept", b"m", pika.BasicProperties(delivery_mode=2))
    site.restart()
    eventually(lambda: summary(site, "guest", namespace="/", queue="kept"), (1, 0, 0, 0, 0))
    assert ask(site, "guest").json()["interval_seconds"] == 10

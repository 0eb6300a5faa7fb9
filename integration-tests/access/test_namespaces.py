"""Stamps, modes and limits."""

import pika
import pytest
from access_site import code_of, drain

from harness import eventually


@pytest.fixture
def alice(site):
    site.add_user("alice", "apps")
    site.add_user("bob", may_open=True)
    channel = site.channel("alice")
    channel.queue_declare("orders", durable=True)
    return channel


def test_stamps_come_from_the_broker_and_never_from_the_client(site, alice):
    def headers_after_forgery():
        forged = {"x-ward-user": "admin", "X-Ward-Credential": "x", "x-ward-other": "x", "kept": 1}
        alice.basic_publish("", "orders", b"m", pika.BasicProperties(headers=forged))
        return alice.basic_get("orders", auto_ack=True)[1].headers

    assert headers_after_forgery() == {"kept": 1}
    site.run("namespace set / --stamp on")
    credential = site.token_ids["alice"]
    assert headers_after_forgery() == {"kept": 1, "x-ward-user": "alice", "x-ward-credential": credential}


def test_impersonation_sets_user_id_but_not_the_stamp(site, alice):
    site.run("namespace set / --stamp on")
    site.add_scope("alice", "users:impersonate on bob")
    alice.basic_publish("", "orders", b"m", pika.BasicProperties(user_id="bob"))
    properties = alice.basic_get("orders")[1]
    assert (properties.user_id, properties.headers["x-ward-user"]) == ("bob", "alice")


@pytest.mark.parametrize(
    ("options", "codes", "recorded"),
    [
        ("--mode enforce", (403, 403), {("refused", "publish"), ("refused", "consume")}),
        ("--mode audit", (200, 200), {("would-refuse", "publish"), ("would-refuse", "consume")}),
        ("--mode off", (200, 200), set()),
        ("--read-mode off", (403, 200), {("refused", "publish")}),
        ("--write-mode audit", (200, 403), {("would-refuse", "publish"), ("refused", "consume")}),
    ],
)
def test_a_mode_decides_what_becomes_of_a_missing_right(site, alice, options, codes, recorded):
    site.run(f"namespace set / {options}")
    publish = code_of(lambda: site.channel("bob").basic_publish("", "orders", b"m"))
    assert (publish, code_of(lambda: site.channel("bob").basic_get("orders"))) == codes
    assert {(record["event"], record["action"]) for record in site.call("GET", "audit", target="orders")} == recorded
    assert "may not grant" in site.run("grant bob consume queue orders", user="bob", status=1)


def test_the_brokers_mode_holds_where_a_namespace_sets_none(make_site):
    site = make_site('[access]\nmode = "off"\n')
    site.add_user("bob")
    site.run("namespace add strict --mode enforce")
    site.channel("bob").queue_declare("mine")
    assert code_of(lambda: site.connect("bob", "strict")) == 530
    site.run("namespace set / --mode enforce")
    assert drain(site.channel("bob"), "mine") == []


@pytest.mark.parametrize("limited", ["namespace set /", "user set alice"])
def test_limits_count_what_exists_now(site, alice, limited):
    site.run(f"{limited} --max-queues 2 --max-connections 2")
    alice.queue_declare("second")
    alice.queue_declare("second")
    assert code_of(lambda: site.channel("alice").queue_declare("third")) == 406
    alice.queue_delete("second")
    alice.queue_declare("third", durable=True)

    second = site.connect("alice")
    assert code_of(lambda: site.connect("alice")) == 530
    assert code_of(lambda: site.connect("bob")) == (530 if "namespace" in limited else 200)
    second.close()
    eventually(lambda: code_of(lambda: site.connect("alice")) == 200)
    site.restart()
    assert code_of(lambda: site.channel("alice").queue_declare("fourth")) == 406

"""Every way that a right can go takes effect by the time the change is acknowledged."""

import threading

import pytest
from access_site import Consumer, code_of, drain

from harness import eventually

# How bob comes by his right on the queue, the command that ends it, and how his channel or connection is closed.
WAYS = {
    "grant": ("grant bob publish,consume queue q", "revoke bob publish,consume queue q", 403),
    "scope": ("scope add bob queues:*", "scope remove bob queues:*", 403),
    "deny": ("grant bob * queue q", "scope add bob queues:* --deny", 403),
    "group grant": ("grant group:team * queue q", "revoke group:team * queue q", 403),
    "group scope": ("scope add group:team queues:*", "scope remove group:team queues:*", 403),
    "leave": ("grant group:team * queue q", "group leave team bob", 403),
    "join a deny": ("grant bob * queue q", "group join barred bob", 403),
    "group deleted": ("grant group:team * queue q", "group delete team --yes", 403),
    "transfer": ("transfer queue q bob", "transfer queue q alice", 403),
    "mode": ("namespace set ns --mode off", "namespace set ns --mode enforce", 403),
    "token": ("grant bob * queue q", "token revoke {token}", 320),
    "disabled": ("grant bob * queue q", "user disable bob", 320),
    "deleted": ("grant bob * queue q", "user delete bob --yes", 320),
}


def prepare(site, give):
    site.run("namespace add ns")
    for group in ("team", "barred"):
        site.call("POST", "groups", {"name": group})
    site.add_scope("group:barred", "deny queues:* in ns")
    site.add_user("alice")
    site.add_user("bob", "team")
    site.add_scope("alice", "queues:* in ns")
    site.add_scope("bob", "channels:get in ns")
    alice = site.channel("alice", "ns")
    alice.queue_declare("q")
    site.run(f"{give} -n ns")
    return alice


def take_away(site, command):
    site.run(f"{command} -n ns".format(token=site.token_ids["bob"]))


@pytest.mark.parametrize(("give", "take", "code"), WAYS.values(), ids=WAYS)
def test_a_lost_right_stops_publishing_and_consuming_and_nobody_else(site, give, take, code):
    alice = prepare(site, give)
    alice.queue_declare("other")
    bystander = Consumer(site.channel("alice", "ns"), "other")
    publisher = site.connect("bob", "ns").channel()
    publisher.confirm_delivery()
    publisher.basic_publish("", "q", b"held")
    consumer = Consumer(site.connect("bob", "ns").channel(), "q", auto_ack=False)
    assert consumer.wait_for(1) == [b"held"]

    take_away(site, take)
    assert code_of(lambda: publisher.basic_publish("", "q", b"refused")) == code
    alice.basic_publish("", "q", b"after")
    assert (consumer.wait_for_close(), consumer.bodies) == (code, [b"held"])
    eventually(lambda: alice.queue_declare("q", passive=True).method.message_count == 2)
    assert drain(alice, "q") == [b"held", b"after"]
    alice.basic_publish("", "other", b"undisturbed")
    assert bystander.wait_for(1) == [b"undisturbed"]


@pytest.mark.parametrize("way", ["grant", "scope", "leave", "transfer", "token", "deleted"])
def test_nothing_published_after_the_acknowledgement_reaches_a_consumer_under_load(site, way):
    give, take, code = WAYS[way]
    alice = prepare(site, give)
    consumer = Consumer(site.connect("bob", "ns").channel(), "q")
    acknowledged, late = threading.Event(), 2000
    sent = []

    def flood(channel):
        early = 0
        while not acknowledged.is_set() and early < 200_000:
            channel.basic_publish("", "q", b"early")
            early += 1
        acknowledged.wait()
        for _ in range(late):
            channel.basic_publish("", "q", b"late")
        channel.basic_qos()
        sent.append(early)

    def revoke():
        try:
            take_away(site, take)
        finally:
            acknowledged.set()

    floods = [threading.Thread(target=flood, args=[site.connect("alice", "ns").channel()]) for _ in range(2)]
    revoker = threading.Thread(target=revoke)
    for thread in floods:
        thread.start()
    try:
        consumer.wait_for(500)
    finally:
        revoker.start()
    closed_with = consumer.wait_for_close()
    for thread in [revoker, *floods]:
        thread.join()

    assert (closed_with, set(consumer.bodies)) == (code, {b"early"})
    left = alice.queue_declare("q", passive=True).method.message_count
    assert len(consumer.bodies) + left == sum(sent) + 2 * late


def test_deleting_a_namespace_ends_its_connections_and_its_rights(site):
    prepare(site, "grant bob * queue q")
    consumer = Consumer(site.channel("bob", "ns"), "q")
    site.run("namespace delete ns --yes")
    assert consumer.wait_for_close() == 320
    site.run("namespace add ns")
    assert code_of(lambda: site.connect("bob", "ns")) == 530


def test_a_replaced_password_and_an_expired_token_end_their_connections(site):
    site.add_user("bob", "apps")
    site.channel("bob").queue_declare("q")
    site.call("PUT", "users/bob/password", {"password": "the first password"})
    by_password = Consumer(site.connect("bob", secret="the first password").channel(), "q")
    site.call("PUT", "users/bob/password", {"password": "the second password"})
    assert by_password.wait_for_close() == 320
    by_token = Consumer(site.connect("bob", secret=site.new_token("bob", ttl_seconds=3)["token"]).channel(), "q")
    assert by_token.wait_for_close() == 320
    assert code_of(lambda: site.channel("bob").queue_purge("q")) == 200


def test_a_transaction_is_judged_when_it_commits(site):
    alice = prepare(site, "grant bob publish queue q")
    bob = site.connect("bob", "ns").channel()
    bob.tx_select()
    bob.basic_publish("", "q", b"m")
    bob.basic_qos()
    take_away(site, "revoke bob publish queue q")
    assert (code_of(bob.tx_commit), drain(alice, "q")) == (403, [])


def test_a_message_that_was_fetched_returns_when_the_right_goes(site):
    alice = prepare(site, "grant bob consume queue q")
    alice.basic_publish("", "q", b"m")
    bob = site.channel("bob", "ns")
    assert bob.basic_get("q")[2] == b"m"
    take_away(site, "revoke bob consume queue q")
    eventually(lambda: drain(alice, "q") == [b"m"])
    assert code_of(bob.basic_qos) == 403


def test_renewing_with_a_narrower_token_takes_effect_before_the_reply(site):
    prepare(site, "grant bob * queue q")
    connection = site.connect("bob", "ns")
    consumer = Consumer(connection.channel(), "q")
    connection.update_secret(site.new_token("bob", only=["queues:publish"])["token"], "narrower")
    publisher = connection.channel()
    publisher.confirm_delivery()
    publisher.basic_publish("", "q", b"m")
    assert (consumer.wait_for_close(), consumer.bodies) == (403, [])


def test_a_name_that_is_used_again_inherits_nothing(site):
    alice = prepare(site, "grant bob * queue q")
    for renew in (lambda: (alice.queue_delete("q"), alice.queue_declare("q")), lambda: recreate_bob(site)):
        site.grant("bob", "*", "queue", "q", "ns")
        assert code_of(lambda: site.channel("bob", "ns").basic_publish("", "q", b"m")) == 200
        renew()
        assert code_of(lambda: site.channel("bob", "ns").basic_publish("", "q", b"m")) == 403


def recreate_bob(site):
    site.run("user delete bob --yes")
    site.add_user("bob")
    site.add_scope("bob", "channels:get in ns")

"""A repair that loses changes brings back no right, and gives back what the operator confirms."""

import json

import pika
import pytest
from storage_support import files

from harness import eventually, refused

PERSISTENT = pika.BasicProperties(delivery_mode=2)


@pytest.fixture
def shop(make_wardmq):
    """alice owns `orders`, which is bound to `events` and holds a message. bob may consume it."""
    wardmq = make_wardmq().start("--dev")
    for name in ("alice", "bob", "carol"):
        wardmq.add_user(name, "apps")
    alice = wardmq.channel("alice")
    alice.exchange_declare("events", durable=True)
    alice.queue_declare("orders", durable=True)
    alice.queue_bind("orders", "events", "k")
    alice.basic_publish("events", "k", b"kept", PERSISTENT)
    wardmq.cli("grant", "bob", "consume", "queue", "orders")
    return wardmq


def lose(wardmq, *command):
    """Runs a command, stops the broker and damages all that the command wrote to the message store."""
    [wal] = files(wardmq.data_dir, "*.wal")
    start = len(wal.read_bytes())
    wardmq.cli(*command)
    end = len(wal.read_bytes())
    # A later write, so that the damage is no torn tail.
    wardmq.cli("queue", "create", "later")
    wardmq.kill()
    data = bytearray(wal.read_bytes())
    data[start : end - 8] = bytes(end - 8 - start)
    wal.write_bytes(data)


def repair(wardmq):
    """Returns the list of what it withheld."""
    return wardmq.folder / wardmq.json("repair", "--yes").get("withheld", "none")


def give_back(wardmq, listing, but="no such line"):
    listing.write_text("".join(line for line in listing.read_text().splitlines(True) if but not in line))
    return wardmq.json("repair", "--give-back", listing)


def repair_and_give_nothing_back(wardmq):
    """Returns the list's path."""
    listing = repair(wardmq)
    text = listing.read_text()
    give_back(wardmq, listing, but="")
    listing.write_text(text)
    return listing


def take(channel, queue="orders"):
    return channel.basic_get(queue, auto_ack=True)[2]


@pytest.mark.parametrize(
    ("command", "loser"),
    [
        ("revoke bob consume queue orders", "bob"),
        ("transfer queue orders carol", "alice"),
        ("queue delete orders --yes", "bob"),
    ],
)
def test_a_lost_change_gives_nobody_the_queue_again(shop, command, loser):
    lose(shop, *command.split())
    repair_and_give_nothing_back(shop)
    with refused(403):
        take(shop.start("--dev").channel(loser))
    assert take(shop.channel()) == b"kept"


def test_a_lost_revocation_of_a_reply_right_holds(shop):
    alice, bob = shop.channel("alice"), shop.channel("bob")
    alice.queue_declare("answers", durable=True)
    alice.basic_publish("", "orders", b"ask", pika.BasicProperties(reply_to="answers"))
    assert [take(bob), take(bob)] == [b"kept", b"ask"]
    bob.basic_publish("", "answers", b"answer", PERSISTENT)
    lose(shop, "revoke", "bob", "reply", "queue", "answers")
    listing = repair_and_give_nothing_back(shop)
    with refused(403):
        shop.start("--dev").channel("bob").basic_publish("", "answers", b"again")
    assert 'queue "answers" in "/": owned by "alice"; "bob" may reply' in listing.read_text()


def test_a_lost_unbind_holds_and_the_other_bindings_come_back_as_their_authors(shop):
    shop.cli("queue", "create", "tap")
    shop.cli("binding", "create", "events", "queue", "tap", "--key", "k")
    lose(shop, "binding", "delete", "events", "queue", "tap", "--key", "k")
    listing = repair_and_give_nothing_back(shop)
    with pytest.raises(pika.exceptions.UnroutableError):
        shop.start("--dev").channel().basic_publish("events", "k", b"nowhere", mandatory=True)
    shop.kill()

    assert give_back(shop, listing, but='to queue "tap"')["skipped"] == []
    shop.start("--dev").channel("alice").basic_publish("events", "k", b"new")
    bob = shop.channel("bob")
    assert [take(bob), take(bob), take(shop.channel(), "tap")] == [b"kept", b"new", None]
    [route] = [route for route in shop.json("route", "list") if "orders" in json.dumps(route)]
    assert "alice" in json.dumps(route)
    assert "repair.give-back" in shop.cli("audit", "search", "--json").stdout


def test_a_policy_whose_removal_was_lost_drops_no_message(shop):
    shop.cli("policy", "create", "cap", "^orders$", "max-length=1", "--yes")
    lose(shop, "policy", "delete", "cap")
    repair_and_give_nothing_back(shop)
    channel = shop.start("--dev").channel()
    channel.basic_publish("", "orders", b"second")
    assert [take(channel), take(channel)] == [b"kept", b"second"]


@pytest.mark.parametrize("route", ["policy", "argument"])
def test_dead_letters_wait_while_their_route_is_withheld(shop, route):
    shop.cli("queue", "create", "dead")
    shop.cli("binding", "create", "amq.fanout", "queue", "dead")
    if route == "policy":
        shop.cli("policy", "create", "dl", "^jobs$", "dead-letter-exchange=amq.fanout")
    shop.cli("queue", "create", "jobs", *["--arg=x-dead-letter-exchange=amq.fanout"] * (route == "argument"))
    shop.cli("publish", "queue", "jobs", "job")
    lose(shop, "revoke", "bob", "consume", "queue", "orders")
    listing = repair_and_give_nothing_back(shop)
    channel = shop.start("--dev").channel()
    channel.basic_reject(channel.basic_get("jobs")[0].delivery_tag, requeue=False)
    assert take(channel, "dead") is None
    shop.disconnect()
    assert shop.stop() == 0
    give_back(shop, listing)
    channel = shop.start("--dev").channel()
    eventually(lambda: take(channel, "dead"), b"job")


def test_an_edited_line_gives_nothing_back_and_a_later_change_is_not_undone(shop):
    lose(shop, "revoke", "bob", "consume", "queue", "orders")
    listing = repair(shop)
    whole = listing.read_text()
    assert 'queue "orders" in "/": owned by "alice"; "bob" may consume\n' in whole
    listing.write_text(whole.replace('; "bob" may consume', ""))
    assert "nothing was given back" in shop.cli("repair", "--give-back", listing, check=False).stderr
    assert shop.cli("can", "alice", "publish", "exchange", "events", check=False).returncode == 1

    listing.write_text(whole)
    shop.cli("transfer", "queue", "orders", "carol")
    [skipped] = give_back(shop, listing)["skipped"]
    assert 'queue "orders"' in skipped
    shop.cli("can", "alice", "publish", "exchange", "events")
    assert shop.cli("can", "bob", "consume", "queue", "orders", check=False).returncode == 1


def test_no_broker_starts_until_an_interrupted_repair_is_finished(shop):
    lose(shop, "revoke", "bob", "consume", "queue", "orders")
    listing = repair(shop)
    whole = listing.read_text()
    # As a crash just before the last step leaves it.
    (shop.data_dir / "repair-unreviewed").rename(shop.data_dir / "repair-unfinished")
    with pytest.raises(AssertionError, match="run `wardmq repair` again"):
        shop.start()
    shop.kill()
    assert repair(shop) == listing and listing.read_text() == whole
    give_back(shop, listing)
    assert take(shop.start().channel("alice")) == b"kept"


def test_no_broker_serves_until_the_list_is_reviewed(shop):
    lose(shop, "revoke", "bob", "consume", "queue", "orders")
    listing = repair(shop)
    with pytest.raises(AssertionError, match="wardmq repair --give-back"):
        shop.start()
    shop.kill()
    assert "revoke" in shop.cli("audit", "tail").stdout
    give_back(shop, listing)
    shop.cli("revoke", "bob", "consume", "queue", "orders")
    with refused(403):
        take(shop.start().channel("bob"))
    assert take(shop.channel("alice")) == b"kept"

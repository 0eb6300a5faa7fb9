"""`wardmq queue move`"""

import os
import pty
import subprocess
import threading
from contextlib import suppress

import pika
import pytest
from linking import api, fill, numbers, ready, take

from harness import eventually


def dead_lettering(channel, name, **arguments):
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"} | arguments
    channel.queue_declare(name, durable=True, arguments=arguments)


@pytest.fixture
def channel(near):
    channel = near.channel()
    for name in "from", "to", "dead":
        channel.queue_declare(name, durable=True)
    return channel


def test_it_moves_the_first_messages_in_order_with_their_properties(near, channel):
    sent = pika.BasicProperties(
        headers={"k": [1, "two"], "CC": ["elsewhere"]}, message_id="m", user_id="guest", priority=3
    )
    channel.basic_publish("", "from", b"0", sent)
    fill(near, "from", range(1, 5000))
    assert near.json("queue", "move", "from", "--to", "to", "--count", "3000")["moved"] == 3000
    moved = take(channel, "to")
    assert (numbers(moved), moved[0][1]) == (list(range(3000)), sent)
    assert near.cli("queue", "move", "from", "--to", "to").stdout == "Moved 2000 messages from from to to.\n"
    assert (numbers(take(channel, "to")), ready(channel, "from")) == (list(range(3000, 5000)), 0)
    records = [each for each in near.json("audit", "search", "--event", "change") if each["action"] == "queue.move"]
    assert sum(each["details"]["messages"] for each in records) == 5000


def test_back_returns_each_to_the_queue_it_died_in_with_a_fresh_delivery_count(near, channel):
    dead_lettering(channel, "limited", **{"x-queue-type": "quorum", "x-delivery-limit": 1})
    dead_lettering(channel, "rejecting")
    channel.basic_publish("", "limited", b"1")
    channel.basic_publish("", "rejecting", b"2")
    channel.basic_publish("", "dead", b"3")

    def deliveries_until_dead():
        count = 0
        while (got := channel.basic_get("limited"))[0]:
            channel.basic_reject(got[0].delivery_tag, requeue=True)
            count += 1
        return count

    assert deliveries_until_dead() == 2
    channel.basic_reject(channel.basic_get("rejecting")[0].delivery_tag, requeue=False)
    eventually(lambda: ready(channel, "dead"), 3)
    done = near.cli("queue", "move", "dead", "--back", check=False)
    assert (done.returncode, done.stdout) == (1, "Moved 2 messages from dead back.\n")
    assert done.stderr.startswith("1 stayed")
    assert (numbers(take(channel, "rejecting")), numbers(take(channel, "dead"))) == ([2], [3])
    assert deliveries_until_dead() == 2


def test_what_dies_again_at_once_is_moved_once(near, channel):
    dead_lettering(channel, "hot", **{"x-message-ttl": 0})
    fill(near, "hot", range(3000))
    eventually(lambda: ready(channel, "dead"), 3000)
    assert near.json("queue", "move", "dead", "--back")["moved"] == 3000
    eventually(lambda: ready(channel, "dead"), 3000)


def test_a_full_target_keeps_the_rest_where_it_was(near, channel):
    channel.queue_declare("small", durable=True, arguments={"x-max-length": 3, "x-overflow": "reject-publish"})
    fill(near, "from", range(10))
    done = near.cli("queue", "move", "from", "--to", "small", check=False)
    assert done.returncode == 1 and "7 stayed" in done.stderr
    assert (numbers(take(channel, "small")), numbers(take(channel, "from"))) == ([0, 1, 2], list(range(3, 10)))


def test_it_takes_consume_on_the_source_and_publish_on_the_target(near, channel):
    near.add_user("ann")
    fill(near, "from", range(3))

    def move():
        return api(near, "POST", "ward/move/%2F/from", {"to": "to"}, "ann").status

    near.cli("grant", "ann", "publish", "queue", "to")
    assert move() == 403
    near.cli("revoke", "ann", "publish", "queue", "to")
    near.cli("grant", "ann", "consume", "queue", "from")
    assert (move(), ready(channel, "from")) == (403, 3)
    near.cli("grant", "ann", "publish", "queue", "to")
    assert (move(), ready(channel, "to")) == (200, 3)


def test_a_forged_death_leads_into_no_queue_that_the_mover_may_not_publish_to(near, channel):
    near.add_user("ann", "apps")
    own = near.channel("ann")
    own.queue_declare("mine", durable=True)
    forged = {"x-death": [{"queue": "to", "reason": "rejected", "count": 1}], "x-last-death-queue": "to"}
    own.basic_publish("", "mine", b"1", pika.BasicProperties(headers=forged))
    answer = api(near, "POST", "ward/move/%2F/mine", {"back": True}, "ann").checked().json()
    assert (answer["moved"], answer["stayed"], ready(channel, "to"), ready(own, "mine")) == (0, 1, 0, 1)


@pytest.mark.parametrize(
    ("request_body", "status"),
    [
        ({}, 400),
        ({"to": "to", "back": True}, 400),
        ({"to": "from"}, 400),
        ({"to": "nowhere"}, 404),
        ({"to": "to", "seconds": 61}, 400),
    ],
)
def test_a_mistake_moves_nothing(near, channel, request_body, status):
    fill(near, "from", [1])
    assert (api(near, "POST", "ward/move/%2F/from", request_body).status, ready(channel, "from")) == (status, 1)


def test_a_crash_neither_loses_nor_repeats_a_message(near, channel):
    count = 60_000
    fill(near, "from", range(count))
    for _ in range(3):
        before = ready(channel, "to")
        mover = threading.Thread(target=lambda: near.cli("queue", "move", "from", "--to", "to", check=False))
        mover.start()
        while mover.is_alive() and ready(channel, "to") == before:
            pass
        near.kill()
        mover.join()
        channel = near.start("--dev").channel()
        assert ready(channel, "from") + ready(channel, "to") == count
    near.cli("queue", "move", "from", "--to", "to")
    assert numbers(take(channel, "to")) == list(range(count))


def test_a_terminal_shows_a_bar(near, channel):
    fill(near, "from", range(10))
    screen, terminal = pty.openpty()
    command = [near.binary, "queue", "move", "from", "--to", "to"]
    subprocess.run(command, cwd=near.folder, env=near.env | {"TERM": "xterm"}, stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while more := os.read(screen, 4096):
            shown += more
    assert b"Moving [" in shown and b" of 10" in shown

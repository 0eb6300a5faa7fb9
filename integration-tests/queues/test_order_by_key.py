"""Of the messages with one value in a header, only the oldest is out at a time."""

import random
from collections import defaultdict

import pytest
from disk_site import COUNT
from pika.spec import Queue
from support import bodies, x

from harness import eventually

BY_ORDER = x(message_group_header="order")


def grouped(b, kind, *messages, **more):
    """A message's first letter is its key, and `-` is none."""
    q = b.queue(BY_ORDER | x(queue_type=kind, **more), durable=True)
    for body in messages:
        b.publish(q, body, headers=None if body[0] == "-" else {"order": body[0]})
    return q


def test_other_keys_and_messages_without_one_go_on(b, kind):
    consumer = b.consume(grouped(b, kind, "a1", "a2", "b1", "-1", "-2", "b2"))
    out = consumer.only(4)
    assert bodies(out) == ["a1", "b1", "-1", "-2"]
    consumer.ch.basic_ack(out[1].tag)
    consumer.ch.basic_reject(out[0].tag, requeue=False)
    assert sorted(bodies(consumer.only(2))) == ["a2", "b2"]


def test_a_message_that_comes_back_keeps_its_turn(b, kind):
    q = grouped(b, kind, "a1", "a2")
    first = b.consume(q)
    first.ch.basic_nack(first.only(1)[0].tag)
    assert bodies(first.only(1)) == ["a1"]
    second = b.consume(q)
    assert b.ch.basic_get(q)[0] is None
    first.ch.close()
    assert bodies(second.only(1)) == ["a1"]


def test_a_delayed_retry_holds_its_key_and_no_other(b, kind):
    consumer = b.consume(
        grouped(b, kind, "a1", "a2", "b1", delayed_retry_type="all", delayed_retry_min=300), prefetch=1
    )
    consumer.ch.basic_nack(consumer.take(1)[0].tag)
    seen = []
    for _ in range(3):
        seen += consumer.take(1)
        consumer.ch.basic_ack(seen[-1].tag)
    assert [body for body in bodies(seen) if body != "b1"] == ["a1", "a2"]


def test_without_acks_nothing_is_held(b, kind):
    assert bodies(b.consume(grouped(b, kind, "a1", "a2", "a3"), auto_ack=True).only(3)) == ["a1", "a2", "a3"]
    assert b.drain(grouped(b, kind, "a1", "a2")) == ["a1", "a2"]


def test_a_purge_or_a_length_limit_frees_the_keys_of_what_it_removes(b, kind):
    q = grouped(b, kind, "a1", "a2", "b1", max_length=3)
    ch = b.channel()
    held, _ = b.get(q, ch), b.get(q, ch)
    b.ch.queue_purge(q)
    for body in "a3", "a4", "a5", "a6":
        b.publish(q, body, headers={"order": "a"})
    assert ch.basic_get(q)[0] is None
    ch.basic_ack(held.tag)
    assert b.drain(q, 3) == ["a4", "a5", "a6"]


def test_a_policy_turns_it_on_for_what_is_already_out(b, kind, api):
    q = b.queue(x(queue_type=kind), durable=True)
    b.publish(q, "a1", "a2", headers={"order": "a"})
    ch = b.channel()
    b.get(q, ch)
    api.policy("ordered", q, message_group_header="order")
    consumer = b.consume(q)
    consumer.only(0)
    api.call("DELETE", "policies/{v}/ordered")
    assert bodies(consumer.only(1)) == ["a2"]


@pytest.mark.parametrize("bad", ["", 5, "h" * 256], ids=["empty", "number", "long"])
def test_an_invalid_header_name_gets_406(b, bad):
    b.wire().channel_error(406, Queue.Declare(queue=b.queue_name(), arguments=x(message_group_header=bad)))


def test_competing_consumers_finish_each_key_in_order_on_a_backlog_across_a_restart(site, kind):
    retry = {"delayed_retry_type": "returned", "delayed_retry_min": 5, "delivery_limit": -1}
    q, _ = site.queue(queue_type=kind, message_group_header="order", **retry)
    site.fill(q, props=lambda n: {"headers": {"order": n % 7 if n > 200 else "hot"}})
    chance, done = random.Random(1), defaultdict(list)

    def work_until(total):
        consumers = [site.b.consume(q, prefetch=2) for _ in range(4)]

        def step():
            site.b.conn.process_data_events(0.001)
            out = [(consumer, message) for consumer in consumers for message in consumer.inbox]
            assert len({message.headers["order"] for _, message in out}) == len(out), "two of one key are out"
            for consumer, message in chance.sample(out, (len(out) + 1) // 2):
                consumer.inbox.remove(message)
                if chance.random() < 0.1:
                    (consumer.ch.basic_nack if chance.random() < 0.5 else consumer.ch.basic_reject)(message.tag)
                else:
                    consumer.ch.basic_ack(message.tag)
                    done[message.headers["order"]].append(int(message.body))
            return sum(map(len, done.values()))

        eventually(lambda: any(step() >= total for _ in range(200)))
        for consumer in consumers:
            consumer.ch.close()

    work_until(COUNT // 2)
    site.fill(site.queue()[0], [0])  # its confirm means that the acks before it are on disk too
    site.interrupt()
    work_until(COUNT)
    assert all(numbers == sorted(set(numbers)) for numbers in done.values())

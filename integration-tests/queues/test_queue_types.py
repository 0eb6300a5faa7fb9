"""A quorum queue's priorities and dead letters, and a namespace's default type."""

import pytest
from disk_site import COUNT
from support import Broker, x

from harness import eventually, refused

AT_LEAST_ONCE = {"queue_type": "quorum", "dead_letter_strategy": "at-least-once"}


def test_a_quorum_queue_has_32_strict_priorities_and_4_is_the_usual_one(b):
    q = b.quorum()
    for priority in 0, 4, None, 3, 5, 31, 200, 30:
        b.publish(q, str(priority), priority=priority)
    assert b.reject_one(q, requeue=True).body == "31"
    assert b.drain(q) == ["31", "200", "30", "5", "4", "None", "3", "0"]


def test_priorities_and_transient_messages_of_a_quorum_queue_outlive_a_restart(site):
    q, _ = site.queue(queue_type="quorum")
    site.fill(q, props=lambda n: {"priority": n % 32})
    site.b.publish(q, str(COUNT), priority=0)
    site.interrupt()
    site.assert_holds(q, [*sorted(range(COUNT), key=lambda n: -(n % 32)), COUNT])


@pytest.mark.parametrize("target", ["missing", "full"])
def test_an_at_least_once_dead_letter_waits_for_its_target_across_a_restart(site, target):
    dead = site.b.queue_name()
    if target == "full":
        site.b.ch.queue_declare(dead, durable=True, arguments=x(max_length=1, overflow="reject-publish"))
        site.b.publish(dead, "z", delivery_mode=2)
    q = site.b.queue(
        x(dead_letter_exchange="", dead_letter_routing_key=dead, message_ttl=1, **AT_LEAST_ONCE), "m", durable=True
    )
    eventually(lambda: site.broker.json("queue", "show", q)["dead_letters_waiting"], 1)
    site.interrupt()
    eventually(lambda: site.broker.json("queue", "show", q)["dead_letters_waiting"], 1)
    if target == "full":
        assert site.b.get(dead).body == "z"
    else:
        site.b.ch.queue_declare(dead, durable=True)
    assert site.b.drain(dead, 1) == ["m"]


def test_a_namespace_has_a_default_type_for_queues_that_can_have_it(make_wardmq):
    broker = make_wardmq().start("--dev")
    b = Broker(broker.url())
    old = b.queue(durable=True)
    broker.cli("namespace", "set", "/", "--default-queue-type", "quorum")
    names = [
        old,
        b.queue(durable=True),
        b.queue(x(queue_type="classic"), durable=True),
        b.queue(),
        b.queue(exclusive=True),
    ]
    b.ch.queue_declare(old, durable=True)
    assert [broker.json("queue", "show", name)["type"] for name in names] == ["classic", "quorum", *["classic"] * 3]
    assert 'default_queue_type = "quorum"' in broker.cli("export").stdout

    channel = broker.restart().channel()
    for arguments in None, x(queue_type="quorum"):
        channel.queue_declare(names[1], durable=True, arguments=arguments)
    with refused(406, "x-queue-type"):
        channel.queue_declare(names[1], durable=True, arguments=x(queue_type="classic"))


def test_a_policy_gives_a_classic_queue_at_least_once_dead_letters_too(b, api):
    q, dead = b.queue(holding="m"), b.queue_name()
    api.policy("safe", q, dead_letter_strategy="at-least-once", dead_letter_exchange="", dead_letter_routing_key=dead)
    b.reject_one(q)
    b.ch.queue_declare(dead)
    assert b.drain(dead, 1) == ["m"]

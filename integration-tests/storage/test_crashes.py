"""kill -9 under load, again and again on the same data folder."""

import http.client
import itertools
import random
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pika.spec import Basic, Exchange, Queue, Tx
from storage_support import (
    TRANSIENT,
    Publisher,
    connect,
    deliveries,
    depth,
    drain,
    fill,
    frames,
    is_checkpointed,
    number_of,
    post,
)

from harness import eventually

SPILLING = '[storage]\nmemory_budget = "1 MiB"\n'
ROUNDS = 6


def crash_when(wardmq, is_time, *loads):
    """Runs each load on a thread until the broker is killed, then starts it again."""

    def run(load):
        with suppress(EOFError, ConnectionError, http.client.HTTPException):
            load()

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(run, load) for load in loads]
        try:
            eventually(lambda: is_time() or any(load.done() for load in running))
            was_time = is_time()
        finally:
            wardmq.kill()
        for load in running:
            load.result()
    assert was_time, "a load ended before the kill"
    wardmq.start("--dev")


def crash_while_publishing(wardmq, publisher, count, batch=20):
    def flood():
        while True:
            publisher.send(batch).wait(3 * batch)

    crash_when(wardmq, lambda: publisher.confirmed >= publisher.first + count, flood)


def test_a_fanout_loses_and_reorders_nothing_and_reaches_all_queues_or_none(make_wardmq):
    wardmq, rng, queues = make_wardmq(SPILLING).start("--dev"), random.Random(1), ["a", "b", "c"]
    wire = connect(wardmq)
    wire.call(Exchange.Declare(exchange="all", type="fanout", durable=True))
    for queue in queues:
        wire.declare(queue, durable=True)
        wire.call(Queue.Bind(queue=queue, exchange="all", routing_key=""))
    stored = 0
    for _ in range(ROUNDS):
        publisher = Publisher(wardmq, "", stored, exchange="all", size=1000)
        crash_while_publishing(wardmq, publisher, rng.randrange(100, 900))
        wire = connect(wardmq)
        [stored] = {depth(wire, queue) for queue in queues}
        assert publisher.confirmed <= stored <= publisher.sent
    for queue in queues:
        assert drain(wardmq, queue) == list(range(stored))


def test_confirmed_messages_outlive_crashes_around_checkpoints(make_wardmq):
    wardmq, stored = make_wardmq().start("--dev"), 0
    connect(wardmq).declare("large", durable=True)
    for count in 66, 75, 20:
        publisher = Publisher(wardmq, "large", stored, size=1 << 20)
        crash_while_publishing(wardmq, publisher, count, batch=1)
        stored = depth(connect(wardmq), "large")
        assert publisher.confirmed <= stored <= publisher.sent
    eventually(lambda: is_checkpointed(wardmq))
    wire = connect(wardmq)
    assert [number_of(wire.get("large").body) for _ in range(stored)] == list(range(stored))


def test_a_transaction_moves_its_messages_exactly_once(make_wardmq):
    wardmq, rng, total, batch = make_wardmq(SPILLING).start("--dev"), random.Random(2), 10_000, 5
    fill(wardmq, "in", total, size=200)
    connect(wardmq).declare("out", durable=True)
    committed = 0

    def move():
        nonlocal committed
        source = connect(wardmq)
        source.call(Tx.Select())
        source.call(Basic.Qos(prefetch_count=batch))
        source.call(Basic.Consume(queue="in"))
        taken = []
        while True:
            command = source.read_command()
            if isinstance(command.method, Tx.CommitOk):
                committed += batch
                continue
            taken.append(number_of(command.body))
            if len(taken) == batch:
                source.write(*frames(taken, "out"))
                source.send(Basic.Ack(command.method.delivery_tag, multiple=True))
                source.send(Tx.Commit())
                taken = []

    def has_moved(goal):
        return lambda: committed >= goal

    for _ in range(ROUNDS):
        crash_when(wardmq, has_moved(committed + rng.randrange(20, 300)), move)
        wire = connect(wardmq)
        moved = depth(wire, "out")
        assert moved >= committed and moved % batch == 0 and moved + depth(wire, "in") == total
        committed = moved
    assert drain(wardmq, "out") + drain(wardmq, "in") == list(range(total))


def test_a_dead_letter_is_in_its_queue_or_its_target_and_never_in_both(make_wardmq):
    wardmq, rng, stored = make_wardmq(SPILLING).start("--dev"), random.Random(3), 0
    wire = connect(wardmq)
    wire.declare("dead", durable=True)
    arguments = {"x-max-length": 7, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    wire.declare("short", durable=True, arguments=arguments)
    for _ in range(ROUNDS):
        publisher = Publisher(wardmq, "short", stored, size=500)
        crash_while_publishing(wardmq, publisher, rng.randrange(100, 600))
        wire = connect(wardmq)
        # Letters that were on their way at the crash are sent on after it.
        eventually(lambda wire=wire: depth(wire, "short"), 7)
        eventually(lambda wire=wire, least=publisher.confirmed: depth(wire, "dead") + 7 >= least)
        stored = number_of(wire.get("short", no_ack=False).body) + 7
        wire.call(Basic.Recover(requeue=True))
        assert publisher.confirmed <= stored <= publisher.sent
    eventually(lambda: depth(wire, "dead"), stored - 7)
    assert drain(wardmq, "dead") + drain(wardmq, "short") == list(range(stored))


def test_no_crash_takes_an_owner_or_revives_a_grant(make_wardmq):
    wardmq, rng, names = make_wardmq().start("--dev"), random.Random(4), (f"q{n}" for n in itertools.count())
    wardmq.add_user("alice", "apps")
    wardmq.add_user("bob")
    declared, revoked = set(), set()

    def churn():
        wire = connect(wardmq, "alice")
        with suppress(urllib.error.URLError):
            for name in iter(lambda: next(names), None):
                wire.declare(name, durable=True)
                declared.add(name)
                edit = {"kind": "queue", "name": name, "subject": "bob"}
                post(wardmq, "resource/grant", edit | {"actions": ["publish", "consume"]}, "alice")
                post(wardmq, "resource/revoke", edit | {"actions": ["consume"]}, "alice")
                revoked.add(name)

    for _ in range(ROUNDS):
        goal = len(revoked) + rng.randrange(2, 10)
        crash_when(wardmq, lambda goal=goal: len(revoked) >= goal, churn)
        queues = {found["name"]: found for found in wardmq.json("grants") if found["kind"] == "queue"}
        assert declared <= queues.keys()
        assert {queue["owner"] for queue in queues.values()} == {"user:alice"}
        for name in revoked:
            assert queues[name]["grants"] == [{"subject": "user:bob", "actions": ["publish"]}]


def flags(wardmq, queue):
    return [(number_of(got.body), got.method.redelivered) for got in deliveries(wardmq, queue)]


def test_a_clean_stop_flags_just_what_was_delivered_and_a_crash_flags_all(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    for queue in "stopped", "crashed":
        fill(wardmq, queue, 4)
    wire = connect(wardmq)
    first, _second = wire.get("stopped", no_ack=False), wire.get("stopped", no_ack=False)
    wire.send(Basic.Ack(first.method.delivery_tag))
    wire.sync()
    wardmq.restart()
    assert wardmq.stop() == 0
    wardmq.cli("user", "list")  # opening the stores offline changes nothing
    assert flags(wardmq.start("--dev"), "stopped") == [(1, True), (2, False), (3, False)]
    connect(wardmq).get("crashed", no_ack=False)
    assert flags(wardmq.restart(crash=True), "crashed") == [(number, True) for number in range(4)]


def test_transient_messages_are_gone_after_a_crash_even_from_disk(make_wardmq):
    wardmq = make_wardmq(SPILLING).start("--dev")
    fill(wardmq, "mixed", 2)
    Publisher(wardmq, "mixed", 100, size=10_000, props=TRANSIENT).send(300).wait()
    Publisher(wardmq, "mixed", 2).send(2).wait()
    eventually(lambda: any(wardmq.data_dir.rglob("*.seg")))
    assert drain(wardmq.restart(crash=True), "mixed") == [0, 1, 2, 3]

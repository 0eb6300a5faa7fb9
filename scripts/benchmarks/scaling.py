#!/usr/bin/env python3
"""Measures the broker's CPU time and memory for each job at a usual size and at ten times it. Prints Markdown.

    target/venv/bin/python scripts/benchmarks/scaling.py target/release/wardmq [JOB...]

Each job and size gets a fresh broker on loopback. Linux only.
"""

import argparse
import json
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pika.spec import Basic, BasicProperties, Channel, Exchange, Queue, Tx

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "integration-tests"))

from harness import Wardmq  # noqa: E402
from scaling_rig import Cost, Rig, method, publish  # noqa: E402

MARK = b"<message>"
# A tenfold job that takes more than this many times as long is pointed out. Caches alone explain up to about 20.
SUSPECT_RATIO = 30


def declare(rig: Rig, *queues: str) -> None:
    rig.call(Queue.Declare(queue=name, nowait=True) for name in queues)


def message_size(rig: Rig, size: int) -> None:
    declare(rig, "q")
    rig.call([Basic.Consume(queue="q", no_ack=True)])
    frames = publish("q", MARK + bytes(size - len(MARK)))
    with rig.measure("Bytes in a message: 20 published and delivered"):
        for _ in range(20):
            rig.send(frames, MARK, 1)


def table_size(rig: Rig, fields: int) -> None:
    table = {f"key{number}": number for number in range(fields)}
    with rig.measure("Fields in arguments: 100 queues declared"):
        rig.call(Queue.Declare(queue=f"q{number}", arguments=table) for number in range(100))
    rig.call([Queue.Bind(queue="q0", exchange="amq.headers", routing_key="", arguments=table)])
    rig.call([Basic.Consume(queue="q0", no_ack=True)])
    frames = publish("", MARK, "amq.headers", b"".join(BasicProperties(headers=table).encode()))
    with rig.measure("Fields in headers and in a binding: 50 messages matched"):
        rig.send(frames * 50, MARK, 50)


def channels(rig: Rig, count: int) -> None:
    numbers = range(2, count + 2)
    opening = [method(Channel.Open(), number) for number in numbers]
    closing = [method(Channel.Close(200, "", 0, 0), number) for number in numbers]
    with rig.measure("Channels: opened and closed 20 times"):
        rig.send((opening + closing) * 20)


def consumers(rig: Rig, count: int) -> None:
    rig.call([Queue.Declare(queue="single", arguments={"x-single-active-consumer": True})])
    declare(rig, "q")
    tags = [f"c{number}" for number in range(count)]
    with rig.measure("Consumers of one queue: started"):
        rig.call(Basic.Consume(queue="q", consumer_tag=tag, no_ack=True, nowait=True) for tag in tags)
    with rig.measure("Consumers of one queue: a message each"):
        rig.send(publish("q", MARK) * count, MARK, count)
    with rig.measure("Consumers of one queue: cancelled"):
        rig.call(Basic.Cancel(tag, nowait=True) for tag in tags)
    rig.call(Basic.Consume(queue="single", consumer_tag=tag, nowait=True) for tag in tags)
    with rig.measure("Consumers of a single-active queue: cancelled"):
        rig.call(Basic.Cancel(tag, nowait=True) for tag in tags)


def unacked(rig: Rig, count: int) -> None:
    declare(rig, "q")
    rig.call([Basic.Consume(queue="q", consumer_tag="c")])
    with rig.measure("Unacked messages: delivered"):
        rig.send(publish("q", MARK) * count, MARK, count)
    with rig.measure("Unacked messages: acked singly, in reverse"):
        rig.call(Basic.Ack(tag) for tag in range(count, 0, -1))
    rig.send(publish("q", MARK) * count, MARK, count)
    with rig.measure("Unacked messages: acked singly, at random"):
        rig.call(Basic.Ack(count + 1 + tag) for tag in shuffled(count))
    rig.send(publish("q", MARK) * count, MARK, count)
    rig.call([Basic.Cancel("c")])
    with rig.measure("Unacked messages: requeued singly, at random"):
        rig.call(Basic.Reject(2 * count + 1 + tag, requeue=True) for tag in shuffled(count))


def shuffled(count: int) -> list[int]:
    return random.Random(1).sample(range(count), count)


def transaction(rig: Rig, count: int) -> None:
    declare(rig, "a", "b")
    rig.call([Tx.Select()])
    with rig.measure("Publishes in a transaction, to two queues in turn"):
        rig.send([*(publish("a", MARK) + publish("b", MARK)) * (count // 2), method(Tx.Commit())])
    rig.send([method(Basic.Consume(queue=name)) for name in "ab"], MARK, count)
    with rig.measure("Acks in a transaction, at random"):
        rig.call([*(Basic.Ack(1 + tag) for tag in shuffled(count)), Tx.Commit()])


def half_sent(rig: Rig, count: int) -> None:
    numbers = range(2, count + 2)
    rig.send(method(Channel.Open(), number) for number in numbers)
    messages = [publish("nowhere", bytes(256 << 10), channel=number) for number in numbers]
    with rig.measure("Half-sent messages of 256 KiB, interleaved"):
        rig.send(frame for turn in zip(*messages, strict=True) for frame in turn)


def bindings(rig: Rig, what: str, kind: str, ends: list[tuple[str, str]], delete: object) -> None:
    queues = {queue for queue, _ in ends}
    rig.call(Queue.Declare(queue=name, durable=True, nowait=True) for name in queues)
    rig.call([Exchange.Declare(exchange="x", type=kind)])
    bind = [method(Queue.Bind(queue=queue, exchange="x", routing_key=key, nowait=True)) for queue, key in ends]
    with rig.measure(f"{what}: bound"):
        rig.send(bind)
    with rig.measure(f"{what}: unbound, oldest first"):
        rig.call(Queue.Unbind(queue=queue, exchange="x", routing_key=key) for queue, key in ends)
    rig.send(bind)
    with rig.measure(f"{what}: deleted with it"):
        rig.call([delete])


def queue_bindings(rig: Rig, count: int) -> None:
    ends = [("q", f"orders.{number}.*") for number in range(count)]
    bindings(rig, "Topic bindings of one queue", "topic", ends, Queue.Delete(queue="q"))


def exchange_bindings(kind: str, rig: Rig, count: int) -> None:
    ends = [(f"q{number}", "1") for number in range(count)]
    bindings(rig, f"Bindings with one key, of one `{kind}` exchange", kind, ends, Exchange.Delete(exchange="x"))


def queues(rig: Rig, count: int) -> None:
    names = [f"q{number}" for number in range(count)]
    with rig.measure("Durable queues: declared"):
        rig.call(Queue.Declare(queue=name, durable=True, nowait=True) for name in names)
    with rig.measure("Durable queues: listed over HTTP"):
        rig.http("GET", "queues?columns=name")
    rig.call(Queue.Bind(queue=name, exchange="amq.direct", routing_key="k", nowait=True) for name in names)
    with rig.measure("Durable queues: the bindings of every hundredth read over HTTP"):
        for name in names[::100]:
            rig.http("GET", f"queues/%2F/{name}/bindings")
    with rig.measure("Durable queues: deleted"):
        rig.call(Queue.Delete(queue=name, nowait=True) for name in names)


def scopes(rig: Rig, count: int) -> None:
    held = [f"queues:consume on team{number}.*" for number in range(count)]
    with rig.measure("Scopes with patterns, of one group: applied"):
        rig.http("POST", "ward/apply", {"toml": f"[groups.team]\nscopes = {json.dumps(held)}"})
    with rig.measure("Scopes with patterns, of one group: one more added"):
        rig.http("POST", "ward/scopes/add", {"subject": "group:team", "scopes": ["queues:get"]})
    entries = (f'[[reservations]]\npattern = "team{number}.*"\nowner = "group:apps"\n' for number in range(count))
    with rig.measure("Reservations: applied"):
        rig.http("POST", "ward/apply", {"toml": "".join(entries)})


def http_body(rig: Rig, size: int) -> None:
    message = {"routing_key": "nowhere", "payload": "x" * size, "payload_encoding": "string", "properties": {}}
    with rig.measure("Bytes in an HTTP body: 20 publishes"):
        for _ in range(20):
            rig.http("POST", "exchanges/%2F/amq.direct/publish", message)


def import_topology(rig: Rig, count: int) -> None:
    common = {"vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
    binding = {"vhost": "/", "source": "amq.topic", "destination_type": "queue", "arguments": {}}
    definitions = {
        "queues": [common | {"name": f"q{number}"} for number in range(count // 10)],
        "bindings": [binding | {"destination": f"q{n // 10}", "routing_key": f"key.{n}"} for n in range(count)],
    }
    with rig.measure("Import: bindings, with a tenth as many queues"):
        rig.http("POST", "definitions", definitions)


def import_users(rig: Rig, count: int) -> None:
    everything = {"configure": ".*", "write": ".*", "read": ".*"}
    names = [f"tenant{number}" for number in range(count)]
    definitions = {
        "vhosts": [{"name": name} for name in names],
        "users": [{"name": name, "password_hash": "", "tags": []} for name in [*names, "ops"]],
        "permissions": [everything | {"user": user, "vhost": name} for name in names for user in (name, "ops")],
    }
    with rig.measure("Import: virtual hosts with a user each, and one user in all"):
        rig.http("POST", "definitions", definitions)


def import_policies(rig: Rig, count: int) -> None:
    declare(rig, *(f"q{number}" for number in range(1000)))
    policy = {"vhost": "/", "apply-to": "queues", "priority": 0, "definition": {"max-length": 10}}
    policies = [policy | {"name": f"p{number}", "pattern": f"^q{number}$"} for number in range(count)]
    with rig.measure("Import: policies, over 1,000 queues"):
        rig.http("POST", "definitions", {"policies": policies})


JOBS: dict[str, tuple[Callable[[Rig, int], None], int]] = {
    "message-size": (message_size, 1_000_000),
    "table-size": (table_size, 400),
    "channels": (channels, 200),
    "consumers": (consumers, 6_000),
    "unacked": (unacked, 20_000),
    "transaction": (transaction, 20_000),
    "half-sent": (half_sent, 50),
    "queue-bindings": (queue_bindings, 10_000),
    "fanout-bindings": (partial(exchange_bindings, "fanout"), 10_000),
    "topic-bindings": (partial(exchange_bindings, "topic"), 5_000),
    "hash-bindings": (partial(exchange_bindings, "x-consistent-hash"), 5_000),
    "queues": (queues, 5_000),
    "scopes": (scopes, 2_000),
    "http-body": (http_body, 400_000),
    "import-topology": (import_topology, 20_000),
    "import-users": (import_users, 200),
    "import-policies": (import_policies, 100),
}


def run(binary: Path, job: Callable[[Rig, int], None], size: int) -> dict[str, Cost]:
    with Wardmq.temporary(binary) as wardmq:
        rig = Rig(wardmq.start("--dev"))
        job(rig, size)
        rig.socket.close()
        return rig.costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build of wardmq")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"by default all: {', '.join(JOBS)}")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    print("| job | usual size | CPU, ms | at ten times | ratio | memory, MB | at ten times |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for job, size in (JOBS[name] for name in args.jobs or JOBS):
        usual, tenfold = (run(args.binary, job, size * factor) for factor in (1, 10))
        for label, small in usual.items():
            large = tenfold[label]
            ratio = large.cpu_ms / small.cpu_ms
            shown = f"**{ratio:.0f}**" if ratio > SUSPECT_RATIO else f"{ratio:.0f}"
            cpu = f"{small.cpu_ms:,.1f} | {large.cpu_ms:,.1f} | {shown}"
            print(f"| {label} | {size:,} | {cpu} | {small.memory_mb:.1f} | {large.memory_mb:.1f} |", flush=True)


if __name__ == "__main__":
    main()

"""Measures three local nodes.

    target/venv/bin/python scripts/benchmarks/cluster.py target/release/wardmq compare|endure|heal

`compare` sets them beside three RabbitMQ nodes, on quorum queues. `endure` keeps them under full load for ten minutes,
and counts elections. `heal` wipes a follower behind a backlog and under load. Each exits with 1 if it misses a target.
"""

import argparse
import itertools
import json
import os
import secrets
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from signal import SIGKILL, SIGSTOP
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "integration-tests"))

import pika  # noqa: E402

from compare import HERE, Broker, measure, running  # noqa: E402
from harness.cluster import Cluster  # noqa: E402
from harness.usage import peak_resident_bytes, resident_bytes  # noqa: E402

DURABLE = "stream --quorum --persistent"
# By name, a load and how many times better than RabbitMQ it should be.
LOADS = {
    "1 KiB": (f"{DURABLE} --size 1024 --confirm 1000 --prefetch 1000", 10),
    "16 B": (f"{DURABLE} --size 16 --confirm 1000 --prefetch 1000", 30),
    "20 pairs, 256 B": (f"{DURABLE} --size 256 --confirm 200 --prefetch 200 --pairs 20", 20),
    "one confirm at a time": (f"{DURABLE} --size 1024 --confirm 1 --prefetch 100", 2),
}
OUTAGES = {"ms without a confirm, killed": (SIGKILL, 1), "ms without a confirm, frozen": (SIGSTOP, 4)}
RABBITMQ_PORTS = (5691, 5693, 5695)
RUNS = 3
FOLLOWER_MB = 50


@contextmanager
def wardmq(binary: Path) -> Iterator[Cluster]:
    with TemporaryDirectory() as folder, closing(Cluster(Path(folder), binary=binary)) as cluster:
        cluster.start()["n1"].add_user("load", "apps")
        yield cluster


def brokers_of(cluster: Cluster) -> list[Broker]:
    """The leader comes first."""
    leader = cluster.leader()
    return [Broker(node.url("load"), node.pid) for node in (leader, *cluster.others(leader))]


@contextmanager
def wardmq_nodes(binary: Path) -> Iterator[list[Broker]]:
    with wardmq(binary) as cluster:
        yield brokers_of(cluster)


@contextmanager
def rabbitmq_nodes(_: Path) -> Iterator[list[Broker]]:
    """A queue is led by the node on which it is declared."""
    with TemporaryDirectory() as folder, ExitStack() as stack:
        env = ["env", f"MEMBERS={' '.join(map(str, RABBITMQ_PORTS))}", f"COOKIE={secrets.token_hex(16)}"]

        def start(port: int) -> Broker:
            command = [*env, str(HERE / "rabbitmq"), str(port), f"{folder}/{port}"]
            return stack.enter_context(running(command, "guest:guest", port, Path(folder)))

        # All at once, since each waits for the others. Only one may install RabbitMQ.
        subprocess.run([HERE / "rabbitmq", "--install"], check=True)
        with ThreadPoolExecutor() as pool:
            nodes = list(pool.map(start, RABBITMQ_PORTS))
        try:
            yield nodes
        finally:
            for node in nodes:
                with suppress(ProcessLookupError):
                    os.kill(node.pid, SIGKILL)


def outage_ms(nodes: list[Broker], fault: int) -> float:
    """The longest time between two confirms for a client of a surviving node. None of its messages may be lost."""
    with pika.BlockingConnection(pika.URLParameters(nodes[0].url)) as setup:
        setup.channel().queue_declare("ledger", durable=True, arguments={"x-queue-type": "quorum"})
    times, channel, deadline = list[float](), None, time.monotonic() + 150
    while len(times) < 1000:
        assert time.monotonic() < deadline, "it never confirmed again"
        try:
            if channel is None:
                channel = pika.BlockingConnection(pika.URLParameters(nodes[1].url)).channel()
                channel.confirm_delivery()
            channel.basic_publish("", "ledger", b"%d" % len(times), pika.BasicProperties(delivery_mode=2), True)
            times.append(time.monotonic())
            if len(times) == 500:
                os.kill(nodes[0].pid, fault)
        except pika.exceptions.AMQPError:
            channel = None
            time.sleep(0.02)
    missing = set(range(len(times)))
    assert channel is not None
    for method, _, body in channel.consume("ledger", auto_ack=True, inactivity_timeout=5):
        assert method is not None, f"{len(missing)} confirmed messages were lost"
        missing.discard(int(body))
        if not missing:
            break
    return 1000 * max(later - earlier for earlier, later in itertools.pairwise(times))


def compare(binary: Path) -> bool:
    medians = []
    for start in (rabbitmq_nodes, wardmq_nodes):
        figures: dict[str, list[float]] = {name: [] for name in LOADS | OUTAGES}
        for _, (outage, (fault, _)) in itertools.product(range(RUNS), OUTAGES.items()):
            with start(binary) as nodes:
                for name, (load, _) in LOADS.items() if fault == SIGKILL else ():
                    figures[name].append(measure(str(binary), nodes[0], load))
                figures[outage].append(outage_ms(nodes, fault))
        medians.append({name: statistics.median(values) for name, values in figures.items()})
    (theirs, ours), is_met = medians, True
    print("| case | RabbitMQ | WardMQ | times better | target |\n|---|--:|--:|--:|--:|")
    for name, (_, target) in (LOADS | OUTAGES).items():
        ratio = ours[name] / theirs[name] if name in LOADS else theirs[name] / ours[name]
        print(f"| {name} | {theirs[name]:,.0f} | {ours[name]:,.0f} | {ratio:.1f} | {target} |")
        is_met &= ratio >= target
    return is_met


def perf(binary: Path, broker: Broker, load: str) -> subprocess.Popen[bytes]:
    command = [str(binary), "perf", *load.split(), "--json"]
    return subprocess.Popen(command, env=os.environ | {"AMQP_URL": broker.url}, stdout=subprocess.PIPE)


def endure(binary: Path) -> bool:
    with wardmq(binary) as cluster:
        term, (leader, follower, _) = cluster["n1"].status()["term"], brokers_of(cluster)
        loads = [perf(binary, leader, f"{LOADS['20 pairs, 256 B'][0]} --secs 600")]
        loads.append(perf(binary, follower, f"{LOADS['1 KiB'][0]} --secs 600"))
        rates = [json.loads(load.communicate()[0] or "{}").get("per_s", 0) for load in loads]
        elections = cluster.settle()["n1"].status()["term"] - term
        peaks = [peak_resident_bytes(node.pid) // 10**6 for node in cluster.running()]
        print(f"{rates[0]:,.0f} a second of 256 B, and {rates[1]:,.0f} of 1 KiB through a follower")
        print(f"{elections} elections; peak memory in MB: {peaks}")
        return bool(elections == 0 and all(rates))


def heal(binary: Path) -> bool:
    with wardmq(binary) as cluster:
        leader = cluster.leader()
        follower, broker = cluster.others(leader)[0], brokers_of(cluster)[0]
        measure(str(binary), broker, "fill --count 10000000 --size 256")
        cluster.settle()
        time.sleep(5)
        held, peak = resident_bytes(follower.pid) / 1e6, peak_resident_bytes(follower.pid) / 1e6
        print(f"a follower with a backlog of 10 million holds {held:.1f} MB, and held {peak:.1f} MB at most")
        load = perf(binary, broker, f"{LOADS['1 KiB'][0]} --secs 60")
        follower.wipe()
        began = time.monotonic()
        follower.start().cli("cluster", "wait", "--timeout=55s")
        size = sum(path.stat().st_size for path in follower.data_dir.glob("messages/segments/*")) / 1e9
        print(f"wiped under load, it had {size:.1f} GB and its vote again after {time.monotonic() - began:.1f} s")
        print(f"the load went on at {json.loads(load.communicate()[0])['per_s']:,.0f} a second")
        leader.cli("cluster", "transfer", follower.name)
        rate = measure(str(binary), brokers_of(cluster)[0], "drain --count 10000000 --size 256")
        print(f"as the leader it gave out the whole backlog in order, at {rate:,.0f} a second")
        return held < FOLLOWER_MB


def main() -> int:
    parts: dict[str, Callable[[Path], bool]] = {"compare": compare, "endure": endure, "heal": heal}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wardmq", type=Path, help="a release build")
    parser.add_argument("part", choices=parts, nargs="?", default="compare")
    args = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)
    return 0 if parts[args.part](args.wardmq.resolve()) else 1


if __name__ == "__main__":
    sys.exit(main())

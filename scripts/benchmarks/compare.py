"""Measures WardMQ and RabbitMQ side by side with `wardmq perf`, and prints ratios against the targets.

Each broker starts fresh, on loopback, with its defaults. WardMQ is driven as an ordinary member of `apps`, so every
message passes authorization. It ends with status 1 if a target is missed.
"""

import argparse
import json
import os
import resource
import secrets
import shlex
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from chart import Bar, draw

HERE = Path(__file__).resolve().parent
RABBITMQ_PORT, AMQP_PORT = 5681, 5683
START_SECONDS = 600  # the first start installs RabbitMQ


class Case(NamedTuple):
    label: str
    load: str
    figure: str
    target: float  # how many times better than RabbitMQ
    peer_extra: str = ""  # added to RabbitMQ's load


DURABLE = "stream --size 1024 --persistent --confirm 1000 --prefetch 1000"
ONE_BY_ONE = "stream --size 1024 --persistent --confirm 1 --prefetch 100"
CASES = {
    "memory-1k-connections": Case("memory with 1,000 connections", "connections --count 1000", "rss_mb", 10),
    "logins": Case("logins, one after another", "connections --count 1000", "per_s", 10),
    "small": Case("16 B, one publisher and one consumer", "stream --size 16", "per_s", 100),
    # These two run at the speed of a relay that only copies.
    "acked-1k": Case("1 KiB with acks", "stream --size 1024 --prefetch 1000", "per_s", 20),
    "large-64k": Case("64 KiB with acks", "stream --size 65536 --prefetch 100", "per_s", 1.5),
    "topic-1k-bindings": Case("topic exchange, 1,000 bindings", "stream --size 16 --bindings 1000", "per_s", 100),
    "20-pairs": Case("20 pairs, 256 B with acks", "stream --size 256 --pairs 20 --prefetch 200", "per_s", 150),
    # A classic queue confirms without a sync; a quorum queue syncs first, as WardMQ does.
    "confirmed-vs-classic": Case("1 KiB persistent and confirmed, against a classic queue", DURABLE, "per_s", 30),
    "confirmed-vs-quorum": Case("the same against a quorum queue", DURABLE, "per_s", 30, "--quorum"),
    "one-confirm-at-a-time": Case("one confirm at a time, against a quorum queue", ONE_BY_ONE, "per_s", 3, "--quorum"),
    "prefetch-1": Case("256 B with prefetch 1", "stream --size 256 --prefetch 1", "per_s", 5),
    "latency-p99": Case("p99 latency, one message in flight", "latency --count 10000", "p99_us", 3),
    "declare-durable": Case("durable queue declares", "queues --count 1000", "per_s", 8),
}
# What bounds a broker here: the same bytes through a relay that only copies them, and waits for acks or syncs.
FLOORS = {
    "--size 16": "per_s",
    "--size 1024": "per_s",
    "--size 65536": "per_s",
    "--size 256 --pairs 20 --prefetch 200": "per_s",
    "--size 256 --prefetch 1": "per_s",
    "--size 1024 --confirm 1000 --folder {folder}": "per_s",
    "--size 1024 --confirm 1 --folder {folder}": "per_s",
    "--latency 10000": "p99_us",
    "--connections 1000": "per_s",
}


class Broker(NamedTuple):
    url: str
    pid: int


@contextmanager
def running(command: list[str], login: str, port: int, folder: Path) -> Iterator[Broker]:
    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    if listens():
        sys.exit(f"port {port} is in use")
    log = folder / f"{port}.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not listens():
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(log.read_text())
            time.sleep(0.1)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        beam = [int(child) for child in children if "beam" in Path(f"/proc/{child}/comm").read_text()]
        yield Broker(f"amqp://{login}@127.0.0.1:{port}", beam[0] if beam else process.pid)
    finally:
        process.terminate()
        process.wait()


@contextmanager
def wardmq(binary: str, folder: Path, more_config: str = "", under: Sequence[str] = ()) -> Iterator[Broker]:
    (folder / "broker.toml").write_text(
        f'[[listener]]\nprotocol = "amqp"\nbind = "127.0.0.1:{AMQP_PORT}"\n{more_config}'
    )
    secret = secrets.token_hex(12)
    add = [binary, "user", "add", "load", "--group", "apps", "--password-stdin"]
    subprocess.run(add, input=secret, text=True, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    with running([*under, binary, "serve"], f"load:{secret}", AMQP_PORT, folder) as broker:
        yield broker


def measure(binary: str, broker: Broker, load: str, figure: str = "per_s") -> float:
    memory = [f"--pid={broker.pid}"] if figure == "rss_mb" else []
    command = [binary, "perf", *shlex.split(load), *memory, "--json"]
    return float(json.loads(subprocess.check_output(command, env=os.environ | {"AMQP_URL": broker.url}))[figure])


def syncs_a_second(path: Path, size: int) -> float:
    """It writes over a file that has its full size, which is the disk's best case."""
    block, count = secrets.token_bytes(size), min(4000, (128 << 20) // size)
    with path.open("wb", buffering=0) as file:
        for _ in range(count):
            file.write(block)
        os.fsync(file.fileno())
        began = time.perf_counter()
        for index in range(count):
            os.pwrite(file.fileno(), block, index * size)
            os.fdatasync(file.fileno())
        return count / (time.perf_counter() - began)


def compare(binary: str, folder: Path, names: list[str], runs: int, chart: Path | None) -> int:
    start_rabbitmq = [str(HERE / "rabbitmq"), str(RABBITMQ_PORT), str(folder / "rabbitmq")]
    bars = {}
    with running(start_rabbitmq, "guest:guest", RABBITMQ_PORT, folder) as peer, wardmq(binary, folder) as ward:
        print(f"{'case':24}{'figure':8}{'RabbitMQ':>12}{'WardMQ':>12}{'ratio':>8}{'target':>8}")
        for name in names:
            case, theirs, ours = CASES[name], [], []
            for _ in range(runs):
                theirs.append(measure(binary, peer, f"{case.load} {case.peer_extra}", case.figure))
                ours.append(measure(binary, ward, case.load, case.figure))
            a, b = statistics.median(theirs), statistics.median(ours)
            ratio = b / a if case.figure == "per_s" else a / b
            print(f"{name:24}{case.figure:8}{a:12,.0f}{b:12,.0f}{ratio:8.1f}{case.target:8}", flush=True)
            bars[name] = Bar(case.label, ratio)
        for options, figure in FLOORS.items():
            load = "floor " + options.format(folder=shlex.quote(str(folder)))
            limit = statistics.median(measure(binary, ward, load, figure) for _ in range(runs))
            print(f"limit of a relay, {load}: {limit:,.0f} {figure}", flush=True)
    for size in 1 << 10, 1 << 20:
        rate = syncs_a_second(folder / "probe", size)
        print(f"limit of the disk, writing {size:,} B and syncing: {rate:,.0f} per_s, {rate * size / 1e6:,.0f} MB/s")
    if chart:
        chart.write_text(draw("Times better than RabbitMQ 4.2.5", list(bars.values())))
    missed = [name for name, bar in bars.items() if bar.ratio < CASES[name].target]
    print(f"{len(names) - len(missed)} of {len(names)} targets met; missed: {', '.join(missed) or 'none'}")
    return 1 if missed else 0


def allow_all_descriptors() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wardmq", help="the release binary")
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios, as SVG")
    args = parser.parse_intermixed_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    allow_all_descriptors()
    binary = os.path.abspath(args.wardmq)
    with TemporaryDirectory() as folder:
        return compare(binary, Path(folder), args.cases or list(CASES), args.runs, args.chart)


if __name__ == "__main__":
    sys.exit(main())

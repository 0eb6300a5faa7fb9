"""Measures WardMQ and RabbitMQ side by side with `wardmq perf`, and prints ratios against the targets.

Each broker starts fresh, on loopback, with its defaults. WardMQ is driven as an ordinary member of `apps`, so every
message passes authorization. It ends with status 1 if a target is missed. --shapes measures WardMQ alone, under loads
of other shapes.
"""

import argparse
import json
import math
import os
import resource
import secrets
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from chart import Bar, draw

HERE = Path(__file__).resolve().parent
RABBITMQ_PORT, AMQP_PORT, AMQPS_PORT = 5681, 5683, 5684
START_SECONDS = 600  # the first start installs RabbitMQ


class Case(NamedTuple):
    label: str
    load: str
    figure: str
    target: float  # how many times better than RabbitMQ
    peer_extra: str = ""  # added to RabbitMQ's load


DURABLE = "stream --size 1024 --persistent --confirm 1000 --prefetch 1000"
CASES = {
    "memory-1k-connections": Case("memory with 1,000 connections", "connections --count 1000", "rss_mb", 5),
    "logins": Case("logins", "connections --count 1000", "per_s", 10),
    "small": Case("16 B, one publisher and one consumer", "stream --size 16", "per_s", 50),
    "acked-1k": Case("1 KiB with acks", "stream --size 1024 --prefetch 1000", "per_s", 15),
    "large-64k": Case("64 KiB with acks", "stream --size 65536 --prefetch 100", "per_s", 1.7),
    "topic-1k-bindings": Case("topic exchange, 1,000 bindings", "stream --size 16 --bindings 1000", "per_s", 60),
    "20-pairs": Case("20 pairs, 256 B with acks", "stream --size 256 --pairs 20 --prefetch 200", "per_s", 40),
    # A classic queue confirms without a sync; a quorum queue syncs first, as WardMQ does.
    "confirmed-vs-classic": Case("1 KiB persistent and confirmed, against a classic queue", DURABLE, "per_s", 5),
    "confirmed-vs-quorum": Case("the same against a quorum queue", DURABLE, "per_s", 6, "--quorum"),
    "latency-p99": Case("p99 latency, one message in flight", "latency --count 10000", "p99_us", 2),
    "declare-durable": Case("durable queue declares", "queues --count 1000", "per_s", 3),
}
SHAPES = [
    "",
    "--bindings 1000 --vary-keys",
    "--bindings 10000 --vary-keys",
    "--headers 5",
    "--fanout 100",
    "--fanout 1000",
    "--consumers 100",
    "--consumers 1000",
    "--pairs 20 --prefetch 200",
    "--pairs 200 --prefetch 200",
    "--prefetch 1",
    "--confirm 1",
    "--confirm 1 --persistent",
    "--persistent --confirm 10000 --backlog 1000000",
    "--persistent --confirm 10000 --backlog 10000000",
]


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
def wardmq(binary: str, folder: Path, more_config: str = "") -> Iterator[Broker]:
    (folder / "broker.toml").write_text(
        f'[[listener]]\nprotocol = "amqp"\nbind = "127.0.0.1:{AMQP_PORT}"\n{more_config}'
    )
    secret = secrets.token_hex(12)
    add = [binary, "user", "add", "load", "--group", "apps", "--password-stdin"]
    subprocess.run(add, input=secret, text=True, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    with running([binary, "serve"], f"load:{secret}", AMQP_PORT, folder) as broker:
        yield broker


def measure(binary: str, broker: Broker, load: str, figure: str = "per_s") -> float:
    command = [binary, "perf", *load.split(), f"--pid={broker.pid}", "--json"]
    return float(json.loads(subprocess.check_output(command, env=os.environ | {"AMQP_URL": broker.url}))[figure])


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
            bars[name] = Bar(case.label, ratio, case.target)
        for size in 16, 1024, 65536:
            limit = measure(binary, ward, f"floor --size {size}")
            print(f"limit: a relay that only copies {size} B messages does {limit:,.0f} a second")
    if chart:
        chart.write_text(draw("Times better than RabbitMQ 4.2.5", list(bars.values())))
    missed = [name for name, bar in bars.items() if bar.ratio < bar.target]
    print(f"{len(names) - len(missed)} of {len(names)} targets met; missed: {', '.join(missed) or 'none'}")
    return 1 if missed else 0


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return math.fsum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def shapes(binary: str, folder: Path) -> int:
    certificate = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    extensions = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(f"{certificate} {extensions}".split(), cwd=folder, check=True, capture_output=True)
    tls = 'tls = { cert = "cert.pem", key = "key.pem" }'
    with wardmq(binary, folder, f'[[listener]]\nprotocol = "amqp"\nbind = "127.0.0.1:{AMQPS_PORT}"\n{tls}') as ward:
        time.sleep(1)
        before = cpu_seconds(ward.pid)
        time.sleep(5)
        print(f"idle: {(cpu_seconds(ward.pid) - before) / 5:.3%} of one core")
        for shape in SHAPES:
            print(f"{'stream ' + shape:60}{measure(binary, ward, f'stream --secs 2 {shape}'):12,.0f}", flush=True)
        secure = ward._replace(url=ward.url.replace("amqp:", "amqps:").replace(f":{AMQP_PORT}", f":{AMQPS_PORT}"))
        print(f"{'stream, over TLS':60}{measure(binary, secure, f'stream --ca-file {folder}/cert.pem'):12,.0f}")
        flood = [binary, "perf", "stream", "--json", "--secs", "4"]
        with subprocess.Popen(flood, env=os.environ | {"AMQP_URL": ward.url}, stdout=subprocess.DEVNULL):
            time.sleep(1)
            latency = measure(binary, ward, "latency --count 1000", "p99_us")
        print(f"p99 latency beside a flooding connection: {latency:,.0f} µs")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wardmq", help="the release binary")
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--shapes", action="store_true")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios, as SVG")
    args = parser.parse_intermixed_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    binary = os.path.abspath(args.wardmq)
    with TemporaryDirectory() as folder:
        if args.shapes:
            return shapes(binary, Path(folder))
        return compare(binary, Path(folder), args.cases or list(CASES), args.runs, args.chart)


if __name__ == "__main__":
    sys.exit(main())

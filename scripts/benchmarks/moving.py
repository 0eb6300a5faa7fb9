#!/usr/bin/env python3
"""Measures `queue move`, and a shovel between two brokers beside RabbitMQ's. Prints JSON.

target/venv/bin/python scripts/benchmarks/moving.py target/release/wardmq
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "integration-tests"))

from harness import ROOT, Wardmq, rabbitmq, usage, web  # noqa: E402
from harness.broker import Clients  # noqa: E402

QUEUE, TARGET = "load.backlog", "target"
SIZES = 16, 1024
LOGIN = web.basic("guest", "guest")


def fill(binary: Path, site: Clients, count: int, size: int) -> None:
    command = [str(binary), "perf", "fill", "--count", str(count), "--size", str(size)]
    subprocess.run(command, env={"AMQP_URL": site.url()}, check=True, capture_output=True)


def shovel_rate(binary: Path, near: Clients, far: Clients, count: int, size: int) -> float:
    """From defining the shovel until the far queue holds the whole backlog."""
    fill(binary, near, count, size)
    route = f"{near.http_url}/api/parameters/shovel/%2F/s"
    value = {"src-uri": "amqp://", "src-queue": QUEUE, "dest-uri": far.url(), "dest-queue": TARGET}
    with closing(far.connect()) as connection:
        channel = connection.channel()
        channel.queue_declare(TARGET, durable=True)
        began = time.monotonic()
        web.send("PUT", route, {"value": value}, LOGIN).checked()
        while channel.queue_declare(TARGET, passive=True).method.message_count < count:
            time.sleep(0.02)
        rate = count / (time.monotonic() - began)
        web.send("DELETE", route, None, LOGIN).checked()
        channel.queue_delete(TARGET)
    return rate


def shovels(binary: Path, runs: int) -> dict[str, Any]:
    subprocess.run([ROOT / "scripts/benchmarks/rabbitmq", "--install"], check=True)
    prefix, rates = Path(os.environ.get("RABBITMQ_PREFIX", ROOT / "target/rabbitmq")), {}
    for name, count in ("rabbitmq", 100_000), ("wardmq", 1_000_000):
        with ExitStack() as stack:
            near, far = (
                stack.enter_context(Wardmq.temporary(binary)).start("--dev")
                if name == "wardmq"
                else stack.enter_context(rabbitmq.running(Path(stack.enter_context(TemporaryDirectory())), prefix))
                for _ in range(2)
            )
            for size in SIZES:
                rates[name, size] = statistics.median(shovel_rate(binary, near, far, count, size) for _ in range(runs))
    return {
        f"shovel_{size}": {f"{name}_per_s": round(rates[name, size]) for name in ("rabbitmq", "wardmq")}
        | {"ratio": round(rates["wardmq", size] / rates["rabbitmq", size], 1)}
        for size in SIZES
    }


def move(binary: Path, count: int, size: int, runs: int) -> dict[str, float]:
    with Wardmq.temporary(binary) as broker:
        broker.start("--dev").restart()
        seconds = []
        for _ in range(runs):
            broker.cli("queue", "create", TARGET)
            fill(binary, broker, count, size)
            began = time.monotonic()
            assert broker.json("queue", "move", QUEUE, "--to", TARGET)["moved"] == count
            seconds.append(time.monotonic() - began)
            broker.cli("queue", "delete", TARGET, "--yes")
        return {
            "seconds": round(statistics.median(seconds), 2),
            "peak_mb": round(usage.peak_resident_bytes(broker.pid) / 2**20),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    binary, runs = options.binary.resolve(), options.runs
    loads = [(1_000_000, size) for size in SIZES] + [(10_000_000, 16)]
    moves = {f"move_{count}_of_{size}": move(binary, count, size, runs) for count, size in loads}
    print(json.dumps(moves | shovels(binary, runs), indent=2))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures memory with a backlog, the time to restart on it, and memory with many idle queues. Prints JSON.

    target/venv/bin/python scripts/benchmarks/backlog.py target/release/wardmq 10000000

It needs about 100 bytes of disk for each message, under $TMPDIR.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "integration-tests"))

from harness import Wardmq, usage  # noqa: E402

QUEUE = "load.backlog"
# Long enough for idle queues to spill and for a checkpoint to end.
REST_SECONDS = 3


def memory_mb(wardmq: Wardmq) -> float:
    return round(usage.resident_bytes(wardmq.pid) / 2**20, 1)


def load(wardmq: Wardmq, scenario: str, count: int) -> dict[str, float]:
    options = [f"--count={count}", f"--pid={wardmq.pid}", f"--url={wardmq.url()}", "--json"]
    figures = json.loads(subprocess.check_output([wardmq.binary, "perf", scenario, *options], timeout=3600))
    return {f"{scenario}_{name}": figure for name, figure in figures.items()}


def restart_seconds(wardmq: Wardmq, count: int) -> float:
    """From starting the process to holding the first message of the whole backlog."""
    began = time.monotonic()
    channel = wardmq.start("--dev").channel()
    method, _, body = channel.basic_get(QUEUE)
    seconds = time.monotonic() - began
    assert int.from_bytes(body[:8]) == 1 and method.message_count + 1 >= count, "the backlog is not whole"
    wardmq.disconnect()
    return round(seconds, 3)


def backlog(binary: Path, count: int) -> dict[str, float]:
    with Wardmq.temporary(binary) as wardmq:
        wardmq.start("--dev")
        time.sleep(REST_SECONDS)
        figures = {"empty_rss_mb": memory_mb(wardmq)}
        figures |= load(wardmq, "fill", count)
        figures["peak_rss_mb"] = round(usage.peak_resident_bytes(wardmq.pid) / 2**20, 1)
        wardmq.kill()
        figures["restart_after_kill_s"] = restart_seconds(wardmq, count)
        time.sleep(REST_SECONDS)
        figures["rss_after_restart_mb"] = memory_mb(wardmq)
        assert wardmq.stop() == 0
        figures["restart_s"] = restart_seconds(wardmq, count)
        figures["disk_mb"] = disk_mb(wardmq)
        figures |= load(wardmq, "drain", count)
        time.sleep(REST_SECONDS)
        return figures | {"disk_after_drain_mb": disk_mb(wardmq)}


def disk_mb(wardmq: Wardmq) -> float:
    kilobytes = subprocess.run(["du", "-sk", wardmq.data_dir], capture_output=True).stdout.split()[0]
    return round(int(kilobytes) / 1024, 1)


def idle_queues(binary: Path, count: int) -> dict[str, float]:
    with Wardmq.temporary(binary) as wardmq:
        wardmq.start("--dev")
        channel = wardmq.channel()
        for number in range(count):
            channel.queue_declare(f"idle.{number}", durable=True)
        wardmq.disconnect()
        time.sleep(REST_SECONDS)
        figures = {"rss_mb": memory_mb(wardmq), "descriptors": usage.descriptors(wardmq.pid)}
        wardmq.kill()
        began = time.monotonic()
        wardmq.start("--dev").channel().queue_declare(f"idle.{count - 1}", passive=True)
        return figures | {"restart_s": round(time.monotonic() - began, 3), "rss_after_restart_mb": memory_mb(wardmq)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build of wardmq")
    parser.add_argument("count", type=int, help="the number of 16-byte messages")
    parser.add_argument("--queues", type=int, default=10_000, help="the number of idle queues")
    args = parser.parse_args()
    binary = args.binary.resolve()
    figures = {"backlog": backlog(binary, args.count), "idle_queues": idle_queues(binary, args.queues)}
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures streams beside RabbitMQ's, over AMQP 0-9-1, and then seeks and readers on a long one. Prints JSON.

    target/venv/bin/python scripts/benchmarks/streams.py target/release/wardmq

It needs about 70 bytes of disk for each message of the long stream, under $TMPDIR.
"""

import argparse
import json
import random
import statistics
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pika

import compare

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "integration-tests"))

from harness import Wardmq, usage  # noqa: E402

STREAM = "load.backlog"
# RabbitMQ counts a stream's messages every five seconds.
COUNT_LAG_SECONDS = 6
SEEKS, TAIL_READERS, TAIL_MESSAGES = 200, 100, 2000


def fill_and_replay(binary: str, broker: compare.Broker, count: int, size: int) -> tuple[float, float]:
    load = f"--stream --count {count} --size {size}"
    published = compare.measure(binary, broker, f"fill {load}")
    time.sleep(COUNT_LAG_SECONDS)
    return published, compare.measure(binary, broker, f"drain {load}")


def beside_rabbitmq(binary: str, runs: int) -> dict[str, Any]:
    figures = {}
    with TemporaryDirectory() as name:
        folder, port = Path(name), compare.RABBITMQ_PORT
        start = [str(compare.HERE / "rabbitmq"), str(port), str(folder / "rabbitmq")]
        with compare.running(start, "guest:guest", port, folder) as peer, compare.wardmq(binary, folder) as ward:
            for label, size, count, which in ("publish_1k", 1024, 100_000, 0), ("replay_16", 16, 400_000, 1):
                theirs, ours = (
                    statistics.median(fill_and_replay(binary, broker, many, size)[which] for _ in range(runs))
                    for broker, many in [(peer, count), (ward, 20 * count)]
                )
                figures[label] = {"rabbitmq_per_s": theirs, "wardmq_per_s": ours, "ratio": round(ours / theirs, 1)}
    return figures


def seek_ms(connection: pika.BlockingConnection, offset: object) -> float:
    """From `basic.consume` to the first message."""
    with closing(connection.channel()) as channel:
        channel.basic_qos(prefetch_count=1)
        began = time.perf_counter()
        next(channel.consume(STREAM, arguments={"x-stream-offset": offset}))
        return (time.perf_counter() - began) * 1000


def tail_reads(wardmq: Wardmq) -> int:
    """The bytes that the broker reads from files while many readers follow the end."""
    connection, received = wardmq.connect(), list[bytes]()
    for _ in range(TAIL_READERS):
        reader = connection.channel()
        reader.basic_qos(prefetch_count=TAIL_MESSAGES)
        reader.basic_consume(STREAM, lambda _channel, _method, _properties, body: received.append(body[:1]))
    publisher, before = wardmq.channel(), usage.bytes_read_from_files(wardmq.pid)
    for sent in range(1, TAIL_MESSAGES + 1):
        publisher.basic_publish("", STREAM, bytes(1024))
        while len(received) < sent * TAIL_READERS:
            connection.process_data_events(1)
    return usage.bytes_read_from_files(wardmq.pid) - before


def long_stream(binary: Path, count: int) -> dict[str, Any]:
    with Wardmq.temporary(binary) as wardmq:
        # The first start hashes a password, which takes 19 MiB for a moment.
        wardmq.start("--dev").restart()
        first_second = int(time.time())
        compare.measure(str(binary), compare.Broker(wardmq.url(), wardmq.pid), f"fill --stream --count {count}")
        seconds, chance = range(first_second, int(time.time()) - 1), random.Random(1)
        figures: dict[str, Any] = {"fill_peak_mb": round(usage.peak_resident_bytes(wardmq.pid) / 2**20, 1)}
        connection = wardmq.restart().connect()
        times = [datetime.fromtimestamp(chance.choice(seconds), UTC) for _ in range(SEEKS)]
        for label, offsets in ("offset", chance.sample(range(count), SEEKS)), ("time", times):
            taken = [seek_ms(connection, offset) for offset in offsets]
            figures[f"seek_by_{label}_ms"] = {
                "median": round(statistics.median(taken), 2),
                "most": round(max(taken), 2),
            }
        figures["seek_peak_mb"] = round(usage.peak_resident_bytes(wardmq.pid) / 2**20, 1)
        figures["tail_bytes_read"] = tail_reads(wardmq)
        figures["read_peak_mb"] = round(usage.peak_resident_bytes(wardmq.pid) / 2**20, 1)
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build of wardmq")
    parser.add_argument("--count", type=int, default=100_000_000, help="the 16-byte messages of the long stream")
    parser.add_argument("--runs", type=int, default=3, help="each rate is the median of this many; 0 leaves them out")
    args = parser.parse_args()
    binary = args.binary.resolve()
    rates = beside_rabbitmq(str(binary), args.runs) if args.runs else {}
    print(json.dumps(rates | {"long_stream": long_stream(binary, args.count)}, indent=2))


if __name__ == "__main__":
    main()

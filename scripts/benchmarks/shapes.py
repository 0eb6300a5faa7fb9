"""Measures WardMQ alone with `wardmq perf`, under loads of many shapes, and what it takes when there is little to do.

It ends with status 1 if a target is missed.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import pika

from compare import AMQP_PORT, Broker, allow_all_descriptors, measure, wardmq

AMQPS_PORT = 5684
SHAPES = [
    "",
    "--bindings 1000",
    "--bindings 1000 --vary-keys",
    "--bindings 1000 --vary-middle",
    "--bindings 10000 --vary-middle",
    "--headers 5",
    "--message-ids",
    "--message-ids --headers 5",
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
# A shape, a narrower one, and the least share of its rate that it should keep.
SHARES = [
    ("--consumers 1000", "--consumers 100", 0.8),
    ("--bindings 1000 --vary-keys", "--bindings 1000", 0.7),
    ("--headers 5", "", 0.7),
]
# Messages a second, each confirmed and acknowledged, and the most of a core that they should take.
LIGHT_LOADS = {0: 0.002, 100: 0.05, 500: 0.05}
LIGHT_SECONDS = 10


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return math.fsum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def share_of_a_core(broker: Broker, rate: int) -> float:
    with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.confirm_delivery()
        deliveries = channel.consume(queue)
        time.sleep(2)
        before, began = cpu_seconds(broker.pid), time.monotonic()
        for number in range(rate * LIGHT_SECONDS):
            time.sleep(max(0, began + number / rate - time.monotonic()))
            channel.basic_publish("", queue, bytes(256))
            channel.basic_ack(next(deliveries)[0].delivery_tag)
        time.sleep(max(0, began + LIGHT_SECONDS - time.monotonic()))
        return (cpu_seconds(broker.pid) - before) / (time.monotonic() - began)


def tls_listener(folder: Path) -> str:
    certificate = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    extensions = "-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(f"{certificate} {extensions}".split(), cwd=folder, check=True, capture_output=True)
    tls = 'tls = { cert = "cert.pem", key = "key.pem" }'
    return f'[[listener]]\nprotocol = "amqp"\nbind = "127.0.0.1:{AMQPS_PORT}"\n{tls}'


def shapes(binary: str, folder: Path, runs: int) -> bool:
    is_met, rates = True, {}
    with wardmq(binary, folder, tls_listener(folder)) as ward:

        def median(load: str, broker: Broker = ward) -> float:
            rate = statistics.median(measure(binary, broker, f"{load} --secs 2") for _ in range(runs))
            print(f"{load:70}{rate:12,.0f}", flush=True)
            return rate

        for rate, most in LIGHT_LOADS.items():
            share = share_of_a_core(ward, rate)
            print(f"{rate} messages a second take {share:.2%} of one core (target {most:.1%})", flush=True)
            is_met &= share < most
        for shape in SHAPES:
            rates[shape] = median(f"stream {shape}")
        secure = ward._replace(url=ward.url.replace("amqp:", "amqps:").replace(f":{AMQP_PORT}", f":{AMQPS_PORT}"))
        median(f"stream --ca-file {folder}/cert.pem", secure)
        for wide, narrow, least in SHARES:
            print(f"{wide} keeps {rates[wide] / rates[narrow]:.0%} (target {least:.0%})")
            is_met &= rates[wide] >= least * rates[narrow]
        print(f"through a relay that only copies, 5 headers keep {median('floor --headers 5') / median('floor'):.0%}")
        flood = [binary, "perf", "stream", "--json", "--secs", "6"]
        with subprocess.Popen(flood, env=os.environ | {"AMQP_URL": ward.url}, stdout=subprocess.DEVNULL):
            time.sleep(1)
            latency = measure(binary, ward, "latency --count 20000", "p99_us")
        print(f"p99 latency beside a flooding connection: {latency:,.0f} µs")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wardmq", help="the release binary")
    parser.add_argument("--runs", type=int, default=3, help="each rate is the median of this many")
    args = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)
    allow_all_descriptors()
    with TemporaryDirectory() as folder:
        return 0 if shapes(os.path.abspath(args.wardmq), Path(folder), args.runs) else 1


if __name__ == "__main__":
    sys.exit(main())

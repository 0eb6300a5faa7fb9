#!/usr/bin/env python3
"""Measures a proxy against its broker, both started here on loopback. Linux only: memory is read from /proc.

    scripts/benchmarks/proxy.py target/release/wardmq

Each workload runs directly and then through the proxy. Then idle connections are held through a fresh proxy.
It exits with 1 if a workload keeps under half its throughput, or the idle connections take over 100 MB.
"""

import argparse
import contextlib
import json
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

LEAST_SHARE = 0.5
MOST_MEGABYTES = 100.0
WORKLOADS = {
    "16 B, no acks": "--size 16",
    "1 KiB, acks": "--size 1024 --prefetch 1000",
    "1 KiB, persistent, confirms": "--size 1024 --prefetch 1000 --persistent --confirm 1000",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def output(folder: Path, *command: str | Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=40)
    if done.returncode != 0:
        sys.exit(f"wardmq {command[1]} failed: {done.stderr}")
    return done.stdout.strip()


@contextlib.contextmanager
def running(folder: Path, port: int, *command: str | Path) -> Iterator[int]:
    """Yields the process id once the port is open."""
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            deadline = time.monotonic() + 10
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{command[1]} did not start")
                time.sleep(0.02)
            yield process.pid
        finally:
            process.kill()


def measure(folder: Path, binary: Path, seconds: int, connections: int) -> bool:
    broker_port, proxy_port = free_port(), free_port()
    common = '[log]\nlevel = "warn"\n[[listener]]\nbind = "127.0.0.1:{}"\n'
    (folder / "broker.toml").write_text(common.format(broker_port))
    upstream = f'[upstream]\nurl = "amqp://127.0.0.1:{broker_port}"\nuser = "edge"\npassword_file = "edge.token"\n'
    (folder / "proxy.toml").write_text(common.format(proxy_port) + upstream)

    def wardmq(words: str) -> str:
        return output(folder, binary, *words.split(), "--data-dir", "data")

    wardmq("user add edge --no-password")
    wardmq("scope add edge queues:proxy exchanges:proxy --on load.*")
    wardmq("user add app --group apps --no-password")
    (folder / "edge.token").write_text(wardmq("token create edge"))
    direct = f"amqp://app:{wardmq('token create app')}@127.0.0.1:{broker_port}"
    proxied = f"amqp://app:{wardmq('token create app --via edge')}@127.0.0.1:{proxy_port}"

    def run(url: str, words: str) -> dict[str, float]:
        return dict(json.loads(output(folder, binary, "perf", *words.split(), "--json", "--url", url)))

    passed = True
    with running(folder, broker_port, binary, "serve", "--data-dir", "data"):
        print(f"{'messages a second':30}{'direct':>12}{'proxied':>12}{'share':>8}")
        with running(folder, proxy_port, binary, "proxy"):
            for name, options in WORKLOADS.items():
                without, through = (
                    run(url, f"stream --secs {seconds} {options}")["per_s"] for url in (direct, proxied)
                )
                print(f"{name:30}{without:12,.0f}{through:12,.0f}{through / without:8.0%}", flush=True)
                passed &= through >= LEAST_SHARE * without
        with running(folder, proxy_port, binary, "proxy") as pid:
            megabytes = run(proxied, f"connections --count {connections} --pid {pid}")["rss_mb"] * 2**20 / 1e6
            print(f"{connections:,} idle connections: the proxy holds {megabytes:.1f} MB")
    return passed and megabytes <= MOST_MEGABYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build of wardmq")
    parser.add_argument("--seconds", type=int, default=3, help="for each run, after one of warming up")
    parser.add_argument("--connections", type=int, default=5000)
    args = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder:
        passed = measure(Path(folder), args.binary.resolve(), args.seconds, args.connections)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

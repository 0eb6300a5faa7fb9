"""Measures a proxy against its broker, both started here on loopback. Linux only: memory is read from /proc.

    target/venv/bin/python scripts/benchmarks/proxy.py target/release/wardmq

Each workload runs directly and through the proxy, three times in turn. Then idle connections are held through a
fresh proxy. It exits with 1 if a workload keeps under 85% of its throughput, or the idle connections take over 100 MB.
"""

import argparse
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "integration-tests"))

from harness import Wardmq  # noqa: E402
from harness.usage import allow_all_descriptors  # noqa: E402

LEAST_SHARE = 0.85
MOST_MEGABYTES = 100.0
WORKLOADS = {
    "16 B, no acks": "--size 16",
    "1 KiB, acks": "--size 1024 --prefetch 1000",
    "1 KiB, persistent, confirms": "--size 1024 --prefetch 1000 --persistent --confirm 1000",
}
QUIET = '[log]\nlevel = "warn"\n'


class Proxy(Wardmq):
    def serve_command(self, *flags: str) -> list[str]:
        binary, _serve, *rest = super().serve_command(*flags)
        return [binary, "proxy", "--config", str(self.config_path), *rest]


def measure(broker: Wardmq, proxy: Proxy, seconds: int, connections: int) -> bool:
    def wardmq(words: str) -> str:
        return broker.cli(*words.split()).stdout.strip()

    def run(url: str, words: str) -> dict[str, float]:
        return dict(broker.json("perf", *words.split(), "--url", url))

    def rates(*loads: tuple[str, str]) -> list[float]:
        rounds = [[run(url, f"{words} --secs {seconds}")["per_s"] for url, words in loads] for _ in range(3)]
        return [statistics.median(figures) for figures in zip(*rounds, strict=True)]

    wardmq("user add edge --no-password")
    wardmq("scope add edge queues:proxy exchanges:proxy --on load.*")
    wardmq("user add app --group apps --no-password")
    (proxy.folder / "edge.token").write_text(wardmq("token create edge"))
    direct = broker.url("app", wardmq("token create app"))
    proxied = proxy.url("app", wardmq("token create app --via edge"))
    broker.start()
    proxy.start()

    passed = True
    print(f"{'messages a second':30}{'direct':>12}{'proxied':>12}{'share':>8}")
    for name, options in WORKLOADS.items():
        without, through = rates(*((url, f"stream {options}") for url in (direct, proxied)))
        print(f"{name:30}{without:12,.0f}{through:12,.0f}{through / without:8.0%}", flush=True)
        passed &= through >= LEAST_SHARE * without

    # A proxy carries each message twice, so with the broker it makes three relays in a row.
    one, three = rates(*((direct, f"floor --size 1024 --relays {count}") for count in (1, 3)))
    print(f"{'1 KiB, relays that only copy':30}{one:12,.0f}{three:12,.0f}{three / one:8.0%}")

    proxy.restart(crash=True)
    megabytes = run(proxied, f"connections --count {connections} --pid {proxy.pid}")["rss_mb"] * 2**20 / 1e6
    print(f"{connections:,} idle connections: the proxy holds {megabytes:.1f} MB")
    return passed and megabytes <= MOST_MEGABYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build of wardmq")
    parser.add_argument("--seconds", type=int, default=3, help="for each run, after one of warming up")
    parser.add_argument("--connections", type=int, default=5000)
    args = parser.parse_args()
    allow_all_descriptors()
    with Wardmq.temporary(args.binary, QUIET) as broker:
        upstream = f'url = "amqp://127.0.0.1:{broker.amqp_port}"\nuser = "edge"\npassword_file = "edge.token"\n'
        with Proxy.temporary(args.binary, f"{QUIET}[upstream]\n{upstream}") as proxy:
            passed = measure(broker, proxy, args.seconds, args.connections)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

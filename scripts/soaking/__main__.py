"""Mixed traffic on one broker, with connection churn and changing rights.

The broker is killed again and again in the first half. In the second it is left alone, and its memory, descriptors and
disk must stay level. The status is 1 if any promise is broken.
"""

import argparse
import itertools
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from threading import Thread

from harness import PATIENCE, ROOT, Wardmq
from harness.usage import cpu_seconds
from soaking import sabotage, traffic
from soaking.flatness import Flatness
from soaking.ledger import Ledger, Stream
from soaking.rights import Tenancy
from soaking.run import WORKER, Run

# Tenants fail to log in all the time. The audit log is small, so that it reaches its full size early.
CONFIG = """
[throttle]
max_delay = "20ms"
refusal_time = "20ms"
[audit]
file_bytes = 32768
files = 4
change_bytes = 65536
"""
LONGEST_TIME_BETWEEN_KILLS = 40
SAMPLES = 600
MUST_HAPPEN = [
    "kills",
    "commits",
    "revocations",
    "delivered to tenants",
    "accepted from tenants",
    "tenants turned away",
]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("binary", nargs="?", type=Path, help="by default, a release build is made")
    parser.add_argument("--minutes", type=float, default=20, help="20 by default")
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(1 << 32), help="fixes the choices, not the timing"
    )
    parser.add_argument("--sabotage", action="store_true", help="break the promises on purpose, to see the checks fail")
    options = parser.parse_args()
    if not options.minutes > 0:
        parser.error("--minutes must be more than 0")
    return options


def release_build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked", "-p", "wardmq"], cwd=ROOT, check=True)
    return ROOT / "target/release/wardmq"


class Workload:
    def __init__(self, run: Run, root_token: str) -> None:
        run.broker.add_user(WORKER, "apps")
        traffic.declare(run)
        self.run, tenancy = run, Tenancy(run, root_token)
        names = ["first", "second", "fanned", "expiring", "transacted", "guarded", "tenant"]
        first, second, fanned, expiring, transacted, guarded, tenant = itertools.starmap(Stream, enumerate(names))
        self.guarded = Ledger(run, "guarded", guarded)
        self.ledgers = [
            Ledger(run, "work", first, second),
            Ledger(run, "ledger", transacted),
            Ledger(run, "inbox", tenant),
            # A message that had been delivered as a dead letter can, after a crash, die afresh.
            Ledger(run, "dead", expiring, flags_repeats=False),
            *(Ledger(run, queue, fanned) for queue in traffic.FANOUT),
        ]
        sessions: dict[str, Callable[[Random], None]] = {
            "first": partial(traffic.publish, run, first, "", "work"),
            "second": partial(traffic.publish, run, second, "", "work"),
            "fanned": partial(traffic.publish, run, fanned, "fan", ""),
            "expiring": partial(traffic.publish, run, expiring, "", "expiring"),
            "guarded": partial(traffic.publish, run, guarded, "", "guarded", epoch=lambda: tenancy.epoch),
            "transacted": partial(traffic.transact, run, transacted),
            "churn": partial(traffic.churn, run),
            "rights": tenancy.change,
            "tenant's consumer": partial(tenancy.consume, self.guarded),
            "tenant's publisher": partial(tenancy.publish, tenant),
        }
        self.load = [run.repeat(name, session, run.winding_down) for name, session in sessions.items()]
        for ledger in self.ledgers:
            self.consume(ledger)

    def consume(self, ledger: Ledger) -> None:
        self.run.repeat(f"consumer of {ledger.queue}", partial(traffic.consume, self.run, ledger), self.run.over)

    def drain(self) -> None:
        """Waits for all that was confirmed, for as long as anything new arrives."""
        run, ledgers = self.run, [*self.ledgers, self.guarded]
        run.winding_down.set()
        self.join(self.load)
        self.consume(self.guarded)
        delivered, deadline = -1, 0.0
        while not all(ledger.is_complete() for ledger in ledgers):
            if delivered != run.counts["delivered"]:
                delivered, deadline = run.counts["delivered"], time.monotonic() + PATIENCE
            if time.monotonic() > deadline:
                break
            time.sleep(0.3)
        run.over.set()
        self.join(run.threads)
        for ledger in ledgers:
            ledger.close()

    def join(self, threads: list[Thread]) -> None:
        deadline = time.monotonic() + 2 * PATIENCE
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                self.run.breach("stuck", thread.name)


def has_ended(run: Run) -> bool:
    status = run.broker.process and run.broker.process.poll()
    if status is not None:
        run.breach("the broker ended by itself", f"with status {status}")
    return status is not None


def crash_for(run: Run, seconds: float) -> None:
    chance, end = run.chance_for("kills"), time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, chance.uniform(0.1, 1) * min(LONGEST_TIME_BETWEEN_KILLS, seconds / 2)))
        if has_ended(run):
            return
        run.crash()


def watch_for(run: Run, seconds: float) -> list[str]:
    flatness, started, own_cpu = Flatness(run.broker), time.monotonic(), time.process_time()
    flatness.sample()
    while (elapsed := time.monotonic() - started) < seconds:
        time.sleep(max(0.2, seconds / SAMPLES))
        if has_ended(run):
            return []
        flatness.sample()
    cores = cpu_seconds(run.broker.pid) / elapsed, (time.process_time() - own_cpu) / elapsed
    title = (
        f"In {elapsed:.0f} s without a kill, the broker used {cores[0]:.2f} of a core and this script {cores[1]:.2f}."
    )
    return [title, *flatness.judge(run, seconds)]


def soak(run: Run, seconds: float, is_sabotaged: bool) -> list[str]:
    broker, root_token = run.broker, secrets.token_hex(24)
    broker.start_with_root_token(root_token)
    workload = Workload(run, root_token)
    crash_for(run, seconds / 2)
    if is_sabotaged:
        saboteur = sabotage.Saboteur(run)
        run.repeat("thief", saboteur.steal, run.winding_down)
        run.repeat("leak", saboteur.leak, run.winding_down)
    if has_ended(run) or not (figures := watch_for(run, seconds / 2)):
        return []
    workload.drain()

    if (status := broker.stop()) != 0:
        run.breach("unclean stop", f"status {status}")
    if (verified := broker.cli("verify", check=False)).returncode != 0:
        run.breach("damaged", verified.stdout + verified.stderr)
    for line in broker.log().splitlines():
        if " ERROR " in line or "panicked at" in line:
            run.breach("error in the log", line)
    for what in MUST_HAPPEN:
        if not run.counts[what]:
            run.breach("not exercised", what)
    return figures


def main() -> int:
    options = arguments()
    binary = (options.binary or release_build()).resolve()
    # Beside the builds, since /tmp may be memory, where a sync means nothing.
    (ROOT / "target").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="soak-", dir=ROOT / "target"))
    print(f"Soaking {binary} for {options.minutes:g} minutes with --seed {options.seed}.", flush=True)
    run = Run(Wardmq(folder, CONFIG + sabotage.CONFIG * options.sabotage, binary), options.seed)
    try:
        figures = soak(run, 60 * options.minutes, options.sabotage)
    finally:
        run.winding_down.set()
        run.over.set()
        run.broker.close()
    print(*(f"{what:<24}{count:>15,}" for what, count in sorted(run.counts.items())), "", *figures, "", sep="\n")
    for kind, details in sorted(run.breaches.items()):
        print(f"BREACH {kind} ({len(details)}): {details[0]}")
    if run.breaches:
        print(f"The broker's data and log are in {folder}.")
        return 1
    shutil.rmtree(folder)
    print("No breach.")
    return 0


if __name__ == "__main__":
    sys.exit(main())

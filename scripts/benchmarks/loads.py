"""Puts one tenant's load on a broker, and measures what it costs the broker and a second tenant, the victim.

    target/venv/bin/python scripts/benchmarks/loads.py target/release/wardmq [--scale 0.1] [LOAD...]

Prints a Markdown table, with a figure that misses its target in bold, and exits with 1 if there is one. Each load gets
a fresh broker on loopback, with its data under $TMPDIR. Linux only: small disks are mounted with `unshare`.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "integration-tests"))

from harness.usage import allow_all_descriptors  # noqa: E402
from loading import disk, memory, passwords, queues, timers  # noqa: E402
from loading.stage import MISSED, Stage  # noqa: E402

LOADS = {load.name: load for module in (disk, memory, timers, queues, passwords) for load in module.LOADS}
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def figures_of(binary: Path, name: str, scale: float) -> list[str]:
    """Runs the load in a process group of its own, so that nothing of it outlives its time limit."""
    load = LOADS[name]
    with tempfile.TemporaryDirectory(prefix="wardmq-load-") as folder, tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, __file__, str(binary), name, f"--scale={scale}", f"--inside={folder}"]
        wrapper = PRIVATE_MOUNTS if load.has_small_disk else []
        child = subprocess.Popen([*wrapper, *command], stdout=output, start_new_session=True)
        try:
            status = child.wait(load.seconds)
            ending = [f"{MISSED}ended with status {status}{MISSED}"] if status else []
        except subprocess.TimeoutExpired:
            ending = [f"{MISSED}not done after {load.seconds} s{MISSED}"]
        finally:
            end_group(child)
        output.seek(0)
        return output.read().splitlines() + ending


def end_group(leader: subprocess.Popen[bytes]) -> None:
    """Waits a little for the broker to die, or it could still be writing while its folder is removed."""
    with suppress(ProcessLookupError):
        os.killpg(leader.pid, signal.SIGKILL)
        leader.wait()
        for _ in range(20):
            os.killpg(leader.pid, 0)
            time.sleep(0.05)


def main() -> int:
    listing = "\n".join(f"  {name:<18}{load.what}" for name, load in LOADS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"loads:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary", type=Path, help="a release build of wardmq")
    parser.add_argument("loads", nargs="*", metavar="LOAD", help="the default is all")
    parser.add_argument("--scale", type=float, action="append", help="a share of the size; the default is 0.1 and 1")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    binary, scales = options.binary.resolve(), options.scale or [0.1, 1]
    if unknown := set(options.loads) - set(LOADS):
        parser.error(f"there is no load {', '.join(sorted(unknown))}; --help lists them")
    if not all(0 < scale <= 1 for scale in scales):
        parser.error("--scale is above 0, and at most 1")
    if not os.access(binary, os.X_OK):
        parser.error(f"{binary} is not a program")
    if options.inside:
        Stage(binary, options.inside, scales[0]).run(LOADS[options.loads[0]])
        return 0

    allow_all_descriptors()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("| load | scale | figures | target |\n|---|--:|---|---|", flush=True)
    has_missed = False
    for name in options.loads or LOADS:
        for scale in scales:
            figures = "; ".join(figures_of(binary, name, scale)).replace("|", "/")
            has_missed |= MISSED in figures
            print(f"| `{name}` | {scale:g} | {figures} | {LOADS[name].target} |", flush=True)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())

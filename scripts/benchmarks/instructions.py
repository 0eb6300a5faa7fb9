"""Counts the instructions that the broker runs for each delivered message, with valgrind's callgrind.

Unlike a rate, the count hardly depends on what else the machine is doing. It leaves out the kernel. The broker is slow
under callgrind, so its batches are full. `callgrind_annotate` shows from the files in --keep where the instructions go.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from compare import measure, wardmq

LOADS = {
    "small": "",
    "topic": "--bindings 1000",
    "many-keys": "--bindings 1000 --vary-keys",
    "matched-keys": "--bindings 1000 --vary-middle",
    "headers": "--headers 5",
    "message-ids": "--message-ids",
    "100-consumers": "--consumers 100",
    "1000-consumers": "--consumers 1000",
    "acked": "--size 256 --prefetch 200",
    "confirmed": "--size 1024 --persistent --confirm 1000 --prefetch 1000",
    "prefetch-1": "--size 256 --prefetch 1 --confirm 1",
}


def count(binary: str, folder: Path, names: list[str], keep: Path | None) -> None:
    callgrind = ["valgrind", "--tool=callgrind", "--fair-sched=yes", f"--callgrind-out-file={folder}/counts"]
    with wardmq(binary, folder, under=callgrind) as broker:
        dumps = (folder / f"counts.{number}" for number in range(1, sys.maxsize))

        def run(options: str, seconds: int) -> tuple[float, int, Path]:
            delivered = measure(binary, broker, f"stream {options} --secs {seconds}", "delivered")
            subprocess.run(["callgrind_control", "--dump", str(broker.pid)], check=True, capture_output=True)
            dump = next(dumps)
            return delivered, int(re.findall(r"^totals: (\d+)", dump.read_text(), re.MULTILINE)[0]), dump

        # The first login hashes a password.
        run("", 1)
        for name in names:
            # The difference between two runs leaves out the declares, the binds and the logins.
            (few, short, _), (many, long, dump) = run(LOADS[name], 1), run(LOADS[name], 5)
            print(f"{name:16}{LOADS[name]:60}{(long - short) / (many - few):10,.0f}", flush=True)
            if keep:
                shutil.copy(dump, keep / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wardmq", help="the release binary")
    parser.add_argument("loads", nargs="*", help=", ".join(LOADS))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep callgrind's files there")
    args = parser.parse_intermixed_args()
    if unknown := set(args.loads) - set(LOADS):
        parser.error(f"no such load: {', '.join(sorted(unknown))}")
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as folder:
        count(os.path.abspath(args.wardmq), Path(folder), args.loads or list(LOADS), args.keep)


if __name__ == "__main__":
    main()

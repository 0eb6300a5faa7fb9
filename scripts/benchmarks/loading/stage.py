"""One load's broker, its tenants, and the figures that are read from it."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness import Wardmq, usage
from loading.client import Client, Stuck
from loading.victim import PUBLISHES, VICTIM, Probe, Victim

MIB = 1 << 20
TENANT = "tenant"
MISSED = "**"
MOST_WRITTEN_BYTES = 8 * 10**9
# The broker's default for storage.min_free_disk.
MIN_FREE_DISK = 128 * MIB
SMALL_DISK = 512 * MIB
# The store sets some of the disk aside before it takes any message.
LEAST_ROOM = 64 * MIB
VICTIM_TARGET_MS = 250


@dataclass(frozen=True)
class Load:
    name: str
    what: str
    target: str
    run: Callable[["Stage"], None]
    watermark_mib: int | None = None
    has_small_disk: bool = False
    seconds: int = 75


def say(text: str, is_missed: bool = False) -> None:
    """Adds to the load's row at once, so that a later hang loses nothing."""
    text = " ".join(text.split())
    print(f"{MISSED}{text}{MISSED}" if is_missed else text, flush=True)


def note(what: str, value: float, unit: str = "", least: float = float("-inf"), most: float = float("inf")) -> None:
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    say(f"{what} {number} {unit}", not least <= value <= most)


@contextmanager
def timed(what: str, most: float = float("inf")) -> Iterator[None]:
    began = time.monotonic()
    yield
    note(what, round(time.monotonic() - began, 2), "s", most=most)


def comes_true(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


class Stage:
    def __init__(self, binary: Path, folder: Path, scale: float) -> None:
        self.binary, self.folder, self.scale = binary, folder, scale
        self.least_free = float("inf")
        self._has_small_disk = False
        self._written_by_pid: dict[int, int] = {}

    def run(self, load: Load) -> None:
        config = f'[memory]\nwatermark = "{load.watermark_mib} MiB"\n' if load.watermark_mib else ""
        self.wardmq = Wardmq(self.folder, config, self.binary)
        try:
            if load.has_small_disk:
                self._mount_small_disk()
            self.wardmq.start()
            self.wardmq.add_user(TENANT, "apps")
            self.wardmq.add_user(VICTIM)
            self.wardmq.cli("namespace", "add", VICTIM)
            self.wardmq.cli("scope", "add", VICTIM, "queues:create", "exchanges:create", "-n", VICTIM)
            threading.Thread(target=self._watch, daemon=True).start()
            load.run(self)
        except Exception as error:
            say(f"{type(error).__name__}: {error}"[:300], is_missed=True)
        finally:
            self.wardmq.close()

    def _mount_small_disk(self) -> None:
        """Only the room before the alarm is scaled. The mount ends with this process's mount namespace."""
        self.wardmq.data_dir.mkdir()
        options = f"size={MIN_FREE_DISK + max(LEAST_ROOM, self.scaled(SMALL_DISK - MIN_FREE_DISK))},mode=700"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", self.wardmq.data_dir], check=True)
        self._has_small_disk = True

    def _watch(self) -> None:
        while sum(self._written_by_pid.values()) < MOST_WRITTEN_BYTES - 256 * MIB:
            self.least_free = min(self.least_free, self.free_bytes())
            # Between a kill and the next start there is no process to read.
            with suppress(OSError, AssertionError):
                self._written_by_pid[self.wardmq.pid] = self.written_bytes()
            time.sleep(0.02)
        say(f"stopped near {MOST_WRITTEN_BYTES / 1e9:g} GB written", is_missed=True)
        self.wardmq.kill()
        os._exit(0)

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))

    def client(self) -> Client:
        return Client(self.wardmq.amqp_port, TENANT)

    @contextmanager
    def victim(
        self, probes: tuple[Probe, ...] = PUBLISHES, most_ms: float = VICTIM_TARGET_MS, when: str = ""
    ) -> Iterator[None]:
        victim = Victim(self.wardmq.amqp_port, probes)
        try:
            yield
        finally:
            worst_ms, how = victim.stop()
            note(f"{when} victim {'late' if probes[0].timer_ms else 'waited'}", worst_ms, f"ms ({how})", most=most_ms)

    def await_depth(self, client: Client, queue: str, count: int, seconds: float) -> None:
        if not comes_true(lambda: client.depth(queue) >= count, seconds):
            raise Stuck(f"{client.depth(queue):,} of {count:,} arrived in {seconds:g} s")

    def _io(self, counter: str) -> int:
        lines = Path(f"/proc/{self.wardmq.pid}/io").read_text().splitlines()
        return int(dict(line.split(": ") for line in lines)[counter])

    def read_bytes(self) -> int:
        """From the page cache too."""
        return self._io("rchar")

    def written_bytes(self) -> int:
        """`write_bytes` leaves a tmpfs out, and `wchar` takes some writes to sockets in."""
        return self._io("wchar" if self._has_small_disk else "write_bytes")

    def free_bytes(self) -> int:
        disk = os.statvfs(self.wardmq.data_dir)
        return disk.f_bavail * disk.f_frsize

    def used_after_restart(self) -> int:
        """In bytes, by blocks."""
        self.wardmq.restart()
        kibibytes = subprocess.run(["du", "-sk", self.wardmq.data_dir], capture_output=True).stdout.split()[0]
        return int(kibibytes) * 1024

    def await_rest(self) -> None:
        """Waits until the broker has written nothing for two seconds."""
        written = -1
        while written != (written := self.written_bytes()):
            time.sleep(2)

    def resident_mib(self) -> float:
        return usage.resident_bytes(self.wardmq.pid) / MIB

    def note_peak_memory(self, most_mib: float = float("inf")) -> None:
        note("peak memory", usage.peak_resident_bytes(self.wardmq.pid) / MIB, "MiB", most=most_mib)

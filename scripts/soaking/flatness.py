"""Whether memory, descriptors and disk stay level through a stretch without restarts."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from harness import Wardmq
from harness.usage import descriptors, resident_bytes
from soaking.run import Run

MIB = 1 << 20
# A shorter stretch is mostly warming up, and is allowed this many times the growth.
SETTLED_SECONDS, WARM_UP_FACTOR = 60, 5
# The write-ahead log fills and is dropped over and over, so it is held to its ceiling instead.
WAL_CEILING = 256 * MIB


@dataclass
class Gauge:
    name: str
    read: Callable[[], int]
    allowed_growth: int
    unit: int = MIB
    samples: list[int] = field(default_factory=list)

    def show(self, value: float) -> str:
        return f"{value / self.unit:.1f} MiB" if self.unit == MIB else f"{value:.0f}"


def size_of(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


class Flatness:
    def __init__(self, broker: Wardmq) -> None:
        data = broker.data_dir
        self.wal = Gauge("write-ahead log", lambda: size_of(data / "messages/wal"), WAL_CEILING)
        self.gauges = [
            Gauge("memory", lambda: resident_bytes(broker.pid), 8 * MIB),
            Gauge("descriptors", lambda: descriptors(broker.pid), 5, unit=1),
            Gauge("segments", lambda: size_of(data / "messages/segments"), 16 * MIB),
            Gauge("snapshot", lambda: (data / "messages/snapshot").stat().st_size, MIB // 16),
            Gauge("user store", lambda: size_of(data / "users"), MIB),
            Gauge("audit log", lambda: size_of(data / "audit"), MIB // 4),
            self.wal,
        ]

    def sample(self) -> None:
        for gauge in self.gauges:
            gauge.samples.append(gauge.read())

    def judge(self, run: Run, seconds: float) -> list[str]:
        """Compares the medians of the second and the last fifth of the stretch. Returns a line for each gauge."""
        factor = 1 if seconds >= SETTLED_SECONDS else WARM_UP_FACTOR
        lines = [f"{'':<18}{'early':>12}{'late':>12}{'peak':>12}"]
        for gauge in self.gauges:
            fifth = max(1, len(gauge.samples) // 5)
            early = median(gauge.samples[fifth : 2 * fifth] or gauge.samples)
            late, peak = median(gauge.samples[-fifth:]), max(gauge.samples)
            lines.append(f"{gauge.name:<18}" + "".join(f"{gauge.show(value):>12}" for value in (early, late, peak)))
            if late - early > factor * gauge.allowed_growth or (gauge is self.wal and peak > WAL_CEILING):
                run.breach(f"{gauge.name} not flat", f"{gauge.show(early)} early, {gauge.show(late)} late")
        return lines

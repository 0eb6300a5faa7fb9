"""What was published and what arrived, and the promises between the two."""

import random
import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum

from soaking.run import Run

# The stream, the message's number in it, the rights epoch when it was sent, and a checksum of the filling.
HEAD = struct.Struct(">IIII")
SIZES, WEIGHTS = (0, 200, 4_000, 60_000, 300_000), (100, 500, 350, 47, 3)


class Fate(IntEnum):
    IN_DOUBT = 0
    CONFIRMED = 1
    # Refused or rolled back.
    VOID = 2


class Stream:
    """One publisher's numbered messages. A number is never sent twice."""

    def __init__(self, number: int, name: str) -> None:
        self.number, self.name = number, name
        self.fates = bytearray()

    def next(self, chance: random.Random, epoch: int = 0) -> tuple[int, bytes]:
        number, filling = len(self.fates), chance.randbytes(chance.choices(SIZES, WEIGHTS)[0])
        self.fates.append(Fate.IN_DOUBT)
        return number, HEAD.pack(self.number, number, epoch, zlib.crc32(filling)) + filling


@dataclass
class Arrivals:
    """Of one stream in one queue."""

    stream: Stream
    seen: bytearray
    # The last number that the present consumer was given.
    last: int = -1

    def with_fate(self, fate: Fate, seen: bool) -> list[int]:
        flags = self.seen.ljust(len(self.stream.fates), b"\0")
        return [
            n
            for n, (its, flag) in enumerate(zip(self.stream.fates, flags, strict=False))
            if its == fate and flag == seen
        ]


class Ledger:
    """One queue, which has one consumer at a time."""

    def __init__(self, run: Run, queue: str, *streams: Stream, flags_repeats: bool = True) -> None:
        self.run, self.queue, self.flags_repeats = run, queue, flags_repeats
        self.arrivals = {stream.number: Arrivals(stream, bytearray()) for stream in streams}

    def new_consumer(self) -> None:
        for arrivals in self.arrivals.values():
            arrivals.last = -1

    def receive(self, body: bytes, redelivered: bool) -> int:
        """Returns the epoch in which it was sent."""
        stream, number, epoch, checksum = HEAD.unpack_from(body.ljust(HEAD.size))
        arrivals = self.arrivals.get(stream)
        if arrivals is None or number >= len(arrivals.stream.fates) or zlib.crc32(body[HEAD.size :]) != checksum:
            self.run.breach("damaged", f"{self.queue} delivered {body[:32]!r}")
            return 0
        what, seen = f"{arrivals.stream.name} {number} in {self.queue}", arrivals.seen
        is_repeat = number < len(seen) and seen[number]
        if number <= arrivals.last or (number < len(seen) and not is_repeat):
            self.run.breach("out of order", f"{what} came after {len(seen) - 1}")
        if is_repeat and self.flags_repeats and not redelivered:
            self.run.breach("repeated without the flag", what)
        seen.extend(bytes(max(0, number + 1 - len(seen))))
        seen[number], arrivals.last = 1, number
        self.run.count("redelivered" if is_repeat else "delivered")
        return int(epoch)

    def is_complete(self) -> bool:
        return not any(arrivals.with_fate(Fate.CONFIRMED, False) for arrivals in self.arrivals.values())

    def close(self) -> None:
        for arrivals in self.arrivals.values():
            where = f"of {arrivals.stream.name} in {self.queue}"
            if lost := arrivals.with_fate(Fate.CONFIRMED, False):
                self.run.breach("lost", f"{len(lost)} confirmed {where}, first {lost[0]}")
            if void := arrivals.with_fate(Fate.VOID, True):
                self.run.breach("delivered though refused or rolled back", f"{len(void)} {where}, first {void[0]}")
            if not any(arrivals.seen):
                self.run.breach("not exercised", f"nothing {where} arrived")

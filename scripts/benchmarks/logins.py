"""Measures logins against a broker of its own on loopback. Linux only: memory is read from /proc.

    target/venv/bin/python scripts/benchmarks/logins.py target/release/wardmq

burst       clients of one user connect at once to a broker that has not seen the password yet
sequential  one client connects, logs in, opens the namespace and closes, again and again
flood       connections guess that user's password while its client goes on logging in

It exits with 1 if the burst takes over 2 s or 150 MB.
"""

import argparse
import asyncio
import contextlib
import secrets
import socket
import statistics
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "integration-tests"))

from harness import Wardmq  # noqa: E402
from harness.usage import allow_all_descriptors, peak_resident_bytes  # noqa: E402

BURST_SECONDS = 2.0
BURST_MEGABYTES = 150.0
USER = "service"
PASSWORD = Wardmq.password(USER)

Method = tuple[int, int]
START, TUNE, OPEN_OK, CLOSE_OK = (10, 10), (10, 30), (10, 41), (10, 51)


def frame(method: int, arguments: bytes) -> bytes:
    payload = struct.pack(">HH", 10, method) + arguments
    return struct.pack(">BHI", 1, 0, len(payload)) + payload + b"\xce"


def handshake(password: str, user: str = USER) -> list[tuple[bytes, Method]]:
    """What a client sends at each step, and the method that it then waits for."""
    response = f"\0{user}\0{password}".encode()
    start_ok = b"\0\0\0\0\x05PLAIN" + struct.pack(">I", len(response)) + response + b"\x05en_US"
    tune_ok_and_open = frame(31, struct.pack(">HIH", 1, 131072, 0)) + frame(40, b"\x01/\0\0")
    return [(b"AMQP\0\0\x09\x01", START), (frame(11, start_ok), TUNE), (tune_ok_and_open, OPEN_OK)]


CLOSE = (frame(50, b"\0\xc8\0\0\0\0\0"), CLOSE_OK)


def peak_megabytes(broker: Wardmq) -> float:
    return peak_resident_bytes(broker.pid) / 1e6


@contextlib.contextmanager
def serve(binary: Path) -> Iterator[Wardmq]:
    with Wardmq.temporary(binary) as broker:
        # Before the start, so that the broker has not seen the password.
        broker.add_user(USER, "apps")
        yield broker.start()


async def connect(port: int, password: str, user: str = USER) -> asyncio.StreamWriter | None:
    """An open connection, or None if it was refused."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionResetError):
        for request, expected in handshake(password, user):
            writer.write(request)
            size = struct.unpack(">BHI", await reader.readexactly(7))[2]
            if struct.unpack_from(">HH", await reader.readexactly(size + 1)) != expected:
                break
        else:
            return writer
    writer.close()
    return None


async def burst(broker: Wardmq, clients: int) -> bool:
    started = time.perf_counter()
    attempts = asyncio.gather(*(connect(broker.amqp_port, PASSWORD) for _ in range(clients)))
    connections = [writer for writer in await asyncio.wait_for(attempts, 60) if writer]
    seconds, megabytes = time.perf_counter() - started, peak_megabytes(broker)
    print(f"burst       {len(connections)} of {clients} clients in after {seconds:.2f} s; peak {megabytes:.0f} MB")
    for writer in connections:
        writer.close()
    return len(connections) == clients and seconds <= BURST_SECONDS and megabytes <= BURST_MEGABYTES


def log_in_and_out(port: int) -> None:
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client, client.makefile("rb") as reader:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for request, expected in [*handshake(PASSWORD), CLOSE]:
            client.sendall(request)
            size = struct.unpack(">BHI", reader.read(7))[2]
            if struct.unpack_from(">HH", reader.read(size + 1)) != expected:
                sys.exit("a right password was refused")


def sequential(broker: Wardmq, logins: int) -> None:
    log_in_and_out(broker.amqp_port)
    started = time.perf_counter()
    for _ in range(logins):
        log_in_and_out(broker.amqp_port)
    print(f"sequential  {logins / (time.perf_counter() - started):,.0f} logins a second, over {logins:,}")


async def flood(broker: Wardmq, guessers: int, seconds: float) -> None:
    await asyncio.to_thread(log_in_and_out, broker.amqp_port)
    refusals = 0

    async def guess() -> None:
        nonlocal refusals
        while await connect(broker.amqp_port, secrets.token_hex(8)) is None:
            refusals += 1

    tasks = [asyncio.create_task(guess()) for _ in range(guessers)]
    deadline, waits = time.monotonic() + seconds, []
    while time.monotonic() < deadline:
        started = time.perf_counter()
        await asyncio.to_thread(log_in_and_out, broker.amqp_port)
        waits.append((time.perf_counter() - started) * 1000)
        await asyncio.sleep(0.05)
    for task in tasks:
        task.cancel()
    print(
        f"flood       {guessers} guessers got {refusals / seconds:.0f} refusals a second; the right password took "
        f"{statistics.median(waits):.1f} ms (median), {max(waits):.0f} at most; peak {peak_megabytes(broker):.0f} MB"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build of wardmq")
    parser.add_argument("--clients", type=int, default=1000, help="clients in the burst")
    parser.add_argument("--logins", type=int, default=10_000, help="sequential logins")
    parser.add_argument("--guessers", type=int, default=100, help="connections in the flood")
    parser.add_argument("--seconds", type=float, default=10, help="length of the flood")
    options = parser.parse_args()
    allow_all_descriptors()

    with serve(options.binary) as broker:
        within_target = asyncio.run(burst(broker, options.clients))
    with serve(options.binary) as broker:
        sequential(broker, options.logins)
    with serve(options.binary) as broker:
        asyncio.run(flood(broker, options.guessers, options.seconds))
    return 0 if within_target else 1


if __name__ == "__main__":
    sys.exit(main())

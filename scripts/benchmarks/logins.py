#!/usr/bin/env python3
"""Measures logins against a broker of its own on loopback. Linux only: memory is read from /proc.

    scripts/benchmarks/logins.py target/release/wardmq

burst       clients of one user connect at once to a broker that has not seen the password yet
sequential  one client connects, logs in, opens the namespace and closes, again and again
flood       connections guess that user's password while its client goes on logging in

It exits with 1 if the burst takes over 2 s or 150 MB.
"""

import argparse
import asyncio
import contextlib
import resource
import secrets
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

BURST_SECONDS = 2.0
BURST_MEGABYTES = 150.0
USER = "service"
PASSWORD = secrets.token_hex(12)

Method = tuple[int, int]
START, TUNE, OPEN_OK, CLOSE_OK = (10, 10), (10, 30), (10, 41), (10, 51)


def frame(method: int, arguments: bytes) -> bytes:
    payload = struct.pack(">HH", 10, method) + arguments
    return struct.pack(">BHI", 1, 0, len(payload)) + payload + b"\xce"


def handshake(password: str) -> list[tuple[bytes, Method]]:
    """What a client sends at each step, and the method that it then waits for."""
    response = f"\0{USER}\0{password}".encode()
    start_ok = b"\0\0\0\0\x05PLAIN" + struct.pack(">I", len(response)) + response + b"\x05en_US"
    tune_ok_and_open = frame(31, struct.pack(">HIH", 1, 131072, 0)) + frame(40, b"\x01/\0\0")
    return [(b"AMQP\0\0\x09\x01", START), (frame(11, start_ok), TUNE), (tune_ok_and_open, OPEN_OK)]


CLOSE = (frame(50, b"\0\xc8\0\0\0\0\0"), CLOSE_OK)


@dataclass
class Broker:
    port: int
    pid: int

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextlib.contextmanager
def serve(binary: Path) -> Iterator[Broker]:
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        config = Path(folder, "broker.toml")
        config.write_text(f'data_dir = "data"\n[[listener]]\nprotocol = "amqp"\nbind = "127.0.0.1:{port}"\n')
        command = [str(binary), "--config", str(config), "--data-dir", f"{folder}/data"]
        add = [*command, "user", "add", USER, "--group", "apps", "--password-stdin"]
        subprocess.run(add, input=PASSWORD, text=True, check=True, stdout=subprocess.DEVNULL)
        log = Path(folder, "log")
        with log.open("w") as output, subprocess.Popen([*command, "serve"], stdout=output, stderr=output) as process:
            try:
                deadline = time.monotonic() + 30
                while not is_listening(port):
                    if process.poll() is not None or time.monotonic() > deadline:
                        sys.exit(f"the broker did not start:\n{log.read_text()}")
                    time.sleep(0.02)
                yield Broker(port, process.pid)
            finally:
                process.terminate()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def connect(port: int, password: str) -> asyncio.StreamWriter | None:
    """An open connection, or None if it was refused."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionResetError):
        for request, expected in handshake(password):
            writer.write(request)
            size = struct.unpack(">BHI", await reader.readexactly(7))[2]
            if struct.unpack_from(">HH", await reader.readexactly(size + 1)) != expected:
                break
        else:
            return writer
    writer.close()
    return None


async def burst(broker: Broker, clients: int) -> bool:
    started = time.perf_counter()
    attempts = asyncio.gather(*(connect(broker.port, PASSWORD) for _ in range(clients)))
    connections = [writer for writer in await asyncio.wait_for(attempts, 60) if writer]
    seconds, megabytes = time.perf_counter() - started, broker.peak_megabytes()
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


def sequential(broker: Broker, logins: int) -> None:
    log_in_and_out(broker.port)
    started = time.perf_counter()
    for _ in range(logins):
        log_in_and_out(broker.port)
    print(f"sequential  {logins / (time.perf_counter() - started):,.0f} logins a second, over {logins:,}")


async def flood(broker: Broker, guessers: int, seconds: float) -> None:
    await asyncio.to_thread(log_in_and_out, broker.port)
    refusals = 0

    async def guess() -> None:
        nonlocal refusals
        while await connect(broker.port, secrets.token_hex(8)) is None:
            refusals += 1

    tasks = [asyncio.create_task(guess()) for _ in range(guessers)]
    deadline, waits = time.monotonic() + seconds, []
    while time.monotonic() < deadline:
        started = time.perf_counter()
        await asyncio.to_thread(log_in_and_out, broker.port)
        waits.append((time.perf_counter() - started) * 1000)
        await asyncio.sleep(0.05)
    for task in tasks:
        task.cancel()
    print(
        f"flood       {guessers} guessers got {refusals / seconds:.0f} refusals a second; the right password took "
        f"{statistics.median(waits):.1f} ms (median), {max(waits):.0f} at most; peak {broker.peak_megabytes():.0f} MB"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build of wardmq")
    parser.add_argument("--clients", type=int, default=1000, help="clients in the burst")
    parser.add_argument("--logins", type=int, default=10_000, help="sequential logins")
    parser.add_argument("--guessers", type=int, default=100, help="connections in the flood")
    parser.add_argument("--seconds", type=float, default=10, help="length of the flood")
    options = parser.parse_args()
    binary = options.binary.resolve()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with serve(binary) as broker:
        within_target = asyncio.run(burst(broker, options.clients))
    with serve(binary) as broker:
        sequential(broker, options.logins)
    with serve(binary) as broker:
        asyncio.run(flood(broker, options.guessers, options.seconds))
    return 0 if within_target else 1


if __name__ == "__main__":
    sys.exit(main())

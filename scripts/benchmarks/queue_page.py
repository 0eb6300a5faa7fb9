"""How long the HTTP API takes to list 10,000 queues.

    python3 scripts/benchmarks/queue_page.py target/release/wardmq

Prints one JSON object with the milliseconds from request to last byte, for an administrator and for the queues' owner.
Exits with 1 if the median for a page is over the target.
"""

import argparse
import http.client
import json
import secrets
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

TARGET_MS = 50
ROUNDS = 30
DECLARERS = 16
PATIENCE = 60
PAGES = {
    "page": "queues/%2F?page=1&page_size=100",
    "largest page": "queues?page=1&page_size=500",
    "page by regex": "queues/%2F?page=1&use_regex=true&name=%5Ejobs.*7%24",
    "page by depth": "queues/%2F?page=1&sort=messages&sort_reverse=true",
}
OTHERS = {"all at once": "queues", "overview": "overview"}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def call(port: int, token: str, method: str, path: str, body: object = None) -> bytes:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request(method, f"/api/{path}", None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        answer = response.read()
    if response.status >= 300:
        raise SystemExit(f"{method} {path} failed: {answer!r}")
    return answer


@contextmanager
def serving(binary: Path, port: int, root_token: str) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        tokens = Path(folder, "root-tokens")
        tokens.touch(0o600)
        tokens.write_text(root_token)
        addresses = ["--amqp", f"127.0.0.1:{free_port()}", "--http", f"127.0.0.1:{port}"]
        command = [str(binary.resolve()), "serve", *addresses, "--root-tokens", str(tokens)]
        broker = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            deadline = time.monotonic() + PATIENCE
            while not listens(port):
                if broker.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit("the broker did not start")
                time.sleep(0.05)
            yield
        finally:
            broker.kill()
            broker.wait()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def add_user(port: int, root_token: str, name: str, group: str) -> str:
    call(port, root_token, "POST", "ward/users", {"name": name, "groups": [group]})
    return str(json.loads(call(port, root_token, "POST", "ward/tokens", {"user": name}))["token"])


def measure(port: int, token: str, path: str) -> dict[str, float]:
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        call(port, token, "GET", path)
        times.append((time.perf_counter() - started) * 1000)
    return {"median_ms": round(statistics.median(times), 1), "max_ms": round(max(times), 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--queues", type=int, default=10_000)
    options = parser.parse_args()
    port, root_token = free_port(), secrets.token_hex(24)
    with serving(options.binary, port, root_token):
        tokens = {
            name: add_user(port, root_token, name, group) for name, group in [("ops", "admins"), ("owner", "apps")]
        }

        def declare(number: int) -> None:
            call(port, tokens["owner"], "PUT", f"queues/%2F/jobs.{number}", {"durable": True})

        with ThreadPoolExecutor(DECLARERS) as pool:
            list(pool.map(declare, range(options.queues)))
        for token in tokens.values():
            if json.loads(call(port, token, "GET", PAGES["page"]))["total_count"] != options.queues:
                raise SystemExit("not every queue is listed")
        results = {
            user: {name: measure(port, token, path) for name, path in (PAGES | OTHERS).items()}
            for user, token in tokens.items()
        }
    print(json.dumps({"queues": options.queues, **results}, indent=2))
    raise SystemExit(any(times[name]["median_ms"] > TARGET_MS for times in results.values() for name in PAGES))


if __name__ == "__main__":
    main()

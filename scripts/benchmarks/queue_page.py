"""How long the HTTP API takes to list 10,000 queues.

    target/venv/bin/python scripts/benchmarks/queue_page.py target/release/wardmq

Prints one JSON object with the milliseconds from request to last byte, for an administrator and for the queues' owner.
Exits with 1 if the median for a page is over the target.
"""

import argparse
import json
import secrets
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "integration-tests"))

from harness import Wardmq  # noqa: E402
from harness.web import bearer, send  # noqa: E402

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


def call(broker: Wardmq, token: str, method: str, path: str, body: object = None) -> bytes:
    return send(method, f"{broker.http_url}/api/{path}", body, bearer(token), PATIENCE).checked().content


def add_user(broker: Wardmq, root_token: str, name: str, group: str) -> str:
    call(broker, root_token, "POST", "ward/users", {"name": name, "groups": [group]})
    return str(json.loads(call(broker, root_token, "POST", "ward/tokens", {"user": name}))["token"])


def measure(broker: Wardmq, token: str, path: str) -> dict[str, float]:
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        call(broker, token, "GET", path)
        times.append((time.perf_counter() - started) * 1000)
    return {"median_ms": round(statistics.median(times), 1), "max_ms": round(max(times), 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--queues", type=int, default=10_000)
    options = parser.parse_args()
    root_token = secrets.token_hex(24)
    with Wardmq.temporary(options.binary) as broker:
        broker.start_with_root_token(root_token)
        tokens = {
            name: add_user(broker, root_token, name, group) for name, group in [("ops", "admins"), ("owner", "apps")]
        }

        def declare(number: int) -> None:
            call(broker, tokens["owner"], "PUT", f"queues/%2F/jobs.{number}", {"durable": True})

        with ThreadPoolExecutor(DECLARERS) as pool:
            list(pool.map(declare, range(options.queues)))
        for token in tokens.values():
            if json.loads(call(broker, token, "GET", PAGES["page"]))["total_count"] != options.queues:
                raise SystemExit("not every queue is listed")
        results = {
            user: {name: measure(broker, token, path) for name, path in (PAGES | OTHERS).items()}
            for user, token in tokens.items()
        }
    print(json.dumps({"queues": options.queues, **results}, indent=2))
    raise SystemExit(any(times[name]["median_ms"] > TARGET_MS for times in results.values() for name in PAGES))


if __name__ == "__main__":
    main()

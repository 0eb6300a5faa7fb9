"""What access control costs with 10,000 users and 100,000 rules.

    target/venv/bin/python scripts/benchmarks/access.py target/release/wardmq

Prints one JSON object:

- throughput in mode `enforce` against mode `off`, on one broker, in alternating rounds;
- how long a change takes from request to acknowledgement, by when it is synced and in force, while 1,000 connections
  publish and consume.
"""

import argparse
import json
import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "integration-tests"))

from harness import Wardmq  # noqa: E402
from harness.usage import allow_all_descriptors  # noqa: E402
from harness.web import bearer, send  # noqa: E402

USERS = 10_000
GROUPS = 100
RULES_PER_USER = 5
# The other half of the rules is on a group of the user who is measured, so that each of their checks faces them.
RULES_ON_LOAD_GROUP = 50_000
ROUNDS = 5
CONNECTIONS = 1_000
CHANGES = 60
PATIENCE = 60
ROOT_TOKEN = secrets.token_hex(24)


def manifest() -> str:
    lines = ["format = 1"]
    lines += [f"[groups.team{group}]" for group in range(GROUPS)]
    actions = ["publish", "consume", "get", "bind", "purge"][:RULES_PER_USER]
    for user in range(USERS):
        scopes = [f"queues:{action} on user{user}.*" for action in actions]
        lines += [f"[users.user{user}]", f'groups = ["team{user % GROUPS}"]', f"scopes = {json.dumps(scopes)}"]
    shared = [f"{'deny ' * (rule % 2)}queues:* on load.x{rule}.*" for rule in range(RULES_ON_LOAD_GROUP)]
    lines += ["[groups.load]", f"scopes = {json.dumps(shared)}", "[users.load]", 'groups = ["apps", "load"]']
    return "\n".join(lines)


class Broker(Wardmq):
    load_token = ""

    def call(self, method: str, path: str, body: object = None) -> Any:
        return send(method, f"{self.http_url}/api/ward/{path}", body, bearer(ROOT_TOKEN), PATIENCE).checked().json()

    def set_mode(self, mode: str) -> None:
        self.call("PATCH", "namespaces/%2F", {"read_mode": mode, "write_mode": mode})

    def stream(self, *options: str) -> list[str]:
        url = self.url("load", self.load_token)
        return [str(self.binary), "perf", "stream", "--json", f"--url={url}", *(f"--{option}" for option in options)]


@contextmanager
def process(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as child:
        try:
            yield child
        finally:
            child.kill()


def throughput(broker: Broker) -> dict[str, object]:
    rates: dict[str, list[int]] = {"enforce": [], "off": []}
    for number in range(ROUNDS):
        for mode in sorted(rates, reverse=number % 2 == 1):
            broker.set_mode(mode)
            output = subprocess.run(broker.stream("secs=2"), stdout=subprocess.PIPE, check=True, timeout=PATIENCE)
            rates[mode].append(json.loads(output.stdout)["per_s"])
    ratio = statistics.median(rates["enforce"]) / statistics.median(rates["off"])
    return {"enforce_per_s": rates["enforce"], "off_per_s": rates["off"], "enforce_over_off": round(ratio, 3)}


def change_times(broker: Broker) -> dict[str, object]:
    broker.set_mode("enforce")
    pairs = CONNECTIONS // 2
    # Each publisher waits for its confirm. The thousand threads are niced, or this would measure the scheduler.
    command = ["nice", "-n", "19", *broker.stream(f"pairs={pairs}", "confirm=1", "secs=15")]
    with process(command, stdout=subprocess.PIPE) as load:
        deadline = time.monotonic() + PATIENCE
        while len(list(Path(f"/proc/{load.pid}/task").iterdir())) < CONNECTIONS:
            if load.poll() is not None or time.monotonic() > deadline:
                raise SystemExit("the load did not start")
            time.sleep(0.1)
        time.sleep(1)

        grant = {"kind": "queue", "name": f"load.{load.pid}.0", "subject": "user1", "actions": ["consume"]}
        changes = {
            "user_scope": ("scopes/add", "scopes/remove", {"subject": "user1", "scopes": ["queues:get on a"]}),
            "large_group_scope": (
                "scopes/add",
                "scopes/remove",
                {"subject": "group:load", "scopes": ["queues:get on a"]},
            ),
            "grant": ("resource/grant", "resource/revoke", grant),
        }
        times: dict[str, list[float]] = {name: [] for name in changes}
        deadline = time.monotonic() + 10
        for number in range(CHANGES // len(changes)):
            for name, (give, take, body) in changes.items():
                began = time.monotonic()
                broker.call("POST", take if number % 2 else give, body)
                times[name].append(1000 * (time.monotonic() - began))
                time.sleep(0.05)
            if time.monotonic() > deadline:
                break
        output, _ = load.communicate(timeout=PATIENCE)
        if load.returncode != 0:
            raise SystemExit("the load failed")
    summary = {
        name: {"count": len(ms), "median": round(statistics.median(ms), 1), "max": round(max(ms), 1)}
        for name, ms in times.items()
    }
    return {"change_ms": summary, "busy_per_s": json.loads(output)["per_s"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    arguments = parser.parse_args()
    allow_all_descriptors()

    with Broker.temporary(arguments.binary) as broker:
        broker.start_with_root_token(ROOT_TOKEN)
        began = time.monotonic()
        broker.call("POST", "apply", {"toml": manifest()})
        results: dict[str, object] = {"apply_s": round(time.monotonic() - began, 1)}
        broker.load_token = broker.call("POST", "tokens", {"user": "load"})["token"]
        print(json.dumps(results | throughput(broker) | change_times(broker)))


if __name__ == "__main__":
    main()

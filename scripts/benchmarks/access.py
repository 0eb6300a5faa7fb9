"""What access control costs with 10,000 users and 100,000 rules.

    python3 scripts/benchmarks/access.py target/release/wardmq

Prints one JSON object:

- throughput in mode `enforce` against mode `off`, on one broker, in alternating rounds;
- how long a change takes from request to acknowledgement, by when it is synced and in force, while 1,000 connections
  publish and consume.
"""

import argparse
import http.client
import json
import resource
import secrets
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

USERS = 10_000
GROUPS = 100
RULES_PER_USER = 5
# The other half of the rules is on a group of the user who is measured, so that each of their checks faces them.
RULES_ON_LOAD_GROUP = 50_000
ROUNDS = 5
CONNECTIONS = 1_000
CHANGES = 60
PATIENCE = 60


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


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Broker:
    def __init__(self, binary: Path) -> None:
        self.binary, self.amqp_port, self.http_port = binary, free_port(), free_port()
        self.root_token, self.load_token = secrets.token_hex(24), ""

    def call(self, method: str, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self.root_token}", "Content-Type": "application/json"}
        connection = http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=PATIENCE)
        try:
            connection.request(method, f"/api/ward/{path}", None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            answer = json.load(response)
        finally:
            connection.close()
        if response.status >= 300:
            raise SystemExit(f"{method} {path} failed: {answer}")
        return answer

    def set_mode(self, mode: str) -> None:
        self.call("PATCH", "namespaces/%2F", {"read_mode": mode, "write_mode": mode})

    def stream(self, *options: str) -> list[str]:
        url = f"amqp://load:{self.load_token}@127.0.0.1:{self.amqp_port}"
        return [str(self.binary), "perf", "stream", "--json", f"--url={url}", *(f"--{option}" for option in options)]

    def listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.amqp_port)) == 0


@contextmanager
def process(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def serve(binary: Path, folder: Path) -> Iterator[Broker]:
    broker, root_tokens, log = Broker(binary), folder / "root-tokens", folder / "broker.log"
    root_tokens.touch(0o600)
    root_tokens.write_text(broker.root_token)
    command = [str(binary), "serve", "--data-dir", str(folder / "data"), "--root-tokens", str(root_tokens)]
    command += ["--amqp", f"127.0.0.1:{broker.amqp_port}", "--http", f"127.0.0.1:{broker.http_port}"]
    with log.open("wb") as output, process(command, cwd=folder, stdout=output, stderr=output) as child:
        deadline = time.monotonic() + PATIENCE
        while not broker.listens():
            if child.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"the broker did not start:\n{log.read_text()}")
            time.sleep(0.02)
        yield broker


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
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with (
        tempfile.TemporaryDirectory() as folder,
        serve(arguments.binary.resolve(), Path(folder)) as broker,
    ):
        began = time.monotonic()
        broker.call("POST", "apply", {"toml": manifest()})
        results: dict[str, object] = {"apply_s": round(time.monotonic() - began, 1)}
        broker.load_token = broker.call("POST", "tokens", {"user": "load"})["token"]
        print(json.dumps(results | throughput(broker) | change_times(broker)))


if __name__ == "__main__":
    main()

"""The README's first steps: whoever declares a queue owns it, nobody else gets in, and the owner can share it."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, ROOT, refused

ON_ORDERS = {
    "declare": lambda ch: ch.queue_declare("orders"),
    "passive": lambda ch: ch.queue_declare("orders", passive=True),
    "publish": lambda ch: ch.basic_publish("", "orders", b"from bob"),
    "get": lambda ch: ch.basic_get("orders"),
    "consume": lambda ch: ch.basic_consume("orders", print),
    "purge": lambda ch: ch.queue_purge("orders"),
    "bind": lambda ch: ch.queue_bind("orders", "amq.direct", "k"),
    "unbind": lambda ch: ch.queue_unbind("orders", "amq.direct", "k"),
    "delete": lambda ch: ch.queue_delete("orders"),
}


@pytest.fixture
def broker(make_wardmq):
    broker = make_wardmq((ROOT / "broker.toml").read_text()).start()
    broker.add_user("alice", "apps")
    broker.add_user("bob", "apps")
    return broker


def test_with_pika(broker):
    alice = broker.channel("alice")
    alice.queue_declare("orders")
    alice.basic_publish("", "orders", b"from alice")
    deliveries = alice.consume("orders", auto_ack=True, inactivity_timeout=PATIENCE)
    assert next(deliveries)[2] == b"from alice"

    for attempt in ON_ORDERS.values():
        with refused(403, "bob", "orders"):
            attempt(broker.channel("bob"))

    broker.cli("grant", "bob", "publish", "queue", "orders", user="alice")
    ON_ORDERS["publish"](broker.channel("bob"))
    assert next(deliveries)[2] == b"from bob"
    for name in "get", "consume", "purge", "bind", "unbind", "delete":
        with refused(403, "bob", "orders"):
            ON_ORDERS[name](broker.channel("bob"))


def test_with_amqp_tools(broker):
    def tool(user, name, *args):
        command = [f"amqp-{name}", "--url", broker.url(user), *args]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    def assert_refused(done):
        assert done.returncode != 0 and "403" in done.stderr, done

    assert tool("alice", "declare-queue", "--queue", "orders").stdout == "orders\n"
    assert tool("alice", "publish", "--routing-key", "orders", "--body", "from alice").returncode == 0
    assert_refused(tool("bob", "get", "--queue", "orders"))
    assert_refused(tool("bob", "publish", "--routing-key", "orders", "--body", "too early"))
    assert_refused(tool("bob", "delete-queue", "--queue", "orders"))
    assert tool("alice", "consume", "--queue", "orders", "--count", "1", "cat").stdout == "from alice"

    broker.cli("grant", "bob", "publish", "queue", "orders", user="alice")
    assert tool("bob", "publish", "--routing-key", "orders", "--body", "from bob").returncode == 0
    assert_refused(tool("bob", "get", "--queue", "orders"))
    assert tool("alice", "get", "--queue", "orders").stdout == "from bob"


def test_the_readmes_commands_run_from_the_page(wardmq):
    page = (Path(__file__).parents[2] / "README.md").read_text()
    [commands] = [block for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if "ALICE=" in block]
    commands = commands.replace("@127.0.0.1", f"@127.0.0.1:{wardmq.amqp_port}")
    commands = commands.replace("http://127.0.0.1:15672", wardmq.http_url)
    environment = {**wardmq.env, "PATH": f"{wardmq.binary.parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", commands], cwd=wardmq.folder, env=environment, capture_output=True, text=True)
    assert (done.stdout.splitlines()[-1], done.stderr.count("403")) == ("hello", 1), done.stderr

#!/usr/bin/env python3
"""Makes an archive of small data folders for integration-tests/storage/test_formats.py.

Run it once for each new format, with the tests' Python and a built binary, and keep the archives of earlier formats:

    target/venv/bin/python scripts/make_format_fixture.py integration-tests/storage/formats/N.tar.gz
"""

import argparse
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import pika

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "integration-tests"))

from harness import Wardmq, eventually  # noqa: E402
from harness.cluster import Cluster  # noqa: E402

LEFT_OUT = {"reserve", "lock", "control.sock", "admin-password"}
# Longer than it takes to stop the broker.
DELAY_MS = 10_000


def add_people(wardmq: Wardmq) -> str:
    """Returns bob's token."""
    wardmq.cli("namespace", "add", "shop")
    wardmq.cli("group", "add", "team")
    wardmq.add_user("alice", "team")
    wardmq.add_user("bob")
    wardmq.cli("scope", "add", "group:team", "queues:create", "exchanges:create", "-n", "shop")
    wardmq.cli("scope", "add", "bob", "queues:publish", "--on", "public.*", "-n", "shop")
    wardmq.cli("reserve", "orders*", "group:team", "-n", "shop")
    return str(wardmq.json("token", "create", "bob", "--ttl", "36500d")["token"])


def add_messages(wardmq: Wardmq) -> None:
    channel = wardmq.channel("alice", namespace="shop")

    def publish(exchange: str, key: str, body: bytes, **properties: object) -> None:
        channel.basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2, **properties))

    def publish_orders(numbers: range) -> None:
        for number in numbers:
            publish("events", "order.paid", (b"order %d" % number).ljust(1000), headers={"n": number})

    channel.exchange_declare("events", "topic", durable=True)
    channel.exchange_declare("front", "fanout", durable=True)
    channel.exchange_bind("events", "front")
    channel.queue_declare("orders", durable=True)
    channel.queue_bind("orders", "events", "order.*")
    wardmq.cli("grant", "bob", "consume,purge", "queue", "orders", "-n", "shop")
    publish_orders(range(300))
    eventually(lambda: not (wardmq.data_dir / "messages/wal/0000000001.wal").exists())

    # All from here on is in the WAL alone.
    publish_orders(range(300, 305))
    for _ in range(10):
        channel.basic_get("orders", auto_ack=True)
    wardmq.cli("revoke", "bob", "purge", "queue", "orders", "-n", "shop")
    channel.queue_declare("urgent", durable=True, arguments={"x-max-priority": 3})
    publish("", "urgent", b"low", priority=1)
    publish("", "urgent", b"high", priority=3)
    channel.queue_declare("dead", durable=True)
    arguments = {"x-delivery-limit": 9, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    channel.queue_declare("retried", durable=True, arguments=arguments | {"x-queue-type": "quorum"})
    publish("", "retried", b"rejected")
    publish("", "retried", b"twice", reply_to="urgent")
    for requeue in False, True, True:
        channel.basic_reject(channel.basic_get("retried")[0].delivery_tag, requeue=requeue)
    eventually(lambda: channel.queue_declare("dead", passive=True).method.message_count, 1)
    channel.queue_declare("deleted", durable=True)
    channel.queue_delete("deleted")

    # A dead letter that waits for a suspended route, a delayed message, and a policy.
    channel.exchange_declare("graveyard", "fanout", durable=True)
    channel.queue_bind("dead", "graveyard")
    channel.queue_declare("parked", durable=True, arguments={"x-dead-letter-exchange": "graveyard"})
    wardmq.cli("scope", "add", "alice", "exchanges:publish", "--on", "graveyard", "--deny", "-n", "shop")
    publish("", "parked", b"waited")
    channel.basic_reject(channel.basic_get("parked")[0].delivery_tag, requeue=False)
    channel.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"})
    channel.queue_declare("due", durable=True)
    channel.queue_bind("due", "later")
    wardmq.cli("policy", "create", "short", "^due$", "max-length=1", "--yes", "-n", "shop")
    publish("later", "", b"dropped", headers={"x-delay": DELAY_MS})
    publish("later", "", b"delayed", headers={"x-delay": DELAY_MS})


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
    return None if Path(entry.name).name in LEFT_OUT else entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("archive", type=Path)
    target = parser.parse_args().archive
    with tempfile.TemporaryDirectory() as temporary, tarfile.open(target, "w:gz") as archive:

        def keep(name: str, folder: Path, token: str) -> None:
            archive.add(folder, name, filter=anonymous)
            (Path(temporary) / "token").write_text(token)
            archive.add(Path(temporary) / "token", f"{name}.token", filter=anonymous)

        for backend in "sled", "file":
            wardmq = Wardmq(Path(temporary) / backend, f'[user_store]\nbackend = "{backend}"\n').start()
            try:
                token = add_people(wardmq)
                add_messages(wardmq)
                # One folder is left by a clean stop, and the other by a crash.
                if backend == "sled":
                    wardmq.cli("backup", "backup")
                    keep("backup", wardmq.folder / "backup", token)
                    wardmq.disconnect()
                    assert wardmq.stop() == 0
            finally:
                wardmq.close()
            keep(backend, wardmq.data_dir, token)

        with closing(Cluster(Path(temporary) / "cluster")) as cluster:
            token = add_people(cluster.start().leader())
            add_messages(cluster.leader())
            cluster.settle()
        for name, node in cluster.nodes.items():
            keep(name, node.data_dir, token)


if __name__ == "__main__":
    main()

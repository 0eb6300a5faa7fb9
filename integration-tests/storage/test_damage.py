"""Damaged files, wardmq verify and wardmq repair."""

import json
import re
import struct
import zlib
from pathlib import Path

import pytest
from pika.spec import Queue
from storage_support import Publisher, body, connect, contents, drain, files, fill, is_checkpointed, number_of, spoil

from harness import eventually, refused


@pytest.fixture
def filled(make_wardmq):
    """`old` has 0 to 299 in a segment, and `new` has 1000 to 1002 in the WAL, each from a commit of its own."""
    wardmq = make_wardmq().start("--dev")
    fill(wardmq, "new", 0)
    fill(wardmq, "old", 300, size=1000)
    eventually(lambda: is_checkpointed(wardmq))
    Publisher(wardmq, "new", 1000).send(1).wait().send(1).wait().send(1).wait()
    return wardmq


def refused_start(wardmq):
    before = contents(wardmq.data_dir / "messages")
    done = wardmq.cli(*wardmq.serve_command()[1:], check=False)
    assert done.returncode == 1 and contents(wardmq.data_dir / "messages") == before
    return done.stderr


def test_a_damaged_segment_is_named_never_delivered_and_repaired(filled):
    assert "in use" in filled.cli("verify", check=False).stderr
    assert filled.stop() == 0
    assert "No damage" in filled.cli("verify").stdout and "no damage" in filled.cli("repair").stdout
    path = spoil(filled.data_dir, "*.seg", 100)
    damaged = path.read_bytes()

    filled.start("--dev")
    channel, received = filled.channel(), []
    with refused(406, "cannot be read"):
        for _ in range(300):
            received.append(number_of(channel.basic_get("old")[2]))
    assert received == list(range(len(received))) and len(received) <= 100
    assert f"{path.name} is damaged at offset" in filled.log()
    assert drain(filled, "new") == [1000, 1001, 1002]
    assert "damaged" in filled.cli("backup", "backup", check=False).stderr and not files(filled.folder / "backup")
    assert filled.stop() == 0

    done = filled.cli("verify", "--json", check=False)
    found = json.loads(done.stdout)
    [problem] = found["problems"]
    assert done.returncode == 1 and Path(problem["file"]).name == path.name
    assert problem["offset"] < damaged.index(body(101, 0)) and 0 < found["lost_messages"] < 70
    assert "--yes" in filled.cli("repair", check=False).stderr and path.read_bytes() == damaged
    aside = filled.folder / filled.json("repair", "--yes")["set_aside"]
    assert (aside / path.name).read_bytes() == damaged
    filled.cli("verify")
    after_the_gap = len(received) + found["lost_messages"]
    assert drain(filled.start("--dev"), "old") == received + list(range(after_the_gap, 300))


def test_a_damaged_wal_stops_the_start_until_it_is_repaired(filled):
    filled.kill()
    path = spoil(filled.data_dir, "*.wal", 1001)
    complaint = refused_start(filled)
    assert f"{path.name} is damaged at offset" in complaint and "wardmq repair" in complaint
    assert "revocations" in filled.cli("repair", "--yes").stdout
    filled.start("--dev")
    assert (drain(filled, "new"), drain(filled, "old")) == ([1000, 1002], list(range(300)))


def test_the_broker_starts_after_a_repair_that_lost_declares_and_deletes(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    wardmq.add_user("bob")
    wire = connect(wardmq)

    def lose(method):
        """Does it in a commit of its own, and returns where in the WAL that ends."""
        wire.call(method)
        [wal] = files(wardmq.data_dir, "*.wal")
        return wal, len(wal.read_bytes()) - 17

    fill(wardmq, "twice", 1)
    wire.call(Queue.Bind(queue="twice", exchange="amq.fanout", routing_key=""))
    places = [lose(Queue.Declare(queue=name, durable=True)) for name in ("orphaned", "granted")]
    places.append(lose(Queue.Delete(queue="twice")))
    fill(wardmq, "twice", 2)
    fill(wardmq, "orphaned", 3)
    wire.call(Queue.Bind(queue="orphaned", exchange="amq.direct", routing_key="k"))
    wardmq.cli("grant", "bob", "publish", "queue", "granted")
    wardmq.kill()
    for wal, place in places:
        data = bytearray(wal.read_bytes())
        data[place] ^= 1
        wal.write_bytes(data)

    repaired = wardmq.json("repair", "--yes")
    mended = "\n".join(repaired["mended"])
    assert mended.count("stale binding") == 2 and 'earlier queue "twice"' in mended and "Put 3 messages" in mended
    assert "mended" not in wardmq.json("repair")
    wardmq.cli("repair", "--give-back", repaired["withheld"])
    wardmq.start("--dev").channel().basic_publish("amq.fanout", "", b"for the queue that was deleted")
    wardmq.channel("bob").basic_publish("", "granted", body(7))
    assert (drain(wardmq, "twice"), drain(wardmq, "granted")) == ([0, 1], [7])
    wardmq.cli("namespace", "add", "recovered")
    channel, name = wardmq.channel(namespace="recovered"), re.search(r"log-\d+", mended)[0]
    assert [number_of(channel.basic_get(name)[2]) for _ in range(3)] == [0, 1, 2]


def test_a_torn_tail_is_cut_off_and_logged(filled):
    filled.kill()
    [path] = files(filled.data_dir, "*.wal")
    data = path.read_bytes()
    path.write_bytes(data[: data.index(body(1002, 0)) + 5])
    assert filled.json("verify")["torn_tail"]
    filled.start("--dev")
    assert "torn tail" in filled.log()
    assert drain(filled, "new") == [1000, 1001]


def test_a_newer_format_is_refused_untouched(filled):
    assert filled.stop() == 0
    path = filled.data_dir / "messages/snapshot"
    data = path.read_bytes()
    header = data[:8] + struct.pack("<I", 3)
    path.write_bytes(header + struct.pack("<I", zlib.crc32(header)) + data[16:])
    assert "upgrade WardMQ" in refused_start(filled)
    assert "upgrade WardMQ" in filled.cli("repair", "--yes", check=False).stderr


def test_verify_covers_the_user_store_and_the_audit_log(make_wardmq):
    wardmq = make_wardmq('[user_store]\nbackend = "file"')
    wardmq.add_user("alice")
    [log] = files(wardmq.data_dir, "*.jsonl")
    log.write_text(log.read_text().replace("alice", "carol"))
    (wardmq.data_dir / "users.toml").write_text("[[[")
    done = wardmq.cli("verify", "--json", check=False)
    assert done.returncode == 1
    assert {problem["store"] for problem in json.loads(done.stdout)["problems"]} == {"users", "audit"}

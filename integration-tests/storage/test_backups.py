"""wardmq backup and restore."""

import json
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest
from pika.spec import Exchange, Queue
from storage_support import Publisher, connect, contents, drain, files, fill, is_checkpointed, post, spoil

from harness import eventually, refused


def test_a_backup_under_load_restores_one_moment_into_another_backend(make_wardmq, tmp_path):
    wardmq, backup = make_wardmq('[storage]\nmemory_budget = "1 MiB"').start("--dev"), tmp_path / "backup"
    wardmq.add_user("alice", "apps")
    wardmq.add_user("bob")
    wire = connect(wardmq, "alice")
    wire.call(Exchange.Declare(exchange="both", type="fanout", durable=True))
    for queue in "a", "b":
        wire.declare(queue, durable=True)
        wire.call(Queue.Bind(queue=queue, exchange="both", routing_key=""))
    wardmq.cli("grant", "bob", "consume", "queue", "a")
    publisher = Publisher(wardmq, "", user="alice", exchange="both", size=1000).send(400).wait()
    eventually(lambda: is_checkpointed(wardmq))
    done = threading.Event()

    def flood():
        while not done.wait(0.002) and publisher.sent < 20_000:
            publisher.send(5).wait()

    with ThreadPoolExecutor() as pool:
        load = pool.submit(flood)
        try:
            made = wardmq.json("backup", backup)
        finally:
            done.set()
        load.result()
    wardmq.add_user("late")
    assert all(path.stat().st_mode & 0o077 == 0 for path in [backup, *backup.rglob("*")])
    before = contents(backup)

    copy = make_wardmq('[user_store]\nbackend = "file"')
    assert copy.json("restore", backup) == made == copy.json("verify", backup)
    assert copy.json("verify")["problems"] == []
    copy.start()
    assert [user["name"] for user in copy.json("user", "list")] == ["admin", "alice", "bob"]
    restored = drain(copy, "a", "bob")
    assert restored == drain(copy, "b", "alice") == list(range(made["messages"] // 2)) and len(restored) >= 400
    with refused(403):
        copy.channel("bob").basic_get("b")
    records = [json.loads(line) for path in files(copy.data_dir, "*.jsonl") for line in path.read_text().splitlines()]
    assert {"user.add", "backup"} <= {record.get("action") for record in records}
    assert contents(backup) == before


@pytest.fixture
def stopped(make_wardmq):
    """A stopped broker with three messages, and a backup of it in ./backup."""
    wardmq = make_wardmq().start("--dev")
    fill(wardmq, "q", 3)
    assert wardmq.stop() == 0
    assert "3 messages" in wardmq.cli("backup", "backup").stdout
    return wardmq


def failure(wardmq, *args, **options):
    done = wardmq.cli(*args, check=False, **options)
    assert done.returncode == 1, done
    return done.stderr


def test_neither_command_overwrites_anything(stopped):
    before = contents(stopped.folder / "backup")
    assert "not empty" in failure(stopped, "backup", "backup")
    assert contents(stopped.folder / "backup") == before
    assert "not empty" in failure(stopped, "restore", "backup")
    assert "not a WardMQ data folder" in failure(stopped, "backup", "other", "--data-dir", "mistyped")
    assert not (stopped.folder / "mistyped").exists()
    assert "in use" in failure(stopped.start("--dev"), "restore", "backup")
    assert drain(stopped, "q") == [0, 1, 2]


def test_a_damaged_unfinished_or_newer_backup_is_not_restored(stopped, make_wardmq):
    backup, copy = stopped.folder / "backup", make_wardmq()
    sound, [wal] = contents(backup), files(backup, "*.wal")
    for harm, complaint in [
        (lambda: spoil(backup, "*.wal", 1), "damaged at offset"),
        (lambda: wal.write_bytes(sound[wal][:-50]), "cut short"),
        (lambda: (backup / "users.snapshot").write_bytes(sound[backup / "users.snapshot"][:-9]), "damaged"),
        (lambda: (backup / "backup.json").unlink(), "not a finished backup"),
        (lambda: (backup / "backup.json").write_text('{"format": 2}'), "newer"),
    ]:
        harm()
        assert complaint in failure(copy, "restore", backup)
        assert copy.cli("verify", backup, check=False).returncode == 1
        for path, content in sound.items():
            path.write_bytes(content)
    copy.cli("restore", backup)
    assert drain(copy.start("--dev"), "q") == [0, 1, 2]


def test_a_restore_that_was_cut_short_does_not_pass_for_a_broker(stopped, make_wardmq):
    copy = make_wardmq()
    copy.cli("restore", stopped.folder / "backup")
    (copy.data_dir / "restore-unfinished").touch()
    assert "cut short" in failure(copy, *copy.serve_command()[1:])


def test_only_the_control_socket_can_ask_for_a_backup(make_wardmq, tmp_path):
    wardmq = make_wardmq().start("--dev")
    with pytest.raises(urllib.error.HTTPError) as caught:
        post(wardmq, "backups", {"folder": str(tmp_path / "backup")})
    assert caught.value.code == 403
    assert wardmq.cli("backup", tmp_path / "backup", user="guest", check=False).returncode == 2
    assert not (tmp_path / "backup").exists()

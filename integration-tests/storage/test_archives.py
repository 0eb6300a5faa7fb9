"""`wardmq backup -`, `restore -` and `verify -`."""

import hashlib
import io
import json
import random
import subprocess
import tarfile
import time
from contextlib import closing

import pytest
from storage_support import Publisher, drain, files, fill

from harness import PATIENCE, eventually
from harness.cluster import Cluster


def begin(broker, *args, user=None, token=None, stdout=subprocess.PIPE):
    login = {"WARDMQ_USER": user, "WARDMQ_PASSWORD": broker.password(user)} if user else {"WARDMQ_TOKEN": token}
    env = broker.env | ({"WARDMQ_URL": broker.http_url, **login} if user or token else {})
    pipes = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": subprocess.PIPE}
    return subprocess.Popen([broker.binary, *args], cwd=broker.folder, env=env, bufsize=0, **pipes)


def end(process, stdin=None):
    out, said = process.communicate(stdin, timeout=2 * PATIENCE)
    return process.returncode, out, said.decode()


def take(broker, **login):
    status, archive, said = end(begin(broker, "backup", "-", **login))
    assert status == 0, said
    return archive


def restore(broker, archive):
    status, _, said = end(begin(broker, "restore", "-"), archive)
    return said if status else None


def under_way(broker, **login):
    """A download whose reader has stopped, and what it has read."""
    download = begin(broker, "backup", "-", **login)
    return download, download.stdout.read(1000)


def fill_beyond_all_buffers(broker, user):
    channel = broker.channel(user)
    channel.queue_declare("big", durable=True)
    Publisher(broker, "big", user=user, size=100_000).send(300).wait()


def actions(broker):
    lines = [line for path in files(broker.data_dir, "*.jsonl") for line in path.read_text().splitlines()]
    return [(record.get("action"), record.get("actor")) for record in map(json.loads, lines)]


@pytest.fixture(scope="module")
def source(make_shared_wardmq):
    broker = make_shared_wardmq().start("--dev")
    broker.add_user("boss", "admins")
    fill(broker, "q", 50)
    return broker


def test_an_archive_from_a_remote_a_local_or_a_stopped_broker_restores(make_wardmq):
    broker = make_wardmq().start("--dev")
    broker.add_user("boss", "admins")
    fill(broker, "q", 50)
    archives = [take(broker, user="boss"), take(broker)]
    assert broker.stop() == 0
    for archive in [*archives, take(broker)]:
        copy = make_wardmq('[user_store]\nbackend = "file"')
        assert json.loads(end(begin(copy, "verify", "-", "--json"), archive)[1])["messages"] == 50
        assert restore(copy, archive) is None and copy.json("verify")["problems"] == []
        assert ("backup.archive", "boss") in actions(copy)
        assert all(path.stat().st_mode & 0o077 == 0 for path in copy.data_dir.rglob("*"))
        assert drain(copy.start(), "q", "boss") == list(range(50))
    assert copy.stop() == 0 and "not empty" in restore(copy, archive) and copy.json("verify")["problems"] == []


def test_only_an_administrator_whom_nothing_limits_gets_one(source):
    def token(user, *flags, **login):
        return source.cli("token", "create", user, *flags, **login).stdout.strip()

    source.add_user("reader")
    for scope in "users:*", "queues:*", "exchanges:*", "scopes:*", "namespaces:*", "audit:get", "metrics:get":
        source.cli("scope", "add", "reader", scope, *(["-n", "*"] if scope[0] in "qes" else []))
    source.add_user("fenced", "admins")
    source.cli("scope", "add", "fenced", "queues:consume", "--on", "hr.*", "--deny")
    narrowed = token("boss", "--only", "users:get", "--only", "queues:*")
    for login in {"user": "reader"}, {"user": "fenced"}, {"token": narrowed}:
        status, out, said = end(begin(source, "backup", "-", **login))
        assert (status, out) == (1, b"") and "wardmq refusals" in said, said
    assert not {actor for action, actor in actions(source) if action == "backup.archive"} & {"reader", "fenced"}
    assert take(source, token=token("boss"))


def test_a_cut_or_changed_archive_leaves_nothing_behind(source, make_wardmq):
    archive, copy, chance = take(source), make_wardmq(), random.Random(1)
    entries = tarfile.open(fileobj=io.BytesIO(archive)).getmembers()
    cuts = [0, len(archive) - 1, len(archive) - 1024, *(it.offset for it in entries)]
    spoilt = [archive[:cut] for cut in cuts + [it.offset_data + it.size // 2 for it in entries]]
    for entry in entries:
        for at in entry.offset + chance.randrange(100), entry.offset_data + chance.randrange(entry.size):
            spoilt.append(archive[:at] + bytes([archive[at] ^ 1]) + archive[at + 1 :])
    for bad in [*spoilt, archive + archive, b"Warning: a shell said this first\n" + archive]:
        assert "nothing was restored" in restore(copy, bad)
        assert not copy.data_dir.exists()
    (copy.data_dir / "lost+found").mkdir(parents=True)
    assert restore(copy, spoilt[-1]) and [path.name for path in copy.data_dir.iterdir()] == ["lost+found"]
    assert restore(copy, archive) is None


def resealed(archive, change):
    """With a right checksum, so that only the change itself can be the reason to refuse it."""
    tar, out, seal = tarfile.open(fileobj=io.BytesIO(archive)), io.BytesIO(), hashlib.sha256()
    entries = change([(entry, tar.extractfile(entry).read()) for entry in tar.getmembers()[:-1]])
    for entry, content in entries:
        seal.update(entry.name.encode() + b"\0" + len(content).to_bytes(8) + content)
    with tarfile.open(fileobj=out, mode="w", format=tarfile.GNU_FORMAT) as new:
        for entry, content in [*entries, (tarfile.TarInfo("seal"), seal.hexdigest().encode())]:
            entry.size = len(content)
            new.addfile(entry, io.BytesIO(content))
    return out.getvalue()


def test_strange_paths_links_and_missing_parts_are_refused(source, make_wardmq):
    archive, copy = take(source), make_wardmq()
    before = set(copy.folder.iterdir())
    paths = ["../out", "audit/../../out", "audit/..", "audit/a/b", "lock", "users.toml", "/backup.json"]
    kinds = [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE, tarfile.FIFOTYPE]
    for name, kind in [(path, tarfile.REGTYPE) for path in paths] + [("audit/link", kind) for kind in kinds]:
        entry = tarfile.TarInfo(name)
        entry.type, entry.linkname = kind, "../../broker.toml"
        assert name in restore(copy, resealed(archive, lambda entries, entry=entry: [(entry, b""), *entries]))
    assert "lacks a part" in restore(copy, resealed(archive, lambda entries: entries[:-2]))
    assert set(copy.folder.iterdir()) == before
    assert restore(copy, resealed(archive, list)) is None


def test_an_output_that_takes_nothing_is_a_failure(source):
    with open("/dev/full", "wb") as full:
        status, _, said = end(begin(source, "backup", "-", stdout=full))
    assert status == 1 and "cannot write to standard output" in said


def test_a_download_fails_when_its_right_or_its_broker_ends(make_wardmq):
    broker, copy = make_wardmq().start(), make_wardmq()
    for name in "boss", "other":
        broker.add_user(name, "admins")
    fill_beyond_all_buffers(broker, "boss")
    for user, cut in ("boss", lambda: broker.cli("group", "leave", "admins", "boss")), ("other", broker.stop):
        download, first = under_way(broker, user=user)
        assert "another archive" in end(begin(broker, "backup", "-"))[2]
        assert cut() != 1
        status, rest, said = end(download)
        assert status == 1 and "not whole" in said
        assert "cut short" in restore(copy, first + rest)
        if broker.process:
            eventually(lambda: ("backup.failed", "boss") in actions(broker))


def test_any_member_gives_an_archive_that_founds_a_cluster(tmp_path):
    old, new = Cluster(tmp_path / "old"), Cluster(tmp_path / "new")
    try:
        leader = old.start().leader()
        follower = old.others(leader)[0]
        leader.add_user("boss", "admins")
        channel = leader.channel("boss")
        channel.queue_declare("q", durable=True)
        Publisher(leader, "q", user="boss", size=50_000).send(50).wait()
        relayed = take(follower, user="boss")

        # A reader that stalls keeps no member from taking over, nor from stepping down.
        download, first = under_way(follower)
        leader.transfer(follower.name)
        assert end(begin(leader, "verify", "-"), first + end(download)[1])[0] == 0
        download, _ = under_way(follower)
        old.settle()[leader.name].transfer(leader.name)
        old.settle()
        assert end(download)[0] == 1
        for node in old.others(leader):
            node.kill()
        assert json.loads(end(begin(leader, "verify", "-", "--json"), take(leader))[1])["messages"] == 50

        assert restore(new["n2"], relayed) is None
        assert drain(new.start()["n3"], "q", "boss") == list(range(50))
    finally:
        print(old.logs(), new.logs())
        old.close()
        new.close()


def test_a_reader_that_pauses_near_the_end_gets_all_of_it_through_a_follower(tmp_path):
    with closing(Cluster(tmp_path)) as cluster:
        leader = cluster.start().leader()
        leader.add_user("boss", "admins")
        leader.channel("boss").queue_declare("q", durable=True)
        Publisher(leader, "q", user="boss", size=100_000).send(60).wait()
        download, archive = under_way(cluster.others(leader)[0], user="boss")
        while len(archive) < 500_000:
            archive += download.stdout.read(65536)
        # The rest fits into the buffers on the way, so the leader finishes, and closes its idle connection.
        time.sleep(15)
        status, rest, said = end(download)
        assert status == 0, said
        assert json.loads(end(begin(leader, "verify", "-", "--json"), archive + rest)[1])["messages"] == 60

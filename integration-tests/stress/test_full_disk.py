"""The whole data folder on a disk that fills up. storage/test_pressure.py has the message store by itself."""

import itertools
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from access_site import code_of
from pika.spec import Basic
from storage_support import (
    PRIVATE_MOUNTS,
    await_checkpoint,
    connect,
    drain,
    fill,
    fill_up,
    require_private_mounts,
    reserve_of,
)
from wire import method_frame

from harness import BINARY, eventually, refused


@pytest.fixture
def on_small_disk(make_wardmq, tmp_path):
    """Starts a broker whose data is on 32 MiB of its own. Returns it, and the path for a file to fill that with."""
    require_private_mounts()

    def start(backend):
        program = tmp_path / "wardmq"
        wardmq = make_wardmq(f'[storage]\nmin_free_disk = "0 B"\n[user_store]\nbackend = "{backend}"', binary=program)
        wardmq.data_dir.mkdir()
        # The disk lasts as long as this process, and so through the broker's restarts.
        script = 'mount -t tmpfs -o size=32m,mode=700 tmpfs "$0" && echo && exec cat'
        command = [*PRIVATE_MOUNTS, "sh", "-c", script, wardmq.data_dir]
        holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline()
        enter = f"nsenter --target {holder.pid} --user --mount --preserve-credentials"
        program.write_text(f'#!/bin/sh\nexec {enter} env -C {shlex.join([str(wardmq.folder), str(BINARY)])} "$@"\n')
        program.chmod(0o700)
        return wardmq.start("--dev"), Path(f"/proc/{holder.pid}/root{wardmq.data_dir}/filler")

    with ExitStack() as stack:
        yield start


def fill_for_good(filler):
    """Also takes the room that the message store gives up when it finds the disk full."""
    eventually(lambda: fill_up(filler) or reserve_of(filler.parent / "messages"), 0)
    fill_up(filler)


def users(wardmq):
    return {user["name"] for user in wardmq.json("user", "list")} - {"admin"}


def audited(wardmq):
    wardmq.cli("audit", "verify")
    return wardmq.cli("audit", "search", "--json").stdout


@pytest.mark.parametrize("backend", ["sled", "file"])
def test_changes_fail_cleanly_and_work_again_without_a_restart(on_small_disk, backend):
    wardmq, filler = on_small_disk(backend)
    made = set()
    for number in range(40):
        fill_up(filler)
        # So that each change is large, and sled's reserve is soon used up.
        ranges = [f"--from=10.{number}.{n // 250}.{n % 250}" for n in range(3000)]
        done = wardmq.cli("user", "add", f"user{number}", "--no-password", *ranges, check=False)
        if "the user store failed" in done.stderr:
            break
        assert done.returncode == 0 or "the change is made, but the audit log" in done.stderr
        made.add(f"user{number}")
    assert "the disk is full" in done.stderr or "No space" in done.stderr
    assert users(wardmq) == made

    filler.unlink()
    wardmq.cli("user", "add", "later", "--no-password")
    wardmq.restart(crash=True)
    assert users(wardmq) == made | {"later"}
    records = audited(wardmq)
    assert all(f'"{name}"' in records for name in made | {"later"})


def test_rights_can_be_taken_away_on_a_full_disk_and_the_audit_log_catches_up(on_small_disk):
    wardmq, filler = on_small_disk("sled")
    wardmq.add_user("mallory", "apps")
    channel = wardmq.channel("mallory")
    names = [f"other{number}" for number in range(12)]
    fill_for_good(filler)
    for name in names:
        wardmq.cli("user", "add", name, "--no-password", check=False)
    done = wardmq.cli("user", "disable", "mallory", check=False)
    assert done.returncode == 1 and "the change is made, but the audit log cannot be written" in done.stderr
    with refused(320):
        channel.queue_declare("q")

    filler.unlink()
    eventually(lambda: "the audit log is being written again" in wardmq.log())
    records = audited(wardmq)
    assert all(f'"{name}"' in records for name in names)


@pytest.mark.parametrize("backend", ["sled", "file"])
def test_the_broker_starts_on_a_full_disk_and_delivers(on_small_disk, backend):
    wardmq, filler = on_small_disk(backend)
    fill(wardmq, "q", 100, size=50_000)
    fill_up(filler)
    wardmq.kill()
    for _ in range(3):
        fill_up(filler)
        wardmq.start("--dev").stop()
    fill_up(filler)
    assert drain(wardmq.start("--dev"), "q") == list(range(100))
    filler.unlink()
    eventually(lambda: wardmq.cli("status", check=False).returncode, 0)
    fill(wardmq, "q", 5)
    wardmq.cli("user", "add", "later", "--no-password")
    assert wardmq.stop() == 0
    wardmq.cli("verify")


def test_a_log_that_cannot_be_written_stops_nothing(make_wardmq):
    wardmq = make_wardmq('[log]\nlevel = "debug"').start("--dev", wrapper=["sh", "-c", 'exec "$@" 2>/dev/full', "sh"])
    fill(wardmq, "q", 5)
    assert drain(wardmq, "q") == list(range(5))
    assert wardmq.stop() == 0


def test_a_grant_ends_on_a_full_disk_although_the_log_cannot_be_synced(on_small_disk):
    wardmq, filler = on_small_disk("sled")
    wardmq.add_user("member", "apps")
    fill(wardmq, "q", 1)
    wardmq.cli("grant", "member", "consume", "queue", "q")
    fill(wardmq, "scattered", 4000)
    member, consumer = wardmq.channel("member"), connect(wardmq)
    consumer.call(Basic.Consume(queue="scattered"))
    tags = [consumer.expect(Basic.Deliver).method.delivery_tag for _ in range(4000)]
    fill(wardmq, "enough-for-a-checkpoint", 3, size=100_000)
    await_checkpoint(filler.parent)
    scattered = iter(tags[::2])

    def acks_find_no_room():
        # A checkpoint can free some room after any one filling.
        fill_for_good(filler)
        consumer.write(*(method_frame(Basic.Ack(tag)) for tag in itertools.islice(scattered, 20)))
        return "the disk is full; confirms wait" in wardmq.log()

    eventually(acks_find_no_room)

    with ThreadPoolExecutor() as pool:
        revoking = pool.submit(wardmq.cli, "revoke", "member", "consume", "queue", "q", check=False)
        try:
            eventually(lambda: code_of(lambda: member.basic_get("q")), 403)
            assert not revoking.done(), "it is acknowledged only once it is synced"
        finally:
            filler.unlink()

"""The user store and the audit log after writes that fail. None of it takes a restart."""

from contextlib import contextmanager

import pytest
from storage_support import fill_up
from test_full_disk import audited, on_small_disk, users  # noqa: F401

from harness import eventually, refused


@contextmanager
def failing_writes(data, backend):
    """sled's batch reaches its file and then cannot be synced. The user file cannot be staged."""
    if backend == "sled":
        (data / "users/db/blobs").rename(data / "away")
        (data / "users/db/blobs").touch()
        yield
        (data / "users/db/blobs").unlink()
        (data / "away").rename(data / "users/db/blobs")
    else:
        (data / "users.toml.new").mkdir()
        yield
        (data / "users.toml.new").rmdir()


@pytest.mark.parametrize("backend", ["sled", "file"])
def test_changes_work_again_after_failed_writes_which_leave_nothing_behind(make_wardmq, backend):
    wardmq = make_wardmq(f'[user_store]\nbackend = "{backend}"').start()
    made = set()
    for turn in range(3):
        with failing_writes(wardmq.data_dir, backend):
            for name in ["lost", "lost-too"]:
                assert "the user store failed" in wardmq.cli("user", "add", name, "--no-password", check=False).stderr
        wardmq.cli("user", "add", f"user{turn}", "--no-password")
        made.add(f"user{turn}")
        assert users(wardmq) == made
    wardmq.restart(crash=True)
    assert users(wardmq) == made
    records = audited(wardmq)
    assert all(f'"{name}"' in records for name in made)


@pytest.mark.parametrize("backend", ["sled", "file"])
def test_revoking_works_on_a_disk_that_is_filled_again_and_again(on_small_disk, backend):  # noqa: F811
    wardmq, filler = on_small_disk(backend)
    names = [f"user{number}" for number in range(3)]
    for name in names:
        wardmq.add_user(name, "apps")
    for name in names:
        channel = wardmq.channel(name)
        fill_up(filler)
        done = wardmq.cli("user", "disable", name, check=False)
        assert done.returncode == 0 or "the change is made, but the audit log" in done.stderr
        with refused(320):
            channel.queue_declare("q")

    filler.unlink()
    wardmq.cli("user", "add", "later", "--no-password")
    eventually(lambda: audited(wardmq).count('"user.disable"'), len(names))
    wardmq.restart(crash=True)
    assert [user["enabled"] for user in wardmq.json("user", "list") if user["name"] in names] == [False] * len(names)

"""A backup is where the command sees it, also when the broker has mounts of its own, as under PrivateTmp."""

import shlex
from pathlib import Path

import pytest
from storage_support import PRIVATE_MOUNTS, require_private_mounts


@pytest.mark.parametrize("mount", ["-t tmpfs tmpfs", "--bind elsewhere"])
@pytest.mark.parametrize("name", ["private", "private/new", "private/new/deeper", "link/new"])
def test_a_folder_that_only_the_broker_would_see_is_refused(make_wardmq, mount, name):
    require_private_mounts()
    wardmq = make_wardmq()
    private = wardmq.folder / "private"
    private.mkdir()
    (wardmq.folder / "elsewhere").mkdir()
    (wardmq.folder / "link").symlink_to(private)
    script = f'mount {mount} {shlex.quote(str(private))} && exec "$@"'
    wardmq.start(wrapper=[*PRIVATE_MOUNTS, "sh", "-c", script, "sh"])

    done = wardmq.cli("backup", name, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "no backup was made" in done.stderr
    for view in (private, Path(f"/proc/{wardmq.pid}/root{private}")):
        assert not list(view.iterdir())

    wardmq.cli("backup", "shared/new")
    wardmq.cli("verify", "shared/new")

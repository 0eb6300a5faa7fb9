"""No change is in force without its record."""

import pytest

from harness import PATIENCE


@pytest.mark.parametrize("change", ["scope add bob queues:consume", "grant bob bind exchange amq.topic"])
def test_a_crash_on_writing_the_record_leaves_the_change_unmade(make_wardmq, change):
    broker = make_wardmq().start()
    broker.cli("user", "add", "bob", "--no-password")

    def rights():
        return broker.json("scope", "list", "bob"), broker.json("grants")

    before = rights()
    assert broker.stop() == 0
    [log] = (broker.data_dir / "audit").glob("*.jsonl")
    crash = ["-P", str(log), "-e", "trace=pwrite64", "-e", "inject=pwrite64:signal=KILL"]
    broker.start(wrapper=["strace", "-D", "-f", "-o", str(broker.folder / "trace"), *crash])
    assert broker.cli(*change.split(), check=False).returncode == 1
    broker.process.wait(PATIENCE)
    broker.restart(crash=True)
    assert rights() == before


def test_a_change_that_fails_after_its_record_is_retracted(make_wardmq):
    broker = make_wardmq('[user_store]\nbackend = "file"\n').start()
    with (broker.data_dir / "users.toml").open("a") as users:
        users.write("# An edit that has not been reloaded.\n")
    assert broker.cli("group", "add", "team", check=False).returncode == 1
    *_, tried, retraction = broker.json("audit", "search", "--event", "change")
    assert (tried["action"], retraction["action"], retraction["details"]["records"]) == (
        "group.add",
        "change.failed",
        1,
    )

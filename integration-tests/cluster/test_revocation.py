"""An acknowledged revocation holds on a leader that does not know that it has been replaced."""

from contextlib import suppress
from signal import SIGCONT, SIGSTOP

import pytest
from history import PERSISTENT
from pika.spec import Basic, Confirm
from storage_support import connect

from harness import refused


@pytest.fixture
def cluster(make_cluster, shim):
    started = make_cluster(can_be_cut=True, env=shim).start()
    for user in ("app", "leaver"):
        started["n1"].add_user(user, "apps")
    return started


def what_leaks(cluster, has_lease):
    old = cluster.leader()
    publisher, leaver = connect(old, "app"), connect(old, "leaver")
    publisher.declare("secrets", durable=True)
    old.cli("grant", "leaver", "consume", "queue", "secrets")
    leaver.call(Basic.Consume(queue="secrets", no_ack=True))
    publisher.publish("secrets", b"before")
    assert leaver.expect(Basic.Deliver).body == b"before"

    if not has_lease:
        (old.folder / "no-lease").touch()
    old.signal(SIGSTOP)
    cluster.isolate(old)
    new = cluster.leader(cluster.others(old))
    new.cli("revoke", "leaver", "consume", "queue", "secrets")
    publisher.publish("secrets", b"after")
    old.signal(SIGCONT)
    with suppress(EOFError):
        return leaver.expect(Basic.Deliver).body
    with refused(403):
        new.channel("leaver").basic_get("secrets")


def test_a_frozen_leader_that_wakes_up_sends_nothing(cluster):
    assert what_leaks(cluster, has_lease=True) is None


def test_without_the_lease_it_would(cluster):
    assert what_leaks(cluster, has_lease=False) == b"after"


def test_a_minority_confirms_nothing_and_acknowledges_no_change(cluster):
    leader = cluster.leader()
    wire = connect(leader, "app")
    wire.declare("orders", durable=True)
    wire.call(Confirm.Select())
    cluster.isolate(leader)
    wire.publish("orders", b"in doubt", b"".join(PERSISTENT.encode()))
    # It changes nothing, so only the barrier can keep it from being acknowledged.
    assert leader.cli("user", "enable", "leaver", check=False).returncode == 1
    with pytest.raises(EOFError):
        wire.read_command()


def test_every_member_has_each_change_once_in_its_own_chain(cluster):
    def changes(node):
        lines = "".join(path.read_text() for path in sorted(node.data_dir.glob("audit/audit-*"))).splitlines()
        return [line.split('"target":"')[1].split('"')[0] for line in lines if '"action":"group.add"' in line]

    for number in range(4):
        cluster.leader().cli("group", "add", f"team{number}")
        cluster.leader().kill()
        cluster.start()
    cluster["n3"].wipe()
    cluster.start()["n3"].cli("group", "add", "last")
    cluster.settle()
    for node in cluster.running():
        assert node.stop() == 0
        assert node.json("verify")["problems"] == []
        assert changes(node) == ["team0", "team1", "team2", "team3", "last"]
        assert "missed_changes" not in next(node.data_dir.glob("audit/audit-*")).read_text()

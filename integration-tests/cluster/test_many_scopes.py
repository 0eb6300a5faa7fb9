"""A holder's scopes are stored in pages, by a single node and by a cluster."""

import json

SCOPES = [f"{'deny ' * (number % 2)}queues:get in / on q{number}" for number in range(300)]


def held(broker):
    return [scope["text"] for scope in broker.json("scope", "list", "group:wide")]


def change(broker, expected, number):
    """Takes an allow out of the middle, and gives a deny."""
    broker.cli("scope", "remove", "group:wide", "queues:get", f"--on=q{number}")
    broker.cli("scope", "add", "group:wide", "queues:get", f"--on=new{number}", "--deny")
    expected.remove(SCOPES[number])
    expected.append(f"deny queues:get in / on new{number}")


def test_they_keep_their_order_through_a_failover_a_backup_and_a_crash(cluster, make_wardmq, tmp_path):
    leader = cluster.leader()
    leader.cli("apply", "-", stdin=f"format = 1\n[groups.wide]\nscopes = {json.dumps(SCOPES)}")
    expected = held(leader)
    assert sorted(expected) == sorted(SCOPES)
    change(leader, expected, 100)
    leader.kill()
    leader = cluster.leader()
    assert held(leader) == expected
    change(leader, expected, 200)

    leader.cli("backup", tmp_path / "backup")
    alone = make_wardmq()
    alone.cli("restore", tmp_path / "backup")
    change(alone.start("--dev"), expected, 2)
    assert held(alone.restart(crash=True)) == expected

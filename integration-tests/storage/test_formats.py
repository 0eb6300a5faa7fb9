"""Data of every released format must open. scripts/make_format_fixture.py made the archives; never remake one."""

import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from harness import eventually, refused
from harness.cluster import Cluster

ARCHIVES = sorted((Path(__file__).parent / "formats").glob("*.tar.gz"))


def take_all(channel, queue):
    return list(iter(lambda: channel.basic_get(queue, auto_ack=True), (None, None, None)))


@pytest.mark.parametrize("part", ["sled", "file", "backup"])
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_stored_data_opens_with_all_that_it_held(make_wardmq, tmp_path, archive, part):
    subprocess.run(["tar", "--no-same-owner", "-xzf", archive, "-C", tmp_path], check=True)
    wardmq = make_wardmq()
    if part == "backup":
        wardmq.cli("restore", tmp_path / part)
    else:
        (tmp_path / part).rename(wardmq.data_dir)
    assert wardmq.json("verify")["problems"] == []
    check_contents(wardmq.start(), (tmp_path / f"{part}.token").read_text())


@pytest.mark.parametrize("archive", ARCHIVES[1:], ids=lambda path: path.name)
def test_the_members_of_a_cluster_open_with_all_that_they_held(tmp_path, archive):
    subprocess.run(["tar", "--no-same-owner", "-xzf", archive, "-C", tmp_path], check=True)
    with closing(Cluster(tmp_path / "cluster")) as cluster:
        for name, node in cluster.nodes.items():
            (tmp_path / name).rename(node.data_dir)
            assert node.json("verify")["problems"] == []
        check_contents(cluster.start()["n2"], (tmp_path / "n2.token").read_text())


def check_contents(wardmq, token):
    alice = wardmq.channel("alice", namespace="shop")
    with refused(403):
        wardmq.channel("bob", namespace="shop").queue_purge("orders")
    orders = take_all(wardmq.channel("bob", token, "shop"), "orders")
    assert [content for _, _, content in orders] == [(b"order %d" % n).ljust(1000) for n in range(10, 305)]
    method, properties, _ = orders[0]
    assert (method.exchange, method.routing_key, properties.headers) == ("events", "order.paid", {"n": 10})

    assert [content for _, _, content in take_all(alice, "urgent")] == [b"high", b"low"]
    [(_, properties, content)] = take_all(alice, "dead")
    assert (content, properties.headers["x-death"][0]["reason"]) == (b"rejected", "rejected")
    [(_, properties, content)] = take_all(alice, "retried")
    assert (content, properties.headers["x-delivery-count"], properties.reply_to) == (b"twice", 2, "urgent")
    alice.basic_publish("front", "order.new", b"routed")
    alice.basic_publish("front", "other", b"not routed")
    assert [content for _, _, content in take_all(alice, "orders")] == [b"routed"]
    assert wardmq.cli("can", "bob", "publish", "queue", "public.news", "-n", "shop").returncode == 0

    eventually(lambda: alice.basic_get("due", auto_ack=True)[2], b"delayed")
    assert [policy["name"] for policy in wardmq.json("policy", "list", "-n", "shop")] == ["short"]
    wardmq.cli("scope", "remove", "alice", "exchanges:publish", "--on", "graveyard", "--deny", "-n", "shop")
    eventually(lambda: alice.basic_get("dead", auto_ack=True)[2], b"waited")


def test_each_format_has_its_archive():
    assert [archive.name for archive in ARCHIVES] == ["1.tar.gz", "2.tar.gz"]


@pytest.mark.parametrize("team_may_bind", [True, False])
def test_a_route_of_format_1_gains_its_team_if_that_holds_the_rights_at_the_upgrade(
    make_wardmq, tmp_path, team_may_bind
):
    subprocess.run(["tar", "--no-same-owner", "-xzf", ARCHIVES[0], "-C", tmp_path], check=True)
    wardmq = make_wardmq()
    (tmp_path / "file").rename(wardmq.data_dir)
    users = wardmq.data_dir / "users.toml"
    if team_may_bind:
        users.write_text(users.read_text().replace("exchanges:create in shop", "exchanges:bind in shop"))
    wardmq.start()
    wardmq.cli("scope", "add", "group:team", "exchanges:bind", "-n", "shop")
    wardmq.restart(crash=True)
    wardmq.cli("transfer", "exchange", "events", "bob", "-n", "shop")
    wardmq.cli("group", "leave", "team", "alice")
    [binding] = [each for each in wardmq.json("route", "list", "-n", "shop") if each["destination"] == "queue:orders"]
    expected = (["alice", "group:team"], "live") if team_may_bind else (["alice"], "suspended")
    assert (binding["authors"], binding["state"]) == expected

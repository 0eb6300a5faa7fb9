"""What an operator does to a cluster, and what disks do to it."""

import shutil
import subprocess
from pathlib import Path
from signal import SIGHUP

import pika
import pytest
from history import Workload
from pika.spec import Connection
from storage_support import PRIVATE_MOUNTS, Publisher, body, connect, require_private_mounts

from harness import eventually, free_port
from harness.web import get


def fill(node, queue, count, size=16):
    connect(node, "app").declare(queue, durable=True)
    Publisher(node, queue, user="app", size=size).send(count).wait()


def contents(node, queue):
    channel = node.channel("app")
    count = channel.queue_declare(queue, passive=True).method.message_count
    found = [content for _, (_, _, content) in zip(range(count), channel.consume(queue), strict=False)]
    channel.close()
    return found


def roles(node):
    return {member["name"]: member["role"] for member in node.status()["members"]}


def fails(node, *command):
    done = node.cli(*command, check=False)
    assert done.returncode != 0, done.stdout
    return done.stderr


def test_a_rolling_restart_loses_nothing(cluster):
    workload = Workload(cluster, seed=1)
    for node in cluster.running():
        workload.await_progress()
        node.restart()
        cluster.settle()
    workload.finish().check()


def test_members_come_and_go_under_load(cluster):
    workload, n2 = Workload(cluster, seed=2), cluster["n2"]
    n4 = cluster.newcomer("n4")
    address = f"127.0.0.1:{n4.cluster_port}"
    assert "must run there first" in fails(n2, "cluster", "add", "n4", address)
    n4.start()
    eventually(lambda: f"run `wardmq cluster add n4 {address}`" in n4.log())
    assert roles(n4) == {"n1": "leader", "n2": "follower", "n3": "follower", "n4": "joining"}
    assert "is named n4" in fails(n2, "cluster", "add", "n5", address)
    n2.cli("cluster", "add", "n4", address)
    assert roles(cluster.settle()["n4"])["n4"] == "follower"

    n2.transfer("n1")
    n2.cli("cluster", "remove", "n1")
    assert cluster["n1"].exit_status() == 1 and "n1 has been removed" in cluster["n1"].log()
    n2.transfer("n4")
    assert roles(cluster.settle()["n2"]) == {"n2": "follower", "n3": "follower", "n4": "leader"}
    assert "no member" in fails(n2, "cluster", "remove", "n1")

    cluster["n3"].kill()
    eventually(lambda: "cannot take over" in n4.cli("cluster", "transfer", "n3", check=False).stderr)
    cluster.leader()
    assert "only 1 of the 2 voters" in fails(n2, "cluster", "remove", "n2")
    n2.cli("cluster", "remove", "n3")
    assert "one disk only" in fails(n2, "cluster", "remove", "n2")
    workload.await_progress()
    workload.finish().check()
    actions = [
        record["action"] for record in n2.json("audit", "search", "--limit=1000") if record.get("kind") == "member"
    ]
    assert [each for each in actions if each != "cluster.transfer"] == [
        "cluster.add",
        "cluster.remove",
        "cluster.remove",
    ]


def test_a_transfer_closes_connections_in_good_order(cluster):
    leader = cluster.leader()
    wires = [connect(node, "app") for node in (leader, cluster.others(leader)[0])]
    wires[0].declare("passing", exclusive=True)
    successor = leader.transfer()
    assert [wire.expect(Connection.Close, 0).method.reply_code for wire in wires] == [320, 320]
    assert successor != leader.name == leader.status()["node"]
    assert leader.json("queue", "list") == []


def test_a_cluster_of_one_grows(make_cluster):
    cluster = make_cluster(1).start()
    cluster["n1"].add_user("app", "apps")
    fill(cluster["n1"], "orders", 10)
    assert "one disk only" in cluster["n1"].restart(crash=True).cli("cluster", "wait").stdout
    for name in ("n2", "n3"):
        cluster.newcomer(name)
    cluster["n2"].config_path.write_text(cluster["n3"].config_path.read_text().replace('name = "n3"', 'name = "n2"'))
    for name in ("n2", "n3"):
        cluster["n1"].cli("cluster", "add", name, f"127.0.0.1:{cluster[name].start().cluster_port}")
    cluster.settle()["n1"].kill()
    assert len(contents(cluster.leader(), "orders")) == 10


def test_each_node_in_turn_heals_from_an_empty_disk(make_cluster):
    cluster = make_cluster(config='[storage]\nmemory_budget = "1MiB"').start()
    cluster["n1"].add_user("app", "apps")
    fill(cluster["n1"], "backlog", 2000, size=20_000)
    for node in cluster.running():
        node.wipe()
        cluster.start()
    assert contents(cluster["n1"], "backlog") == [body(number, 20_000) for number in range(2000)]


def test_a_member_is_neither_opened_alone_nor_repaired(cluster):
    node = cluster["n2"]
    assert node.stop() == 0
    assert "only through one" in fails(node, "user", "list")
    assert "is not repaired" in fails(node, "repair", "--yes")
    config = node.config_path.read_text()
    node.config_path.write_text("")
    assert "has no [cluster] table" in fails(node, *node.serve_command()[1:])
    node.config_path.write_text(config)
    shutil.rmtree(node.data_dir / "cluster")
    assert "empty the data folder" in fails(node, *node.serve_command()[1:])


def test_a_node_refuses_the_folder_of_another(cluster):
    cluster["n3"].stop()
    cluster["n2"].wipe()
    shutil.copytree(cluster["n3"].data_dir, cluster["n2"].data_dir)
    assert "this data folder is n3's" in fails(cluster["n2"], *cluster["n2"].serve_command()[1:])


def test_a_member_moves_to_another_address(cluster):
    mover, port = cluster["n3"], free_port()
    for node in cluster.running():
        node.config_path.write_text(node.config_path.read_text().replace(f':{mover.cluster_port}"', f':{port}"'))
    assert get(mover.restart().http_url + "/health/ready")[0] == 503
    for node in cluster.others(mover):
        node.signal(SIGHUP)
    cluster.settle()
    eventually(lambda: get(mover.http_url + "/health/ready")[0], 200)


def test_any_node_writes_a_backup_that_stands_alone(cluster, make_wardmq, tmp_path):
    fill(cluster.leader(), "orders", 300)
    for node in cluster.running():
        assert node.json("backup", tmp_path / node.name)["messages"] == 300
        alone = make_wardmq()
        alone.cli("restore", tmp_path / node.name)
        assert contents(alone.start(), "orders") == [body(number) for number in range(300)]


def test_a_survivor_is_recovered_and_founds_a_new_cluster(cluster, tmp_path):
    fill(cluster.leader(), "orders", 50)
    survivor, old_id = cluster.settle()["n3"], cluster["n3"].status()["cluster"]
    assert "is locked" in fails(survivor, "cluster", "recover", "--force")
    for node in cluster.running():
        node.kill()
    cluster["n1"].data_dir.rename(tmp_path / "n1")
    cluster["n2"].wipe()
    for node in cluster.nodes.values():
        node.start()
    eventually(lambda: "have lost their data" in survivor.cli("cluster", "status", check=False).stdout)
    cluster["n1"].wipe()
    for node in cluster.running():
        node.kill()
    (tmp_path / "n1").rename(cluster["n1"].data_dir)
    assert "add --force" in survivor.cli("cluster", "recover").stdout
    assert "review who may do what" in survivor.cli("cluster", "recover", "--force").stdout

    cluster["n1"].start()
    assert "is in a cluster already" in fails(survivor, *survivor.serve_command()[1:])
    for name in ("n1", "n2"):
        cluster[name].wipe()
    assert cluster.start()["n1"].status()["cluster"] not in (old_id, None)
    assert contents(cluster["n2"], "orders") == [body(number) for number in range(50)]


def test_a_leader_whose_disk_stalls_gives_way(make_cluster, shim):
    cluster = make_cluster(env=shim).start()
    leader = cluster.leader()
    leader.add_user("app", "apps")
    workload = Workload(cluster, seed=3)
    (leader.folder / "stall").touch()
    cluster.leader(cluster.others(leader))
    workload.await_progress()
    (leader.folder / "stall").unlink()
    cluster.settle()
    workload.finish().check()


def test_messages_age_by_one_clock_although_the_next_leader_is_a_day_ahead(make_cluster):
    cluster, [library] = make_cluster(), Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    skew = ["env", f"LD_PRELOAD={library}", "FAKETIME=+1d", "FAKETIME_DONT_FAKE_MONOTONIC=1", "FAKETIME_DISABLE_SHM=1"]
    cluster["n2"].start(wrapper=skew)
    cluster.start()["n1"].add_user("app", "apps")
    channel = cluster["n1"].channel("app")
    channel.queue_declare("hourly", durable=True, arguments={"x-message-ttl": 3_600_000})
    channel.basic_publish("", "hourly", b"young", pika.BasicProperties(delivery_mode=2))
    assert "seconds apart" in cluster["n1"].status()["warnings"][0]
    cluster["n1"].transfer("n2")
    assert cluster["n3"].channel("app").basic_get("hourly")[2] == b"young"


@pytest.fixture
def small_disk():
    """Puts a node's data on a disk of its own, which another process holds."""
    require_private_mounts()
    holders = []

    def mount(node, size):
        node.data_dir.mkdir()
        script = f'mount -t tmpfs -o size={size},mode=700 tmpfs "$0" && echo && exec cat'
        command = [*PRIVATE_MOUNTS, "sh", "-c", script, node.data_dir]
        holders.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holders[-1].stdout.readline()
        node.data_dir = Path(f"/proc/{holders[-1].pid}/root{node.data_dir}")
        node.env["WARDMQ_DATA_DIR"] = str(node.data_dir)

    yield mount
    for holder in holders:
        holder.communicate()


def publish_until_blocked(publisher):
    for _ in range(2500):
        publisher.send(1)
        if isinstance(publisher.wire.read_command().method, Connection.Blocked):
            return
    pytest.fail("it was never held back")


@pytest.mark.parametrize("small", [("n1", "n2", "n3"), ("n2", "n3")], ids=["all", "followers"])
def test_publishers_wait_before_a_majority_is_out_of_disk(make_cluster, small_disk, small):
    cluster = make_cluster()
    for name in small:
        small_disk(cluster[name], "256m")
    leader = cluster.start().leader()
    leader.add_user("app", "apps")
    connect(leader, "app").declare("heap", durable=True)
    for _ in range(2):
        publisher = Publisher(leader, "heap", user="app", size=100_000)
        eventually(lambda: leader.cli("status", check=False).returncode, 0)
        publish_until_blocked(publisher)
        publisher.wire.sock.close()
        assert publisher.sent > 100
        leader.cli("queue", "purge", "heap", "--yes")
        # The reserve and each file of the log take 16 MiB. The entries since the last checkpoint can span two files.
        eventually(lambda: all(shutil.disk_usage(cluster[name].data_dir).used < 56 << 20 for name in small))
    assert not any("the disk is full" in node.log() for node in cluster.settle().running())


def test_the_others_go_on_while_one_disk_is_full(make_cluster, small_disk):
    cluster = make_cluster()
    small_disk(cluster["n3"], "256m")
    cluster.start()["n1"].add_user("app", "apps")
    ballast = cluster["n3"].data_dir / "ballast"
    subprocess.run(["dd", "if=/dev/zero", f"of={ballast}", "bs=1M"], capture_output=True)
    fill(cluster["n1"], "heap", 400, size=100_000)
    eventually(lambda: get(cluster["n3"].http_url + "/health/ready")[0], 503)
    ballast.unlink()
    cluster.settle()["n1"].transfer("n3")
    assert contents(cluster["n3"], "heap") == [body(number, 100_000) for number in range(400)]


def test_a_standalone_broker_says_that_it_is_one(wardmq):
    for command in ("status", "wait", "transfer"):
        assert "stands alone" in fails(wardmq, "cluster", command)

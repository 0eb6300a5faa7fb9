"""Setting a cluster up: its table, its secret, its first start, and its port."""

import os
import random
import socket
import ssl
import subprocess
from contextlib import suppress

import pytest
from history import PERSISTENT

from harness import BINARY, ROOT, eventually, free_port, refused

MEMBERS = 'members = { n1 = "127.0.0.1:1", n2 = "127.0.0.1:2", n3 = "127.0.0.1:3" }'
TABLE = f'[cluster]\nname = "n1"\nsecret_file = "secret"\n{MEMBERS}\n'
SECRET = random.Random(0).randbytes(32).hex().encode()
EIGHT = ", ".join(f'n{n} = "127.0.0.1:{n}"' for n in range(1, 9))


def check(make_wardmq, table=TABLE, secret=SECRET, mode=0o600):
    node = make_wardmq(table)
    (node.folder / "secret").write_bytes(secret)
    (node.folder / "secret").chmod(mode)
    return node.cli("config", "check", check=False)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('name = "n1"', 'name = "n9"', "line 2: this node's name, n9, is not among"),
        ('name = "n1"\n', "", "name"),
        ('name = "n1"', 'name = "n 1"', "is no name for a member"),
        ('"secret"', '"missing"', "line 3: cannot use the secret in"),
        ("secret_file", "secret", "secret_file"),
        (', n3 = "127.0.0.1:3"', "", "list three or five"),
        ("127.0.0.1:3", "127.0.0.1:2", "n2 and n3 have the same address"),
        ("127.0.0.1:3", "127.0.0.1", "write HOST:PORT"),
        ("127.0.0.1:3", "amqp://host:3", "write HOST:PORT"),
        ("127.0.0.1:1", "0.0.0.0:1", "other nodes cannot connect"),
        (MEMBERS, "members = {}", "is empty"),
        (MEMBERS, 'members = ["127.0.0.1:1"]', "line 4"),
        (MEMBERS, f"members = {{ {EIGHT} }}", "at most 7"),
    ],
)
def test_a_wrong_table_gets_a_message_that_names_the_cause(make_wardmq, old, new, cause):
    done = check(make_wardmq, TABLE.replace(old, new))
    assert done.returncode == 1 and cause in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("secret", "mode", "cause"),
    [
        (SECRET, 0o640, "chmod 600"),
        (b"", 0o600, "0 lines"),
        (SECRET[:31], 0o600, "at least 32"),
        (b"ab" * 32, 0o600, "random"),
        (b"\n".join([SECRET] * 3), 0o600, "3 lines"),
        (SECRET.decode().encode("utf-16"), 0o600, "UTF-8"),
    ],
)
def test_a_weak_secret_is_refused_and_not_shown(make_wardmq, secret, mode, cause):
    done = check(make_wardmq, secret=secret, mode=mode)
    assert done.returncode == 1 and cause in done.stderr and SECRET[:12].decode() not in done.stderr


def test_dev_is_refused(make_cluster):
    node = make_cluster()["n1"]
    assert "--dev does not work in a cluster" in node.cli(*node.serve_command("--dev")[1:], check=False).stderr
    assert not node.data_dir.exists()


def test_it_forms_only_with_all_members_and_the_secret_may_be_saved_in_any_way(make_cluster):
    cluster = make_cluster()
    for name, text in {"n2": f"\ufeff{cluster.secret}\r\n\r\n", "n3": f" {cluster.secret}"}.items():
        (cluster[name].folder / "cluster.secret").write_bytes(text.encode())
    assert "can be used only through one" in cluster["n3"].cli("user", "list", check=False).stderr
    cluster["n2"].start()
    cluster["n1"].start()
    eventually(lambda: "waits for n3" in cluster["n2"].cli("cluster", "status", check=False).stdout)
    assert cluster["n1"].cli("cluster", "status", check=False).returncode == 1
    assert "has not settled within 1s" in cluster["n1"].cli("cluster", "wait", "--timeout=1s", check=False).stderr

    status = cluster.start()["n3"].status()
    assert [member["role"] for member in status["members"]] == ["leader", "follower", "follower"]
    assert (status["leader"], status["warnings"]) == ("n1", [])
    cluster["n3"].connect("admin", (cluster["n1"].data_dir / "admin-password").read_text().strip())


def test_members_that_disagree_say_how(make_cluster):
    cluster = make_cluster()
    (cluster["n2"].folder / "cluster.secret").write_text(os.urandom(32).hex())
    cluster["n3"].config_path.write_text(cluster["n3"].config_path.read_text().replace("n3", "n4"))
    for node in cluster.nodes.values():
        node.start()
    problems = [member["problem"] for member in cluster["n1"].status()["members"]]
    assert "another secret" in problems[1] and "is named n4" in problems[2]
    assert {member["version"] for member in cluster["n2"].status()["members"] if member["name"] != "n2"} == {None}


def test_the_port_is_encrypted_and_closes_on_strangers(make_cluster):
    cluster = make_cluster(can_be_cut=True)
    cluster.links.is_recording = True
    leader = cluster.start().leader()
    leader.add_user("app", "apps")
    channel = cluster.others(leader)[0].channel("app")
    channel.queue_declare("plain-to-see", durable=True)
    channel.basic_publish("", "plain-to-see", b"plain-to-see" * 1000, PERSISTENT)
    assert len(cluster.links.carried) > 24_000
    assert not any(word in cluster.links.carried for word in (b"plain-to-see", b"pass-word", b'"n1"'))

    noise = random.Random(1)
    for data in (
        b"GET / HTTP/1.1\r\n\r\n",
        b"AMQP\0\0\x09\x01",
        b"\x16\x03\x01\x00\x05hello",
        noise.randbytes(70_000),
        b"",
    ):
        with socket.create_connection(("127.0.0.1", leader.cluster_port), 30) as stranger, suppress(ConnectionError):
            stranger.sendall(data)
            assert len(stranger.makefile("rb").read()) <= 7, "more than a TLS alert"
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(("127.0.0.1", leader.cluster_port), 30) as plain, pytest.raises(OSError):
        anyone.wrap_socket(plain)

    idle = [socket.create_connection(("127.0.0.1", leader.cluster_port)) for _ in range(100)]
    cluster.others(leader)[1].restart()
    cluster.settle()
    assert all(each.close() is None for each in idle)


def test_the_secret_is_changed_without_a_stop(cluster):
    new = os.urandom(32).hex()
    for lines in ([cluster.secret, new], [new, cluster.secret], [new]):
        for node in cluster.running():
            (node.folder / "cluster.secret").write_text("\n".join(lines))
            node.restart()
            cluster.settle()
    cluster["n2"].channel("app")


@pytest.mark.parametrize("part", ["sled", "file", "backup"])
@pytest.mark.parametrize(
    "archive", sorted(ROOT.glob("integration-tests/storage/formats/*.tar.gz")), ids=lambda it: it.name
)
def test_a_standalone_folder_of_any_release_founds_a_cluster(make_cluster, tmp_path, archive, part):
    subprocess.run(["tar", "--no-same-owner", "-xzf", archive, "-C", tmp_path], check=True)
    cluster = make_cluster()
    founder = cluster["n2"]
    if part == "backup":
        founder.cli("restore", tmp_path / part)
    else:
        (tmp_path / part).rename(founder.data_dir)
    cluster.start()
    assert not list(founder.data_dir.glob("users*")) and list(founder.data_dir.glob("before-cluster/*/users*"))
    founder.wipe()

    node = cluster.leader()
    with refused(403):
        node.channel("bob", namespace="shop").queue_purge("orders")
    bob = node.channel("bob", (tmp_path / f"{part}.token").read_text(), "shop")
    orders = [content for _, _, content in iter(lambda: bob.basic_get("orders"), (None, None, None))]
    assert orders == [(b"order %d" % n).ljust(1000) for n in range(10, 305)]


def test_standalone_data_is_never_replaced(make_cluster, make_wardmq):
    cluster, folders = make_cluster(), [make_wardmq() for _ in range(2)]
    for alone, name in zip(folders, ("n1", "n2"), strict=True):
        alone.add_user(f"of-{name}")
        alone.data_dir.rename(cluster[name].data_dir)
    for node in cluster.nodes.values():
        node.start()
    eventually(lambda: "n1 and n2 both have" in cluster["n1"].log() and "n2 and n1 both have" in cluster["n2"].log())
    cluster["n2"].stop()
    cluster["n2"].data_dir.rename(folders[1].data_dir)
    cluster.start()

    late = cluster["n2"]
    late.wipe()
    folders[1].data_dir.rename(late.data_dir)
    assert "would replace the standalone broker's data" in late.cli(*late.serve_command()[1:], check=False).stderr
    assert "of-n2" in late.cli("user", "list").stdout


def test_the_script_starts_three_local_nodes(tmp_path):
    ports = {name: ",".join(str(free_port()) for _ in range(3)) for name in ("AMQP", "HTTP", "CLUSTER")}
    env = os.environ | {f"{name}_PORTS": each for name, each in ports.items()} | {"WARDMQ_BIN": str(BINARY)}
    with subprocess.Popen([ROOT / "scripts/cluster", tmp_path], env=env, stdout=subprocess.PIPE, text=True) as script:
        try:
            assert any("n1 leads" in line for line in iter(script.stdout.readline, ""))
        finally:
            script.terminate()
    assert all("stopped" in (tmp_path / f"n{n}.log").read_text().splitlines()[-1] for n in (1, 2, 3))

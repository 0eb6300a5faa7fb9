"""Starting and stopping: the data folder, the first administrator, --dev, --root-tokens and signals."""

import os
import pty
import re
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pika
import pytest

from harness import PATIENCE, Wardmq, eventually, refused

BACKENDS = [pytest.param(f"[user_store]\nbackend = '{name}'", id=name) for name in ("sled", "file")]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def failed_start(broker, *flags):
    done = broker.cli(*broker.serve_command(*flags)[1:], check=False)
    assert done.returncode == 1
    assert "panicked" not in done.stderr
    return done.stderr


def user_names(broker):
    return [user["name"] for user in broker.json("user", "list")]


@pytest.mark.parametrize("config", BACKENDS)
def test_the_first_start_makes_an_administrator_once(make_wardmq, config):
    broker = make_wardmq(config)
    broker.add_user("alice", "apps")
    assert user_names(broker) == ["alice"]
    broker.start()
    file = broker.data_dir / "admin-password"
    password = file.read_text().strip()
    assert (mode(file), mode(broker.data_dir), mode(broker.data_dir / "control.sock")) == (0o600, 0o700, 0o600)
    assert "admin-password" in broker.log()
    assert password not in broker.log()
    assert broker.json("user", "list", user="admin", password=password)
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        broker.connect("guest")

    file.unlink()
    assert broker.restart(crash=True).connect("admin", password).is_open
    broker.cli("user", "delete", "admin", "--yes")
    assert user_names(broker.restart()) == ["alice"]
    assert not file.exists()


def test_an_admin_made_before_the_first_start_is_left_alone(make_wardmq):
    broker = make_wardmq()
    broker.add_user("admin", "admins")
    assert broker.start().connect("admin").is_open
    assert not (broker.data_dir / "admin-password").exists()


def test_a_terminal_gets_the_first_password_and_no_file_does(make_wardmq):
    broker = make_wardmq()
    screen, terminal = pty.openpty()
    with broker.log_path.open("wb") as log:
        broker.process = subprocess.Popen(
            broker.serve_command(), cwd=broker.folder, env=broker.env, stdout=terminal, stderr=log
        )
    eventually(lambda: "ready" in broker.log())
    password = re.search(r"password (\w{32})", os.read(screen, 4096).decode())[1]
    os.close(screen)
    os.close(terminal)
    assert broker.connect("admin", password).is_open
    assert password not in broker.log()
    assert not (broker.data_dir / "admin-password").exists()


def test_dev_admits_guest_without_storing_it(make_wardmq):
    broker = make_wardmq().start("--dev")
    broker.channel().queue_declare("anything")
    assert [user["name"] for user in broker.json("user", "list", user="guest")] == ["admin"]
    assert broker.stop() == 0
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        broker.start().connect("guest")


def test_dev_refuses_to_listen_beyond_loopback(make_wardmq):
    broker = make_wardmq("[[listener]]\n[[listener]]\nbind = '0.0.0.0:0'")
    assert "--dev refuses to listen beyond loopback" in failed_start(broker, "--dev")
    assert not broker.data_dir.exists()


def test_root_tokens_act_as_root(make_wardmq):
    broker, token = make_wardmq(), "r" * 40
    assert "tokens.txt" in failed_start(broker, "--root-tokens", "tokens.txt")
    (broker.folder / "tokens.txt").write_text(f"{token}\n")
    broker.start("--root-tokens", "tokens.txt")
    broker.cli("group", "add", "team", token=token)
    assert broker.cli("group", "add", "other", token="x" * 40, check=False).returncode == 1
    assert token not in broker.log()


@pytest.mark.parametrize("protocol", ["amqp", "http"])
def test_a_port_in_use_is_named(make_wardmq, protocol):
    broker = make_wardmq()
    port = getattr(broker, f"{protocol}_port")
    with socket.create_server(("127.0.0.1", port)):
        assert f"cannot listen for {protocol} on 127.0.0.1:{port}: Address already in use" in failed_start(broker)
    assert not (broker.data_dir / "admin-password").exists()


def test_a_locked_data_folder_is_named_and_its_broker_goes_on(make_wardmq, wardmq):
    error = failed_start(make_wardmq(), "--data-dir", str(wardmq.data_dir))
    assert f"{wardmq.data_dir} is locked" in error
    assert f"process {wardmq.pid}" in error
    wardmq.add_user("alice", "apps")
    assert wardmq.connect("alice").is_open


def test_a_data_folder_that_cannot_be_one_is_named(make_wardmq):
    broker = make_wardmq()
    broker.data_dir.write_text("mine")
    assert "cannot create the data folder data" in failed_start(broker)
    assert broker.data_dir.read_text() == "mine"


def test_only_a_dedicated_data_folder_has_its_mode_changed(make_wardmq):
    for other_file, expected in ((False, 0o700), (True, 0o755)):
        broker = make_wardmq()
        broker.data_dir.mkdir()
        broker.data_dir.chmod(0o755)
        if other_file:
            (broker.data_dir / "notes.txt").touch()
        broker.start()
        assert mode(broker.data_dir) == expected
        assert ("chmod 700" in broker.log()) == other_file


def test_the_other_backends_users_are_not_ignored(make_wardmq):
    for made, asked in (("sled", "file"), ("file", "sled")):
        broker = make_wardmq(f"[user_store]\nbackend = '{made}'")
        broker.add_user("alice")
        broker.config_path.write_text(f"[user_store]\nbackend = '{asked}'")
        assert f"are in the {made} backend" in failed_start(broker)
        broker.config_path.write_text("")
        assert user_names(broker) == ["alice"]


def test_a_damaged_database_stops_the_start(make_wardmq):
    broker = make_wardmq()
    broker.add_user("alice")
    database = broker.data_dir / "users/db/db"
    database.write_bytes(database.read_bytes().replace(b"alice", b"alicf"))
    assert "the user database is damaged" in failed_start(broker)


def test_a_long_data_path_still_has_a_control_socket(tmp_path):
    broker = Wardmq(tmp_path / ("deep" * 40))
    broker.env["WARDMQ_DATA_DIR"] = str(broker.data_dir)
    try:
        broker.start().add_user("alice", "apps")
        assert broker.connect("alice").is_open
    finally:
        broker.close()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly(make_wardmq, number):
    broker = make_wardmq().start("--dev")
    channel = broker.channel()
    channel.queue_declare("kept", durable=True)
    channel.basic_publish("", "kept", b"one", pika.BasicProperties(delivery_mode=2))
    with socket.create_connection(("127.0.0.1", broker.amqp_port)):
        broker.signal(number)
        with refused(320):
            channel.connection.sleep(PATIENCE)
        assert broker.process.wait(PATIENCE) == 0
    broker.process = None
    assert not (broker.data_dir / "control.sock").exists()
    delivery, _, body = broker.start("--dev").channel().basic_get("kept")
    assert (body, delivery.redelivered) == (b"one", False)


def test_the_descriptor_limit_is_raised(make_wardmq):
    broker = make_wardmq().start(wrapper=["prlimit", "--nofile=100:900"])
    assert re.search(r"Max open files\s+900\s+900", Path(f"/proc/{broker.pid}/limits").read_text())


@pytest.mark.parametrize("config", BACKENDS)
def test_acknowledged_changes_survive_a_crash(make_wardmq, config):
    broker = make_wardmq(config).start()
    for name in ("alice", "bob"):
        broker.add_user(name, "apps")
    kept, revoked = (broker.json("token", "create", "alice") for _ in range(2))
    broker.channel("alice").queue_declare("orders", durable=True)
    broker.cli("token", "revoke", revoked["id"])
    broker.cli("user", "disable", "bob")
    broker.restart(crash=True)

    broker.channel("alice", kept["token"]).queue_purge("orders")
    for login in (("alice", revoked["token"]), ("bob",)):
        with pytest.raises(pika.exceptions.ProbableAuthenticationError):
            broker.connect(*login)
    stored = b"".join(path.read_bytes() for path in broker.data_dir.rglob("*") if path.is_file())
    assert b"$argon2id$" in stored
    assert b"pass-word" not in stored
    assert kept["token"].encode() not in stored


def test_a_custom_user_store_serves_the_whole_binary(make_wardmq):
    config = "[user_store]\nbackend = 'json'\noptions = { file = 'people.json' }"
    broker = make_wardmq(config)
    broker.binary = broker.binary.parent / "examples/custom_store"
    broker.add_user("alice", "apps")
    assert broker.start().connect("alice").is_open
    assert "alice" in (broker.data_dir / "people.json").read_text()
    assert not (broker.data_dir / "users").exists()


def test_one_request_to_stop_that_arrives_twice_still_stops_cleanly(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    # A client that does not answer the close keeps the shutdown going.
    wardmq.connect()
    wardmq.signal(signal.SIGTERM)
    assert wardmq.stop(signal.SIGINT) == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can leave such files")
def test_root_does_not_fill_an_empty_data_folder_of_another_user(make_wardmq):
    wardmq = make_wardmq()
    wardmq.data_dir.mkdir()
    os.chown(wardmq.data_dir, 65534, 65534)
    assert "belongs to system user 65534" in wardmq.cli("group", "add", "g", check=False).stderr
    assert not list(wardmq.data_dir.iterdir())

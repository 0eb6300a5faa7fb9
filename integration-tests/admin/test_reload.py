"""The user file as people edit it, and what SIGHUP reloads."""

import json
import re
import signal
import socket
import ssl
import subprocess

import pytest

from harness import PATIENCE, ROOT, eventually, refused

FILE_BACKEND = "[user_store]\nbackend = 'file'\n"


@pytest.fixture
def broker(make_wardmq):
    broker = make_wardmq(FILE_BACKEND).start()
    broker.add_user("alice", "apps")
    return broker


def user_file(broker):
    return broker.data_dir / "users.toml"


def edit(broker, pattern, replacement):
    text, count = re.subn(pattern, replacement, user_file(broker).read_text(), count=1, flags=re.DOTALL)
    assert count == 1
    user_file(broker).write_text(text)


def hang_up(broker):
    """Returns what the reload logged."""
    start = len(broker.log())
    broker.signal(signal.SIGHUP)
    eventually(lambda: "reload finished" in broker.log()[start:])
    return broker.log()[start:]


def test_the_documented_file_loads_and_its_user_gets_in(make_wardmq):
    broker = make_wardmq(FILE_BACKEND)
    broker.data_dir.mkdir()
    user_file(broker).write_text(
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/user-store.md").read_text(), re.DOTALL)[1]
    )
    edit(broker, r"10\.0\.0\.0/8", "127.0.0.0/8")
    broker.start().cli("user", "passwd", "alice", "--password-stdin", stdin=broker.password("alice"))
    broker.channel("alice", namespace="shop").queue_declare("orders.new")
    assert "group:orders" in broker.cli("grants", "queue", "orders.new", "-n", "shop").stdout


def test_an_edit_takes_effect_on_open_connections_and_is_audited(broker):
    connection = broker.connect("alice")
    edit(broker, r"(\[users\.alice\].*?enabled = )true", r"\1false # on leave")
    hang_up(broker)
    with refused(320):
        connection.sleep(PATIENCE)

    records = [json.loads(line) for path in (broker.data_dir / "audit").glob("*.jsonl") for line in path.open()]
    [details] = [record["details"] for record in records if record.get("action") == "user-file.reload"]
    assert {name: (change["before"]["enabled"], change["after"]["enabled"]) for name, change in details.items()} == {
        "user:alice": (True, False)
    }
    assert "argon2" not in json.dumps(records)
    broker.add_user("bob")
    assert "enabled = false # on leave" in user_file(broker).read_text()


def test_an_edit_that_is_not_loaded_is_not_overwritten(broker):
    edit(broker, r"\Z", "\n[users.carol]\n")
    edited = user_file(broker).read_text()
    done = broker.cli("group", "add", "team", check=False)
    assert done.returncode == 1
    assert "SIGHUP" in done.stderr
    assert user_file(broker).read_text() == edited
    hang_up(broker)
    broker.cli("group", "add", "team")
    broker.cli("group", "join", "team", "carol")


def test_a_damaged_file_changes_nothing_and_stops_a_start(broker):
    channel = broker.channel("alice")
    edit(broker, r"\Z", "\n[users.carol]\ngroups = ['nope']\n")
    damaged = user_file(broker).read_text()
    error = f'users.toml, line {len(damaged.splitlines())}: there is no group "nope"'
    assert error in hang_up(broker)
    channel.queue_declare("still-here")
    assert broker.connect("alice").is_open
    assert error in broker.cli("config", "check", check=False).stderr

    broker.disconnect()
    assert broker.stop() == 0
    for command in (broker.serve_command()[1:], ["group", "add", "team"]):
        done = broker.cli(*command, check=False)
        assert done.returncode == 1
        assert error in done.stderr
    assert user_file(broker).read_text() == damaged


@pytest.mark.parametrize("running", [True, False])
def test_a_name_written_again_without_its_id_inherits_nothing(broker, running):
    channel = broker.channel("alice")
    channel.queue_declare("orders", durable=True)
    channel.basic_publish("", "orders", b"one")
    edit(broker, r"(\[users\.alice\]\n)id = \d+\n", r"\1")
    if running:
        hang_up(broker)
        assert "group:admins" in broker.cli("grants", "queue", "orders").stdout
    else:
        broker.restart()
    with refused(403):
        broker.channel("alice").basic_get("orders")
    broker.cli("transfer", "queue", "orders", "alice")
    assert broker.channel("alice").queue_declare("orders", passive=True).method.message_count == int(running)


def test_leaving_out_a_namespace_loses_no_queue(broker):
    broker.cli("namespace", "add", "shop")
    broker.cli("group", "join", "admins", "alice")
    broker.channel("alice", namespace="shop").queue_declare("orders", durable=True)
    whole = user_file(broker).read_text()
    edit(broker, r"\[namespaces\.shop\]\n", "")
    assert 'leaves out the namespace "shop"' in hang_up(broker)
    broker.restart()

    user_file(broker).write_text(whole)
    hang_up(broker)
    broker.channel("alice", namespace="shop").queue_declare("orders", passive=True)


def test_modes_and_the_log_level_follow_the_configuration(broker):
    broker.add_user("bob", "apps")
    broker.channel("alice").queue_declare("orders")
    broker.config_path.write_text(FILE_BACKEND + "[access]\nmode = 'audit'\n[log]\nlevel = 'error,wardmq::serve=info'")
    assert "not enforced" not in hang_up(broker)
    broker.channel("bob").queue_purge("orders")

    broker.config_path.write_text(FILE_BACKEND + "[access]\nmode = 'enforse'")
    assert "broker.toml, line 4" in hang_up(broker)
    broker.config_path.write_text(FILE_BACKEND + "[access]\nread = 'off'")
    assert "not enforced" in hang_up(broker)
    with refused(403):
        broker.channel("bob").queue_purge("orders")


def test_certificates_are_reloaded_and_a_bad_one_is_not(make_wardmq):
    broker = make_wardmq("[[listener]]\ntls = { cert = 'cert.pem', key = 'key.pem' }")

    def renew():
        command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
        subprocess.run(command.split(), cwd=broker.folder, check=True, capture_output=True)
        return (broker.folder / "cert.pem").read_text()

    def connect_trusting(certificate):
        context = ssl.create_default_context(cadata=certificate)
        with (
            socket.create_connection(("127.0.0.1", broker.amqp_port), PATIENCE) as plain,
            context.wrap_socket(plain, server_hostname="localhost") as secure,
        ):
            assert secure.getpeercert(binary_form=True) == ssl.PEM_cert_to_DER_cert(certificate)

    first = renew()
    broker.start()
    connect_trusting(first)
    second = renew()
    hang_up(broker)
    connect_trusting(second)
    (broker.folder / "key.pem").write_text("half written")
    assert "cannot reload a certificate" in hang_up(broker)
    connect_trusting(second)

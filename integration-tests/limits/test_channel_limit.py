"""A user's limit on channels, which counts over all their connections."""

import pytest

from harness import refused, web


def opens(connection):
    return connection.channel().is_open


def test_one_channel_more_closes_its_connection(wardmq):
    for user in ("ann", "bob"):
        wardmq.add_user(user, "apps")
    first, second = wardmq.connect("ann"), wardmq.connect("ann")
    kept = first.channel()
    wardmq.cli("user", "set", "ann", "--max-channels", "2")
    second.channel()
    with refused(530, "channel limit"):
        second.channel()
    assert second.is_closed
    kept.queue_declare("still-open")
    assert all(opens(wardmq.connect("bob")) for _ in range(3))

    # A channel frees its place however it ends: with its connection, by the client, or by an error.
    first.channel().close()
    with refused(406):
        first.channel().queue_declare("still-open", durable=True)
    assert opens(first)
    wardmq.cli("user", "set", "ann", "--max-channels", "none")
    assert opens(first)


def test_a_lower_limit_leaves_open_channels_alone(wardmq):
    wardmq.add_user("ann", "apps")
    channel = wardmq.channel("ann")
    wardmq.cli("user", "set", "ann", "--max-channels", "0")
    channel.queue_declare("jobs")
    with refused(530):
        wardmq.channel("ann")


@pytest.mark.parametrize("backend", ["sled", "file"])
def test_the_limit_is_stored_exported_and_applied(make_wardmq, backend):
    broker, other = make_wardmq(f"[user_store]\nbackend = '{backend}'").start("--dev"), make_wardmq().start()
    broker.cli("user", "add", "ann", "--no-password", "--max-channels", "3")
    broker.restart()
    assert broker.json("user", "show", "ann")["max_channels"] == 3
    definitions = web.send("GET", f"{broker.http_url}/api/definitions", None, web.basic("guest", "guest")).json()
    assert {user["name"]: user["limits"] for user in definitions["users"]}["ann"] == {"max-channels": 3}
    file = other.folder / "exported.toml"
    file.write_text(broker.cli("export").stdout)
    assert "max_channels = 3" in other.cli("apply", file).stdout
    assert other.json("user", "show", "ann")["max_channels"] == 3


def test_a_namespace_has_no_such_limit(make_wardmq):
    broker = make_wardmq("[user_store]\nbackend = 'file'").start()
    assert broker.cli("namespace", "set", "/", "--max-channels", "1", check=False).returncode == 2
    broker.stop()
    with (broker.data_dir / "users.toml").open("a") as file:
        file.write("\n[namespaces.shop]\nlimits = { channels = 1 }\n")
    assert "only a user has a limit on channels" in broker.cli("user", "list", check=False).stderr

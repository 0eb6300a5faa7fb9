"""Quotas are kept, shown, exported and audited, and only an administrator sets them."""

import pytest

from harness import web

TENANTS = [("user", "alice"), ("group", "team"), ("namespace", "shop")]


def start(make_wardmq, config=""):
    broker = make_wardmq(config).start("--dev")
    broker.cli("group", "add", "team")
    broker.cli("namespace", "add", "shop")
    broker.add_user("alice", "apps", "team")
    return broker


def set_all(broker, *options):
    for kind, name in TENANTS:
        broker.cli(kind, "set", name, *options)


def quotas(broker):
    found = [each for kind, name in TENANTS for each in broker.json(kind, "list") if each["name"] == name]
    return [(each["max_bytes"], each["max_rate"]) for each in found]


@pytest.mark.parametrize("backend", ["sled", "file"])
def test_quotas_outlive_a_restart_and_each_is_removed_alone(make_wardmq, backend):
    broker = start(make_wardmq, f'[user_store]\nbackend = "{backend}"')
    set_all(broker, "--max-bytes", "2 GiB", "--max-rate", "50")
    broker.restart(crash=True)
    assert quotas(broker) == [(2 << 30, 50)] * 3
    set_all(broker, "--max-bytes", "none")
    assert quotas(broker) == [(None, 50)] * 3
    log = broker.cli("audit", "tail", "--json").stdout
    assert all(action in log for action in ("user.limits", "group.limits", "namespace.set"))


def test_export_and_apply_carry_quotas(make_wardmq):
    broker = start(make_wardmq)
    set_all(broker, "--max-bytes", "4096", "--max-rate", "7")
    exported = broker.cli("export").stdout
    (file := broker.folder / "rights.toml").write_text(exported.replace("max_bytes = 4096", 'max_bytes = "8 KiB"'))
    assert len(broker.json("apply", file)["changes"]) == 3
    assert quotas(broker) == [(8192, 7)] * 3
    assert broker.json("apply", file)["changes"] == []
    file.write_text(exported.replace("max_bytes = 4096\n", "").replace("max_rate = 7\n", ""))
    broker.cli("apply", file)
    assert quotas(broker) == [(None, None)] * 3


def test_bad_values_and_ordinary_users_change_nothing(make_wardmq):
    broker = start(make_wardmq)
    set_all(broker, "--max-bytes", "1000", "--max-rate", "5")
    for kind, name in TENANTS:
        assert broker.cli(kind, "set", name, "--max-bytes", "none", user="alice", check=False).returncode == 1
        for option in ("--max-rate=0", "--max-bytes=1.5GB", "--max-bytes=-1"):
            assert broker.cli(kind, "set", name, option, check=False).returncode == 2
        for body in ({"max_rate": 0}, {"max_bytes": "lots"}, {"max_bytes": 1 << 63}):
            url = f"{broker.http_url}/api/ward/{kind}s/{name}"
            assert web.send("PATCH", url, body, web.basic("guest", "guest")).status == 400
    assert quotas(broker) == [(1000, 5)] * 3

"""Secrets that are put in the wrong place, or that a library would print or pass on."""

import subprocess

import pytest
from logging_in import Refused, assert_no_secret_kept, module, start, whoami
from web_servers import WebServer

from harness import PATIENCE

ROOT_TOKEN = "root-s3cret-0123456789"


def test_a_token_given_as_the_name_reaches_no_log_and_no_login_service(make_wardmq):
    with WebServer(lambda _: (200, "deny")) as service:
        chain, flags = module("http", realm="corp", url=service.url), ["--root-tokens", "root"]
        broker = start(make_wardmq, chain, files={"root": ROOT_TOKEN}, flags=flags)
        token = broker.json("token", "create", "admin")["token"]
        for name, password in [(ROOT_TOKEN, ""), (f"'{ROOT_TOKEN}'", ""), (f"Bearer {token}", ""), (token, "x")]:
            with pytest.raises(Refused):
                whoami(broker, name, password)
        broker.stop()
        assert_no_secret_kept(broker, token)
        assert broker.log().count("(a token)") == 4
        assert service.requests == []


def test_no_log_level_prints_a_stored_hash(make_wardmq):
    broker = start(make_wardmq, settings='[log]\nlevel = "trace,sled=trace,sled::tree=trace"\n')
    broker.add_user("alice")
    as_numbers = str(list(b"$argon2id$"))[1:-1]
    assert not any(spelling in broker.log() for spelling in ["$argon2id$", as_numbers])
    assert "sled::tree=info" in broker.cli("log-level").stdout


@pytest.mark.parametrize("line", ['tokens = ["s3cret"]', 'old_password = "s3cret"', "password_hash = 7355608"])
def test_a_secret_of_the_wrong_type_is_not_quoted(make_wardmq, line):
    broker = make_wardmq('[user_store]\nbackend = "file"\n')
    broker.data_dir.mkdir(mode=0o700)
    (broker.data_dir / "users.toml").write_text(f"[users.alice]\n{line}\n")
    error = broker.cli("config", "check", check=False).stderr
    assert "line 2: invalid type" in error
    assert "s3cret" not in error and "7355608" not in error


def test_the_command_line_shows_no_credential_to_an_http_proxy(wardmq):
    """0.0.0.0 reaches this machine, but is not known for loopback."""
    with WebServer(lambda _: (200, "{}")) as proxy:
        env = {name: value for name, value in wardmq.env.items() if not name.lower().endswith("_proxy")}
        env |= {"http_proxy": proxy.url, "WARDMQ_URL": f"http://0.0.0.0:{wardmq.http_port}"}
        env["WARDMQ_TOKEN"] = wardmq.json("token", "create", "admin")["token"]
        done = subprocess.run([wardmq.binary, "whoami"], env=env, capture_output=True, text=True, timeout=PATIENCE)
        assert proxy.requests == []
        assert "admin" in done.stdout

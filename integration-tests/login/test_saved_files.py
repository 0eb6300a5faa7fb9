"""Secrets and certificates in files as editors save them."""

import ssl

import pytest
from logging_in import JWT_SECRET, Client, jwt_module, listeners, module, shared_secret_token, start, whoami


def saved(text):
    return "\ufeff" + text.replace("\n", "\r\n")


def test_the_mark_is_no_part_of_a_shared_secret(make_wardmq):
    broker = start(make_wardmq, jwt_module(secret_file="secret"), files={"secret": saved(JWT_SECRET + "\n")})
    assert whoami(broker, secret=shared_secret_token("alice"))["name"] == "sso/alice"


@pytest.mark.parametrize("end", ["\n\n\n", "\n \t\n", "\r"])
def test_blank_lines_are_no_part_of_a_shared_secret(make_wardmq, end):
    broker = start(make_wardmq, jwt_module(secret_file="secret"), files={"secret": JWT_SECRET + end})
    assert whoami(broker, secret=shared_secret_token("alice"))["name"] == "sso/alice"


@pytest.mark.parametrize(
    ("config", "content", "cause"),
    [
        (jwt_module(secret_file="file"), f"{JWT_SECRET} \n".encode(), "ends with a space"),
        (jwt_module(secret_file="file"), JWT_SECRET.encode("utf-16"), "UTF-16"),
        (jwt_module(secret_file="file"), JWT_SECRET.encode("utf-16-be"), "UTF-16"),
        (jwt_module(key_file="file"), b'{\n"keys": [],\n}', "trailing comma at line 3"),
        (jwt_module(key_file="file"), b'// Keys\n{"keys": []}', "at line 1"),
        (listeners("PLAIN", tls={"cert": "file", "key": "file"}), "-----BEGIN".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_file_that_would_be_misread_is_refused_with_the_cause(make_wardmq, config, content, cause):
    broker = make_wardmq(config)
    (broker.folder / "file").write_bytes(content)
    done = broker.cli("config", "check", check=False)
    assert done.returncode == 1 and cause in done.stderr and JWT_SECRET not in done.stderr, done.stderr


def test_blank_lines_are_no_part_of_a_piped_password(make_wardmq):
    broker = make_wardmq("")
    broker.cli("user", "add", "alice", "--password-stdin", stdin="a long password\n \n")
    assert broker.cli("login", "test", "alice", "--password-stdin", stdin="a long password").returncode == 0


def test_the_case_of_a_default_queue_type_makes_no_difference(make_wardmq):
    broker = make_wardmq("")
    broker.cli("apply", "-", stdin='format = 1\n[namespaces.shop]\ndefault_queue_type = "Quorum"\n')
    assert 'default_queue_type = "quorum"' in broker.cli("export").stdout


def test_the_mark_hides_no_certificate_or_key(make_wardmq, authority):
    cert, key = authority.server()
    files = {name: saved(path.read_text()) for name, path in {"cert": cert, "key": key, "ca": authority.pem}.items()}
    tls = listeners("EXTERNAL", tls={"cert": "cert", "key": "key", "client_ca": "ca"})
    broker = start(make_wardmq, tls, module("certificate", realm="pki"), files=files)
    context = ssl.create_default_context(cafile=authority.pem)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(*authority.issue("CN=alice"))
    assert Client(broker, tls=context).sasl("EXTERNAL", "").offered == ["EXTERNAL"]

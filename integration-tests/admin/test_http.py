"""The guards around every route."""

import json
import re
import socket
import subprocess

import pytest
from admin_support import fails, names, request

from harness import PATIENCE
from harness.web import basic


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq("[throttle]\nenabled = false").start("--dev")
    broker.add_user("operator", "admins")
    return broker


def test_every_described_route_needs_a_login(broker):
    document = request(broker, "GET", "openapi.json", user="operator").body
    ours = {path: item for path, item in document["paths"].items() if path.startswith("/api/ward/")}
    del ours["/api/ward/session"]["post"], ours["/api/ward/session/provider"], ours["/api/ward/session/provider/answer"]
    assert {"get", "post"} == set(ours["/api/ward/users"])
    for path, item in ours.items():
        for method in item:
            answer = request(broker, method.upper(), re.sub(r"\{\w+\}", "x", path.removeprefix("/api/ward/")))
            assert answer.status == 401, (method, path)
            assert answer.headers["WWW-Authenticate"].startswith("Basic")
    assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(document))) <= set(
        document["components"]["schemas"]
    )


def test_every_failed_login_looks_the_same(broker):
    broker.add_user("idle")
    broker.cli("user", "disable", "idle")
    attempts = [basic("operator", "wrong"), basic("nobody", "x"), basic("idle", broker.password("idle"))]
    for headers in [*attempts, {"Authorization": "Bearer wmq_0_0"}]:
        answer = request(broker, "GET", "whoami", headers=headers)
        assert (answer.status, answer.body) == (401, {"error": "not_logged_in", "reason": "login refused"})
    for malformed in ("Basic", "Basic !!!", "Basic bm9jb2xvbg==", "Digest x", "Basic \xff"):
        assert request(broker, "GET", "whoami", headers={"Authorization": malformed}).status == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_another_site_cannot_make_a_change(broker, headers, status):
    assert request(broker, "POST", "groups", {"name": "forged"}, "operator", headers).status == status
    assert "forged" not in names(broker.json("group", "list"))


def test_the_dev_guest_is_known_only_under_a_loopback_name(broker):
    answer = request(broker, "GET", "users", user="guest", headers={"Origin": broker.http_url})
    assert "operator" in names(answer.body)
    assert (answer.headers["Cache-Control"], answer.headers["X-Content-Type-Options"]) == ("no-store", "nosniff")
    assert request(broker, "GET", "users", user="guest", headers={"Host": "rebound.example"}).status == 401


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "groups", b"{", 400),
        ("POST", "groups", b"[" * 100_000, 400),
        ("POST", "groups", {"name": "x", "nmae": "y"}, 400),
        ("POST", "groups", {"name": ""}, 400),
        ("POST", "groups", {"name": "apps"}, 409),
        ("POST", "groups", {"name": "x" * (256 << 10)}, 413),
        ("POST", "apply", {"toml": "#" * (1 << 20)}, 400),
        ("POST", "users", {"name": "x", "password": 987654321}, 400),
        ("POST", "users", {"name": "x", "password": ""}, 400),
        ("POST", "tokens", {"user": "operator", "ttl_seconds": 2**64 - 1}, 400),
        ("POST", "tokens", {"user": "operator", "ttl_seconds": 2**40}, 400),
        ("POST", "scopes/add", {"subject": "operator", "scopes": ["queues:get"], "on": "re:("}, 400),
        ("POST", "resource/grant", {"kind": "exchange", "name": "amq.topic", "subject": "admin", "actions": []}, 400),
        ("GET", "users/%ff", None, 400),
        ("GET", "resources?namespcae=x", None, 400),
        ("GET", "resources?namespace=x", None, 404),
        ("GET", "nothing", None, 404),
        ("PUT", "whoami", None, 405),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_gets_a_reason(broker, method, path, body, status):
    answer = request(broker, method, path, body, "operator")
    assert answer.status == status, answer.body
    assert answer.body["reason"] and "987654321" not in answer.body["reason"]


def test_a_huge_head_is_refused_and_a_stalled_one_dropped(broker):
    with socket.create_connection(("127.0.0.1", broker.http_port), timeout=PATIENCE) as stalled:
        stalled.sendall(b"GET /api/ward/whoami HTTP/1.1\r\nHost: loc")
        assert request(broker, "GET", "whoami", user="operator", headers={"X-Pad": "x" * (64 << 10)}).status == 431
        assert stalled.recv(1024) == b""


def test_https_with_a_private_certificate(make_wardmq):
    broker = make_wardmq(
        '[[listener]]\nprotocol = "amqp"\nbind = "127.0.0.1:1"\n'
        '[[listener]]\nprotocol = "http"\nbind = "127.0.0.1:2"\ntls = { cert = "cert.pem", key = "key.pem" }'
    )
    make_certificate = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    )
    subprocess.run(make_certificate.split(), cwd=broker.folder, check=True, capture_output=True)
    password = broker.start().add_user("alice")
    url = f"https://127.0.0.1:{broker.http_port}"
    broker.env |= {"WARDMQ_URL": url, "WARDMQ_USER": "alice", "WARDMQ_PASSWORD": password}
    fails(broker.cli("whoami", check=False), "certificate")
    broker.env["WARDMQ_CA_FILE"] = "cert.pem"
    assert broker.json("whoami")["name"] == "alice"

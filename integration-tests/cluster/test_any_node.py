"""Clients, the command line, the API, the console and the proxy, through a follower."""

import os
import re
import ssl
import subprocess
import sys

import pika
import pytest
from authority import Authority
from edge import JWT_SECRET, SSO, STORED, Client, Edge, add_proxy_user, sso
from wire import Wire

from harness import ROOT, eventually, free_port
from harness.web import basic, send

LISTENERS = """
[[listener]]
protocol = "amqp"

[[listener]]
bind = "127.0.0.1:{tls}"
chain = "cards"
mechanisms = ["EXTERNAL"]
tls = {{ cert = "{cert}", key = "{key}", client_ca = "{ca}" }}

[[listener]]
bind = "127.0.0.1:{balanced}"
proxy_protocol_from = ["127.0.0.0/8"]

[[listener]]
protocol = "http"
"""
CARDS = '[[login.cards]]\nmodule = "certificate"\nflag = "required"\nrealm = "pki"\n'


@pytest.fixture(scope="module")
def site(make_shared_cluster, tmp_path_factory):
    cluster, authority = make_shared_cluster(config=SSO + STORED + CARDS), Authority(tmp_path_factory.mktemp("ca"))
    cluster.authority, (cert, key) = authority, authority.server()
    for node in cluster.nodes.values():
        node.more = {"tls": free_port(), "balanced": free_port()}
        own = LISTENERS.format(cert=cert, key=key, ca=authority.pem, **node.more)
        node.config_path.write_text(node.config_path.read_text() + own)
        (node.folder / "jwt.secret").write_text(JWT_SECRET)
    cluster.start()
    cluster["n3"].add_user("app", "apps")
    cluster["n3"].add_user("boss", "admins")
    return cluster


@pytest.fixture
def follower(site):
    return site.others(site.leader())[0]


def http(node, method, path, user=None, body=None):
    return send(method, node.http_url + path, body, basic(user, node.password(user)) if user else None)


@pytest.mark.timeout(900)
def test_the_conformance_suite_passes(follower):
    follower.cli("user", "add", "member", "--group", "apps", "--no-password")
    follower.cli("scope", "add", "member", "exchanges:publish", "exchanges:bind", "--on", "amq.*")
    url = follower.url("member", follower.json("token", "create", "member")["token"])
    command = [sys.executable, "-m", "pytest", "--quiet", ROOT / "integration-tests/conformance"]
    done = subprocess.run(command, env=os.environ | {"AMQP_URL": url}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100


def test_the_leader_sees_the_real_address_and_certificate(site, follower):
    follower.cli("scope", "add", "user:pki/till-7", "queues:create")
    context = ssl.create_default_context(cafile=site.authority.pem)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(*site.authority.issue("CN=till-7"))
    options = {"credentials": pika.credentials.ExternalCredentials(), "ssl_options": pika.SSLOptions(context)}
    follower.cli(
        "user", "add", "far", "--group=apps", "--from=203.0.113.0/24", "--password-stdin", stdin="far-pass-word"
    )
    far, near = (
        Wire(pika.ConnectionParameters("127.0.0.1", port)) for port in (follower.more["balanced"], follower.amqp_port)
    )
    far.write(b"PROXY TCP4 203.0.113.9 192.0.2.1 4000 5672\r\n")
    for wire in (far, near):
        wire.authenticate(user="far", password="far-pass-word")
    far.tune()
    far.open()
    near.expect_error(403, channel=0)
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", follower.more["tls"], **options)):
        seen = {
            each["user"]: (each["peer_host"], each["ssl"])
            for each in http(follower, "GET", "/api/connections", "boss").json()
        }
    assert (seen["far"], seen["pki/till-7"]) == (("203.0.113.9", False), ("127.0.0.1", True))


def test_the_api_keeps_its_guards(follower):
    assert follower.json("whoami", user="app")["name"] == "app"
    for path in ("/api/ward/users", "/api/ward/cluster", "/metrics", "/api/health/checks/node-is-quorum-critical"):
        assert http(follower, "GET", path).status == 401
    for path in ("/api/ward/cluster", "/api/ward/cluster/leader", "/metrics"):
        assert (http(follower, "GET", path, "app").status, http(follower, "GET", path, "boss").status) == (403, 200)
    assert http(follower, "POST", "/api/ward/backups", "boss", {"folder": "/nowhere"}).status == 403
    assert http(follower, "PUT", "/api/ward/cluster/leader", "boss", b" " * (300 << 10)).status == 413
    follower.add_user("lead", "apps")
    follower.cli("scope", "add", "lead", "namespaces:update", "--on", "team-*")
    for method, path, body in [
        ("PUT", "leader", {}),
        ("DELETE", "members/n3", None),
        ("PUT", "members/n4", {"address": "a:1"}),
    ]:
        assert http(follower, method, f"/api/ward/cluster/{path}", "lead", body).status == 403


def test_the_console_is_served(follower):
    page = http(follower, "GET", "/")
    assert page.status == 200 and b"WardMQ" in page.content and "default-src" in page.headers["Content-Security-Policy"]


def test_the_edge_proxy_works(follower, tmp_path):
    add_proxy_user(follower, "edge")
    proxy = Edge(tmp_path, follower).start()
    try:
        assert Client(proxy, sso("dana")).declare("public.news").queue == "public.news"
    finally:
        proxy.close()


def test_each_node_shows_its_own_metrics_and_only_the_leader_the_brokers(site):
    leader = site.leader()
    for node in site.running():
        page = http(node, "GET", "/metrics", "boss").content.decode()
        assert f'wardmq_cluster_role{{role="{"leader" if node is leader else "follower"}"}} 1' in page
        assert all(
            f"\nwardmq_{name} " in page
            for name in ("cluster_lag_entries", "cluster_elections_total", "disk_free_bytes")
        )
        assert ("wardmq_messages_published" in page) == (node is leader)


def test_health_checks_know_about_the_quorum(cluster):
    def answers(node):
        paths = ("/health/live", "/health/ready", "/api/health/checks/node-is-quorum-critical")
        return [http(node, "GET", path, "app").status for path in paths]

    assert all(eventually(lambda node=node: answers(node), [200, 200, 200]) is None for node in cluster.running())
    leader = cluster.leader()
    first, second = cluster.others(leader)
    first.kill()
    assert answers(leader) == answers(second) == [200, 200, 503]
    second.kill()
    eventually(lambda: http(leader, "GET", "/health/ready").status, 503)
    assert http(leader, "GET", "/health/live").status == 200
    assert "no leader" in leader.cli("user", "list", check=False).stderr


def test_status_shows_where_configurations_differ(make_cluster):
    cluster = make_cluster()
    cluster["n3"].config_path.write_text('[access]\nmode = "audit"\n' + cluster["n3"].config_path.read_text())
    [warning] = cluster.start()["n1"].status()["warnings"]
    assert "n3 and n1 differ in [access]" in warning


def test_a_team_its_file_and_its_grants_outlast_the_leader(cluster):
    old = cluster.leader()
    first, second = cluster.others(old)
    for user in ("alice", "bob"):
        first.add_user(user)
    first.cli("team", "add", "pay", "--member", "alice")
    grant = 'subject = "bob"\nactions = ["publish"]\nkind = "queue"\n'
    text = f'[[queues]]\nname = "pay.q"\n[[grants]]\n{grant}on = "pay.in.*"\nas = "group:pay"\n'
    second.cli("apply", "-", stdin=f'{text}[[grants]]\n{grant}name = "pay.q"\nkey = "pay.*"', user="alice")
    page = send("GET", f"{first.http_url}/metrics", None, basic("alice", first.password("alice")))
    assert 'queue="pay.q"' in page.content.decode() and "cluster_role" not in page.content.decode()

    old.kill()
    cluster.leader([first, second])
    bob = second.channel("bob")
    bob.queue_declare("pay.in.eu", durable=True)
    for queue in ("pay.in.eu", "pay.q"):
        bob.basic_publish("", queue, b"order")
        assert first.channel("alice").basic_get(queue)[2] == b"order"

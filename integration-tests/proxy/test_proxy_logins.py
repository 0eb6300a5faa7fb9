"""Who gets in through a proxy, how the proxy itself gets in, and what operators see of both."""

import base64
import socket
import ssl
import threading
import time

import pytest
from authority import Authority
from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from edge import SSO, Client, Closed, add_proxy_user, add_user, audit, open_site, sso, token, token_id
from web_servers import WebServer

from harness import BINARY, eventually, free_port
from harness.web import get

REFUSED = r"^403 ACCESS_REFUSED - login refused$"


def http_module(server):
    return f'[[login.default]]\nmodule = "http"\nflag = "sufficient"\nrealm = "sso"\nurl = "{server.url}"\n'


def test_a_token_for_a_proxy_works_there_alone_and_within_its_scopes(broker, make_edge):
    add_user(broker, "plain")
    broker.cli("scope", "add", "plain", "queues:proxy", "--on", "public.*")
    proxy = make_edge(broker, "", user="plain").start()
    ordinary = add_user(broker, "courier", "apps")
    secret = token(broker, "courier", "--via", "plain")
    assert [each["via"] for each in broker.json("token", "list", "courier")] == [None, "plain"]

    Client(proxy, secret, "courier").exchange_one("public.parcels")
    with pytest.raises(Closed, match=r"^403"):
        Client(proxy, secret).declare("private")
    narrowed = token(broker, "courier", "--via", "plain", "--only", "queues:publish")
    with pytest.raises(Closed, match=r"^403"):
        Client(proxy, narrowed).declare("public.other")

    other = make_edge(broker).start()
    for server, presented, name in [
        (broker, secret, ""),
        (other, secret, ""),
        (proxy, ordinary, ""),
        (proxy, secret, "x"),
    ]:
        with pytest.raises(Closed, match=REFUSED):
            Client(server, presented, name)
    assert get(f"{broker.http_url}/api/ward/whoami", secret)[0] == 401
    assert "no proxy" in broker.cli("token", "create", "courier", "--via", "courier", check=False).stderr


def test_the_gates_of_a_chain_apply_to_tokens(broker, make_edge):
    gate = '[[login.default]]\nmodule = "network"\nflag = "requisite"\nallow = ["192.0.2.0/24"]\n'
    add_user(broker, "gated", "apps")
    with pytest.raises(Closed, match=REFUSED):
        Client(make_edge(broker, gate + SSO).start(), token(broker, "gated", "--via", "edge"))


def test_a_password_never_reaches_the_broker(broker, make_edge):
    seen = bytearray()

    def copy(source, sink, record):
        while data := source.recv(65536):
            record.extend(data)
            sink.sendall(data)

    def tap(listener):
        for _ in range(2):  # the proxy's own check, and the client
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", broker.amqp_port))
            for way in [(near, far, seen), (far, near, bytearray())]:
                threading.Thread(target=copy, args=way, daemon=True).start()

    def answer(request):
        return 200, "allow" if b"right" in request.body else "deny"

    broker.cli("scope", "add", "sso/pat", "queues:create")
    with WebServer(answer) as server, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tap, args=[listener], daemon=True).start()
        proxy = make_edge(broker, http_module(server), url=f"amqp://127.0.0.1:{listener.getsockname()[1]}").start()
        client = Client(proxy, "right-s3cret", "pat")
        client.renew("right-s3cret-2")
        for wrong in ["wrong-s3cret", "wmq_s3cret_password"]:
            with pytest.raises(Closed, match=REFUSED):
                Client(proxy, wrong, "pat")
        with pytest.raises(Closed, match=r"^530"):
            client.renew("wrong-s3cret")
    assert b"sso/pat" in seen and b"s3cret" not in seen


def test_a_custom_module_runs_in_the_proxy(broker, make_edge):
    key = b"a-totp-s3cret-of-20b"
    totp = '[[login.default]]\nmodule = "totp"\nflag = "required"\nrealm = "sso"\nsecrets_file = "totp.secrets"\n'
    broker.cli("scope", "add", "sso/tess", "queues:create")
    with WebServer(lambda _: (200, "allow")) as server:
        proxy = make_edge(broker, totp + http_module(server), binary=BINARY.with_name("wardmq-with-totp"))
        (proxy.folder / "totp.secrets").write_text(f"tess {base64.b32encode(key).decode()}\n")
        with pytest.raises(Closed, match=REFUSED):
            Client(proxy.start(), "password", "tess")
        code = TOTP(key, 6, SHA1(), 30).generate(time.time()).decode()
        Client(proxy, "password" + code, "tess").exchange_one("public.tess")


def test_tls_on_both_sides_with_a_password_or_a_certificate_upstream(make_wardmq, make_edge, tmp_path):
    authority, port = Authority(tmp_path), free_port()
    certificate, key = authority.server()
    tls = f'cert = "{certificate}", key = "{key}"'
    upstream = f"""
        [[login.default]]
        module = "certificate"
        flag = "sufficient"
        realm = "local"
        [[listener]]
        [[listener]]
        bind = "127.0.0.1:{port}"
        mechanisms = ["PLAIN", "EXTERNAL"]
        tls = {{ {tls}, client_ca = "{authority.pem}", client_cert = "optional" }}
    """
    broker = open_site(make_wardmq, upstream)
    broker.cli("user", "passwd", "edge", "--password-stdin", stdin="the-proxys-password")
    context = ssl.create_default_context(cafile=authority.pem)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    own_certificate, own_key = authority.issue("CN=edge")
    config, url = f"[[listener]]\ntls = {{ {tls} }}\n{SSO}", f"amqps://127.0.0.1:{port}"
    for way in [
        {"secret": "the-proxys-password"},
        {"password_file": None, "cert_file": own_certificate, "key_file": own_key},
    ]:
        client = Client(
            make_edge(broker, config, url=url, ca_file=authority.pem, **way).start(), sso("al"), tls=context
        )
        client.renew(sso("al"))
        client.exchange_one("public.tls", b"x" * 300_000)

    trusting_another = make_edge(broker, url=url, ca_file=Authority(tmp_path, "Another CA").pem).start()
    with pytest.raises(Closed, match=r"^320"):
        Client(trusting_another, sso("al"))
    eventually(lambda: "certificate" in trusting_another.log())


def test_the_audit_log_shows_both_parties_and_the_real_address(broker, proxy):
    client = Client(proxy, sso("audrey"))
    with pytest.raises(Closed, match=r"^403"):
        client.declare("private")
    address = "{}:{}".format(*client.sock.getsockname())
    records = {record["event"]: record for record in audit(broker, "--actor", "sso/audrey")}
    assert {(record["via"], record["address"]) for record in records.values()} == {("edge", address)}
    assert records["login"]["details"]["via_credential"] == token_id(broker.tokens["edge"])
    assert "no proxy scope of edge" in records["refused"]["rule"]

    with pytest.raises(Closed, match=REFUSED):
        Client(proxy, sso("boss", "boss"))
    [refusal] = audit(broker, "--actor", "sso/boss")
    assert (refusal["event"], refusal["via"]) == ("login-refused", "edge")


def test_listings_show_both_parties_and_the_real_address(broker, proxy):
    client = Client(proxy, sso("lister"))
    [listed] = [each for each in broker.json("connection", "list") if each["user"] == "sso/lister"]
    assert (listed["via"], listed["peer_host"], listed["peer_port"]) == ("edge", *client.sock.getsockname())


def test_can_via_answers_for_both_parties(broker):
    add_proxy_user(broker, "gate")
    add_user(broker, "carl", "apps")

    def can(user, queue):
        done = broker.cli("can", user, "create", "queue", queue, "--via", "gate", check=False)
        return done.returncode, done.stdout

    assert can("carl", "public.x")[0] == 0
    status, text = can("carl", "private")
    assert status == 1 and "no proxy scope of gate" in text
    broker.cli(*text.split("to allow it: wardmq ")[1].split())
    assert can("carl", "private")[0] == 0
    assert "admins" in can("admin", "public.x")[1]
    broker.cli("scope", "add", "corp/al", "queues:create")
    assert can("corp/al", "public.x") == (1, "no: the proxy may not act for this user\n")

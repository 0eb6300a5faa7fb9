"""A new revocation list ends the connections that its certificates have opened."""

import ssl
from http.client import HTTPSConnection

import pytest
from logging_in import QUICK_REFUSALS, Client, module, start, table

from harness import eventually, free_port
from harness.cluster import Cluster


def holding(authority, issued):
    context = ssl.create_default_context(cafile=authority.pem)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(*issued)
    return context


def settings(authority, crl):
    crl.write_text(authority.revocation_list())
    certificate, key = authority.server()
    tls = {"cert": certificate, "key": key, "client_ca": authority.pem, "crl": crl}
    listener = table("listener", protocol="amqp", mechanisms=["EXTERNAL", "PLAIN"], tls=tls)
    return listener + module("certificate", realm="pki") + module("password")


@pytest.fixture(params=["alone", "follower"])
def broker(request, make_wardmq, authority, tmp_path):
    config = settings(authority, tmp_path / "revoked.pem")
    if request.param == "alone":
        yield start(make_wardmq, config)
        return
    cluster = Cluster(tmp_path / "cluster", config=QUICK_REFUSALS + config)
    request.addfinalizer(cluster.close)
    yield cluster.others(cluster.start().leader())[0]


def test_only_the_revoked_certificates_connections_end(broker, authority, tmp_path):
    stolen, kept = authority.issue("CN=till"), authority.issue("CN=till")
    broker.cli("scope", "add", "user:pki/till", "queues:create")
    password = broker.add_user("alice", "apps")
    by_name, by_password, other = (Client(broker, tls=holding(authority, it)) for it in (stolen, stolen, kept))
    for client in by_name.sasl("EXTERNAL", ""), by_password.plain("alice", password), other.sasl("EXTERNAL", ""):
        client.open()
    (tmp_path / "new.pem").write_text(authority.revocation_list(stolen, age=60))
    (tmp_path / "new.pem").replace(tmp_path / "revoked.pem")
    assert "no longer valid" in by_name.expect_end() and "no longer valid" in by_password.expect_end()
    other.declare(exclusive=True)
    eventually(lambda: "revoked" in broker.cli("audit", "search", "--event", "login-rechecked", "--json").stdout)


def test_an_open_http_connection_is_refused_too(make_wardmq, authority, tmp_path):
    crl, port, stolen = tmp_path / "revoked.pem", free_port(), authority.issue("CN=till")
    config = settings(authority, crl)
    certificate, key = authority.server()
    tls = {"cert": certificate, "key": key, "client_ca": authority.pem, "crl": crl}
    start(
        make_wardmq,
        config,
        table("listener", protocol="http"),
        table("listener", protocol="http", bind=f"127.0.0.1:{port}", tls=tls),
    )
    connection = HTTPSConnection("127.0.0.1", port, context=holding(authority, stolen))

    def status():
        connection.request("GET", "/api/ward/whoami")
        with connection.getresponse() as response:
            response.read()
            return response.status

    assert status() == 200
    (tmp_path / "new.pem").write_text(authority.revocation_list(stolen, age=60))
    (tmp_path / "new.pem").replace(crl)
    eventually(status, 401)

"""EXTERNAL and the certificate module, over real TLS."""

import ssl
import subprocess

import pika
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from logging_in import Client, listeners, module, refusal, start, table

from harness import eventually, free_port

NAMES = {
    "cn": "till-7",
    "dn": r"CN=till-7,O=Shop\, Inc",
    "san_dns": "till-7.shop.example",
    "san_email": "till-7@shop.example",
    "san_uri": "spiffe://shop.example/till-7",
}


@pytest.fixture(scope="module")
def till(authority):
    alt_names = x509.DNSName(NAMES["san_dns"]), x509.RFC822Name(NAMES["san_email"])
    return authority.issue(NAMES["dn"], *alt_names, x509.UniformResourceIdentifier(NAMES["san_uri"]))


@pytest.fixture(scope="module")
def revoked(authority):
    return authority.issue("CN=stolen")


@pytest.fixture(scope="module")
def broker(make_shared_wardmq, authority, revoked):
    certificate, key = authority.server()
    tls = {"cert": certificate, "key": key, "client_ca": authority.pem, "crl": "revoked.pem"}
    tables = [module("certificate", chain=part, realm="pki", name_from=part) for part in NAMES]
    tables += [module("certificate", "required", "both", realm="local"), module("password", "required", "both")]
    ports = {chain: free_port() for chain in [*NAMES, "both"]}
    for chain, port in ports.items():
        options = {"bind": f"127.0.0.1:{port}", "chain": chain, "mechanisms": ["EXTERNAL", "PLAIN"], "tls": tls}
        tables.append(table("listener", protocol="amqp", **options))
    # The latest list counts, wherever it stands.
    outdated = authority.revocation_list()
    files = {"revoked.pem": outdated + authority.revocation_list(revoked, age=60) + outdated}
    broker = start(make_shared_wardmq, listeners("EXTERNAL", chain="cn"), *tables, files=files)
    broker.ports = ports
    for name in NAMES.values():
        broker.cli("scope", "add", f"user:pki/{name}", "queues:create")
    return broker


@pytest.fixture(scope="module")
def holding(authority):
    def context(issued):
        context = ssl.create_default_context(cafile=authority.pem)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_cert_chain(*issued)
        return context

    return context


@pytest.mark.parametrize("part", NAMES)
def test_the_name_comes_from_the_chosen_part(broker, holding, till, part):
    client = Client(broker, tls=holding(till), port=broker.ports[part])
    client.sasl("EXTERNAL", "").assert_is(f"pki/{NAMES[part]}")


def test_an_unmodified_client(broker, holding, till):
    options = {"credentials": pika.credentials.ExternalCredentials(), "ssl_options": pika.SSLOptions(holding(till))}
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", broker.ports["cn"], **options)) as connection:
        assert connection.channel().queue_declare("sales").method.queue == "sales"


def test_no_certificate_or_an_ambiguous_one_names_nobody(broker, holding, authority, till):
    with refusal(broker, "no client certificate"):
        Client(broker).sasl("EXTERNAL", "till-7")
    with refusal(broker, "no single common name"):
        Client(broker, tls=holding(authority.issue("CN=a,CN=b")), port=broker.ports["cn"]).sasl("EXTERNAL", "")
    with refusal(broker, "act as someone else"):
        Client(broker, tls=holding(till), port=broker.ports["cn"]).sasl("EXTERNAL", "admin")


def test_a_revoked_expired_or_foreign_certificate_fails_tls(broker, holding, authority, stranger, revoked):
    expired, foreign = authority.issue("CN=till-7", lifetime=-60), stranger.issue("CN=till-7")
    for issued, alert in [(revoked, "REVOKED"), (expired, "EXPIRED"), (foreign, "UNKNOWN_CA")]:
        with pytest.raises(ssl.SSLError, match=alert):
            Client(broker, tls=holding(issued), port=broker.ports["cn"]).sock.recv(1)


def test_a_connection_ends_with_its_certificate(broker, holding, authority):
    client = Client(broker, tls=holding(authority.issue("CN=till-7", lifetime=4)), port=broker.ports["cn"])
    client.sasl("EXTERNAL", "").open()
    assert "expired" in client.expect_end()


def test_a_certificate_and_a_password_together(broker, holding, authority):
    passwords = {name: broker.add_user(name, "apps") for name in ["alice", "bob"]}
    alices = lambda: Client(broker, tls=holding(authority.issue("CN=alice")), port=broker.ports["both"])  # noqa: E731
    alices().plain("alice", passwords["alice"]).assert_is("alice")
    with refusal(broker, "no password was presented"):
        alices().sasl("EXTERNAL", "")
    with refusal(broker, "two different users"):
        alices().plain("bob", passwords["bob"])


@pytest.mark.parametrize("filler", ["guest", "EXTERNAL", "\0*\0*"])
def test_what_clients_send_for_want_of_a_name_is_ignored(broker, holding, till, filler):
    Client(broker, tls=holding(till), port=broker.ports["cn"]).sasl("EXTERNAL", filler).assert_is("pki/till-7")


def test_the_log_says_how_to_replace_a_version_1_certificate(broker, holding, authority, tmp_path):
    (tmp_path / "ca.key").write_bytes(authority.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    for command in (
        "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout old.key -out old.csr -subj /CN=old",
        f"x509 -req -in old.csr -CA {authority.pem} -CAkey ca.key -set_serial 7 -out old.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    if x509.load_pem_x509_certificate((tmp_path / "old.pem").read_bytes()).version != x509.Version.v1:
        pytest.skip("this OpenSSL makes no version 1 certificates")
    with pytest.raises(ssl.SSLError):
        Client(broker, tls=holding((tmp_path / "old.pem", tmp_path / "old.key")), port=broker.ports["cn"]).sock.recv(1)
    eventually(lambda: "extendedKeyUsage=clientAuth" in broker.log())

"""TLS listeners and the PROXY protocol, as an operator sets them up."""

import signal
import socket
import ssl
import subprocess

import pika
import pytest
from wire import PROTOCOL, Wire

from harness import eventually, free_port

TLS = """
[[listener]]
protocol = "amqp"
tls = { cert = "cert.pem", key = "key.pem" }
"""
BALANCED = """
[[listener]]
protocol = "amqp"
proxy_protocol_from = ["127.0.0.0/8"]

[[listener]]
protocol = "amqp"
bind = "127.0.0.1:{port}"
proxy_protocol_from = ["192.0.2.0/24"]
"""


def issue(folder):
    """Writes a new self-signed certificate and its key, and returns a client context that trusts only that one."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    subprocess.run([*command.split(), *names.split()], cwd=folder, check=True, capture_output=True)
    return ssl.create_default_context(cafile=folder / "cert.pem")


def connect(broker, context):
    return broker.connect(ssl_options=pika.SSLOptions(context, "localhost"))


def is_trusted(broker, context):
    with socket.create_connection(("127.0.0.1", broker.amqp_port)) as plain:
        try:
            context.wrap_socket(plain, server_hostname="localhost").close()
        except ssl.SSLCertVerificationError:
            return False
    return True


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_large_messages_go_both_ways(make_wardmq, version):
    broker = make_wardmq(TLS)
    context = issue(broker.folder)
    context.maximum_version = version
    channel, body = connect(broker.start("--dev"), context).channel(), bytes(range(256)) * 20_000
    channel.queue_declare("q")
    channel.basic_publish("", "q", body)
    assert channel.basic_get("q")[2] == body


@pytest.mark.parametrize("hang_up", [False, True], ids=["unasked", "sighup"])
def test_renewed_certificate_serves_new_clients_and_drops_nobody(make_wardmq, hang_up):
    broker = make_wardmq(TLS)
    old = issue(broker.folder)
    channel = connect(broker.start("--dev"), old).channel()
    channel.queue_declare("q", exclusive=True)

    new = issue(broker.folder)
    if hang_up:
        broker.signal(signal.SIGHUP)
    eventually(lambda: is_trusted(broker, new))
    assert not is_trusted(broker, old)
    connect(broker, new).channel().basic_publish("", "q", b"hello")
    eventually(lambda: channel.basic_get("q")[2], b"hello")


def test_damaged_certificate_is_logged_and_the_old_one_stays(make_wardmq):
    broker = make_wardmq(TLS)
    context = issue(broker.folder)
    broker.start("--dev")
    (broker.folder / "cert.pem").write_text("half written")
    eventually(lambda: is_trusted(broker, context) and "holds no certificate" in broker.log())


def test_client_with_the_wrong_idea_of_tls_is_explained_in_the_log(make_wardmq):
    secure, plain = make_wardmq(TLS), make_wardmq().start("--dev")
    context = issue(secure.folder)
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        secure.start("--dev").connect()
    with pytest.raises(ssl.SSLError):
        is_trusted(plain, context)
    eventually(lambda: "TLS handshake failed" in secure.log() and "client speaks TLS" in plain.log())


def test_only_a_trusted_balancer_names_the_client(make_wardmq):
    other_port, header = free_port(), b"PROXY TCP4 203.0.113.9 192.0.2.1 4000 5672\r\n"
    broker = make_wardmq(BALANCED.format(port=other_port)).start()
    broker.add_user("alice", "apps")

    def dial(port):
        return Wire(pika.ConnectionParameters("127.0.0.1", port))

    wrong, right = dial(broker.amqp_port), dial(broker.amqp_port)
    right.write(header)
    right.authenticate(user="alice", password=broker.password("alice"))
    right.tune()
    right.open()
    wrong.write(header)
    wrong.authenticate(user="alice", password="wrong")
    wrong.expect_error(403, channel=0)
    eventually(lambda: "203.0.113.9" in broker.log())

    headless, untrusted = dial(broker.amqp_port), dial(other_port)
    headless.write(PROTOCOL)
    untrusted.write(header, PROTOCOL)
    assert (headless.read_to_end(), untrusted.read_to_end()) == (b"", PROTOCOL)


def test_a_balancers_own_check_may_name_a_family_and_no_addresses(make_wardmq):
    broker = make_wardmq(BALANCED.format(port=free_port())).start()
    check = Wire(pika.ConnectionParameters("127.0.0.1", broker.amqp_port))
    check.write(b"\r\n\r\n\0\r\nQUIT\n\x20\x11\0\0")
    assert b"PLAIN" in check.greet().mechanisms

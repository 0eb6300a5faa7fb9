"""Configuration, limits, outages and backpressure."""

import signal
import socket
from pathlib import Path

import pika
import pytest
from authority import Authority
from edge import SSO, Client, Closed, open_site, sso
from pika.spec import Basic
from prometheus_client.parser import text_string_to_metric_families
from web_servers import broken_port
from wire import Wire, publish_frames

from harness import ROOT, eventually


@pytest.mark.parametrize(
    ("config", "upstream", "words"),
    [
        ("", {"url": "amqp://edge:s3cret@localhost"}, "line 2: `url`: must not hold a name or a password"),
        ("", {"url": "localhost:5672"}, "line 2: `url`: write amqps://"),
        ("", {"url": "amqp://localhost:99999"}, "line 2: `url`"),
        ("", {"url": "amqp://localhost/shop"}, "must not name a namespace"),
        ("", {"password_file": "absent"}, "line 4: `password_file`"),
        ("", {"password_file": None}, "`password_file`: is needed"),
        ("", {"ca_file": "ca.pem"}, "amqps://"),
        ("", {"pasword_file": "x"}, "did you mean `password_file`"),
        ("[limits]\nmax_connections = 0", {}, "line 8"),
        ("[amqp]\nmax_consumers = 1", {}, "for the broker to enforce"),
        ("[user_store]", {}, "unknown key `user_store`"),
        ('[[login.default]]\nmodule = "password"\nflag = "required"', {}, "needs a user store"),
    ],
)
def test_a_faulty_configuration_is_explained(broker, make_edge, config, upstream, words):
    done = make_edge(broker, config, **upstream).cli("proxy", "--check", check=False)
    assert done.returncode == 1 and words in done.stderr and "s3cret" not in done.stderr


def test_the_documented_configuration_is_valid(broker, make_edge, tmp_path):
    proxy, authority = make_edge(broker), Authority(tmp_path)
    proxy.config_path.write_text((ROOT / "docs/proxy.md").read_text().split("```toml\n")[1].split("```")[0])
    for name, path in zip(["cert.pem", "key.pem", "broker-ca.pem"], [*authority.server(), authority.pem], strict=True):
        (proxy.folder / name).write_bytes(path.read_bytes())
    assert proxy.json("proxy", "--check")["warnings"] == []


def test_clients_get_a_clear_close_while_the_broker_is_down_and_it_recovers(make_wardmq, make_edge):
    broker = open_site(make_wardmq)
    proxy = make_edge(broker).start()
    client = Client(proxy, sso("al"))
    broker.kill()
    with pytest.raises(Closed, match=r"^320.*lost its connection to the broker"):
        client.read_command()
    with pytest.raises(Closed, match=r"^320.*cannot reach the broker"):
        Client(proxy, sso("al"))
    eventually(lambda: proxy.get("/health/ready"), (503, "the broker cannot be reached\n"))
    assert proxy.get("/health/live")[0] == 200

    broker.start()
    client = Client(proxy, sso("al"))
    client.exchange_one("public.again")
    eventually(lambda: proxy.get("/health/ready")[0], 200)
    assert proxy.metric('refusals_total{reason="unavailable"}') == 1
    assert len(list(text_string_to_metric_families(proxy.get("/metrics")[1]))) == 8

    proxy.signal(signal.SIGTERM)
    with pytest.raises(Closed, match=r"^320.*shutting down"):
        client.read_command()
    client.sock.close()
    assert proxy.stop() == 0


def test_a_broker_that_never_answers_is_given_up_on(broker, make_edge):
    with broken_port(hanging=True) as silent:
        proxy = make_edge(broker, url=f"amqp://127.0.0.1:{silent.getsockname()[1]}", timeout="200ms").start()
        with pytest.raises(Closed, match=r"^320.*cannot reach"):
            Client(proxy, sso("al"))


@pytest.mark.parametrize("key", ["max_connections", "max_connections_per_address"])
def test_connections_are_limited(broker, make_edge, key):
    proxy = make_edge(broker, f"[limits]\n{key} = 1\n{SSO}").start()
    first = Client(proxy, sso("al"))
    with pytest.raises(Closed, match=r"^530.*connection limit"):
        Client(proxy, sso("al"))
    first.sock.close()
    eventually(lambda: proxy.metric("connections"), 0)
    Client(proxy, sso("al"))


def test_logins_beyond_the_rate_are_refused(broker, make_edge):
    proxy = make_edge(broker, f"[limits]\nlogins_per_second_per_address = 1\n{SSO}").start()
    clients = [Wire(pika.URLParameters(proxy.url("al", sso("al")))) for _ in range(12)]
    for client in clients:
        client.authenticate()
        client.tune()
    for client in clients:
        client.send(pika.spec.Connection.Open("/"), 0)
    answers = [client.read_command().method for client in clients]
    refusals = [answer.reply_text for answer in answers if answer.NAME == "Connection.Close"]
    assert set(refusals) == {"NOT_ALLOWED - too many logins at once; try again later"}
    assert len(refusals) == proxy.metric('refusals_total{reason="login_rate"}') <= 8


def test_a_slow_handshake_is_dropped(broker, make_edge):
    proxy = make_edge(broker, f'[amqp]\nlogin_timeout = "200ms"\n{SSO}').start()
    with socket.create_connection(("127.0.0.1", proxy.amqp_port), timeout=8) as idle:
        assert idle.recv(1) == b""


def most_bytes_on_the_way():
    """The kernel may grow two buffers for sending, and the proxy's for receiving. Programs add a few MiB."""
    receiving, sending = (int(Path(f"/proc/sys/net/ipv4/tcp_{way}mem").read_text().split()[2]) for way in "rw")
    return receiving + 2 * sending + (8 << 20)


def test_a_consumer_that_stops_reading_leaves_its_messages_in_the_broker(broker, proxy):
    body = b"x" * 100_000
    count = most_bytes_on_the_way() // len(body) + 200
    consumer, publisher = Client(proxy, sso("al")).consume("public.slow"), Client(proxy, sso("al"))
    for _ in range(count):
        publisher.publish("public.slow", body, chunk=len(body))
    assert publisher.declare("public.slow").message_count >= 200
    assert all(consumer.expect(Basic.Deliver).size == len(body) for _ in range(count))


def test_a_broker_that_stops_reading_holds_the_publisher_back(broker, proxy):
    client = Client(proxy, sso("al"))
    client.declare("public.held")
    message = b"".join(publish_frames("public.held", b"x" * 100_000, chunk=100_000))
    broker.signal(signal.SIGSTOP)
    try:
        client.sock.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(most_bytes_on_the_way() // len(message) + 200):
                client.sock.sendall(message)
    finally:
        broker.signal(signal.SIGCONT)

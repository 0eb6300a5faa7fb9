"""The http module against a login service."""

import socket
import threading
from contextlib import suppress
from urllib.parse import parse_qs

import pytest
from logging_in import Client, Refused, assert_no_secret_kept, module, refusal, shared_secret_token, start, whoami
from web_servers import WebServer, broken_port

from harness import PATIENCE

PASSWORD = "a&b=c +🔑 s3cret"


@pytest.fixture(scope="module")
def service(authority):
    with WebServer(lambda _: (200, "deny"), tls=authority.server()) as service:
        yield service


@pytest.fixture(scope="module")
def broker(make_shared_wardmq, service, authority):
    options = {"url": f"{service.url}/user?key=url-s3cret", "ca_file": authority.pem, "authorization_file": "header"}
    http = module("http", "required", realm="corp", groups={"management": "apps"}, **options)
    broker = start(make_shared_wardmq, http, module("password", "optional"), files={"header": "Bearer h-s3cret\n"})
    broker.add_user("stored", "apps")
    yield broker
    assert_no_secret_kept(broker)


def test_allow_names_an_outside_user_with_mapped_tags(broker, service):
    service.answer = lambda _: (200, "allow management admins\n")
    Client(broker).plain("ann&x=1", PASSWORD).assert_is("corp/ann&x=1")
    request = service.requests[-1]
    assert (request.method, request.headers["Authorization"]) == ("POST", "Bearer h-s3cret")
    assert parse_qs(request.body.decode()) == {"username": ["ann&x=1"], "password": [PASSWORD]}
    assert whoami(broker, "ann", PASSWORD)["groups"] == ["apps"]


def test_deny_rejects_and_ignore_leaves_it_to_the_rest(broker, service):
    service.answer = lambda _: (200, "deny")
    with refusal(broker, "the service answered deny"):
        Client(broker).plain("stored", broker.password("stored"))
    service.answer = lambda _: (200, "ignore")
    Client(broker).plain("stored", broker.password("stored")).assert_is("stored")


def test_an_outside_user_and_a_stored_one_are_two_people(broker, service):
    service.answer = lambda _: (200, "allow")
    with refusal(broker, "two different users"):
        Client(broker).plain("stored", broker.password("stored"))


@pytest.mark.parametrize(
    ("status", "body", "logged"),
    [
        (500, "allow", "500"),
        (307, "allow", "307"),
        (200, f"allowed {PASSWORD}", "not allow, deny or ignore"),
        (200, "", "not allow, deny or ignore"),
        (200, "allow " + "x" * 20_000, "over 16384 bytes"),
    ],
    ids=["error", "redirect", "nonsense", "empty", "huge"],
)
def test_any_other_answer_is_an_outage(broker, service, status, body, logged):
    service.answer, before = lambda _: (status, body), len(service.requests)
    with refusal(broker, "login module unavailable", service.url, logged):
        Client(broker).plain("ann", PASSWORD)
    assert len(service.requests) == before + 1


def test_empty_passwords_and_the_brokers_own_tokens_are_not_sent(broker, service):
    service.answer, before = lambda _: (200, "allow"), len(service.requests)
    for secret in ["", broker.json("token", "create", "stored")["token"]]:
        with pytest.raises(Refused):
            Client(broker).plain("stored", secret)
    assert len(service.requests) == before


def test_the_services_certificate_is_checked(make_wardmq, service):
    broker, before = start(make_wardmq, module("http", realm="corp", url=service.url)), len(service.requests)
    with refusal(broker, "login module unavailable", "certificate"):
        Client(broker).plain("ann", PASSWORD)
    assert len(service.requests) == before


def test_tags_match_in_any_case(broker, service):
    service.answer = lambda _: (200, "Allow MANAGEMENT")
    assert whoami(broker, "ann", PASSWORD)["groups"] == ["apps"]


def test_the_reason_for_a_deny_is_logged_without_the_password(broker, service):
    service.answer = lambda request: (200, f"deny Blocked by HR {PASSWORD} {request.body.decode()}")
    with refusal(broker, "the service answered deny: Blocked by HR (hidden) username=ann&password=(hidden)"):
        Client(broker).plain("ann", PASSWORD)


def test_a_jwt_is_sent_only_to_a_service_that_asks_for_them(make_wardmq, broker, service, authority):
    service.answer, before, token = lambda _: (200, "allow"), len(service.requests), shared_secret_token("ann", -60)
    with pytest.raises(Refused):
        Client(broker).plain("ann", token)
    assert len(service.requests) == before
    asking = start(make_wardmq, module("http", realm="corp", url=service.url, ca_file=authority.pem, send_jwts=True))
    assert whoami(asking, "ann", token)["name"] == "corp/ann"


def test_the_next_service_is_asked_at_an_outage_and_not_at_a_deny(make_wardmq):
    with (
        broken_port(hanging=False) as down,
        WebServer(lambda _: (200, "deny")) as second,
        WebServer(lambda _: (200, "allow")) as third,
    ):
        urls = [f"http://127.0.0.1:{down.getsockname()[1]}", second.url, third.url]
        broker = start(make_wardmq, module("http", realm="corp", url=urls, timeout=f"{PATIENCE}s"))
        with refusal(broker, "the service answered deny"):
            Client(broker).plain("ann", PASSWORD)
        assert not third.requests
        second.answer = lambda _: (503, "")
        assert whoami(broker, "ann", PASSWORD)["name"] == "corp/ann"


def test_a_kept_connection_that_closes_under_a_request_is_replaced(make_wardmq):
    def read_request(connection):
        request = b""
        while not request.endswith(b"s3cret") and (more := connection.recv(4096)):
            request += more

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    read_request(connection)
                    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nallow")
                    read_request(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        threading.Thread(target=serve, daemon=True).start()
        broker = start(make_wardmq, module("http", realm="corp", url=f"http://127.0.0.1:{listener.getsockname()[1]}"))
        for _ in range(4):
            assert whoami(broker, "ann", PASSWORD)["name"] == "corp/ann"

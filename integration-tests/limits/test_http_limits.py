"""What an HTTP caller, and a file, may bring."""

import http.client
import json
import select
import socket
from contextlib import ExitStack

import pytest
from admin_support import fails, request

from harness import PATIENCE, eventually
from harness.web import basic

MIB = 1 << 20


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq().start("--dev")
    broker.add_user("alice", "apps")
    return broker


@pytest.fixture
def connect(broker):
    """Opens connections from a loopback address of the test's choice."""
    with ExitStack() as stack:

        def connect(source="127.0.0.1"):
            connection = http.client.HTTPConnection("127.0.0.1", broker.http_port, PATIENCE, (source, 0))
            stack.callback(connection.close)
            connection.connect()
            return connection

        yield connect
    eventually(lambda: request(broker, "GET", "whoami", user="guest").status, 200)


def begin(connection, path, size, **more):
    """Sends the head of a POST."""
    connection.putrequest("POST", f"/api/{path}")
    for name, value in (basic("guest", "guest") | {"Content-Type": "application/json"} | more).items():
        connection.putheader(name, value)
    connection.putheader("Content-Length", size)
    connection.endheaders()
    return connection


def is_being_read(connection):
    """After `Expect: 100-continue`: waits until a route asks for the body."""
    return connection.sock.recv(64, socket.MSG_PEEK).startswith(b"HTTP/1.1 100")


def has_news(connections):
    poll = select.poll()
    for connection in connections:
        poll.register(connection.sock, select.POLLIN)
    ready = {descriptor for descriptor, _ in poll.poll(0)}
    return [connection.sock.fileno() in ready for connection in connections]


@pytest.mark.parametrize(
    ("path", "body", "limit"),
    [
        ("ward/groups", {"name": "roomy"}, 256 << 10),
        (
            "exchanges/%2F/amq.direct/publish",
            {"routing_key": "", "payload": "", "payload_encoding": "string", "properties": {}},
            4 * MIB,
        ),
        ("ward/apply", {"toml": "[groups.roomier]"}, 32 * MIB),
        ("definitions", {"queues": []}, 96 * MIB),
    ],
    ids=["any", "publish", "apply", "import"],
)
def test_bodies(connect, path, body, limit):
    for size, statuses in (limit, {200, 201, 204}), (limit + 1, {413}):
        connection = begin(connect(), path, size)
        connection.send(json.dumps(body).encode().ljust(size))
        assert connection.getresponse().status in statuses


@pytest.mark.parametrize(("command", "limit"), [("import", 64), ("apply", 24)])
def test_files(broker, tmp_path, command, limit):
    """A file of the largest size gets as far as its last byte, which is no UTF-8."""
    with (tmp_path / "file").open("wb", buffering=0) as file:
        file.seek(limit * MIB - 1)
        file.write(b"\xff")
        fails(broker.cli(command, file.name, check=False), "UTF-8")
        file.write(b" ")
        fails(broker.cli(command, file.name, check=False), f"larger than {limit}.0 MiB")


def test_patterns(broker):
    def add(pattern):
        return request(
            broker, "POST", "scopes/add", {"subject": "alice", "scopes": ["queues:get"], "on": pattern}, "guest"
        )

    assert add("x" * 4096).status == add("re:^[a-z]{255}$").status == 200
    assert (add("x" * 4097).status, add("re:((a{100}){100}){100}").status) == (400, 400)
    assert "4096" in add("x" * 4097).body["reason"]


def test_scopes_in_one_request_and_in_a_token(broker):
    scopes = [f"queues:get on q{number}" for number in range(257)]
    for path, body, field, user in (
        ("scopes/add", {"subject": "alice"}, "scopes", "guest"),
        ("tokens", {"user": "alice"}, "only", "alice"),
    ):
        assert request(broker, "POST", path, body | {field: scopes[:256]}, user).status in (200, 201)
        answer = request(broker, "POST", path, body | {field: scopes}, user)
        assert (answer.status, "256 scopes" in answer.body["reason"]) == (400, True)
        expressions = [f"queues:get on re:^q{number}$" for number in range(17)]
        assert request(broker, "POST", path, body | {field: expressions[:16]}, user).status in (200, 201)
        answer = request(broker, "POST", path, body | {field: expressions}, user)
        assert answer.status == 400 and "16 regular expressions" in answer.body["reason"]
    wordy = {"user": "alice", "only": [f"queues:get on {letter * 4000}" for letter in "abcde"]}
    assert "16384 bytes" in request(broker, "POST", "tokens", wordy, "alice").body["reason"]


def test_an_outside_users_name(broker):
    for size, status in (1024, 200), (1025, 400):
        grant = {"kind": "exchange", "name": "amq.topic", "subject": "corp/".ljust(size, "x"), "actions": ["get"]}
        assert request(broker, "POST", "resource/grant", grant, "guest").status == status


def test_idle_connections_give_way_by_address_and_busy_ones_stay(connect):
    modest = connect("127.0.0.2")
    busy = begin(connect("127.0.0.3"), "ward/groups", 16, Expect="100-continue")
    assert is_being_read(busy)
    crowd = [connect("127.0.0.3") for _ in range(510)]

    newcomer = connect()
    newcomer.request("GET", "/health/live")
    assert newcomer.getresponse().status == 200
    assert crowd[0].sock.recv(1) == b""
    assert not any(has_news([modest, *crowd[1:]]))
    busy.send(b'{"name": "kept"}')
    assert busy.getresponse().status == 201


def test_one_user_cannot_keep_all_connections_busy(broker, connect):
    assert all(is_being_read(begin(connect(), "ward/groups", 2, Expect="100-continue")) for _ in range(256))
    answer = request(broker, "GET", "whoami", user="guest")
    assert (answer.status, "256 requests" in answer.body["reason"]) == (503, True)
    assert request(broker, "GET", "whoami", user="alice").status == 200


def test_a_fifth_file_waits_unread(broker, connect):
    paths = ["definitions", "definitions/%2F", "ward/import", "ward/apply"]
    reading = [begin(connect(), path, 2, Expect="100-continue") for path in paths]
    assert all(map(is_being_read, reading))
    fifth = begin(connect(), "definitions", 2, Expect="100-continue")
    assert request(broker, "GET", "whoami", user="guest").status == 200
    assert select.select([fifth.sock], [], [], 0.2)[0] == []
    reading[0].close()
    assert is_being_read(fifth)

"""Sessions and the console's files, as HTTP sees them."""

import http.client
import itertools
import json
import re

import pytest
from admin_support import audit_records, can_log_in, request

from harness import ROOT
from harness.web import basic, send

NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq().start()
    broker.add_user("alice", "apps")
    return broker


def begin(broker, user, password, headers=None):
    return request(broker, "POST", "session", {"user": user, "password": password}, headers=headers)


def session(broker, user, password=None):
    answer = begin(broker, user, password or broker.password(user))
    assert answer.status == 201, answer.body
    return {"Cookie": "other=é; " + answer.headers["Set-Cookie"].split(";")[0], "X-Ward-Session": answer.body["proof"]}


def status(broker, headers):
    return request(broker, "GET", "whoami", headers=headers).status


def test_a_session_takes_both_of_its_secrets_and_ends_at_sign_out(broker):
    first, second = session(broker, "alice"), session(broker, "alice")
    assert request(broker, "GET", "whoami", headers=first).body["name"] == "alice"
    for halves in ({"Cookie": first["Cookie"]}, first | {"Cookie": ""}, first | {"Cookie": second["Cookie"]}):
        assert status(broker, halves) == 401
        assert request(broker, "DELETE", "session", headers=halves).status == 401

    ended = request(broker, "DELETE", "session", headers=first)
    assert ended.status == 204 and "Max-Age=0" in ended.headers["Set-Cookie"]
    assert (status(broker, first), status(broker, second)) == (401, 200)
    assert status(broker, first | basic("alice", broker.password("alice"))) == 401
    assert second["X-Ward-Session"] not in broker.log() + str(audit_records(broker))


def test_the_cookie_is_guarded(broker):
    def attributes(headers):
        return set(begin(broker, "alice", broker.password("alice"), headers).headers["Set-Cookie"].split("; ")[1:])

    assert attributes({}) == {"Max-Age=28800", "Path=/", "HttpOnly", "SameSite=Strict"}
    assert "Secure" in attributes({"Origin": f"https://127.0.0.1:{broker.http_port}"})


def test_another_site_can_neither_begin_nor_use_one(broker):
    foreign = {"Origin": "https://elsewhere.example"}
    assert begin(broker, "alice", broker.password("alice"), foreign).status == 403
    assert (
        request(broker, "POST", "tokens", {"user": "alice"}, headers=session(broker, "alice") | foreign).status == 403
    )


TOKEN = f"wmq_{'a' * 12}_{'b' * 48}"
HASH = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"


def own_file(key, secret):
    return {"toml": f'[users.NAME]\ngroups = ["admins"]\n{key} = "f"', "secrets": {"f": secret}}


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("PUT ward/users/NAME/password", {"password": "a new one"}),
        ("POST ward/tokens", {"user": "NAME"}),
        ("PUT users/NAME", {"password": "a new one", "tags": "administrator"}),
        ("PUT users/NAME", {"password_hash": HASH, "tags": "administrator"}),
        ("POST definitions", {"users": [{"name": "NAME", "password_hash": HASH, "tags": "administrator"}]}),
        ("POST ward/apply", own_file("password_file", "a new one")),
        ("POST ward/apply", own_file("token_file", TOKEN)),
    ],
)
def test_a_session_alone_gives_its_user_no_new_credential(broker, route, body):
    name = f"keeper{next(NUMBERS)}"
    broker.add_user(name, "admins")
    (method, path), body = route.replace("NAME", name).split(), json.loads(json.dumps(body).replace("NAME", name))
    url = f"{broker.http_url}/api/{path}"
    answer = send(method, url, body, session(broker, name))
    assert answer.status == (403 if path.startswith("ward/") else 401)
    assert "current password" in answer.json()["reason"]
    assert can_log_in(broker, name, broker.password(name)) and not broker.json("token", "list", name)
    assert send(method, url, body, basic(name, broker.password(name))).status < 300


def test_a_session_makes_its_own_token_with_the_password_and_another_users_without(broker):
    broker.add_user("maker", "admins")
    headers = session(broker, "maker")

    def create(user, **more):
        return request(broker, "POST", "tokens", {"user": user, **more}, headers=headers).status

    assert create("maker", current_password="a guess") == 403
    assert create("maker", current_password=broker.password("maker")) == create("alice") == 201


def test_a_wrong_password_is_audited_and_brings_no_browser_prompt(broker):
    answer = begin(broker, "alice", "wrong", {"X-Ward-Session": "none"})
    assert (answer.status, answer.body["reason"]) == (401, "login refused")
    assert "WWW-Authenticate" not in answer.headers and "Set-Cookie" not in answer.headers
    assert broker.json("audit", "search", "--event", "login-refused")[-1]["actor"] == "alice"


@pytest.mark.parametrize(
    "lines",
    [
        ["user disable bob", "user enable bob"],
        ["user passwd bob --password-stdin"],
        ["user delete bob --yes"],
        ["scope add bob queues:proxy"],
    ],
)
def test_it_ends_with_the_credential(broker, lines):
    broker.cli("user", "delete", "bob", "--yes", check=False)
    broker.add_user("bob")
    bob, alice = session(broker, "bob"), session(broker, "alice")
    for line in lines:
        broker.cli(*line.split(), stdin="another")
    assert (status(broker, bob), status(broker, alice)) == (401, 200)


def test_a_proxy_gets_none(broker):
    password = broker.add_user("edge")
    broker.cli("scope", "add", "edge", "queues:proxy")
    answer = begin(broker, "edge", password)
    assert answer.status == 403 and "Set-Cookie" not in answer.headers


def test_it_is_as_narrow_as_its_token(broker):
    token = broker.json("token", "create", "alice", "--only", "queues:get")
    headers = session(broker, "", token["token"])
    assert request(broker, "POST", "tokens", {"user": "alice"}, headers=headers).status == 403
    broker.cli("token", "revoke", token["id"])
    assert status(broker, headers) == 401


def test_every_file_is_served_under_a_strict_policy(broker):
    folder = ROOT / "crates/http-api/console"
    connection = http.client.HTTPConnection("127.0.0.1", broker.http_port)
    for file in (file for file in folder.rglob("*") if file.is_file()):
        connection.request("GET", "/" if file.name == "index.html" else f"/console/{file.relative_to(folder)}")
        response = connection.getresponse()
        assert response.read() == file.read_bytes(), file
        policy = response.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "require-trusted-types-for" in policy
        assert not re.search(r"unsafe|\*|https?:|data:", policy)
    connection.close()

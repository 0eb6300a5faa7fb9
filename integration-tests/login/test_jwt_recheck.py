"""A signing key that is withdrawn ends the logins that it signed."""

import time
from contextlib import closing

import edge
import pytest
from issuer import Issuer
from logging_in import Client, jwt_module, refusal, start
from web_servers import SigningKey, claims

from harness import eventually
from harness.web import send

OFTEN = {"recheck": "200ms"}


def connected(server, token):
    client = Client(server).plain("", token)
    client.open()
    return client


def session(broker, token):
    """A function that gives the status of a request in a new console session."""
    answer = send("POST", f"{broker.http_url}/api/ward/session", {"user": "", "password": token}).checked()
    headers = {"Cookie": answer.headers["Set-Cookie"].split(";")[0], "X-Ward-Session": answer.json()["proof"]}
    return lambda: send("GET", f"{broker.http_url}/api/ward/whoami", headers=headers).status


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


def test_connections_and_sessions_end_with_their_key_and_no_others(make_wardmq, issuer):
    old, kept = issuer.key, SigningKey("kept")
    issuer.publish(old, kept)
    broker = start(make_wardmq, issuer.module(**OFTEN))
    doomed, spared = (connected(broker, issuer.token("ann", key)) for key in [old, kept])
    doomed_session, spared_session = (session(broker, issuer.token("bob", key)) for key in [old, kept])
    assert doomed_session() == 200

    issuer.publish(SigningKey(old.key_id), kept)
    assert "no longer valid" in doomed.expect_end()
    eventually(lambda: doomed_session() == 401)
    assert spared_session() == 200
    spared.declare(exclusive=True)
    eventually(lambda: "has been withdrawn" in broker.log())


def test_behind_the_proxy(make_wardmq, tmp_path, issuer):
    with closing(edge.Edge(tmp_path / "edge", edge.open_site(make_wardmq), issuer.module(**OFTEN))) as proxy:
        client = connected(proxy.start(), issuer.token("ann"))
        issuer.publish()
        assert "no longer valid" in client.expect_end()


def test_a_key_file_is_read_again(make_wardmq):
    old, new = SigningKey("old"), SigningKey("new", "EdDSA")
    broker = start(make_wardmq, jwt_module(key_file="key.pem", **OFTEN), files={"key.pem": old.public_pem()})
    client = connected(broker, old.sign(claims("ann", groups=["dev"])))

    (broker.folder / "key.pem").write_text("")
    eventually(lambda: "cannot re-check" in broker.log())
    client.declare(exclusive=True)

    (broker.folder / "key.pem").write_text(new.public_pem())
    Client(broker).plain("", new.token("ann"))
    assert "no longer valid" in client.expect_end()
    with refusal(broker, "no known key"):
        Client(broker).plain("", old.token("ann"))


@pytest.mark.parametrize("is_failing", [False, True])
def test_all_users_share_one_fetch_and_an_outage_ends_nothing(make_wardmq, issuer, is_failing):
    interval = 1.5
    broker = start(make_wardmq, issuer.module(recheck="1500ms"))
    clients = [connected(broker, issuer.token(f"user-{number}")) for number in range(20)]
    if is_failing:
        issuer.pages["/keys"] = (503, {})
    started, before = time.monotonic(), len(issuer.asked("/keys"))
    eventually(lambda: len(issuer.asked("/keys")) >= before + 5)
    assert time.monotonic() - started >= 3.5 * 0.9 * interval
    assert ("cannot re-check" in broker.log()) == is_failing
    for client in clients:
        client.declare(exclusive=True)


def test_an_outage_ends_logins_after_the_grace(make_wardmq, issuer):
    broker = start(make_wardmq, issuer.module(recheck_grace="1s", **OFTEN))
    client = connected(broker, issuer.token("ann"))
    issuer.pages["/keys"] = (503, {})
    assert "no longer valid" in client.expect_end()
    eventually(lambda: "recheck_grace" in broker.log())

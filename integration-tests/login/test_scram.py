"""The rules of RFC 5802 that a well-behaved client never meets."""

import base64
import hashlib
import hmac

import pytest
from logging_in import Client, listeners, refusal, start

MECHANISM = "SCRAM-SHA-256"


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = start(make_shared_wardmq, listeners(MECHANISM))
    broker.add_user("alice", "apps")
    return broker


def encode(data):
    return base64.b64encode(data).decode()


def log_in(broker, header="n,,", bound=None, nonce="abc", first="", final="", last=""):
    """Always with the right proof of what was sent. `first` and `final` are extensions."""
    bare = f"n=alice,r={nonce}{first}"

    def answer(challenge):
        if challenge.startswith("v="):
            return last
        whole_nonce, salt, rounds = (attribute[2:] for attribute in challenge.split(","))
        salted = hashlib.pbkdf2_hmac("sha256", broker.password("alice").encode(), base64.b64decode(salt), int(rounds))
        key = hmac.digest(salted, b"Client Key", "sha256")
        signed = f"c={encode((bound or header).encode())},r={whole_nonce}{final}"
        signature = hmac.digest(hashlib.sha256(key).digest(), f"{bare},{challenge},{signed}".encode(), "sha256")
        return f"{signed},p={encode(bytes(a ^ b for a, b in zip(key, signature, strict=True)))}"

    return Client(broker).sasl(MECHANISM, header + bare, answer)


@pytest.mark.parametrize(
    "changes", [{}, {"header": "y,,"}, {"header": "n,a=alice,"}, {"first": ",x=1", "final": ",y=2"}]
)
def test_what_is_allowed(broker, changes):
    log_in(broker, **changes).assert_is("alice")


@pytest.mark.parametrize(
    ("changes", "logged"),
    [
        ({"header": "p=tls-exporter,,"}, "channel binding is not offered"),
        ({"header": "n,,", "bound": "y,,"}, "another exchange"),
        ({"header": "y,,", "bound": "n,,"}, "another exchange"),
        ({"header": "n,a=alice,", "bound": "n,,"}, "another exchange"),
        ({"first": ",m=1"}, "mandatory extensions"),
        ({"final": ",x=1,m=1"}, "mandatory extensions"),
        ({"first": ",,"}, "extension is malformed"),
        ({"final": ",x"}, "extension is malformed"),
        ({"nonce": "x" * 1025}, "the nonce is over"),
        ({"last": "*"}, "is not empty"),
    ],
)
def test_what_is_refused_despite_the_right_password(broker, changes, logged):
    with refusal(broker, logged):
        log_in(broker, **changes)

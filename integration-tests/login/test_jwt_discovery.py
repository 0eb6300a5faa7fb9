"""Finding an issuer's keys, and reading them as issuers really write them."""

import base64
import json

import pytest
from issuer import DISCOVERY, Issuer
from logging_in import Client, assert_no_secret_kept, jwt_module, refusal, start, whoami
from web_servers import SigningKey


def test_the_issuer_alone_is_enough(make_wardmq, authority):
    with Issuer(authority.server()) as issuer:
        broker = start(make_wardmq, issuer.module(ca_file=authority.pem))
        assert issuer.requests == []
        assert whoami(broker, secret=issuer.token("ann"))["name"] == "sso/ann"
        issuer.publish(new := SigningKey("new"))
        Client(broker).plain("", issuer.token("ann", new))
        assert [request.path for request in issuer.requests] == [DISCOVERY, "/keys", "/keys"]

        issuer.metadata["jwks_uri"] = f"{issuer.url}/moved"
        issuer.pages["/moved"] = {"keys": [issuer.key.jwk()]}
        del issuer.pages["/keys"]
        with refusal(broker, "404"):
            Client(broker).plain("", issuer.token("ann"))
        Client(broker).plain("", issuer.token("ann"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda url: {"issuer": f"{url}/"}, "must match exactly"),
        (lambda url: {"jwks_uri": url.replace("https", "http")}, "`jwks_uri` is not https"),
        (lambda url: {"jwks_uri": None}, "not an OpenID Connect discovery document"),
    ],
)
def test_a_doubtful_document_gives_no_keys(make_wardmq, authority, change, reason):
    with Issuer(authority.server()) as issuer:
        issuer.metadata.update(change(issuer.url))
        broker = start(make_wardmq, issuer.module(ca_file=authority.pem))
        with refusal(broker, reason):
            Client(broker).plain("", issuer.token("ann"))
        assert [request.path for request in issuer.requests] == [DISCOVERY]


def test_the_fetch_carries_the_current_token_and_only_to_the_configured_host(make_wardmq):
    with Issuer() as issuer, Issuer() as elsewhere:
        options = {"jwks_token_file": "token", "jwks_refresh": "1ms"}
        broker = start(make_wardmq, issuer.module(**options), files={"token": "s3cret-1\n"})
        Client(broker).plain("", issuer.token("ann"))
        (broker.folder / "token").write_text("s3cret-2")
        issuer.publish(new := SigningKey("new"))
        Client(broker).plain("", issuer.token("ann", new))
        assert [it.headers["Authorization"] for it in issuer.requests] == [f"Bearer s3cret-{n}" for n in (1, 1, 2)]

        issuer.metadata["jwks_uri"] = f"{elsewhere.url}/keys"
        Client(broker.restart()).plain("", issuer.token("ann", elsewhere.key))
        assert [request.headers["Authorization"] for request in elsewhere.requests] == [None]
    assert_no_secret_kept(broker)


def test_numbers_with_a_sign_byte_or_padding_verify_and_skipped_keys_are_logged(make_wardmq):
    def loosely(key, *names):
        jwk = key.jwk()
        return jwk | {n: base64.b64encode(b"\0" + base64.urlsafe_b64decode(jwk[n] + "==")).decode() for n in names}

    rsa, curve = SigningKey("rsa", "RS256"), SigningKey("curve")
    keys = [loosely(rsa, "n", "e"), loosely(curve, "x", "y"), {"kty": "future", "kid": "odd"}, 7]
    broker = start(make_wardmq, jwt_module(key_file="keys.json"), files={"keys.json": json.dumps({"keys": keys})})
    for key in [rsa, curve]:
        assert whoami(broker, secret=key.token("ann"))["name"] == "sso/ann"
    at_start = [line for line in broker.log().splitlines() if "is skipped" in line]
    assert any("odd" in line for line in at_start)
    with refusal(broker, "no known key"):
        Client(broker).plain("", SigningKey("odd").token("ann"))
    assert broker.log().count("is skipped") == len(at_start)

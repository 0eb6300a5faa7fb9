"""The jwt module with public keys: from a file, and from an issuer that rotates them."""

import base64
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from logging_in import JWT_SECRET, Client, Refused, assert_no_secret_kept, jwt_module, refusal, start, whoami
from web_servers import SigningKey, WebServer, claims, key_set

NOT_SIGNED = "no known key has signed the token"


def encode(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


@pytest.mark.parametrize("algorithm", ["RS256", "ES256", "EdDSA"])
def test_a_key_file(make_wardmq, algorithm):
    key = SigningKey("k", algorithm)
    broker = start(make_wardmq, jwt_module(key_file="key.pem"), files={"key.pem": key.public_pem()})
    assert whoami(broker, secret=key.token("ann"))["name"] == "sso/ann"
    with refusal(broker, NOT_SIGNED):
        Client(broker).plain("", SigningKey("k", algorithm).token("ann"))

    signed = ".".join(encode(json.dumps(part).encode()) for part in [{"alg": "HS256"}, claims("ann")])
    with_public_key_as_secret = f"{signed}.{encode(hmac.digest(key.public_pem().encode(), signed.encode(), 'sha256'))}"
    for forged in [with_public_key_as_secret, jwt.encode(claims("ann"), None, "none")]:
        with refusal(broker, "algorithm is not allowed"):
            Client(broker).plain("", forged)
    assert_no_secret_kept(broker)


def test_every_key_of_a_pem_file_counts_but_not_a_certificates_authority(make_wardmq, authority):
    certificate, private = authority.issue("CN=issuer")
    second = SigningKey("second", "EdDSA")
    keys = certificate.read_text() + authority.pem.read_text() + second.public_pem()
    broker = start(make_wardmq, jwt_module(key_file="keys.pem"), files={"keys.pem": keys})
    for token in [jwt.encode(claims("ann"), private.read_text(), "ES256"), second.token("ann")]:
        assert whoami(broker, secret=token)["name"] == "sso/ann"
    with refusal(broker, NOT_SIGNED):
        Client(broker).plain("", jwt.encode(claims("ann"), authority.key, "ES256"))


def test_a_key_that_can_verify_nothing_is_refused_at_start(make_wardmq):
    broker = make_wardmq(jwt_module(key_file="key.pem"))
    for key in [rsa.generate_private_key(65537, 1024), ec.generate_private_key(ec.SECP521R1())]:
        pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        (broker.folder / "key.pem").write_bytes(pem)
        assert "2,048 bits or more" in broker.cli("config", "check", check=False).stderr


@pytest.mark.parametrize(
    ("options", "taken", "refused"),
    [
        ({}, [None, "JWT", "application/AT+JWT"], ["logout+jwt", "application/secevent+JWT"]),
        ({"token_type": "at+jwt"}, ["at+jwt", "application/at+JWT"], [None, "JWT"]),
    ],
)
def test_only_a_token_that_is_meant_for_logging_in_does(make_wardmq, options, taken, refused):
    key = SigningKey("k")
    broker = start(make_wardmq, jwt_module(key_file="key.pem", **options), files={"key.pem": key.public_pem()})
    for kind in taken:
        assert whoami(broker, secret=key.token("ann", typ=kind))["name"] == "sso/ann"
    for kind in refused:
        with refusal(broker, "of another type"):
            Client(broker).plain("", key.token("ann", typ=kind))
    with refusal(broker, "critical extension"):
        Client(broker).plain("", key.token("ann", typ="at+jwt", crit=["x"], x=1))


def test_keys_are_cached_and_follow_a_rotation(make_wardmq, authority):
    old, new = SigningKey("old", "RS256"), SigningKey("new")
    with WebServer(key_set(old.jwk()), tls=authority.server()) as issuer:
        broker = start(make_wardmq, jwt_module(jwks_url=issuer.url, ca_file=authority.pem))
        assert issuer.requests == []
        for _ in range(3):
            Client(broker).plain("", old.token("ann"))
        assert len(issuer.requests) == 1

        issuer.answer = key_set(new.jwk(), old.jwk())
        for key in [new, old, new]:
            Client(broker).plain("", key.token("ann"))
        assert len(issuer.requests) == 2

        same_id = SigningKey("new")
        issuer.answer = key_set(same_id.jwk())
        Client(broker).plain("", same_id.token("ann"))
        with refusal(broker, NOT_SIGNED):
            Client(broker).plain("", old.token("ann"))
    assert_no_secret_kept(broker)


def test_forged_tokens_cause_at_most_one_fetch_a_second(make_wardmq):
    def forge(number):
        with pytest.raises(Refused):
            Client(broker).plain("", SigningKey(f"unknown-{number}").token("ann"))

    with WebServer(key_set(SigningKey("real").jwk())) as issuer, ThreadPoolExecutor(30) as pool:
        broker = start(make_wardmq, jwt_module(jwks_url=issuer.url))
        started = time.monotonic()
        list(pool.map(forge, range(30)))
        assert 1 <= len(issuer.requests) <= time.monotonic() - started + 1


def test_cached_keys_outlast_an_outage_but_not_their_withdrawal(make_wardmq):
    key = SigningKey("k")
    with WebServer(key_set(key.jwk())) as issuer:
        patient = start(make_wardmq, jwt_module(jwks_url=issuer.url, jwks_refresh="1ms"))
        strict = start(make_wardmq, jwt_module(jwks_url=issuer.url, jwks_refresh="1ms", jwks_grace="1ms"))
        for broker in [patient, strict]:
            Client(broker).plain("", key.token("ann"))

        issuer.answer = lambda _: (503, "")
        Client(patient).plain("", key.token("ann"))
        assert "using the cached keys" in patient.log()
        with refusal(strict, "login module unavailable", "503"):
            Client(strict).plain("", key.token("ann"))

        issuer.answer = key_set()
        with refusal(strict, NOT_SIGNED):
            Client(strict).plain("", key.token("ann"))


def test_only_public_signing_keys_of_a_set_count(make_wardmq):
    good, for_encryption = SigningKey("good"), SigningKey("enc")
    symmetric = {"kty": "oct", "kid": "oct", "k": encode(JWT_SECRET.encode())}
    keys = key_set({"kty": "future"}, symmetric, for_encryption.jwk() | {"use": "enc"}, good.jwk())
    broker = start(make_wardmq, jwt_module(key_file="keys.json"), files={"keys.json": keys(None)[1]})
    Client(broker).plain("", good.token("ann"))
    for token in [for_encryption.token("ann"), jwt.encode(claims("ann"), JWT_SECRET, headers={"kid": "oct"})]:
        with refusal(broker, "jwt: "):
            Client(broker).plain("", token)

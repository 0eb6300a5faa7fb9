"""The console's sign-in, with a provider that misbehaves. console/test_provider.py has a real one."""

import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from issuer import DISCOVERY, Issuer
from logging_in import Refused, assert_no_secret_kept, module, refusal, start, whoami
from web_servers import SigningKey

from harness import eventually
from harness.web import send

CONSOLE = "https://mq.example/"
SIGN_IN = {"client_id": "console", "console_url": ["https://other.example/mq/", CONSOLE]}


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


def post(broker, route, body, **headers):
    return send("POST", f"{broker.http_url}/api/ward/session/{route}", body, headers)


def sign_in(broker, issuer, query=None, console_url=CONSOLE, reply=None, **claims):
    """Returns a function that asks who the session's user is."""
    started = post(broker, "provider", {"console_url": CONSOLE}).checked().json()
    asked = dict(parse_qsl(urlsplit(started["url"]).query))
    assert (asked["redirect_uri"], asked["code_challenge_method"]) == (CONSOLE, "S256")
    assert started["ticket"] not in started["url"]
    id_token = issuer.token("ann", **{"aud": "console", "nonce": asked["nonce"]} | claims)
    issuer.pages["/token"] = reply or {"id_token": id_token, "access_token": "s3cret-access", "token_type": "Bearer"}
    query = urlencode({"code": "s3cret-code", "state": asked["state"]} | (query or {}))
    answer = post(broker, "provider/answer", {"console_url": console_url, "ticket": started["ticket"], "query": query})
    if answer.status == 401:
        raise Refused
    headers = {"Cookie": answer.headers["Set-Cookie"].split(";")[0], "X-Ward-Session": answer.json()["proof"]}
    return lambda: send("GET", f"{broker.http_url}/api/ward/whoami", headers=headers).json().get("name")


def test_groups_that_only_user_info_has_count_at_any_depth(make_wardmq, issuer):
    broker = start(make_wardmq, issuer.module(sign_in=SIGN_IN, groups_claim="access.wardmq.roles"))
    issuer.metadata["userinfo_endpoint"] = f"{issuer.url}/userinfo"
    issuer.pages["/userinfo"] = {"sub": "ann", "access": {"wardmq": {"roles": ["dev"]}}}
    assert sign_in(broker, issuer, access={"account": {"roles": ["other"]}})() == "sso/ann"


def test_every_part_of_the_answer_is_checked(make_wardmq, issuer):
    broker = start(make_wardmq, issuer.module(sign_in=SIGN_IN, token_type="at+jwt"))
    assert sign_in(broker, issuer)() == "sso/ann"
    issuer.pages["/userinfo"] = {"sub": "bob", "groups": ["dev"]}
    for change, reason in [
        ({"query": {"state": "other"}}, "that this browser began"),
        ({"query": {"iss": "https://other.example"}}, "answer is from another issuer"),
        ({"query": {"error": "s3cret\nforged"}}, "an unknown error"),
        ({"console_url": "https://evil.example/"}, "not in `console_url`"),
        ({"nonce": "other"}, "nonce differs"),
        ({"nonce": None}, "nonce differs"),
        ({"aud": "wardmq"}, "another audience"),
        ({"aud": ["console", "other"]}, "another client"),
        ({"azp": "other"}, "another client"),
        ({"iss": "https://other.example"}, "token is from another issuer"),
        ({"exp": time.time() - 600}, "has expired"),
        ({"key": SigningKey("first")}, "no known key"),
        ({"groups": None}, "groups are not known"),
        ({"reply": (400, {"error": "invalid_grant", "error_description": "s3cret-code"})}, "invalid_grant"),
        ({"reply": (401, {"error": "invalid_client"})}, "refused `client_id`"),
        ({"reply": (302, {})}, "302"),
        ({"reply": {"access_token": "s3cret", "token_type": "Bearer"}}, "no ID token"),
        ({"reply": {"access_token": "s3cret", "token_type": "Bearer", "expires_in": "s3cret"}}, "not an OAuth"),
    ]:
        with refusal(broker, reason):
            sign_in(broker, issuer, **change)
    with refusal(broker, "another audience"):
        whoami(broker, secret=issuer.key.sign({"iss": issuer.url, "aud": "console", "exp": 2**33}, typ="at+jwt"))
    assert_no_secret_kept(broker)


def test_user_info_counts_only_for_the_same_subject(make_wardmq, issuer):
    issuer.metadata["userinfo_endpoint"] = f"{issuer.url}/userinfo"
    broker = start(make_wardmq, issuer.module(sign_in=SIGN_IN, name_claim="login"))
    issuer.pages["/userinfo"] = {"sub": "ann", "login": "annie"}
    assert sign_in(broker, issuer)() == "sso/annie"
    issuer.pages["/userinfo"] = {"sub": "bob", "login": "bobby"}
    with refusal(broker, "ID token's subject"):
        sign_in(broker, issuer)


def test_the_rest_of_the_chain_and_the_throttle_apply(make_wardmq, issuer):
    gate = module("network", "requisite", deny=["127.0.0.1"])
    gated = start(make_wardmq, gate, issuer.module(sign_in=SIGN_IN))
    with refusal(gated, "network: "):
        sign_in(gated, issuer)
    assert issuer.asked("/token") == []

    broker = start(make_wardmq, issuer.module(sign_in=SIGN_IN), settings='[throttle]\nrefusal_time = "1ms"\n')
    for _ in range(10):
        started = time.monotonic()
        with pytest.raises(Refused):
            sign_in(broker, issuer, {"state": "guess"})
    assert time.monotonic() - started >= 0.8


def test_a_session_ends_with_its_token_or_its_lifetime_and_with_its_key(make_wardmq, issuer):
    by_token = start(make_wardmq, issuer.module(sign_in=SIGN_IN))
    by_lifetime = start(make_wardmq, issuer.module(sign_in=SIGN_IN | {"lifetime": "1h"}, recheck="200ms"))
    longer, short = (sign_in(broker, issuer, exp=time.time() + 10) for broker in [by_lifetime, by_token])
    eventually(lambda: short() is None)
    assert longer() == "sso/ann"
    issuer.publish()
    eventually(lambda: longer() is None)


def test_strangers_get_no_redirect_and_cause_no_load(make_wardmq, issuer):
    broker = start(make_wardmq, issuer.module(sign_in=SIGN_IN))
    assert post(broker, "provider", {"console_url": "https://evil.example/"}).status == 400
    for route in ["provider", "provider/answer"]:
        assert post(broker, route, {"console_url": CONSOLE}, **{"Sec-Fetch-Site": "cross-site"}).status == 403

    issuer.pages[DISCOVERY], started = (503, {}), time.monotonic()
    assert {post(broker, "provider", {"console_url": CONSOLE}).status for _ in range(30)} == {503}
    assert 1 <= len(issuer.requests) <= time.monotonic() - started + 1

    issuer.pages[DISCOVERY] = issuer.metadata | {"authorization_endpoint": "javascript:alert(1)"}
    before = len(issuer.requests)
    eventually(lambda: post(broker, "provider", {"console_url": CONSOLE}) and len(issuer.requests) > before)
    assert post(broker, "provider", {"console_url": CONSOLE}).status == 503


def test_config_check_names_each_mistake(make_wardmq, issuer):
    def having(**changes):
        return issuer.module(sign_in={key: value for key, value in (SIGN_IN | changes).items() if value is not None})

    for config, message in [
        (having(client_id=None), "client_id"),
        (having(client_secret="s3cret"), "client_secret_file"),
        (having(client_secret_file="absent"), "absent"),
        (having(console_url=[]), "cannot be empty"),
        (having(console_url="mq.example"), "the console's address"),
        (having(console_url="http://mq.example/"), "must be https"),
        (having(console_url="https://mq.example/mq"), "must end in /"),
        (having(scopes=["profile groups"]), "without spaces"),
        (having(lifetime="0s"), "more than zero"),
        (having() + having(), "only one module of a chain"),
        (issuer.module(sign_in=SIGN_IN, secret_file="secret"), "public keys"),
    ]:
        done = make_wardmq(config).cli("config", "check", check=False)
        assert done.returncode != 0 and message in done.stderr, config
    make_wardmq(having()).cli("config", "check")
    assert issuer.requests == []

"""Secrets that are too short, and logins that a web page could borrow."""

import ssl
from contextlib import closing
from http.client import HTTPSConnection

import jwt
import pytest
from logging_in import Refused, jwt_module, module, start, table, whoami
from web_servers import claims

from harness import PATIENCE
from harness.web import basic, send

LINK_ON_ANOTHER_SITE = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}


@pytest.mark.parametrize(
    ("length", "options"), [(31, {}), (47, {"algorithms": ["HS384"]}), (63, {"algorithms": ["HS512"]})]
)
def test_a_jwt_secret_shorter_than_its_hash_is_an_error(make_wardmq, length, options):
    broker = make_wardmq(jwt_module(secret_file="secret", **options))
    (broker.folder / "secret").write_text("s" * length)
    done = broker.cli("config", "check", check=False)
    assert done.returncode == 1 and str(length + 1) in done.stderr and "sss" not in done.stderr
    (broker.folder / "secret").write_text("s" * (length + 1))
    broker.cli("config", "check")


@pytest.mark.filterwarnings("ignore:The HMAC key")
def test_a_jwt_secret_serves_no_longer_hash(make_wardmq):
    secret = "s" * 48
    broker = start(make_wardmq, jwt_module(secret_file="secret"), files={"secret": secret})
    assert whoami(broker, secret=jwt.encode(claims("ann"), secret, "HS384"))["name"] == "sso/ann"
    with pytest.raises(Refused):
        whoami(broker, secret=jwt.encode(claims("ann"), secret, "HS512"))


def test_no_web_page_becomes_the_user_of_a_trusted_range(make_wardmq):
    broker = start(make_wardmq, module("network", allow=["127.0.0.1"], user="till"))

    def statuses(headers):
        asked = send("GET", f"{broker.http_url}/api/ward/whoami", headers=basic("any", "thing") | headers)
        signed_in = send("POST", f"{broker.http_url}/api/ward/session", {"user": "", "password": "x"}, headers)
        return asked.status, signed_in.status

    for host in ["127.0.0.1:15672", "localhost", "[::1]:15672", "10.1.2.3"]:
        assert statuses({"Host": host}) == (200, 201)
    # What a browser sends once a site has pointed its own name at the broker.
    assert statuses({"Host": "site.example:15672"}) == (403, 403)
    assert statuses({"Host": "site.example", "Origin": "http://site.example"}) == (403, 403)
    assert statuses({"Origin": "http://site.example"}) == (403, 403)
    assert statuses(LINK_ON_ANOTHER_SITE) == (403, 403)


def test_a_password_works_under_any_host_name(make_wardmq):
    chain = (
        module("network", "required", allow=["127.0.0.1"], user="till", realm="local"),
        module("password", "required"),
    )
    broker = start(make_wardmq, *chain)
    headers = basic("till", broker.add_user("till")) | {"Host": "mq.example"}
    assert send("GET", f"{broker.http_url}/api/ward/whoami", headers=headers).status == 200


def test_no_other_site_borrows_a_client_certificate(make_wardmq, authority):
    certificate, key = authority.server()
    https = table("listener", protocol="http", tls={"cert": certificate, "key": key, "client_ca": authority.pem})
    broker = start(make_wardmq, table("listener", protocol="amqp"), https, module("certificate", realm="pki"))
    context = ssl.create_default_context(cafile=authority.pem)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(*authority.issue("CN=till"))

    def status(headers):
        with closing(HTTPSConnection("127.0.0.1", broker.http_port, timeout=PATIENCE, context=context)) as connection:
            connection.request("GET", "/api/ward/whoami", headers=headers)
            return connection.getresponse().status

    assert status({"Host": "mq.example"}) == 200
    assert status(LINK_ON_ANOTHER_SITE) == 403

"""Signing in at a real OpenID Connect provider, over HTTPS, with the console under a prefix of a reverse proxy."""

import json
import re
import subprocess
from contextlib import ExitStack, closing, contextmanager
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from admin_support import audit_records
from authority import Authority
from cryptography import x509
from logging_in import QUICK_REFUSALS, assert_no_secret_kept, module
from playwright.sync_api import expect

from harness import ROOT, eventually
from harness.cluster import Cluster
from harness.ports import free_port

CLIENT_SECRET = "the client's s3cret & more"
ACCOUNTS = {"ann": {"groups": ["dev"]}, "mallory": {"groups": []}, "nobody": {}}
BUTTON = "Sign in with Example SSO"


class Site:
    """The provider has another address than the console, so that a browser takes it for another site."""

    def __init__(self, folder):
        self.authority, self.secret_file = Authority(folder), folder / "client.secret"
        self.secret_file.write_text(CLIENT_SECRET)
        self.issuer, self.console = f"https://127.0.0.2:{free_port()}", f"https://127.0.0.1:{free_port()}/mq/"

    def config(self, **client):
        client = client or {"client_id": "console", "client_secret_file": self.secret_file}
        sign_in = {"name": "Example SSO", "console_url": self.console, "scopes": ["groups"], **client}
        options = {"issuer": self.issuer, "audience": "wardmq", "ca_file": self.authority.pem, "sign_in": sign_in}
        return QUICK_REFUSALS + module("jwt", realm="sso", groups={"dev": "apps"}, **options) + module("password")

    @contextmanager
    def serving(self, *brokers):
        names = [x509.IPAddress(ip_address(f"127.0.0.{last}")) for last in (1, 2)]
        cert, key = self.authority.issue("CN=server", *names)
        settings = {"library": ROOT / "target/oidc-provider", "cert": cert, "key": key, "issuer": self.issuer}
        settings |= {"consoleUrls": [self.console], "secret": CLIENT_SECRET, "accounts": ACCOUNTS}
        settings["brokerPorts"] = [broker.http_port for broker in brokers]
        command = ["node", Path(__file__).with_name("provider.mjs"), json.dumps(settings, default=str)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert "ready\n" in process.stdout, "run scripts/install-test-tools"
                yield self
            finally:
                process.kill()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def broker(make_shared_wardmq, site):
    broker = make_shared_wardmq(site.config()).start()
    with site.serving(broker):
        yield broker


@pytest.fixture
def open_page(browser):
    """Opens an address in a fresh profile. No script may fail, break the policy or reach beyond loopback."""
    faults = []
    with ExitStack() as contexts:

        def open_at(url):
            page = contexts.enter_context(browser.new_context(ignore_https_errors=True)).new_page()
            page.on("pageerror", lambda error: faults.append(error))
            page.on(
                "console",
                lambda said: said.type == "error" and "/api/" not in said.location["url"] and faults.append(said),
            )
            page.on("request", lambda sent: re.match(r"https?://127\.0\.0\.", sent.url) or faults.append(sent.url))
            page.goto(url)
            return page

        yield open_at
    assert faults == []


def sign_in(page, account):
    page.get_by_role("button", name=BUTTON).click()
    page.get_by_label("Account").fill(account)
    page.keyboard.press("Enter")


def expect_refusal(page, broker, reason):
    expect(page.get_by_role("alert").first).to_have_text("Login refused.")
    eventually(lambda: reason in broker.log())
    expect(page.get_by_role("navigation")).to_have_count(0)


def test_signing_in_leads_back_to_the_page_with_an_ordinary_session(open_page, site, broker):
    page, visited = open_page(f"{site.console}#/me"), []
    page.on("request", lambda sent: visited.append(sent.url))
    sign_in(page, "ann")
    expect(page.get_by_role("link", name="sso/ann")).to_be_visible()
    expect(page.get_by_role("main")).to_contain_text("apps")
    assert page.url == f"{site.console}#/me"

    [cookie] = page.context.cookies(site.console)
    assert (cookie["httpOnly"], cookie["secure"], cookie["sameSite"]) == (True, True, "Strict")
    assert page.request.get(f"{site.console}api/ward/whoami").status == 401
    assert page.evaluate("sessionStorage.length") == 0
    eventually(lambda: any("sso/ann" in str(it) and "login" in it["event"] for it in audit_records(broker)))
    [code] = {code for url in visited for code in parse_qs(urlsplit(url).query).get("code", [])}
    assert_no_secret_kept(broker, code)

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("button", name=BUTTON)).to_be_visible()


@pytest.mark.parametrize(("account", "reason"), [("stranger", "access_denied"), ("nobody", "groups are not known")])
def test_a_refusal_is_shown_and_the_log_says_why(open_page, site, broker, account, reason):
    page = open_page(site.console)
    sign_in(page, account)
    expect_refusal(page, broker, reason)


def test_someone_elses_answer_signs_nobody_in(open_page, site, broker):
    other = open_page(site.console)
    other.route("**/provider/answer", lambda route: route.abort())
    with other.expect_request("**/provider/answer") as held:
        sign_in(other, "mallory")
    query = held.value.post_data_json["query"]

    page = open_page(f"{site.console}?{query}")
    expect(page.get_by_role("alert").first).to_contain_text("did not begin in this tab")

    def begin():
        with page.expect_request(f"{site.issuer}/auth?*") as sent:
            page.get_by_role("button", name=BUTTON).click()
        expect(page.get_by_label("Account")).to_be_visible()
        return parse_qs(urlsplit(sent.value.url).query)["state"][0]

    begin()
    page.goto(f"{site.console}?{query}")
    expect_refusal(page, broker, "not to a sign-in that this browser began")

    # With the right state, it is PKCE that makes the stolen code useless.
    page.goto(f"{site.console}?{re.sub('state=[0-9a-f]+', f'state={begin()}', query)}")
    expect_refusal(page, broker, "the provider refused the code: invalid_grant")


def test_at_another_address_the_console_links_to_the_right_one(open_page, site, broker):
    page = open_page(broker.http_url)
    expect(page.get_by_role("link", name=BUTTON)).to_have_attribute("href", site.console)


def test_a_client_without_a_secret_signs_in_through_every_node_of_a_cluster(open_page, tmp_path):
    site = Site(tmp_path)
    with closing(Cluster(tmp_path / "cluster", config=site.config(client_id="public"))) as cluster:
        with site.serving(*cluster.start().running()):
            page = open_page(site.console)
            sign_in(page, "ann")
            expect(page.get_by_role("link", name="sso/ann")).to_be_visible()

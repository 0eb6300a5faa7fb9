"""The ldap module against OpenLDAP."""

import subprocess

import pytest
from directories import explain, start_chains, through
from logging_in import Client, assert_no_secret_kept, module, refusal, shared_secret_token, whoami
from slapd import GROUPS, SEARCHER_PASSWORD, WRONG_PASSWORDS_TO_LOCK, password_of

ALICE = password_of("alice")


@pytest.fixture(scope="module")
def broker(make_shared_wardmq, slapd, authority, stranger):
    """One listener for each chain: `broker.ports` has them by name."""
    ldaps = f"ldaps://127.0.0.1:{slapd.tls_port}"
    chains = {
        "default": {},
        "starttls": {"starttls": True, "ca_file": authority.pem},
        "ldaps": {"url": ldaps, "ca_file": authority.pem},
        "untrusted-starttls": {"starttls": True, "ca_file": stranger.pem},
        "untrusted-ldaps": {"url": ldaps, "ca_file": stranger.pem},
        "misnamed": {"url": ldaps.replace("127.0.0.1", "localhost"), "ca_file": authority.pem},
        "by-mail": {"user_filter": "(mail={user})"},
        "member-of": {"group_base": None, "groups": {f"cn=developers,{GROUPS}": "apps"}},
        "wrong-searcher": {"bind_password_file": "wrong"},
        "local": {"realm": "local"},
    }
    usual = {"groups": {"developers": "apps"}}
    chains = {name: slapd.options(**usual | changes) for name, changes in chains.items()}
    broker = start_chains(
        make_shared_wardmq, chains, files={"searcher": SEARCHER_PASSWORD + "\n", "wrong": "wrong-s3cret"}
    )
    yield broker
    assert_no_secret_kept(broker)


@pytest.mark.parametrize("chain", ["default", "starttls", "ldaps", "member-of"])
def test_a_user_gets_in_with_the_rights_of_mapped_groups(broker, slapd, chain):
    before = len(slapd.log())
    through(broker, chain).plain("alice", ALICE).assert_is("corp/alice")
    assert ("TLS established" in slapd.log()[before:]) == (chain in ["starttls", "ldaps"])


def test_an_unmapped_group_counts_for_nothing(broker):
    assert whoami(broker, "alice", ALICE)["groups"] == ["apps"]
    assert whoami(broker, "bob", password_of("bob"))["groups"] == []


def test_the_name_is_the_entrys_own(broker):
    through(broker, "default").plain(" ALICE", ALICE).assert_is("corp/alice")
    through(broker, "by-mail").plain("alice@example.org", ALICE).assert_is("corp/alice")
    with refusal(broker, "more than one entry"):
        through(broker, "by-mail").plain("shared@example.org", password_of("bob"))


def test_filter_syntax_in_a_name_is_text(broker):
    through(broker, "default").plain("o(neil)*", password_of("o(neil)*")).assert_is("corp/o(neil)*")
    for name in ["ali*", "alice)(uid=*", "\\61lice"]:
        with refusal(broker, "ldap: no such user"):
            through(broker, "default").plain(name, ALICE)


def test_a_wrong_password_is_refused_and_an_empty_one_never_sent(broker, slapd):
    with refusal(broker, "ldap: wrong password"):
        through(broker, "default").plain("alice", "wrong-s3cret")
    connections = slapd.log().count("ACCEPT")
    with refusal(broker):
        through(broker, "default").plain("alice", "")
    assert slapd.log().count("ACCEPT") == connections


@pytest.mark.parametrize("chain", ["untrusted-starttls", "untrusted-ldaps", "misnamed"])
def test_no_password_goes_to_a_server_that_is_not_proved(broker, slapd, chain):
    binds = slapd.log().count(" BIND ")
    with refusal(broker, "login module unavailable", "certificate"):
        through(broker, chain).plain("alice", ALICE)
    assert slapd.log().count(" BIND ") == binds


def test_a_wrong_searcher_password_is_an_outage(broker):
    with refusal(broker, "login module unavailable", "bind_dn", "invalidCredentials"):
        through(broker, "wrong-searcher").plain("alice", ALICE)


def test_the_local_realm_needs_an_enabled_stored_user(broker):
    with refusal(broker, "no such stored user"):
        through(broker, "local").plain("alice", ALICE)
    broker.cli("user", "add", "alice", "--no-password")
    client = through(broker, "local").plain("alice", ALICE)
    client.assert_is("alice")
    broker.cli("user", "disable", "alice")
    client.expect_end()
    with refusal(broker, "the user is disabled"):
        through(broker, "local").plain("alice", ALICE)


def test_a_jwt_is_never_tried_as_a_password(broker, slapd):
    slapd.add_user("robot")
    for _ in range(WRONG_PASSWORDS_TO_LOCK):
        with refusal(broker):
            Client(broker).plain("robot", shared_secret_token("robot", lifetime=-60))
    assert whoami(broker, "robot", password_of("robot"))["name"] == "corp/robot"


@pytest.mark.parametrize(
    ("attribute", "value", "reason"),
    [
        ("pwdAccountLockedTime", "000001010000Z", "the account is locked"),
        ("pwdReset", "TRUE", "the password must be changed first"),
        ("pwdEndTime", "20200101000000Z", "the account has expired"),
        ("pwdStartTime", "22000101000000Z", "the account is not valid yet"),
        ("shadowExpire", "1", "the account has expired"),
    ],
)
def test_login_test_says_why_an_account_is_refused(broker, slapd, attribute, value, reason):
    dn = slapd.add_user(attribute)
    assert "Accepted" in explain(broker, attribute, password_of(attribute))
    slapd.editor.set(dn, **{attribute: value})
    assert f"Refused: ldap: {reason}" in explain(broker, attribute, password_of(attribute))
    with refusal(broker, reason):
        Client(broker).plain(attribute, password_of(attribute))


def test_config_check_names_the_line_of_a_mistake(make_wardmq):
    broker = make_wardmq(module("ldap", realm="r", url="ldaps://h", user_base="dc=x", groups={"ops": "admins"}))
    done = broker.cli("config", "check", check=False)
    assert done.returncode != 0 and "write the group's whole DN" in done.stderr and "broker.toml, line 7" in done.stderr


def test_a_self_signed_certificate_is_trusted_when_it_is_the_ca_file(make_wardmq, make_slapd, tmp_path):
    def self_signed(name):
        certificate, key = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ldap -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
        return certificate, key

    own, key = self_signed("own")
    slapd = make_slapd(own, key)
    url = f"ldaps://127.0.0.1:{slapd.tls_port}"
    chains = {
        "default": slapd.options(url=url, ca_file=own),
        "another": slapd.options(url=url, ca_file=self_signed("another")[0]),
        "misnamed": slapd.options(url=url.replace("127.0.0.1", "localhost"), ca_file=own),
    }
    broker = start_chains(make_wardmq, chains)
    assert whoami(broker, "alice", ALICE)["name"] == "corp/alice"
    for chain in ["another", "misnamed"]:
        with refusal(broker, "login module unavailable", "certificate"):
            through(broker, chain).plain("alice", ALICE)

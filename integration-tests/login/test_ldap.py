"""The ldap module against OpenLDAP."""

import pytest
from logging_in import Client, assert_no_secret_kept, listeners, module, refusal, start, table, whoami
from slapd import GROUPS, PEOPLE, SEARCHER, SEARCHER_PASSWORD, Slapd, password_of

from harness import free_port

ALICE = password_of("alice")


@pytest.fixture(scope="module")
def slapd(tmp_path_factory, authority):
    server = Slapd(tmp_path_factory.mktemp("slapd"), *authority.server())
    yield server
    server.stop()


@pytest.fixture(scope="module")
def broker(make_shared_wardmq, slapd, authority, stranger):
    """One listener for each chain: `broker.ports` has them by name."""
    plain, ldaps = f"ldap://127.0.0.1:{slapd.port}", f"ldaps://127.0.0.1:{slapd.tls_port}"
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
    usual = {"realm": "corp", "url": plain, "bind_dn": SEARCHER, "bind_password_file": "searcher"}
    usual |= {"user_base": PEOPLE, "group_base": GROUPS, "groups": {"developers": "apps"}}
    tables, ports = [listeners("PLAIN")], {name: free_port() for name in chains}
    for name, changes in chains.items():
        options = {key: value for key, value in (usual | changes).items() if value is not None}
        tables.append(module("ldap", chain=name, **options))
        tables.append(table("listener", protocol="amqp", bind=f"127.0.0.1:{ports[name]}", chain=name))
    broker = start(make_shared_wardmq, *tables, files={"searcher": SEARCHER_PASSWORD + "\n", "wrong": "wrong-s3cret"})
    broker.ports = ports
    yield broker
    assert_no_secret_kept(broker)


def through(broker, chain):
    return Client(broker, port=broker.ports[chain])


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

"""The ldap module with a list of servers."""

import re

import pytest
from directories import start_chains
from logging_in import Client, module, refusal, start
from pika.spec import Connection
from slapd import password_of
from web_servers import broken_port

from harness import PATIENCE, against_the_clock, eventually
from harness.usage import descriptors

ALICE = password_of("alice")


@pytest.fixture
def servers(make_slapd):
    return make_slapd(), make_slapd()


def asking(make_wardmq, servers, **options):
    options |= {"url": [each.url for each in servers], "groups": {"developers": "apps"}, "recheck": "1h"}
    return start_chains(make_wardmq, {"default": servers[0].options(**options)})


def test_only_an_outage_leads_to_the_next_server(make_wardmq, servers):
    (first, second), broker = servers, asking(make_wardmq, servers)
    for name in ["alice", "nobody"]:
        with refusal(broker):
            Client(broker).plain(name, "wrong-s3cret")
    assert "cn=wardmq" not in second.log()

    first.stop()
    Client(broker).plain("alice", ALICE).assert_is("corp/alice")
    second.stop()
    with refusal(broker, "login module unavailable", first.url, second.url):
        Client(broker).plain("alice", ALICE)
    first.start()
    Client(broker).plain("alice", ALICE).assert_is("corp/alice")


@against_the_clock
def test_a_server_that_hangs_is_waited_for_once(make_wardmq, make_slapd, slack):
    first, _ = servers = make_slapd(), make_slapd()
    broker, before = asking(make_wardmq, servers, timeout=f"{2 * slack}s"), first.log().count("ACCEPT")
    with first.hanging():
        for _ in range(3):
            Client(broker).plain("alice", ALICE).assert_is("corp/alice")
    eventually(lambda: first.log().count("ACCEPT") - before, 1)
    assert broker.log().count("a login server has failed") == 1


def test_a_login_takes_two_descriptors_and_kept_connections_have_their_own(make_wardmq):
    def max_connections(broker):
        return int(re.search(r"max_connections=(\d+)", broker.log())[1])

    with broken_port(hanging=True) as held:
        url = f"ldap://127.0.0.1:{held.getsockname()[1]}"
        broker = start(make_wardmq, module("ldap", realm="corp", url=url, user_base="dc=x", timeout=f"{PATIENCE}s"))
        before, clients, asked = descriptors(broker.pid), [Client(broker) for _ in range(20)], []
        held.settimeout(PATIENCE)
        for client in clients:
            client.greet()
            client.send(Connection.StartOk({}, "PLAIN", "\0ann\0s3cret"), 0)
            asked.append(held.accept()[0])
            assert asked[-1].recv(4096)
        assert descriptors(broker.pid) - before < 3 * len(clients)
    assert max_connections(start(make_wardmq)) - max_connections(broker) == 8

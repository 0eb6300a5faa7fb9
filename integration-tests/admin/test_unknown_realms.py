"""Nothing is handed to an outside user who cannot exist."""

import pytest
from admin_support import fails

CONFIG = """
[[login.default]]
module = "password"
flag = "sufficient"

[[login.tills]]
module = "certificate"
flag = "sufficient"
realm = "pki"
"""


@pytest.fixture
def broker(make_wardmq):
    broker = make_wardmq(CONFIG).start()
    broker.add_user("dave", "apps")
    broker.cli("group", "add", "team")
    broker.channel("dave").queue_declare("orders", durable=True)
    return broker


def owner(broker):
    return broker.json("grants", "queue", "orders")["owner"]


@pytest.mark.parametrize("running", [True, False])
def test_such_an_owner_is_refused(broker, running):
    if not running:
        broker.stop()
    for command in [
        "user delete dave --yes --transfer-to",
        "group delete team --transfer-to",
        "transfer queue orders",
        "reserve orders.*",
    ]:
        fails(broker.cli(*command.split(), "group/team", check=False), 'realm "group"', '"group:team"')
        fails(broker.cli(*command.split(), "password/dave", check=False), 'realm "password"')
    assert (owner(broker), broker.json("reservation", "list")) == ("user:dave", [])
    broker.cli("user", "delete", "dave", "--yes", "--transfer-to", "pki/till")
    assert owner(broker) == "user:pki/till"


def test_a_name_that_a_proxy_may_assert_is_taken(broker):
    broker.add_user("edge")
    broker.cli("scope", "add", "edge", "users:impersonate", "--on", "sso/*")
    fails(broker.cli("transfer", "queue", "orders", "sso/ann", check=False), 'realm "sso"')
    broker.cli("scope", "add", "edge", "queues:proxy")
    broker.cli("transfer", "queue", "orders", "sso/ann")
    assert owner(broker) == "user:sso/ann"


@pytest.mark.parametrize("command", ["grant {} consume queue orders", "scope add {} queues:get"])
def test_a_right_for_such_a_user_draws_a_note(broker, command):
    assert 'note: nobody can log in as "group/team"' in broker.cli(*command.format("group/team").split()).stderr
    assert broker.cli(*command.format("pki/till").split()).stderr == ""

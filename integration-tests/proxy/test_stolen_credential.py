"""A client that holds the proxy's own credential, and speaks to the broker directly."""

import re

import pytest
from edge import Client, Closed, add_proxy_user, add_user, assertion, audit, open_site, sso, token
from pika.exceptions import ProbableAccessDeniedError
from pika.spec import Basic, Exchange, Queue
from wire import properties

from harness.web import get

MALLORY = assertion("sso/mallory", groups=["apps"])


def stolen(broker, acting_as=MALLORY, proxy="edge"):
    return Client(broker, broker.tokens[proxy], proxy, acting_as)


@pytest.fixture(scope="module", autouse=True)
def resources(broker):
    """`apps` holds every right on `payroll`, so that only the proxy's scopes stand in the way."""
    owner = Client(broker, add_user(broker, "owner", "apps"))
    for name in ["payroll", "public.ops"]:
        owner.declare(name)
    owner.call(Exchange.Declare(exchange="payroll"))
    for kind in ["queue", "exchange"]:
        broker.cli("transfer", kind, "payroll", "group:apps")
    broker.cli("transfer", "queue", "public.ops", "group:ops")
    stolen(broker).exchange_one("public.mine")


UNMARKED = [
    Basic.Get(queue="payroll"),
    Basic.Consume(queue="payroll"),
    Queue.Declare(queue="payroll", passive=True),
    Queue.Declare(queue="elsewhere"),
    Queue.Purge(queue="payroll"),
    Queue.Delete(queue="payroll"),
    Queue.Bind(queue="public.mine", exchange="payroll"),
    Queue.Declare(queue="public.dead", arguments={"x-dead-letter-exchange": "payroll"}),
    Exchange.Delete(exchange="payroll"),
]


@pytest.mark.parametrize("acting_as", [MALLORY, ""], ids=["for a client", "as itself"])
def test_it_cannot_touch_an_unmarked_resource(broker, acting_as):
    for method in UNMARKED:
        with pytest.raises(Closed, match=r"^403"):
            stolen(broker, acting_as).call(method)
    for exchange in ["", "payroll"]:
        client = stolen(broker, acting_as)
        client.publish("payroll", exchange=exchange)
        with pytest.raises(Closed, match=r"^403"):
            client.read_command()


def test_a_lax_mode_gives_it_nothing_more(broker):
    broker.cli("namespace", "set", "/", "--mode", "off")
    try:
        for acting_as in [MALLORY, ""]:
            with pytest.raises(Closed, match=r"^403"):
                stolen(broker, acting_as).call(Basic.Get(queue="payroll"))
    finally:
        broker.cli("namespace", "set", "/", "--mode", "enforce")


@pytest.mark.parametrize(
    "acting_as",
    ["owner", "corp/al", "group:apps", "root", "sso/", "sso/a\nb", assertion("sso/al", root=True)],
)
def test_it_cannot_name_just_anyone(broker, acting_as):
    with pytest.raises(Closed, match=r"^403 ACCESS_REFUSED - login refused$"):
        stolen(broker, acting_as)


def test_it_cannot_claim_an_unlisted_group(broker):
    with pytest.raises(Closed, match=r"^403"):
        stolen(broker, assertion("sso/mallory", groups=["apps", "ops"])).call(Queue.Purge(queue="public.ops"))
    broker.cli("scope", "add", "edge", "users:impersonate", "--on", "group:ops")
    client = stolen(broker, assertion("sso/mallory", groups=["apps", "ops"])).consume("public.ops")
    broker.cli("scope", "remove", "edge", "users:impersonate", "--on", "group:ops")
    with pytest.raises(Closed, match=r"^403"):
        client.read_command()


def test_it_cannot_act_as_an_admin_even_if_it_may_name_anyone(broker):
    add_proxy_user(broker, "wide")
    broker.cli("scope", "add", "wide", "users:impersonate")
    Client(broker, sso("carol", "boss"))
    for acting_as in ["admin", assertion("sso/al", groups=["admins"]), assertion("sso/carol", groups=["apps"])]:
        with pytest.raises(Closed, match=r"^403"):
            stolen(broker, acting_as, "wide")

    add_user(broker, "dave", "apps")
    clients = [
        stolen(broker, "dave", "wide"),
        stolen(broker, assertion("", token=token(broker, "dave", "--via=wide")), "wide"),
    ]
    broker.cli("group", "join", "admins", "dave")
    for client in clients:
        with pytest.raises(Closed, match=r"^320.*admins"):
            client.read_command()

    broker.cli("group", "join", "admins", "wide")
    with pytest.raises(Closed, match=r"^403"):
        stolen(broker, MALLORY, "wide")


def test_it_cannot_use_the_admin_api_even_for_its_own_account(broker):
    secret = broker.tokens["edge"]
    for path in ["whoami", "users", "tokens"]:
        assert get(f"{broker.http_url}/api/ward/{path}", secret)[0] == 403
    for command in [["token", "create", "edge"], ["user", "passwd", "edge", "--password-stdin"]]:
        done = broker.cli(*command, token=secret, stdin="a-lasting-way-in", check=False)
        assert done.returncode == 1 and "proxy" in done.stderr


def test_it_gains_nothing_by_losing_its_proxy_scopes(make_wardmq):
    broker = open_site(make_wardmq)
    stolen(broker)
    broker.cli("scope", "remove", "edge", "queues:proxy", "exchanges:proxy", "--on", "public.*")
    broker.restart()
    assert get(f"{broker.http_url}/api/ward/whoami", broker.tokens["edge"])[0] == 403
    broker.cli("namespace", "add", "lax")
    broker.cli("namespace", "set", "lax", "--mode", "off")
    assert code_of_opening(broker, "edge", "lax") == 530

    # A scope that was given by mistake, and never used, leaves nothing behind.
    add_proxy_user(broker, "mistaken")
    broker.cli("scope", "remove", "mistaken", "queues:proxy", "exchanges:proxy", "--on", "public.*")
    assert get(f"{broker.http_url}/api/ward/whoami", broker.tokens["mistaken"])[0] == 200
    assert code_of_opening(broker, "mistaken", "lax") == 200


def code_of_opening(broker, user, namespace):
    try:
        broker.connect(user, broker.tokens[user], namespace).close()
    except ProbableAccessDeniedError as refused:
        return int(re.search(r"\((\d{3})\)", str(refused))[1])
    return 200


def test_impersonate_without_a_proxy_scope_gives_no_login(broker):
    add_user(broker, "forwarder", "apps")
    broker.cli("scope", "add", "forwarder", "users:impersonate")
    with pytest.raises(Closed, match=r"^403 ACCESS_REFUSED - login refused$"):
        stolen(broker, "owner", "forwarder")


def test_its_clients_do_not_inherit_its_right_to_impersonate(broker):
    client = stolen(broker)
    client.publish("public.mine", props=properties(user_id="sso/alice"))
    with pytest.raises(Closed, match=r"^406"):
        client.read_command()


def test_a_renewal_changes_neither_party(broker):
    own = broker.tokens["edge"]
    add_proxy_user(broker, "other")
    stolen(broker).renew(f"{MALLORY}\0{own}")
    renewals = [
        own,
        f"\0{own}",
        f"edge\0{own}",
        f"sso/alice\0{own}",
        f"{MALLORY}\0",
        f"{MALLORY}\0{broker.tokens['other']}",
    ]
    for renewal in [*renewals, f"{assertion('sso/mallory', groups=['admins'])}\0{own}"]:
        with pytest.raises(Closed, match=r"^530"):
            stolen(broker).renew(renewal)
    with pytest.raises(Closed, match=r"^530"):
        stolen(broker, "").renew(f"{MALLORY}\0{own}")

    client = stolen(broker)
    client.renew(f"{assertion('sso/mallory', groups=['apps', 'ops'])}\0{own}")
    with pytest.raises(Closed, match=r"^403"):
        client.call(Queue.Purge(queue="public.ops"))


def test_the_groups_that_it_asserts_bear_only_on_routes_made_through_it(broker):
    def live():
        routes = broker.json("route", "list")
        return {route["destination"] for route in routes if route["author"] == "sso/erin"} - {
            route["destination"] for route in broker.json("route", "list", "--suspended")
        }

    broker.cli("scope", "add", "sso/erin", "queues:get", "--on", "none")
    Client(broker, broker.tokens["owner"]).call(Exchange.Declare(exchange="public.feed"))
    broker.cli("grant", "group:apps", "bind", "exchange", "public.feed")
    # A queue of her own, since the group would be an author of a binding to one that it owns.
    direct = Client(broker, sso("erin"))
    direct.declare("erins")
    direct.call(Queue.Bind(queue="erins", exchange="payroll"))
    erin = stolen(broker, assertion("sso/erin", groups=["apps"]))
    erin.declare("public.erin")
    erin.call(Queue.Bind(queue="public.erin", exchange="public.feed"))
    assert live() == {"queue:erins", "queue:public.erin"}

    stolen(broker, "sso/erin")
    assert live() == {"queue:erins"}
    Client(broker, sso("erin", "nothing"))
    stolen(broker, assertion("sso/erin", groups=["apps"]))
    assert live() == {"queue:public.erin"}

    assert not any("via:" in holder["subject"] for holder in broker.json("who-can", "bind", "exchange", "public.feed"))
    broker.cli("scope", "remove", "edge", "users:impersonate", "--on", "sso/*")
    with pytest.raises(Closed, match=r"^320.*proxy"):
        erin.read_command()
    assert live() == set()
    broker.cli("scope", "add", "edge", "users:impersonate", "--on", "sso/*")
    assert live() == {"queue:public.erin"}


def test_it_cannot_get_a_user_a_reply_right_on_an_unmarked_queue(broker):
    owner = Client(broker, broker.tokens["owner"])
    for name in ["public.requests", "public.inbox", "inbox"]:
        owner.declare(name)
    broker.cli("grant", "group:apps", "consume", "queue", "public.requests")
    thief = stolen(broker, assertion("sso/oscar", groups=["apps"]))
    for inbox in ["public.inbox", "inbox"]:
        owner.publish("public.requests", props=properties(reply_to=inbox))
        thief.get("public.requests")

    oscar = Client(broker, sso("oscar", "nothing"))
    oscar.publish("public.inbox", b"reply")
    assert owner.get("public.inbox").body == b"reply"
    oscar.publish("inbox")
    with pytest.raises(Closed, match=r"^403"):
        oscar.read_command()


def test_what_it_makes_up_is_marked_in_the_audit_log(broker):
    stolen(
        broker,
        assertion("sso/forger", groups=["apps"], address="192.0.2.7:9", credential="token:1", expires_ms=2**64 - 1),
    )
    [login] = audit(broker, "--actor", "sso/forger")
    assert (login["via"], login["address"], login["credential"]) == ("edge", "192.0.2.7:9", "asserted:token:1")
    assert login["details"]["via_address"] == "127.0.0.1"

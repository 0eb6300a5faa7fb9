"""RabbitMQ's routes for queues, exchanges, bindings, policies and clients, against everyone who might call them."""

import itertools
import json
import re
from urllib.parse import quote

import pytest

from harness import PATIENCE, refused

ROLES = ("owner", "grantee", "scoped", "denied", "stranger")
SCOPED = {"scoped"}
HOLDERS = {"owner", "grantee", "scoped"}
EVERYONE = set(ROLES)
QUEUE, EXCHANGE, POLICY = "queues/{vhost}/{name}", "exchanges/{vhost}/{name}", "policies/{vhost}/{name}"
BETWEEN = "bindings/{vhost}/e/{source}/{kind}/{destination}"
MESSAGE = {"routing_key": "key", "payload": "text"}

# The route, its body, the scopes that it takes, and who succeeds. `@` is the name of a fresh queue, exchange, policy,
# and user whose connection consumes from the queue. The owner owns the queue and the exchange, and the grantee holds
# every action on both. The denied user is an admin and a grantee, and is denied each of the scopes.
CASES = [
    (f"GET {QUEUE}", None, "queues:get on @", HOLDERS),
    (f"PUT {QUEUE}", {"durable": True}, "queues:create on @-new", {"owner", "scoped"}),
    (f"DELETE {QUEUE}", None, "queues:delete on @", HOLDERS),
    (f"DELETE {QUEUE}/contents", None, "queues:purge on @", HOLDERS),
    (f"POST {QUEUE}/get", {"count": 1, "ackmode": "ack_requeue_false"}, "queues:consume on @", HOLDERS),
    (f"GET {QUEUE}/bindings", None, "queues:get on @", HOLDERS),
    (f"GET {EXCHANGE}", None, "exchanges:get on @", HOLDERS),
    (f"PUT {EXCHANGE}", {"durable": True}, "exchanges:create on @-new", {"owner", "scoped"}),
    (f"DELETE {EXCHANGE}", None, "exchanges:delete on @", HOLDERS),
    (f"POST {EXCHANGE}/publish", MESSAGE, "exchanges:publish on @", HOLDERS),
    (f"GET {EXCHANGE}/bindings/{{end}}", None, "exchanges:get on @", HOLDERS),
    (f"POST {BETWEEN}", {"routing_key": "new"}, "exchanges:bind on @; queues:bind on @", HOLDERS),
    (f"GET {BETWEEN}/{{props}}", None, "queues:get on @; exchanges:get on @", HOLDERS),
    (f"DELETE {BETWEEN}/{{props}}", None, "queues:bind on @", HOLDERS),
    (f"GET {POLICY}", None, "policies:get on @", SCOPED),
    (f"PUT {POLICY}", {"pattern": "^$", "definition": {"expires": 1}}, "policies:update on @-new", SCOPED),
    (f"DELETE {POLICY}", None, "policies:update on @", SCOPED),
    ("GET connections/{name}", None, "connections:get on @", SCOPED),
    ("DELETE connections/{name}", None, "connections:close on @", SCOPED),
    ("GET connections/{name}/channels", None, "channels:get on @", SCOPED),
    ("GET channels/{name}", None, "channels:get on @", SCOPED),
    ("DELETE channels/{name}", None, "channels:close on @", SCOPED),
    ("GET nodes", None, "metrics:get", SCOPED),
    ("GET nodes/{name}", None, "metrics:get", SCOPED),
    ("GET nodes/{name}/memory", None, "metrics:get", SCOPED),
    ("GET aliveness-test/{vhost}", None, "queues:get on @", EVERYONE - {"stranger"}),
    ("GET overview", None, "", EVERYONE),
    ("GET cluster-name", None, "", EVERYONE),
    ("GET version", None, "", EVERYONE),
    ("GET feature-flags", None, "", EVERYONE),
    ("PUT feature-flags/{flag}/enable", None, "", EVERYONE),
    ("GET deprecated-features", None, "", EVERYONE),
    ("GET deprecated-features/used", None, "", EVERYONE),
    ("GET healthchecks/node", None, "", EVERYONE),
    ("GET health/checks/{check}", None, "", EVERYONE),
    ("GET health/checks/port-listener/{port}", None, "", EVERYONE),
    ("GET health/checks/protocol-listener/{protocols}", None, "", EVERYONE),
]
# These answer everyone, and show the fresh name only to those who succeed.
LISTINGS = [
    (f"GET {path}", None, scopes, allowed)
    for paths, scopes, allowed in [
        ("queues queues/{vhost} queues/detailed consumers consumers/{vhost}", "queues:get on @", HOLDERS),
        ("exchanges exchanges/{vhost}", "exchanges:get on @", HOLDERS),
        (f"bindings bindings/{{vhost}} {BETWEEN}", "queues:get on @; exchanges:get on @", HOLDERS),
        ("policies policies/{vhost}", "policies:get on @", SCOPED),
        ("connections vhosts/{vhost}/connections connections/username/{user}", "connections:get on @", SCOPED),
        ("channels vhosts/{vhost}/channels", "channels:get on @", SCOPED),
    ]
    for path in paths.split()
]
CLOSE_ALL = ("DELETE connections/username/{user}", None, "connections:close on @", SCOPED)
BROKER_ROUTES = {case[0].replace(" ", " /api/") for case in [*CASES, *LISTINGS, CLOSE_ALL]}
# operations/test_history.py covers who sees what of it.
BROKER_ROUTES.add("GET history")
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def site(shared_site):
    shared_site.add_user("owner", "apps")
    for role in ("grantee", "scoped", "stranger"):
        shared_site.add_user(role)
    shared_site.add_user("denied", "admins")
    return shared_site


def fresh_targets(site):
    name = f"target-{next(NUMBERS)}-x"
    channel = site.channel("owner")
    channel.queue_declare(name)
    channel.exchange_declare(name)
    channel.queue_bind(name, name, "key")
    for _ in range(2):
        channel.basic_publish(name, "key", b"text")
    channel.close()
    site.call("PUT", f"/api/policies/%2F/{name}", {"pattern": "^$", "definition": {"expires": 1}})
    site.add_user(name)
    for grantee in ("grantee", "denied", name):
        site.grant(grantee, "*", "queue", name)
        site.grant(grantee, "*", "exchange", name)
    consumer = site.channel(name)
    consumer.basic_qos(prefetch_count=1)
    consumer.basic_consume(name, lambda *_: None)
    return name


def connections_of(site, name):
    return [connection["name"] for connection in site.call("GET", f"/api/connections/username/{name}")]


def fill(site, method, path, name):
    words = {"vhost": "/", "kind": "q", "props": "key", "end": "source", "check": "alarms", "protocols": "amqp"}
    words |= {"port": str(site.amqp_port), "flag": "stream_queue"}
    if method == "PUT":
        words["name"] = f"{name}-new"
    elif path.startswith("nodes"):
        words["name"] = site.call("GET", "/api/overview")["node"]
    elif path.startswith(("connections/{name}", "channels/{name}")):
        words["name"] = connections_of(site, name)[0] + (" (1)" if path.startswith("channels") else "")
    return "/api/" + re.sub(r"\{(\w+)\}", lambda found: quote(words.get(found[1], name), safe=""), path)


def request(site, case, role, name):
    """Calls the route as the role, which holds its scopes for just that long."""
    route, body, scopes, _ = case
    method, path = route.split()
    scopes = [scope.strip().replace("@", name) for scope in scopes.split(";") if scope]
    scopes = {"scoped": scopes, "denied": [f"deny {scope}" for scope in scopes]}.get(role)
    path = fill(site, method, path, name)
    if scopes:
        site.add_scope(role, *scopes)
    outcome = site.request(method, path, body, token=site.tokens[role])
    if scopes:
        site.call("POST", "scopes/remove", {"subject": role, "scopes": scopes})
    return outcome


def state_of(site, name):
    lists = ["queues", "exchanges", "bindings", "policies"]
    columns = "name,messages_ready,consumers,routing_key"
    return [site.call("GET", f"/api/{path}", name=name, columns=columns) for path in lists], connections_of(site, name)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_route_serves_those_with_the_right_and_refuses_the_rest(site, case):
    route, _, _, allowed = case
    # What may not be seen of these is said to be missing.
    refusals = [401, 404] if re.search(r"connections/|channels/|GET bindings", route) else [401]
    name = fresh_targets(site)
    before = state_of(site, name)
    for role in (role for role in ROLES if role not in allowed):
        status, answer = request(site, case, role, name)
        assert status in refusals and answer["error"] != "not_logged_in", (role, answer)
    assert state_of(site, name) == before

    for number, role in enumerate(role for role in ROLES if role in allowed):
        if number and not route.startswith("GET"):
            name = fresh_targets(site)
        status, answer = request(site, case, role, name)
        assert status < 300, (role, answer)


@pytest.mark.parametrize("case", LISTINGS, ids=lambda case: case[0])
def test_a_listing_leaves_out_what_may_not_be_seen(site, case):
    name = fresh_targets(site)
    answers = {role: request(site, case, role, name) for role in ROLES}
    assert {status for status, _ in answers.values()} == {200}
    assert {role for role, (_, answer) in answers.items() if name in json.dumps(answer)} == case[3]


def test_closing_a_users_connections_passes_over_those_that_may_not_be_seen(site):
    name = fresh_targets(site)
    statuses = {role: request(site, CLOSE_ALL, role, name)[0] for role in ROLES if role != "scoped"}
    assert statuses == {"owner": 204, "grantee": 204, "denied": 401, "stranger": 204}
    channel = site.channel(name)
    assert request(site, CLOSE_ALL, "scoped", name)[0] == 204
    with refused(320):
        channel.connection.sleep(PATIENCE)

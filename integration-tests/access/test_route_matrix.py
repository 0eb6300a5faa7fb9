"""Every route of the administration API, against everyone who might call it."""

import itertools
import json
import re

import pytest
from test_account_route_matrix import ACCOUNT_ROUTES
from test_broker_route_matrix import BROKER_ROUTES
from test_link_route_matrix import LINK_ROUTES

ROLES = ("owner", "grantee", "scoped", "denied", "stranger")
SCOPED = {"scoped"}
HOLDERS = {"owner", "grantee", "scoped"}
EVERYONE = set(ROLES)
QUEUE = {"kind": "queue", "name": "@"}
QUESTION = {**QUEUE, "action": "get"}

# The route, its parameters or body, the scopes that it takes, and who succeeds. `@` is the name of a fresh user, group,
# namespace, reservation and queue. The owner owns the queue, and the grantee holds `get` and `grant` on it. The scope
# holder has exactly the scopes. The denied user is an admin and a grantee, and is denied the first of them.
CASES = [
    ("POST users", {"name": "@-new"}, "users:update on @*", SCOPED),
    ("GET users/{name}", {}, "users:get on @", SCOPED),
    ("PATCH users/{name}", {"enabled": False}, "users:update on @", SCOPED),
    ("PUT users/{name}/password", {"password": "long enough to pass"}, "users:update on @; queues:get on @", SCOPED),
    ("DELETE users/{name}", {}, "users:update on @", SCOPED),
    ("POST groups", {"name": "@-new"}, "users:update on group:@*", SCOPED),
    ("GET groups/{name}", {}, "users:get on group:@", SCOPED),
    ("PATCH groups/{name}", {"max_rate": 5}, "users:update on group:@", SCOPED),
    ("DELETE groups/{name}", {}, "users:update on group:@", SCOPED),
    ("PUT groups/{name}/members/{user}", {}, "users:update on group:@; queues:* on @.*; exchanges:* on @.*", SCOPED),
    ("DELETE groups/{name}/members/{user}", {}, "users:update on group:@", SCOPED),
    ("POST tokens", {"user": "@"}, "users:update on @; queues:get on @", SCOPED),
    ("DELETE tokens/{id}", {}, "users:update on @", SCOPED),
    ("POST namespaces", {"name": "@-new"}, "namespaces:update on @*", SCOPED),
    ("PATCH namespaces/{name}", {"stamp": True}, "namespaces:update on @", SCOPED),
    ("DELETE namespaces/{name}", {}, "namespaces:update on @", SCOPED),
    (
        "POST scopes/add",
        {"subject": "@", "scopes": ["queues:purge on @"]},
        "scopes:update on @; queues:purge on @",
        SCOPED,
    ),
    ("POST scopes/remove", {"subject": "@", "scopes": ["queues:get on @"]}, "scopes:update on @", SCOPED),
    (
        "POST reservations/add",
        {"pattern": "@.a.*", "owner": "@"},
        "scopes:update on @; queues:* on @.*; exchanges:* on @.*",
        SCOPED,
    ),
    (
        "POST reservations/remove",
        {"pattern": "@.*"},
        "scopes:update on group:@; queues:* on @.*; exchanges:* on @.*",
        SCOPED,
    ),
    ("GET resource", QUEUE, "queues:get on @", HOLDERS),
    (
        "POST resource/grant",
        {**QUEUE, "subject": "@", "actions": ["get"]},
        "queues:grant on @; queues:get on @",
        HOLDERS,
    ),
    (
        "POST resource/revoke",
        {**QUEUE, "subject": "grantee", "actions": ["get"]},
        "queues:grant on @; queues:get on @",
        HOLDERS,
    ),
    ("POST resource/transfer", {**QUEUE, "subject": "@"}, "queues:* on @", {"owner", "scoped"}),
    ("GET teams/{name}", {}, "users:get on group:@", SCOPED),
    ("GET who-can", QUESTION, "queues:* on @", HOLDERS),
    ("GET can/{subject}", QUESTION, "scopes:get on @", {*HOLDERS, "denied"}),
    ("GET export", {}, "users:get; scopes:get in *; namespaces:get", {*SCOPED, "denied"}),
    (
        "POST apply",
        {"toml": "[groups.@-new]"},
        "users:update on group:@*; users:get; scopes:get in *; namespaces:get",
        SCOPED,
    ),
    ("GET audit", {}, "audit:get", SCOPED),
    ("GET audit/verify", {}, "audit:get", SCOPED),
    ("GET audit/suggest", {}, "audit:get", SCOPED),
    ("GET log-level", {}, "loggers:get", SCOPED),
    ("PUT log-level", {"level": "info"}, "loggers:update", SCOPED),
    ("GET /metrics", {}, "metrics:get", SCOPED),
    ("GET team-metrics", {}, "metrics:get", SCOPED),
    ("GET refusals", {}, "", EVERYONE),
    ("GET situation", {}, "", EVERYONE),
    ("GET holdings", {"subject": "@"}, "users:get on @", SCOPED),
    ("GET flow", QUEUE, "queues:get on @", HOLDERS),
    ("GET messages", {"queue": "@"}, "queues:consume on @", {"owner", "scoped"}),
    ("POST backups", {"folder": "relative"}, "", set()),
    # storage/test_archives.py covers which administrators may.
    ("POST backups/archive", {}, "users:get", set()),
    ("POST login-test", {"user": "@"}, "", set()),
    ("GET whoami", {}, "", EVERYONE),
    ("GET openapi.json", {}, "", EVERYONE),
]
# These answer everyone, and show the fresh name only to those who succeed.
LISTINGS = [
    ("GET users", {}, "users:get on @", SCOPED),
    ("GET groups", {}, "users:get on group:@", SCOPED),
    ("GET teams", {}, "users:get on group:@", SCOPED),
    ("GET pattern-grants", {}, "scopes:get on @", {*SCOPED, "denied"}),
    ("GET tokens", {}, "users:get on @", SCOPED),
    ("GET namespaces", {}, "namespaces:get on @", SCOPED),
    ("GET scopes", {}, "scopes:get on @", SCOPED),
    ("GET reservations", {}, "scopes:get on group:@", SCOPED),
    ("GET resources", {}, "queues:get on @", HOLDERS),
    ("GET routes", {}, "queues:get on @", HOLDERS),
]
# A token's id says nothing of its user, so those who may not see the token are told that there is none.
REFUSALS = {"DELETE tokens/{id}": [403, 404]}
# It lists only those who hold messages or have quotas. limits/test_quotas.py covers who sees whom.
USAGE = {"GET usage"}
# What they take depends on their patterns. test_teams.py covers them.
ON_PATTERNS = {"POST teams", "POST resources/transfer"}
# They need a cluster. cluster/test_any_node.py covers who may call them.
CLUSTER = {"GET cluster", "GET cluster/leader", "PUT cluster/leader"}
CLUSTER |= {"PUT cluster/members/{name}", "DELETE cluster/members/{name}"}
# These are a login, and take no right. console/test_sessions.py covers them.
SIGNING_IN = {
    "POST session",
    "DELETE session",
    "GET session/provider",
    "POST session/provider",
    "POST session/provider/answer",
}
# It answers everyone, about themselves. test_may.py compares its answers with what then happens.
MAY = {"POST may"}
# It needs a stream with a reader, so it has a test of its own below.
READERS = {"DELETE readers/{namespace}/{stream}/{name}"}
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def site(shared_site):
    shared_site.add_user("owner", "apps")
    shared_site.add_scope("owner", "exchanges:publish on amq.*")
    shared_site.add_scope("owner", "exchanges:bind on amq.*")
    for role in ("grantee", "scoped", "stranger"):
        shared_site.add_user(role)
    shared_site.add_user("denied", "admins")
    # Or a binding from it would be listed.
    shared_site.add_scope("denied", "deny exchanges:get on amq.direct")
    # Whoever has names of their own may export, and `admins` inherit some when a test deletes a group.
    shared_site.run("reserve 'admins.*' group:admins")
    return shared_site


def make_targets(site, name):
    site.add_user(name)
    site.add_scope(name, f"queues:get on {name}")
    site.call("POST", "groups", {"name": name})
    site.call("POST", "namespaces", {"name": name})
    site.call("POST", "reservations/add", {"pattern": f"{name}.*", "owner": f"group:{name}"})
    on_pattern = {"kind": "queue", "on": name, "as": f"group:{name}", "subject": name, "actions": ["get"]}
    site.call("POST", "resource/grant", on_pattern)
    channel = site.channel("owner")
    channel.queue_declare(name)
    channel.queue_bind(name, "amq.direct", "key")
    channel.close()
    for grantee in ("grantee", "denied"):
        site.grant(grantee, "get,grant", "queue", name)


def fill(path, name, token_id):
    return re.sub(r"\{\w+\}", name, path.replace("{id}", token_id).replace("{vhost}", "%2F"))


def request(site, case, role, name):
    """Calls the route as the role, which holds its scopes for just that long."""
    route, given, scopes, _ = case
    method, path = route.split()
    scopes = [scope.strip().replace("@", name) for scope in scopes.split(";") if scope]
    scopes = {"scoped": scopes, "denied": [f"deny {scope}" for scope in scopes[:1]]}.get(role)
    given = json.loads(json.dumps(given).replace("@", name))
    path = fill(path, name, site.token_ids[name])
    if scopes:
        site.add_scope(role, *scopes)
    arguments = given if method in ("GET", "DELETE") else {"body": given or None}
    outcome = site.request(method, path, token=site.tokens[role], **arguments)
    if scopes:
        site.call("POST", "scopes/remove", {"subject": role, "scopes": scopes})
    return outcome


def fresh_targets(site):
    name = f"target-{next(NUMBERS)}-x"
    make_targets(site, name)
    return name


def state_of(site, name):
    paths = [f"users/{name}", f"groups/{name}", "namespaces", "reservations"]
    return [site.call("GET", path) for path in paths], site.call("GET", "resource", kind="queue", name=name)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_route_serves_those_with_the_right_and_refuses_the_rest(site, case):
    route, _, _, allowed = case
    name = fresh_targets(site)
    before = state_of(site, name)
    for role in (role for role in ROLES if role not in allowed):
        assert request(site, case, role, name)[0] in REFUSALS.get(route, [403]), role
    assert state_of(site, name) == before

    for number, role in enumerate(role for role in ROLES if role in allowed):
        if number and not route.startswith("GET"):
            name = fresh_targets(site)
        status, answer = request(site, case, role, name)
        assert status < 300, (role, answer)


@pytest.mark.parametrize("case", LISTINGS, ids=lambda case: case[0])
def test_a_listing_leaves_out_what_may_not_be_seen(site, case):
    name, seen = fresh_targets(site), set()
    for role in ROLES:
        status, answer = request(site, case, role, name)
        assert status == 200
        # The role's own scopes name the target, and may be seen.
        others = [row for row in answer if row.get("subject") != f"user:{role}" and row.get("name") != role]
        if name in json.dumps(others):
            seen.add(role)
    assert seen == case[3]


def test_an_export_leaves_out_the_users_that_may_not_be_seen(site):
    [case], name = [case for case in CASES if case[0] == "GET export"], fresh_targets(site)
    assert name in request(site, case, "scoped", name)[1]["manifest"]["users"]
    denied = request(site, case, "denied", name)[1]
    assert "only the part" in denied["toml"] and name not in denied["manifest"].get("users", {})


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("action", ["consume", "purge"])
def test_forgetting_ones_own_reader_takes_consume_and_anothers_takes_purge(site, action, role):
    name = fresh_targets(site)
    stream, reader = f"{name}-stream", role if action == "consume" else name
    site.channel("owner").queue_declare(stream, durable=True, arguments={"x-queue-type": "stream"})
    site.grant(reader, "consume", "queue", stream)
    channel = site.connect(reader).channel()
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume(stream, print, consumer_tag="tag", arguments={"x-stream-automatic-offset-tracking": True})
    channel.close()
    site.run(f"revoke {reader} consume queue {stream}")
    site.grant("grantee", action, "queue", stream)

    whose = {} if action == "consume" else {"user": name}
    status, _ = request(site, (f"DELETE readers/%2F/{stream}/tag", whose, f"queues:{action} on @*", None), role, name)
    left = site.call("GET", f"/api/queues/%2F/{stream}")["named_readers"]
    assert (status, len(left)) == ((204, 0) if role in HOLDERS else (403, 1))


def routes_of(site):
    paths = site.call("GET", "openapi.json")["paths"]
    # The two probes alone are open to all.
    del paths["/health/live"], paths["/health/ready"]
    routes = {f"{method.upper()} {path.removeprefix('/api/ward/')}" for path, item in paths.items() for method in item}
    return routes - SIGNING_IN


def test_the_matrix_has_every_route(site):
    elsewhere = ACCOUNT_ROUTES | BROKER_ROUTES | USAGE | ON_PATTERNS | CLUSTER | READERS | LINK_ROUTES | MAY
    assert {case[0] for case in CASES + LISTINGS} | elsewhere == routes_of(site)


def test_no_route_answers_without_a_login(site):
    for route in routes_of(site):
        method, path = route.split()
        assert site.request(method, fill(path, "a", "a"), token="")[0] == 401, route

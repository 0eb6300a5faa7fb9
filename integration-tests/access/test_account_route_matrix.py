"""RabbitMQ's routes for users, virtual hosts, permissions and definitions, against everyone who might call them.

No queue is involved, so an owner or a grantee is here one more stranger.
"""

import itertools
import json
import re

import pytest

READ = {"configure": "", "write": "", "read": "a"}
TOPIC = {"exchange": "@", "write": "a", "read": ".*"}
SEES = "users:get on @; scopes:get in @"
READS = "scopes:update in @; queues:consume in @; queues:purge in @; exchanges:bind in @"
LIFTS = "scopes:update in @; exchanges:publish in @"
IMPORTS = "queues:* in @; exchanges:* in @; policies:* in @; scopes:update in @"
FILE = {"queues": [{"vhost": "@", "name": "imported"}]}

# The route, its body, and the scopes that it takes. `@` names a fresh user, with a limit and both kinds of permission
# in a fresh namespace of the same name.
CHANGES = [
    ("PUT /api/users/{name}", {"tags": "own", "password_hash": None}, "users:update on @"),
    ("DELETE /api/users/{name}", None, "users:update on @"),
    ("POST /api/users/bulk-delete", {"users": ["@"]}, "users:update on @"),
    ("PUT /api/user-limits/{user}/{limit}", {"value": 2}, "users:update on @"),
    ("DELETE /api/user-limits/{user}/{limit}", None, "users:update on @"),
    ("PUT /api/vhosts/{vhost}", {"description": "new"}, "namespaces:update on @"),
    ("DELETE /api/vhosts/{vhost}", None, "namespaces:update on @; exchanges:publish in @"),
    ("PUT /api/vhost-limits/{vhost}/{limit}", {"value": 2}, "namespaces:update on @"),
    ("DELETE /api/vhost-limits/{vhost}/{limit}", None, "namespaces:update on @"),
    ("PUT /api/permissions/{vhost}/{user}", READ | {"read": "b"}, READS),
    ("DELETE /api/permissions/{vhost}/{user}", None, "scopes:update in @"),
    ("PUT /api/topic-permissions/{vhost}/{user}", TOPIC | {"write": "b"}, LIFTS),
    ("DELETE /api/topic-permissions/{vhost}/{user}", None, LIFTS),
    ("DELETE /api/topic-permissions/{vhost}/{user}/{exchange}", None, LIFTS),
    ("POST /api/definitions", FILE, IMPORTS),
    ("POST /api/definitions/{vhost}", FILE, IMPORTS),
    ("POST import", {"definitions": json.dumps(FILE)}, IMPORTS),
]
# The route, the scopes that it takes, and what only their holder is shown.
VIEWS = [
    ("GET /api/users", "users:get on @", '"@"'),
    ("GET /api/users/{name}", "users:get on @", '"@"'),
    ("GET /api/users/without-permissions", "users:get on @*", '"@-idle"'),
    ("GET /api/user-limits", "users:get on @", '"@"'),
    ("GET /api/user-limits/{user}", "users:get on @", '"@"'),
    ("GET /api/vhosts", "namespaces:get on @", '"@"'),
    ("GET /api/vhosts/{vhost}", "namespaces:get on @", '"name": "@"'),
    ("GET /api/vhost-limits", "namespaces:get on @", '"@"'),
    ("GET /api/vhost-limits/{vhost}", "namespaces:get on @", "max-queues"),
    ("GET /api/definitions", SEES, '"user": "@"'),
    ("GET /api/definitions/{vhost}", "namespaces:get on @", "max-queues"),
    *(
        (f"GET /api/{path.replace('KIND', kind)}", SEES, '"user": "@"')
        for kind in ("permissions", "topic-permissions")
        for path in ("KIND", "users/{name}/KIND", "vhosts/{vhost}/KIND", "KIND/{vhost}/{user}")
    ),
]
ACCOUNT_ROUTES = {"GET /api/whoami", *(case[0] for case in CHANGES + VIEWS)}
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def site(shared_site):
    shared_site.add_user("stranger", "apps")
    return shared_site


def call(site, route, body, name, **options):
    method, path = route.split()
    path = re.sub(r"\{\w+\}", name, path.replace("{limit}", "max-queues"))
    return site.request(method, path, json.loads(json.dumps(body).replace("@", name)), **options)


def fresh_target(site):
    name = f"target-{next(NUMBERS)}-x"
    site.add_user(f"{name}-idle")
    for route, body in (
        ("PUT /api/users/{name}", {"tags": ""}),
        ("PUT /api/vhosts/{vhost}", None),
        ("PUT /api/user-limits/{user}/{limit}", {"value": 9}),
        ("PUT /api/vhost-limits/{vhost}/{limit}", {"value": 9}),
        ("PUT /api/permissions/{vhost}/{user}", READ),
        ("PUT /api/topic-permissions/{vhost}/{user}", TOPIC),
    ):
        assert call(site, route, body, name)[0] < 300
    return name


def holder(site, name, scopes, *groups):
    """Returns the token of a new user who has these scopes."""
    user = f"caller-{next(NUMBERS)}"
    site.add_user(user, *groups)
    if scopes:
        site.add_scope(user, *(scope.replace("@", name) for scope in scopes))
    return site.tokens[user]


def all_but_one(scopes):
    return [[scope for scope in scopes if scope != lacking] for lacking in scopes]


@pytest.mark.parametrize(("route", "body", "scopes"), CHANGES, ids=[case[0] for case in CHANGES])
def test_a_change_takes_each_of_its_scopes(site, route, body, scopes):
    name, scopes = fresh_target(site), scopes.split("; ")
    refused = [site.tokens["stranger"], *(holder(site, name, some) for some in all_but_one(scopes))]
    refused += [holder(site, name, [f"deny {scope}"], "admins") for scope in scopes]
    allowed = holder(site, name, scopes)
    before = site.call("GET", "/api/definitions")
    for token in refused:
        assert call(site, route, body, name, token=token)[0] == (401 if "/api/" in route else 403)
    assert site.call("GET", "/api/definitions") == before
    status, answer = call(site, route, body, name, token=allowed)
    assert status < 300, answer
    assert site.call("GET", "/api/definitions") != before


@pytest.mark.parametrize(("route", "scopes", "shown"), VIEWS, ids=[case[0] for case in VIEWS])
def test_a_view_takes_each_of_its_scopes(site, route, scopes, shown):
    name, scopes = fresh_target(site), scopes.split("; ")

    def sees(token):
        status, answer = call(site, route, None, name, token=token)
        return status == 200 and shown.replace("@", name) in json.dumps(answer)

    assert sees(holder(site, name, scopes))
    assert not sees(site.tokens["stranger"])
    assert not any(sees(holder(site, name, some)) for some in all_but_one(scopes))
    # A right to any resource in a namespace shows that namespace too.
    denies = [[f"deny {scope}", "deny queues:* in @", "deny exchanges:* in @"] for scope in scopes]
    assert not any(sees(holder(site, name, deny, "admins")) for deny in denies)

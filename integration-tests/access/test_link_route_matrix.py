"""The routes for shovels, federation, parameters and moves, against everyone who might call them."""

import re

import pytest
from linking import api, federate, put_shovel

# The author has made the shovel between its own queues. The watcher holds `get` on policies, queues and exchanges.
ROLES = ADMIN, AUTHOR, WATCHER, STRANGER = "guest", "author", "watcher", "stranger"
SHOVEL = {"value": {"src-uri": "amqp://", "src-queue": "target", "dest-uri": "amqp://", "dest-queue": "other"}}
PARAMETER, STATUS = "parameters/{component}/{vhost}/{name}", "shovels/vhost/{vhost}/{name}"
CAP, GLOBAL = "operator-policies/{vhost}/{name}", "global-parameters/{name}"

# Those who see "target" in the answer.
READS = {
    **dict.fromkeys(
        [
            "parameters",
            "parameters/{component}",
            "parameters/{component}/{vhost}",
            PARAMETER,
            "shovels",
            "shovels/{vhost}",
            STATUS,
        ],
        (ADMIN, AUTHOR, WATCHER),
    ),
    **dict.fromkeys(["federation-links", "federation-links/{vhost}"], (ADMIN, AUTHOR, WATCHER)),
    **dict.fromkeys(["operator-policies", "operator-policies/{vhost}", CAP], (ADMIN, WATCHER)),
    **dict.fromkeys(["global-parameters", GLOBAL], (ADMIN,)),
}
CHANGES = {
    f"PUT {PARAMETER}": (SHOVEL, (ADMIN, AUTHOR)),
    f"DELETE {PARAMETER}": (None, (ADMIN, AUTHOR)),
    f"DELETE {STATUS}": (None, (ADMIN, AUTHOR)),
    f"DELETE {STATUS}/restart": (None, (ADMIN, AUTHOR)),
    "DELETE federation-links/vhost/{vhost}/{id}/{node}/restart": (None, (ADMIN,)),
    f"PUT {CAP}": ({"pattern": "^$", "definition": {"expires": 2}}, (ADMIN,)),
    f"DELETE {CAP}": (None, (ADMIN,)),
    f"PUT {GLOBAL}": ({"value": 2}, (ADMIN,)),
    f"DELETE {GLOBAL}": (None, (ADMIN,)),
    "PUT cluster-name": ({"name": "renamed"}, (ADMIN,)),
    "POST ward/move/{namespace}/{queue}": ({"to": "other"}, (ADMIN, AUTHOR)),
}
LINK_ROUTES = {f"GET /api/{path}" for path in READS} | {
    route.replace(" ", " /api/").replace("/api/ward/", "") for route in CHANGES
}


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq().start("--dev")
    for role in ROLES[1:]:
        broker.add_user(role, "apps")
    broker.cli("scope", "add", WATCHER, "policies:get", "queues:get", "exchanges:get")
    for name in "target", "other":
        broker.cli("queue", "create", name, user=AUTHOR)
    federate(broker, "amqp://", "target", "queues", queue="elsewhere")
    return broker


def call(broker, role, verb, path, body=None):
    api(broker, "DELETE", "parameters/shovel/%2F/target")
    put_shovel(broker, "target", AUTHOR, src_queue="target", dest_queue="other").checked()
    api(broker, "PUT", "operator-policies/%2F/target", {"pattern": "^$", "definition": {"expires": 1}}).checked()
    api(broker, "PUT", "global-parameters/target", {"value": 1}).checked()
    [link] = api(broker, "GET", "federation-links").json()
    words = {"component": "shovel", "vhost": "%2F", "namespace": "%2F", "id": link["id"]}
    return api(broker, verb, re.sub(r"\{(\w+)\}", lambda found: words.get(found[1], "target"), path), body, role)


@pytest.mark.parametrize("path", READS)
def test_who_sees(broker, path):
    answers = {role: call(broker, role, "GET", path) for role in ROLES}
    assert tuple(role for role, it in answers.items() if it.status == 200 and b"target" in it.content) == READS[path]


@pytest.mark.parametrize("route", CHANGES)
def test_who_changes(broker, route):
    body, allowed = CHANGES[route]
    statuses = {role: call(broker, role, *route.split(), body).status for role in ROLES}
    assert tuple(role for role in ROLES if statuses[role] < 300) == allowed
    assert {statuses[role] for role in ROLES if role not in allowed} <= {401, 403, 404}

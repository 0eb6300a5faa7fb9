"""`POST /api/ward/may` foretells what the broker then does, and leaves no record."""

import itertools

import pytest

NUMBERS = itertools.count()
# The scopes of each role, and what its token is narrowed to. The owner owns the queue, on which the grantee holds some.
ROLES = {
    "owner": (["queues:create"], None),
    "grantee": ([], None),
    "stranger": ([], None),
    "clerk": (["users:*", "scopes:*", "namespaces:*"], None),
    "admin": ([], None),
    "narrowed": ([], ["queues:get", "queues:purge", "users:get"]),
}
QUEUE = {"kind": "queue", "namespace": "/", "name": "@"}
# A proposal, and the request that it stands for. `@` is a fresh queue, user, group and namespace.
CASES = [
    ({"do": "use", **QUEUE, "action": "purge"}, "DELETE /api/queues/%2F/@/contents", None),
    ({"do": "use", **QUEUE, "action": "delete"}, "DELETE /api/queues/%2F/@", None),
    (
        {"do": "grant", **QUEUE, "actions": ["purge"]},
        "POST resource/grant",
        {**QUEUE, "subject": "@", "actions": ["purge"]},
    ),
    ({"do": "transfer", **QUEUE}, "POST resource/transfer", {**QUEUE, "subject": "@"}),
    ({"do": "update", "subject": "@"}, "PATCH users/@", {"enabled": False}),
    ({"do": "enable", "user": "@"}, "PATCH users/@", {"enabled": True}),
    ({"do": "delete", "subject": "group:@"}, "DELETE groups/@", None),
    ({"do": "create-token", "user": "@"}, "POST tokens", {"user": "@"}),
    ({"do": "join", "group": "@"}, "PUT groups/@/members/@", None),
    ({"do": "leave", "group": "@", "user": "@"}, "DELETE groups/@/members/@", None),
    (
        {"do": "remove-scope", "subject": "@", "scope": "deny queues:bind in /"},
        "POST scopes/remove",
        {"subject": "@", "scopes": ["deny queues:bind"]},
    ),
    ({"do": "unreserve", "namespace": "/", "pattern": "@.*"}, "POST reservations/remove", {"pattern": "@.*"}),
    ({"do": "delete-namespace", "name": "@"}, "DELETE namespaces/@", None),
]


@pytest.fixture(scope="module")
def site(shared_site):
    for role, (scopes, only) in ROLES.items():
        shared_site.add_user(f"may-{role}", *(["admins"] if role in ("admin", "narrowed") else []))
        if scopes:
            shared_site.add_scope(f"may-{role}", *scopes)
        if only:
            shared_site.tokens[f"may-{role}"] = shared_site.call(
                "POST", "tokens", {"user": f"may-{role}", "only": only}
            )["token"]
    return shared_site


def filled(value, name):
    if isinstance(value, dict):
        return {key: filled(each, name) for key, each in value.items()}
    return value.replace("@", name) if isinstance(value, str) else value


def fresh_targets(site):
    name = f"foretold-{next(NUMBERS)}"
    site.call("POST", "users", {"name": name})
    site.add_scope(name, "deny queues:bind", "queues:consume")
    site.call("POST", "groups", {"name": name})
    site.call("POST", "namespaces", {"name": name})
    site.call("POST", "reservations/add", {"pattern": f"{name}.*", "owner": f"group:{name}"})
    site.request("PUT", f"/api/queues/%2F/{name}", {}, token=site.tokens["may-owner"])
    site.grant("may-grantee", "get,purge,grant", "queue", name)
    return name


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[1])
def test_the_answer_is_what_then_happens(site, case):
    answers, name = set(), fresh_targets(site)
    for role in ROLES:
        proposal, route, body = (filled(part, name) for part in case)
        token = site.tokens[f"may-{role}"]
        [foretold] = site.request("POST", "may", [proposal], token=token)[1]
        status, answer = site.request(*route.split(), body, token=token)
        assert foretold == (status < 300), (role, answer)
        answers.add(foretold)
        name = fresh_targets(site) if foretold else name
    assert answers == {True, False}


def test_asking_leaves_no_record_and_tells_a_stranger_nothing(site):
    site.add_user("asker")
    for name in (fresh_targets(site), "never-made"):
        proposals = [filled(case[0], name) for case in CASES]
        assert site.request("POST", "may", proposals, token=site.tokens["asker"]) == (200, [False] * len(CASES))
    assert site.call("GET", "audit", event="refused", actor="asker") == []


def test_the_questions_are_bounded(site):
    for proposals in ([{"do": "update", "subject": "x"}] * 1001, [{"do": "enable", "user": "x"}] * 17):
        status, answer = site.request("POST", "may", proposals)
        assert status == 400 and "at most" in answer["reason"]


def test_a_narrowed_token_learns_no_names_from_its_users_holdings(site):
    name = fresh_targets(site)
    narrowed = site.call("POST", "tokens", {"user": "may-owner", "only": ["queues:publish on other"]})["token"]
    assert name in str(site.request("GET", "holdings", token=site.tokens["may-owner"]))
    for query in ({}, {"unlisted": "true"}, {"subject": "may-owner"}):
        assert "foretold" not in str(site.request("GET", "holdings", token=narrowed, **query))

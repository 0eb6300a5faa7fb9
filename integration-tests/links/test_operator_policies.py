"""Operator policies and global parameters, which only admins set."""

import json

from linking import api, fill, numbers, take


def test_no_argument_or_policy_lifts_an_operators_limit(near):
    near.add_user("ann", "apps")
    near.cli("scope", "add", "ann", "policies:*")
    channel = near.channel("ann")
    for name, length in ("wide", 100), ("narrow", 2):
        channel.queue_declare(name, durable=True, arguments={"x-max-length": length})
    near.cli("policy", "set", "own", "wide", "max-length=50", "message-ttl=600000", "--yes", user="ann")
    near.cli("policy", "set", "cap", ".", "max-length=3", "--operator", "--yes")
    channel = near.restart(crash=True).channel("ann")
    for name in "wide", "narrow":
        fill(near, name, range(10))
    assert (numbers(take(channel, "wide")), numbers(take(channel, "narrow"))) == ([7, 8, 9], [8, 9])
    queue = near.json("queue", "show", "wide")
    assert (queue["policy"], queue["operator_policy"]) == ("own", "cap")
    assert queue["effective_policy_definition"] == {"max-length": 3, "message-ttl": 600000}

    cap = {"pattern": ".", "definition": {"max-length": 1000}}
    assert [api(near, verb, "operator-policies/%2F/cap", cap, "ann").status for verb in ("PUT", "DELETE")] == [401, 401]
    assert [each["name"] for each in near.json("policy", "list", "--operator", user="ann")] == ["cap"]
    near.cli("policy", "delete", "cap", "--operator")
    fill(near, "wide", range(10))
    assert len(take(channel, "wide")) == 10
    actions = [
        each["action"]
        for each in near.json("audit", "search", "--event", "change")
        if each["action"].startswith("operator")
    ]
    assert actions == ["operator-policy.set", "operator-policy.delete"]


def test_an_operator_policy_only_limits(near):
    answer = api(
        near, "PUT", "operator-policies/%2F/cap", {"pattern": ".", "definition": {"dead-letter-exchange": "x"}}
    )
    assert answer.status == 400 and "dead-letter-exchange" in answer.json()["reason"]


def test_whoever_runs_a_namespace_cannot_import_what_takes_an_admin(near):
    near.cli("namespace", "add", "shop")
    near.add_user("ann")
    near.cli("scope", "add", "ann", "queues:*", "exchanges:*", "policies:*", "scopes:*", "-n", "shop")
    cap = {"pattern": ".", "definition": {"max-length": 1}}
    for status, file in [
        (204, {"queues": [{"name": "q"}]}),
        (401, {"parameters": [{"component": "operator_policy", "name": "cap", "value": cap}]}),
        (401, {"parameters": [{"component": "federation-upstream", "name": "up", "value": {"uri": near.url()}}]}),
        (401, {"policies": [{"name": "f", "pattern": ".", "definition": {"federation-upstream-set": "all"}}]}),
        (401, {"queues": [], "global_parameters": [{"name": "g", "value": 1}]}),
    ]:
        assert api(near, "POST", "definitions/shop", json.dumps(file).encode(), "ann").status == status, file


def test_global_parameters_and_the_brokers_name_last(near):
    near.add_user("ann", "apps")
    assert [api(near, "PUT", "global-parameters/g", {"value": [n]}).status for n in (1, 2)] == [201, 204]
    assert api(near, "PUT", "cluster-name", {"name": "paris"}).status == 204
    near.restart(crash=True)
    assert api(near, "GET", "global-parameters/g").json() == {"name": "g", "value": [2]}
    assert api(near, "GET", "global-parameters", user="ann").json() == [{"name": "cluster_name", "value": "paris"}]
    assert near.connect()._impl.server_properties["cluster_name"] == "paris"
    assert api(near, "PUT", "cluster-name", {"name": "mine"}, "ann").status == 401
    assert [api(near, "DELETE", f"global-parameters/{name}").status for name in ("g", "g", "cluster_name")] == [
        204,
        404,
        400,
    ]

"""RabbitMQ's routes for users, virtual hosts, permissions and definitions."""

import json
from pathlib import Path

import pika
import pytest

from harness import refused
from harness.web import basic, send

SAMPLE = json.loads((Path(__file__).parent / "rabbitmq-definitions.json").read_text())
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


class Api:
    def __init__(self, broker, user="guest", password="guest"):
        self.broker, self.login = broker, basic(user, password)

    def request(self, method, path, body=None):
        response = send(method, f"{self.broker.http_url}/api/{path}", body, self.login)
        return response.status, response.json()

    def status(self, method, path, body=None):
        return self.request(method, path, body)[0]

    def get(self, path):
        status, answer = self.request("GET", path)
        assert status == 200, answer
        return answer


@pytest.fixture
def api(make_wardmq):
    return Api(make_wardmq().start("--dev"))


def unordered(entries):
    return sorted(json.dumps(entry, sort_keys=True) for entry in entries)


def test_definitions_read_back_unchanged_and_without_hashes(api):
    without_guest = SAMPLE | {
        "users": [user for user in SAMPLE["users"] if user["name"] != "guest"],
        "permissions": [given for given in SAMPLE["permissions"] if given["user"] != "guest"],
    }
    assert api.status("POST", "definitions", without_guest) == 204
    api.broker.restart()
    exported = api.get("definitions")
    for name in ("permissions", "topic_permissions", "parameters", "policies", "queues", "exchanges", "bindings"):
        assert unordered(exported[name]) == unordered(without_guest[name]), name
    users = [{key: user[key] for key in ("name", "tags", "limits")} for user in without_guest["users"]]
    assert unordered(exported["users"]) == unordered(
        [*users, {"name": "admin", "tags": ["administrator"], "limits": {}}]
    )
    assert api.get("vhost-limits") == [{"vhost": "shop", "value": {"max-queues": 500}}]
    assert api.get("vhosts/shop")["metadata"] == SAMPLE["vhosts"][1]["metadata"]

    assert api.status("POST", "definitions", exported) == 204
    assert api.get("definitions") == exported
    assert api.status("POST", "definitions/copy", api.get("definitions/shop")) == 204
    assert api.get("definitions/copy") == api.get("definitions/shop")

    billing = Api(api.broker, "billing-svc", "billing-svc-pass")
    assert billing.get("whoami") == {"name": "billing-svc", "tags": ["management"], "is_internal_user": True}
    assert [vhost["name"] for vhost in billing.get("vhosts")] == ["shop"]
    assert billing.get("users") == billing.get("permissions") == []
    assert billing.request("GET", "definitions")[1]["error"] == "not_authorised"


def test_the_dev_guest_is_an_administrator_with_every_permission(api):
    assert api.get("whoami")["tags"] == api.get("users/guest")["tags"] == ["administrator"]
    assert [api.status("PUT", "vhosts/a%2Fb", {"tags": "x, y"}), api.status("PUT", "vhosts/a%2Fb")] == [201, 204]
    assert api.get("vhosts/a%2Fb")["tags"] == ["x", "y"]
    assert api.status("PUT", "permissions/a%2Fb/guest", EVERYTHING) == 204
    assert api.get("permissions/a%2Fb/guest") == {"user": "guest", "vhost": "a/b", **EVERYTHING}
    assert [api.status("DELETE", f"permissions/{vhost}/guest") for vhost in ("a%2Fb", "gone")] == [204, 404]
    assert [api.status(method, "vhosts/a%2Fb") for method in ("DELETE", "DELETE", "GET")] == [204, 404, 404]


def test_users_passwords_tags_and_limits(api):
    assert api.status("PUT", "users/ann", {"password": "one"}) == 400
    assert api.status("PUT", "users/ann", {"password": "one", "tags": "own,administrator"}) == 201
    connection = api.broker.connect("ann", "one")
    assert api.get("users/ann")["password_hash"] == "(withheld)"
    assert api.status("PUT", "users/ann", api.get("users/ann")) == 204
    connection.channel()
    api.broker.cli("group", "leave", "admins", "ann")
    assert api.get("users/ann")["tags"] == ["own"]
    assert [user["name"] for user in api.get("users/without-permissions")] == ["ann"]

    assert Api(api.broker, "ann", "one").status("PUT", "users/ann", {"password": "two", "tags": ["own"]}) == 204
    ann = Api(api.broker, "ann", "two")
    assert ann.status("PUT", "users/ann", {"password": "two", "tags": "administrator"}) == 401
    assert api.status("PUT", "user-limits/ann/max-connections", {"value": 3}) == 204
    assert api.status("PUT", "user-limits/ann/max-channels", {"value": 5}) == 204
    assert api.status("PUT", "user-limits/ann/max-links", {"value": 3}) == 400
    assert api.status("PUT", "vhost-limits/%2F/max-channels", {"value": 3}) == 400
    assert api.get("user-limits") == [{"user": "ann", "value": {"max-connections": 3, "max-channels": 5}}]
    assert api.status("DELETE", "user-limits/ann/max-channels") == 204
    assert api.status("DELETE", "user-limits/ann/max-connections") == 204
    assert api.get("user-limits/ann") == []

    assert api.status("PUT", "users/ann", {"tags": ""}) == 204
    assert ann.status("GET", "whoami") == 401
    assert api.status("POST", "users/bulk-delete", {"users": ["ann", "nobody"]}) == 204
    assert api.status("DELETE", "users/ann") == 404


def test_a_permission_is_in_force_at_once_and_leaves_other_scopes_alone(api):
    broker = api.broker
    broker.add_user("ann")
    broker.cli("scope", "add", "ann", "queues:get", "--on", "own.*")
    own = broker.json("scope", "list", "ann")
    for path, body in (("%2F/nobody", EVERYTHING), ("gone/ann", EVERYTHING), ("%2F/ann", EVERYTHING | {"read": "("})):
        assert api.status("PUT", f"permissions/{path}", body) == 400
    assert api.status("PUT", "permissions/%2F/ann", EVERYTHING | {"read": "a{,2}"}) == 400
    assert api.status("PUT", "topic-permissions/%2F/ann", {"exchange": "x", "write": "[+--]", "read": ""}) == 400
    assert api.status("PUT", "permissions/%2F/ann", EVERYTHING) == 201
    channel = broker.channel("ann")
    channel.queue_declare("jobs")
    assert api.status("PUT", "permissions/%2F/ann", EVERYTHING | {"read": ""}) == 204
    with refused(403):
        channel.basic_get("jobs")

    topic = {"exchange": "amq.topic", "write": "^{username}$", "read": ".*"}
    assert api.status("PUT", "topic-permissions/%2F/ann", topic) == 201
    assert api.get("users/ann/topic-permissions") == [{"user": "ann", "vhost": "/", **topic}]
    channel = broker.channel("ann")
    channel.basic_publish("amq.topic", "ann", b"")
    with refused(403):
        channel.basic_publish("amq.topic", "bob", b"")
    assert api.status("DELETE", "topic-permissions/%2F/ann/amq.topic") == 204
    assert api.status("GET", "topic-permissions/%2F/ann") == 404
    broker.channel("ann").basic_publish("amq.topic", "bob", b"")

    assert api.status("PUT", "users/ann", {"password_hash": None, "tags": "impersonator,policymaker"}) == 204
    broker.channel("ann").basic_publish("amq.topic", "", b"", pika.BasicProperties(user_id="bob"))
    assert "policies:update" in broker.cli("scope", "list", "ann").stdout
    assert [api.status("DELETE", "permissions/%2F/ann") for _ in range(2)] == [204, 404]
    assert broker.json("scope", "list", "ann") == own
    assert "permission.clear" in broker.cli("audit", "search").stdout


def test_suspended_routes_are_not_exported(api):
    api.broker.cli("scope", "add", "group:apps", "exchanges:publish", "exchanges:bind", "--on", "amq.*")
    api.broker.add_user("ann", "apps")
    channel = api.broker.channel("ann")
    channel.queue_declare("jobs", arguments={"x-dead-letter-exchange": "amq.fanout", "x-max-length": 1})
    channel.exchange_declare("in", arguments={"alternate-exchange": "amq.fanout"})
    channel.queue_bind("jobs", "amq.direct", "key")

    def routes():
        exported = api.get("definitions")
        return len(exported["bindings"]), [set(exported[kind][0]["arguments"]) for kind in ("queues", "exchanges")]

    assert routes() == (1, [{"x-dead-letter-exchange", "x-max-length"}, {"alternate-exchange"}])
    api.broker.cli("group", "leave", "apps", "ann")
    assert routes() == (0, [{"x-max-length"}, set()])

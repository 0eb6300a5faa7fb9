"""What is taken from a user is gone at once, and no listing or export says otherwise."""

import json
import urllib.request

from harness import PATIENCE, refused
from harness.web import basic


def call(wardmq, method, route, content=None):
    headers = basic("guest", "guest") | {"Content-Type": "application/json"}
    body = None if content is None else json.dumps(content).encode()
    request = urllib.request.Request(f"{wardmq.http_url}/api/{route}", body, headers, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as response:
        return json.loads(response.read() or "null")


def test_a_list_of_addresses_ends_the_connections_that_it_leaves_out(wardmq):
    wardmq.add_user("dave", "apps")
    channel = wardmq.channel("dave")
    wardmq.cli("user", "set", "dave", "--from", "127.0.0.0/8")
    channel.queue_declare("inside")
    wardmq.cli("user", "set", "dave", "--from", "10.0.0.0/8")
    with refused(320, "address"):
        channel.queue_declare("outside")


def test_a_permission_reads_back_and_is_exported_without_a_removed_scope(make_wardmq):
    wardmq = make_wardmq().start("--dev")
    wardmq.add_user("blue")
    wardmq.cli("queue", "create", "orders")
    call(wardmq, "PUT", "permissions/%2F/blue", {"configure": "", "write": "^blue", "read": ".*"})
    call(wardmq, "PUT", "topic-permissions/%2F/blue", {"exchange": "events", "write": "^a", "read": "^b"})
    wardmq.cli("scope", "remove", "blue", "queues:consume")
    wardmq.cli("scope", "remove", "blue", "exchanges:publish", "--on", "events", "--key", "not:re:^a", "--deny")

    given = call(wardmq, "GET", "permissions/%2F/blue")
    assert (given["configure"], given["write"], given["read"]) == ("", "^blue", "^$")
    [topic] = call(wardmq, "GET", "topic-permissions/%2F/blue")
    assert (topic["write"], topic["read"]) == (".*", "^b")
    call(wardmq, "POST", "definitions", call(wardmq, "GET", "definitions"))
    assert wardmq.cli("can", "blue", "consume", "queue", "orders", check=False).returncode == 1

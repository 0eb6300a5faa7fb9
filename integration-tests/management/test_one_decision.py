"""An operation over HTTP checks its login and its rights once, as one over AMQP does."""

import json
from contextlib import closing
from http.client import HTTPConnection

from harness import PATIENCE, eventually
from harness.web import basic, bearer, get, send

GET, PEEK = "/api/queues/%2F/q/get", {"count": 10, "ackmode": "peek"}


def test_audit_mode_counts_one_refusal_for_many_messages(wardmq):
    wardmq.add_user("boss", "admins")
    wardmq.add_user("eve", "apps")
    wardmq.cli("namespace", "set", "/", "--mode", "audit")
    channel = wardmq.channel("boss")
    channel.confirm_delivery()
    channel.queue_declare("q")
    for _ in range(10):
        channel.basic_publish("", "q", b"x")
    assert len(send("POST", wardmq.http_url + GET, PEEK, basic("eve", wardmq.password("eve"))).json()) == 10
    page = send("GET", wardmq.http_url + "/metrics", headers=basic("boss", wardmq.password("boss")))
    assert b'wardmq_refusals_total{mode="audit"} 1\n' in page.content


def test_a_token_that_expires_before_the_body_arrives_is_refused(wardmq):
    wardmq.add_user("eve", "apps")
    token, body = wardmq.json("token", "create", "eve", "--ttl", "3s")["token"], json.dumps(PEEK).encode()

    def late():
        eventually(lambda: get(wardmq.http_url + "/api/whoami", token)[0], 401)
        yield body

    with closing(HTTPConnection("127.0.0.1", wardmq.http_port, timeout=PATIENCE)) as connection:
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        connection.request("POST", GET, late(), bearer(token) | headers)
        assert connection.getresponse().status in (401, 503), "it must not learn that the queue is missing"

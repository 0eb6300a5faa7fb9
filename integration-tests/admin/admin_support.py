"""What the administration tests share."""

import base64
import http.client
import json
from typing import Any, NamedTuple

from harness import PATIENCE


def fails(done, *words, status=1):
    """A command run with check=False must have ended with `status`, saying all of `words` on standard error."""
    assert done.returncode == status, (done.stdout, done.stderr)
    assert done.stdout == ""
    for word in words:
        assert word in done.stderr


def names(listing):
    return [item["name"] for item in listing]


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: Any


def request(broker, method, path, body=None, user=None, headers=None):
    """One call to /api/ward/. A body that is not bytes is sent as JSON."""
    sent = basic(user, broker.password(user)) if user else {}
    if body is not None:
        sent["Content-Type"] = "application/json"
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
    connection = http.client.HTTPConnection("127.0.0.1", broker.http_port, timeout=PATIENCE)
    try:
        connection.request(method, "/api/ward/" + path, body, sent | (headers or {}))
        response = connection.getresponse()
        text = response.read()
        return Answer(response.status, response.headers, json.loads(text) if text else None)
    finally:
        connection.close()


def can_log_in(broker, user, password):
    return request(broker, "GET", "whoami", headers=basic(user, password)).status == 200


def audit_records(broker):
    files = sorted((broker.data_dir / "audit").glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]

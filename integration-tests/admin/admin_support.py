"""What the administration tests share."""

import http.client
import json
from typing import Any, NamedTuple

from harness.web import basic, send


def fails(done, *words, status=1):
    """A command run with check=False must have ended with `status`, saying all of `words` on standard error."""
    assert done.returncode == status, (done.stdout, done.stderr)
    assert done.stdout == ""
    for word in words:
        assert word in done.stderr


def names(listing):
    return [item["name"] for item in listing]


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: Any


def request(broker, method, path, body=None, user=None, headers=None):
    """One call to /api/ward/. A body that is not bytes is sent as JSON."""
    sent = basic(user, broker.password(user)) if user else {}
    response = send(method, f"{broker.http_url}/api/ward/{path}", body, sent | (headers or {}))
    return Answer(response.status, response.headers, response.json())


def can_log_in(broker, user, password):
    return request(broker, "GET", "whoami", headers=basic(user, password)).status == 200


def audit_records(broker):
    files = sorted((broker.data_dir / "audit").glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]

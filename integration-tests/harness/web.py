"""One HTTP request on a connection of its own, never through a proxy that the environment names."""

import base64
import json
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPMessage
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from harness.expect import PATIENCE


def basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def bearer(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


class Response(NamedTuple):
    status: int
    headers: HTTPMessage
    content: bytes

    def json(self) -> Any:
        return json.loads(self.content) if self.content else None

    def checked(self) -> "Response":
        assert self.status < 300, (self.status, self.content[:300])
        return self


def send(
    method: str, url: str, body: object = None, headers: Mapping[str, str] | None = None, timeout: float = PATIENCE
) -> Response:
    """A body that is not bytes is sent as JSON."""
    content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    content_type = {} if content is None else {"Content-Type": "application/json"}
    address = urlsplit(url).netloc
    with closing(HTTPConnection(address, timeout=timeout)) as connection:
        connection.request(method, url.partition(address)[2], content, {**content_type, **(headers or {})})
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())


def get(url: str, token: str | None = None) -> tuple[int, str]:
    """The status and the text."""
    response = send("GET", url, headers=bearer(token))
    return response.status, response.content.decode()

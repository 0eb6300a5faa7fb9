"""An OpenID Connect issuer whose every answer a test can change."""

import json

from logging_in import module
from web_servers import SigningKey, WebServer, claims

DISCOVERY = "/.well-known/openid-configuration"


class Issuer(WebServer):
    """`pages` maps a path to its JSON, or to a status and its JSON."""

    def __init__(self, tls=None):
        super().__init__(self._answer, tls)
        self.key = SigningKey("first")
        names = {"jwks_uri": "keys", "authorization_endpoint": "auth", "token_endpoint": "token"}
        self.metadata = {"issuer": self.url} | {name: f"{self.url}/{path}" for name, path in names.items()}
        self.pages = {DISCOVERY: self.metadata}
        self.publish(self.key)

    def _answer(self, request):
        page = self.pages.get(request.path, (404, {}))
        status, body = page if isinstance(page, tuple) else (200, page)
        return status, json.dumps(body)

    def publish(self, *keys):
        self.pages["/keys"] = {"keys": [key.jwk() for key in keys]}

    def asked(self, path):
        return [request for request in self.requests if request.path == path]

    def token(self, subject, key=None, **more):
        return (key or self.key).sign(claims(subject, **{"iss": self.url, "groups": ["dev"]} | more))

    def module(self, **options):
        return module("jwt", realm="sso", issuer=self.url, audience="wardmq", groups={"dev": "apps"}, **options)

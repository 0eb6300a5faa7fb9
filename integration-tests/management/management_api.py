"""A plain client of the routes under /api."""

from urllib.parse import quote

import requests

from harness import PATIENCE


def segment(name):
    return quote(name, safe="")


class Api:
    """`{v}` in a path is the namespace."""

    def __init__(self, url, user="guest", password="guest", vhost="/"):
        self.url, self.vhost = url, vhost
        self.session = requests.Session()
        self.session.auth, self.session.trust_env = (user, password), False

    def send(self, method, path, body=None, headers=None, **query):
        url = f"{self.url}/api/{path.replace('{v}', segment(self.vhost))}"
        return self.session.request(method, url, json=body, headers=headers, params=query, timeout=PATIENCE)

    def status(self, *request, **query):
        return self.send(*request, **query).status_code

    def call(self, *request, **query):
        response = self.send(*request, **query)
        assert response.ok, response.text
        return response.json() if response.content else None

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def names(self, path, **query):
        return [item["name"] for item in self.get(path, **query)]

    def queue(self, name, **arguments):
        arguments = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
        self.call("PUT", f"queues/{{v}}/{segment(name)}", {"durable": True, "arguments": arguments})

    def policy(self, name, pattern, priority=0, apply_to="all", **definition):
        definition = {key.replace("_", "-"): value for key, value in definition.items()}
        body = {"pattern": pattern, "priority": priority, "apply-to": apply_to, "definition": definition}
        self.call("PUT", f"policies/{{v}}/{name}", body)

    def publish(self, key, *payloads, exchange="amq.default", **properties):
        """Returns whether all were routed."""
        message = {"routing_key": key, "payload_encoding": "string", "properties": {"delivery_mode": 2} | properties}
        path = f"exchanges/{{v}}/{exchange}/publish"
        return all([self.call("POST", path, message | {"payload": payload})["routed"] for payload in payloads])

    def fetch(self, queue, ackmode, count=100, **options):
        body = {"count": count, "ackmode": ackmode, "encoding": "auto"} | options
        return self.call("POST", f"queues/{{v}}/{segment(queue)}/get", body)

    def bodies(self, queue, ackmode="peek"):
        return [message["payload"] for message in self.fetch(queue, ackmode)]

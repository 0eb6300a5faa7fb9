"""A broker, a proxy in front of it, and raw clients of either."""

import json
import time

import jwt
import pika
from pika.spec import Basic, Connection
from wire import CAPABILITIES, Wire

from harness import BINARY, PATIENCE, Wardmq
from harness.broker import with_both_protocols
from harness.web import get

JWT_SECRET = "the-issuers-secret-of-32-bytes-or-more"
QUICK = '[throttle]\nrefusal_time = "1ms"\n'
SSO = """
[[login.default]]
module = "jwt"
flag = "sufficient"
realm = "sso"
issuer = "https://sso.example"
audience = "wardmq"
secret_file = "jwt.secret"
groups = { dev = "apps", ops = "ops", boss = "admins" }
"""
STORED = "".join(f'[[login.default]]\nmodule = "{name}"\nflag = "sufficient"\n' for name in ["token", "password"])


def sso(name, *groups, until=None):
    claims = {"iss": "https://sso.example", "aud": "wardmq", "sub": name, "groups": groups or ["dev"]}
    return jwt.encode(claims | {"exp": until or int(time.time()) + 600}, JWT_SECRET)


def open_site(make, config="", wrapper=()):
    """A running broker with the proxy user `edge`, who may name sso/*, assert `apps` and reach public.*."""
    broker = make(QUICK + SSO + STORED + config)
    (broker.folder / "jwt.secret").write_text(JWT_SECRET)
    broker.start(wrapper=wrapper)
    broker.cli("group", "add", "ops")
    add_proxy_user(broker, "edge")
    return broker


def add_proxy_user(broker, name):
    """Its token becomes `broker.tokens[name]`. Tokens spare the tests the cost of hashing passwords."""
    add_user(broker, name)
    broker.cli("scope", "add", name, "queues:proxy", "exchanges:proxy", "--on", "public.*")
    for target in ["sso/*", "group:apps"]:
        broker.cli("scope", "add", name, "users:impersonate", "--on", target)


def add_user(broker, name, *groups):
    broker.cli("user", "add", name, "--no-password", *(f"--group={group}" for group in groups))
    vars(broker).setdefault("tokens", {})[name] = token(broker, name)
    return broker.tokens[name]


def token(broker, *arguments):
    return broker.json("token", "create", *arguments)["token"]


def token_id(secret):
    return "token:" + secret.split("_")[1]


def audit(broker, *options):
    return broker.json("audit", "search", *options)


class Edge(Wardmq):
    """`wardmq proxy`. `upstream` replaces keys of that table, and None removes one."""

    def __init__(self, folder, broker, config=SSO, user="edge", secret=None, binary=BINARY, **upstream):
        super().__init__(folder, binary=binary)
        self.config_path.unlink()
        keys = {"url": f"amqp://127.0.0.1:{broker.amqp_port}", "user": user, "password_file": "edge.secret"} | upstream
        lines = "".join(f"{key} = {json.dumps(str(value))}\n" for key, value in keys.items() if value is not None)
        self.config_path = folder / "proxy.toml"
        self.config_path.write_text(with_both_protocols(f"[upstream]\n{lines}{QUICK}{config}"))
        (folder / "jwt.secret").write_text(JWT_SECRET)
        self.set_secret(secret or broker.tokens[user])

    def serve_command(self, *flags):
        binary, _serve, *rest = super().serve_command(*flags)
        return [binary, "proxy", "--config", "proxy.toml", *rest]

    def set_secret(self, secret):
        (self.folder / "new.secret").write_text(secret + "\n")
        (self.folder / "new.secret").replace(self.folder / "edge.secret")

    def get(self, path):
        return get(self.http_url + path)

    def metric(self, name):
        samples = dict(line.rsplit(" ", 1) for line in self.get("/metrics")[1].splitlines() if line[0] != "#")
        return int(samples[f"wardmq_proxy_{name}"])


class Closed(Exception):
    def __init__(self, method):
        super().__init__(f"{method.reply_code} {method.reply_text}")


class Client(Wire):
    """Logged in with PLAIN, with channel 1 open. A close that was not expected raises `Closed`."""

    def __init__(self, server, secret, name="", acting_as="", tls=None):
        super().__init__(pika.ConnectionParameters("127.0.0.1", server.amqp_port))
        if tls:
            self.sock = tls.wrap_socket(self.sock, server_hostname="127.0.0.1")
        self.greet()
        response = f"{acting_as}\0{name}\0{secret}".encode()
        self.send(Connection.StartOk({"capabilities": CAPABILITIES}, "PLAIN", response), 0)
        self.tune()
        self.open()

    def read_command(self, timeout=PATIENCE):
        command = super().read_command(timeout)
        if command.method.NAME.endswith(".Close"):
            raise Closed(command.method)
        return command

    def renew(self, secret):
        self.call(Connection.UpdateSecret(secret, "renewal"), 0)

    def exchange_one(self, queue, body=b"hello"):
        self.declare(queue)
        self.publish(queue, body)
        assert self.get(queue).body == body

    def consume(self, queue):
        self.declare(queue)
        self.call(Basic.Consume(queue=queue, no_ack=True))
        return self


def assertion(name, **details):
    return f"{name}\n{json.dumps(details)}"

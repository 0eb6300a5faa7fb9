"""Configuring chains, and logging in with any mechanism."""

import json
import socket
from contextlib import contextmanager
from types import SimpleNamespace

import jwt
import pytest
from pika.spec import Connection
from web_servers import ISSUER, claims
from wire import CAPABILITIES, Wire, properties

from harness import PATIENCE, eventually
from harness.web import basic, bearer, send

JWT_SECRET = "a-shared-s3cret-of-more-than-32-bytes"
REFUSAL = "ACCESS_REFUSED - login refused"
# The most talkative log, so that the check for secrets sees all that there can be.
QUICK_REFUSALS = '[log]\nlevel = "trace"\n[throttle]\nenabled = false\nrefusal_time = "1ms"\n'


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, default=str)


def table(name, **options):
    return f"[[{name}]]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in options.items())


def module(name, flag="sufficient", chain="default", **options):
    return table(f"login.{chain}", module=name, flag=flag, **options)


def jwt_module(**options):
    return module("jwt", realm="sso", issuer=ISSUER, audience="wardmq", groups={"dev": "apps"}, **options)


def listeners(*mechanisms, **options):
    amqp = table("listener", protocol="amqp", bind="127.0.0.1:1", mechanisms=mechanisms, **options)
    return amqp + table("listener", protocol="http", bind="127.0.0.1:2")


def shared_secret_token(subject, lifetime=600, groups=("dev",)):
    return jwt.encode(claims(subject, lifetime, groups=groups), JWT_SECRET)


def start(make_wardmq, *tables, files=None, flags=(), settings=QUICK_REFUSALS):
    """A running broker, with `files` (name: text) beside its configuration."""
    broker = make_wardmq(settings + "".join(tables))
    for name, text in (files or {}).items():
        (broker.folder / name).write_text(text)
    return broker.start(*flags)


class Refused(Exception):
    pass


class Client(Wire):
    """`source` is the loopback address that it comes from; `tls` is an SSLContext."""

    def __init__(self, broker, source="127.0.0.1", tls=None, port=None):
        self.params = SimpleNamespace(virtual_host="/")
        self.buffer, self.partial, self.inbox = b"", {}, []
        self.sock = socket.create_connection(("127.0.0.1", port or broker.amqp_port), PATIENCE, (source, 0))
        if tls:
            self.sock = tls.wrap_socket(self.sock, server_hostname="127.0.0.1")

    def fill(self, size, timeout=PATIENCE):
        super().fill(size, PATIENCE)

    def sasl(self, mechanism, response, answer=None, decode=bytes.decode):
        """Logs in, without opening a namespace. `answer` turns each challenge into a response."""
        self.offered = self.greet().mechanisms.decode().split()
        self.send(Connection.StartOk({"capabilities": CAPABILITIES}, mechanism, response), 0)
        while isinstance(reply := self.read_command().method, Connection.Secure):
            self.send(Connection.SecureOk(answer(decode(reply.challenge))), 0)
        if isinstance(reply, Connection.Close):
            self.sock.close()
            assert (reply.reply_code, reply.reply_text) == (403, REFUSAL)
            raise Refused
        self.send(Connection.TuneOk(reply.channel_max, reply.frame_max, 0), 0)
        return self

    def plain(self, name, secret):
        return self.sasl("PLAIN", f"\0{name}\0{secret}")

    def assert_is(self, user):
        """Opens a channel and publishes with that `user_id`, which the broker takes only from that user."""
        self.open()
        self.publish("nowhere", props=properties(user_id=user))
        self.declare(exclusive=True)

    def expect_end(self):
        """The text of the 320 that ends the connection, after whatever is delivered before it."""
        while not isinstance(method := self.read_command().method, Connection.Close):
            pass
        assert method.reply_code == 320
        return method.reply_text


def whoami(broker, name=None, secret=""):
    """Logs in over HTTP, with a bearer token if there is no name."""
    headers = bearer(secret) if name is None else basic(name, secret)
    response = send("GET", f"{broker.http_url}/api/ward/whoami", headers=headers)
    if response.status == 401:
        raise Refused
    return response.checked().json()


@contextmanager
def refusal(broker, *logged):
    """The login must be refused, and one new line of the log must hold all of `logged`."""
    before = len(broker.log())
    with pytest.raises(Refused):
        yield
    lines = lambda: broker.log()[before:].splitlines()  # noqa: E731
    eventually(lambda: any(all(words in line for words in logged) for line in lines()) or lines())


def assert_no_secret_kept(broker, *secrets):
    """Neither the log nor any file in the data folder holds one of these, or anything marked as a secret."""
    files = [broker.log_path, *(path for path in broker.data_dir.rglob("*") if path.is_file())]
    assert "login" in broker.log()
    for path in files:
        try:
            contents = path.read_bytes()
        except FileNotFoundError:  # a temporary file of the running broker
            continue
        for secret in [*secrets, "s3cret", "-pass-word", "eyJhbGci"]:
            assert secret.encode() not in contents, f"{path.name} holds {secret}"

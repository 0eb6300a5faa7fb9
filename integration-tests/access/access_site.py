"""A broker whose users log in with tokens and whose changes go over HTTP, since these tests make thousands."""

import os
import re
import shlex
import subprocess
from urllib.parse import urlencode

import pika

from harness import eventually
from harness.web import bearer, send

ROOT_TOKEN = "root-token-for-the-access-tests-0123456789"


class Site:
    def __init__(self, broker):
        self.broker, self.folder, self.binary, self.amqp_port = broker, broker.folder, broker.binary, broker.amqp_port
        self.tokens, self.token_ids, self._connections = {}, {}, {}
        broker.start_with_root_token(ROOT_TOKEN)

    def restart(self, crash=False):
        self._connections.clear()
        self.broker.restart(crash)

    def stop(self):
        assert self.broker.stop() == 0

    def audit_files(self):
        return sorted((self.broker.data_dir / "audit").glob("*.jsonl"))

    # Administration

    def request(self, method, path, body=None, token=ROOT_TOKEN, **query):
        """Returns the status and the answer. A path that does not start with `/` is under /api/ward/."""
        path = path if path.startswith("/") else f"/api/ward/{path}"
        headers = {"Content-Type": "application/json"} | bearer(token)
        response = send(method, f"{self.broker.http_url}{path}?{urlencode(query)}", body, headers)
        is_json = response.content and "json" in response.headers.get("Content-Type", "")
        return response.status, response.json() if is_json else response.content.decode()

    def call(self, method, path, body=None, **query):
        status, answer = self.request(method, path, body, **query)
        assert status < 300, answer
        return answer

    def add_user(self, name, *groups, may_open=False):
        """`may_open` gives a scope that is good for opening `/`, and for nothing else here."""
        self.call("POST", "users", {"name": name, "groups": groups})
        token = self.new_token(name)
        self.tokens[name], self.token_ids[name] = token["token"], token["id"]
        if may_open:
            self.add_scope(name, "channels:get")

    def new_token(self, user, **options):
        return self.call("POST", "tokens", {"user": user, **options})

    def add_scope(self, subject, *scopes):
        self.call("POST", "scopes/add", {"subject": subject, "scopes": scopes})

    def grant(self, subject, actions, kind, name, namespace="/"):
        body = {"subject": subject, "actions": actions.split(","), "kind": kind, "name": name, "namespace": namespace}
        self.call("POST", "resource/grant", body)

    def run(self, command, user=None, status=0):
        """Runs a `wardmq` command, as root or as `user`. Returns its output, with its errors if it is to fail."""
        done = self.broker.cli(*shlex.split(command), check=False, token=user and self.tokens[user])
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + (done.stderr if status else "")

    def environment(self):
        return {**self.broker.env, "PATH": f"{self.binary.parent}{os.pathsep}{os.environ['PATH']}"}

    def shell(self, script, over_http=False):
        environment = self.environment() | ({"WARDMQ_URL": self.broker.http_url} if over_http else {})
        done = subprocess.run(
            ["bash", "-euc", script], cwd=self.folder, env=environment, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    # Clients

    def connect(self, user, namespace="/", secret=None):
        return self.broker.connect(user, secret or self.tokens[user], namespace)

    def channel(self, user, namespace="/"):
        """A new channel in confirm mode, on one connection for each token and namespace."""
        key = (self.tokens[user], namespace)
        if key not in self._connections:
            self._connections[key] = self.connect(user, namespace)
        channel = self._connections[key].channel()
        channel.confirm_delivery()
        return channel


def code_of(call):
    """200 if the call succeeds, and else the code with which the broker closed the channel or the connection."""
    try:
        call()
    except (pika.exceptions.ChannelClosedByBroker, pika.exceptions.ConnectionClosedByBroker) as closed:
        return closed.reply_code
    except (pika.exceptions.ProbableAccessDeniedError, pika.exceptions.ProbableAuthenticationError) as refused:
        return int(re.search(r"\((\d{3})\)", str(refused))[1])
    return 200


def drain(channel, queue):
    return [body for _, _, body in iter(lambda: channel.basic_get(queue, auto_ack=True), (None, None, None))]


class Consumer:
    def __init__(self, channel, queue, auto_ack=True):
        self.channel, self.bodies, self.closed_with = channel, [], None
        # pika's blocking channel drops what it has not dispatched when it closes, so listen below it.
        deliver = channel._impl._on_deliver

        def on_deliver(method, header, body):
            self.bodies.append(body)
            deliver(method, header, body)

        channel._impl._on_deliver = on_deliver
        channel._impl.add_on_close_callback(
            lambda _, reason: setattr(self, "closed_with", getattr(reason, "reply_code", 0))
        )
        channel.basic_consume(queue, lambda *_: None, auto_ack)

    def _pump(self):
        if self.closed_with is None:
            code_of(lambda: self.channel.connection.process_data_events(0.01))
        return self

    def wait_for(self, count):
        eventually(lambda: len(self._pump().bodies) >= count)
        return self.bodies

    def wait_for_close(self):
        eventually(lambda: self._pump().closed_with is not None)
        return self.closed_with

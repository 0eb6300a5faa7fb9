"""One broker process, with its own folder and ports."""

import json
import os
import socket
import subprocess
import tempfile
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from signal import SIGKILL, SIGTERM
from typing import Any, Self
from urllib.parse import quote

import pika
from pika.adapters.blocking_connection import BlockingChannel

from harness.expect import PATIENCE
from harness.ports import reserve_port

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("WARDMQ_BIN", ROOT / "target/debug/wardmq")).resolve()


def with_both_protocols(config: str) -> str:
    """Adds a listener for each protocol that the file's own listeners leave out, so that its flag has one to move."""
    if "[[listener]]" not in config:
        return config
    try:
        listeners = tomllib.loads(config.removeprefix("\ufeff")).get("listener", [])
    except tomllib.TOMLDecodeError:
        return config
    missing = {"amqp", "http"} - {str(listener.get("protocol", "amqp")).lower() for listener in listeners}
    return config + "".join(f'\n[[listener]]\nprotocol = "{protocol}"\n' for protocol in missing)


class Clients:
    """Connections to a broker on loopback."""

    def __init__(self, amqp_port: int, http_port: int) -> None:
        self.amqp_port, self.http_port = amqp_port, http_port
        self._connections: list[pika.BlockingConnection] = []

    @staticmethod
    def password(user: str) -> str:
        return "guest" if user == "guest" else f"{user}-pass-word"

    @property
    def http_url(self) -> str:
        return f"http://127.0.0.1:{self.http_port}"

    def url(self, user: str = "guest", password: str | None = None, namespace: str = "/") -> str:
        login = f"{quote(user, safe='')}:{quote(password or self.password(user), safe='')}"
        return f"amqp://{login}@127.0.0.1:{self.amqp_port}/{quote(namespace, safe='')}"

    def connect(
        self, user: str = "guest", password: str | None = None, namespace: str = "/", **options: Any
    ) -> pika.BlockingConnection:
        credentials = pika.PlainCredentials(user, password or self.password(user))
        options = {"socket_timeout": PATIENCE, "stack_timeout": PATIENCE} | options
        parameters = pika.ConnectionParameters("127.0.0.1", self.amqp_port, namespace, credentials, **options)
        self._connections.append(pika.BlockingConnection(parameters))
        return self._connections[-1]

    def channel(self, user: str = "guest", password: str | None = None, namespace: str = "/") -> BlockingChannel:
        """On a new connection and in confirm mode, so that a refused publish raises at once."""
        channel = self.connect(user, password, namespace).channel()
        channel.confirm_delivery()
        return channel

    def disconnect(self) -> None:
        while self._connections:
            with suppress(pika.exceptions.AMQPError):
                self._connections.pop().close()


class Wardmq(Clients):
    """`config` is the text of broker.toml. The first listener of each protocol is moved to a free port."""

    def __init__(
        self, folder: Path, config: str = "", binary: Path = BINARY, env: Mapping[str, str] | None = None
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.binary = folder, binary
        self.data_dir = folder / "data"
        self.config_path = folder / "broker.toml"
        self.config_path.write_text(with_both_protocols(config))
        self.log_path = folder / "broker.log"
        self._reservations = [reserve_port(), reserve_port()]
        super().__init__(*(int(held.getsockname()[1]) for held in self._reservations))
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("WARDMQ_")}
        self.env.update(env or {})
        self.process: subprocess.Popen[bytes] | None = None
        self._flags: Sequence[str] = ()

    @classmethod
    @contextmanager
    def temporary(cls, binary: Path, config: str = "") -> Iterator[Self]:
        """For scripts: one that is not started yet, and is killed and removed afterwards."""
        with tempfile.TemporaryDirectory() as folder, closing(cls(Path(folder), config, binary.resolve())) as made:
            yield made

    # The process

    def serve_command(self, *flags: str) -> list[str]:
        ports = ["--amqp", f"127.0.0.1:{self.amqp_port}", "--http", f"127.0.0.1:{self.http_port}"]
        return [str(self.binary), "serve", *ports, *flags]

    def start(self, *flags: str, wrapper: Sequence[str] = ()) -> Self:
        """Returns once it listens. `wrapper` is a command that runs it, such as prlimit."""
        assert self.process is None, "it runs already"
        self._flags = flags
        with self.log_path.open("ab") as log:
            command = [*wrapper, *self.serve_command(*flags)]
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        deadline = time.monotonic() + PATIENCE
        while not self._listens():
            assert self.process.poll() is None, f"the broker ended at start:\n{self.log()}"
            assert time.monotonic() < deadline, f"the broker never listened:\n{self.log()}"
            time.sleep(0.01)
        return self

    def start_with_root_token(self, token: str) -> Self:
        file = self.folder / "root-tokens"
        file.touch(0o600)
        file.write_text(token + "\n")
        return self.start("--root-tokens", str(file))

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.amqp_port)) == 0

    @property
    def pid(self) -> int:
        assert self.process is not None, "it does not run"
        return self.process.pid

    def signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def stop(self, number: int = SIGTERM) -> int:
        """Returns the exit status."""
        assert self.process is not None, "it does not run"
        self.process.send_signal(number)
        status = self.process.wait(PATIENCE)
        self.process = None
        return status

    def kill(self) -> None:
        self.stop(SIGKILL)

    def restart(self, crash: bool = False) -> Self:
        """On the same ports, with the same flags."""
        if crash:
            self.kill()
        else:
            self.disconnect()
            assert self.stop() == 0, self.log()
        return self.start(*self._flags)

    def close(self) -> None:
        if self.process is not None:
            self.kill()
        self.disconnect()
        for held in self._reservations:
            held.close()

    def log(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    # The command line

    def cli(
        self,
        *args: str | Path,
        stdin: str = "",
        check: bool = True,
        user: str | None = None,
        password: str | None = None,
        token: str | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """As root, or over HTTP when given a `user` or a `token`."""
        env = dict(self.env)
        if user is not None:
            env |= {"WARDMQ_USER": user, "WARDMQ_PASSWORD": password or self.password(user)}
        if token is not None:
            env["WARDMQ_TOKEN"] = token
        if user is not None or token is not None:
            env["WARDMQ_URL"] = self.http_url
        command = [self.binary, *args]
        done = subprocess.run(
            command, cwd=self.folder, env=env, input=stdin, capture_output=True, text=True, timeout=2 * PATIENCE
        )
        assert not check or done.returncode == 0, f"{args} ended with {done.returncode}:\n{done.stderr}"
        return done

    def json(self, *args: str | Path, **options: Any) -> Any:
        return json.loads(self.cli(*args, "--json", **options).stdout)

    def add_user(self, name: str, *groups: str) -> str:
        """Returns the password."""
        memberships = [word for group in groups for word in ("--group", group)]
        self.cli("user", "add", name, *memberships, "--password-stdin", stdin=self.password(name))
        return self.password(name)

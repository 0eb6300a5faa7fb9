"""The container image and the flags --amqp and --http open what the configuration file says, and nothing else.

Each process has a network namespace of its own, so it can take the usual ports and nobody can reach it.
"""

import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from authority import Authority

from harness import BINARY, ROOT, eventually

DOCKERFILE = (ROOT / "scripts/deploy/Dockerfile").read_text().rpartition("\nFROM ")[2]
PRIVATE_NETWORK = ["unshare", "--map-root-user", "--net"]
TLS = '[[listener]]\nbind = "0.0.0.0:5671"\ntls = { cert = "cert.pem", key = "key.pem" }\n'
ANONYMOUS = """
[[listener]]
bind = "127.0.0.1:5672"
mechanisms = ["ANONYMOUS"]
[[login.default]]
module = "anonymous"
flag = "sufficient"
user = "visitor"
"""
UPSTREAM = '[upstream]\nurl = "amqp://127.0.0.1:1"\nuser = "edge"\npassword_file = "edge.secret"\n'


def instruction(name):
    [argument] = re.findall(rf"^{name} (.*)$", DOCKERFILE, re.MULTILINE)
    return argument


class Container:
    """The files, folder and environment of the image's last stage, under `root`."""

    def __init__(self, root):
        self.workdir, self.log = root / instruction("WORKDIR")[1:], root / "log"
        self.workdir.mkdir(parents=True)
        for source, target in re.findall(r"^COPY (?:--chmod=\d+ )?(\w\S*) /(\S+)$", DOCKERFILE, re.MULTILINE):
            assert f"!{source}\n" in (ROOT / "scripts/deploy/Dockerfile.dockerignore").read_text()
            shutil.copy(ROOT / source, root / target)
        variable, folder = instruction("ENV").split("=")
        self.env = {variable: str(root / folder[1:])}
        for made, name in zip(Authority(root).server(), ["cert.pem", "key.pem"], strict=True):
            shutil.copy(made, self.workdir / name)

    def mount(self, text, name="broker.toml"):
        (self.workdir / name).write_text(text)

    def run(self, *arguments):
        """The addresses that it listens on, by the kernel's account. None if it refuses to start."""
        assert json.loads(instruction("ENTRYPOINT")) == ["wardmq"]
        command = [*PRIVATE_NETWORK, BINARY, *(arguments or json.loads(instruction("CMD")))]
        with self.log.open("w") as log:
            process = subprocess.Popen(command, cwd=self.workdir, env=self.env, stdout=log, stderr=log)
        try:
            eventually(lambda: process.poll() is not None or " ready " in self.log.read_text())
            if process.poll() is not None:
                return None
            rows = [line.split() for line in Path(f"/proc/{process.pid}/net/tcp").read_text().splitlines()[1:]]
            bound = [row[1].split(":") for row in rows if row[3] == "0A"]
            return {f"{socket.inet_ntoa(bytes.fromhex(host)[::-1])}:{int(port, 16)}" for host, port in bound}
        finally:
            process.kill()
            process.wait()


@pytest.fixture
def container(tmp_path):
    if subprocess.run([*PRIVATE_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no private networks")
    return Container(tmp_path)


def test_the_image_listens_on_the_ports_that_it_exposes(container):
    assert container.run() == {f"0.0.0.0:{port}" for port in instruction("EXPOSE").split()}


@pytest.mark.parametrize(("config", "address"), [(TLS, "0.0.0.0:5671"), (ANONYMOUS, "127.0.0.1:5672")])
def test_the_image_opens_only_what_a_mounted_file_says(container, config, address):
    container.mount(config)
    assert container.run() == {address}


@pytest.mark.parametrize("command", ["serve", "proxy"])
@pytest.mark.parametrize(
    ("config", "flag", "complaint"),
    [
        (TLS, "--http=0.0.0.0:15672", "--http would add a listener"),
        (TLS, "--http=127.0.0.1:15672", "--http would add a listener"),
        (ANONYMOUS, "--amqp=0.0.0.0:5672", "beyond 127.0.0.1:5672"),
        ("[[listener]]\n", "--amqp=0.0.0.0:5672", "beyond 127.0.0.1:5672"),
    ],
    ids=["public beside TLS", "loopback beside TLS", "anonymous", "loopback by default"],
)
def test_a_flag_never_opens_more_than_the_file_lists(container, command, config, flag, complaint):
    container.mount(config)
    container.mount(UPSTREAM + config, "proxy.toml")
    container.mount("a-secret", "edge.secret")
    assert container.run(command, flag) is None
    assert complaint in container.log.read_text()


@pytest.mark.parametrize(
    ("config", "address", "others"),
    [(TLS, "0.0.0.0:7000", set()), (TLS, "127.0.0.1:7000", set()), ("", "0.0.0.0:7000", {"127.0.0.1:15672"})],
    ids=["another port", "to loopback", "no listeners in the file"],
)
def test_a_flag_moves_a_listener_within_what_the_file_allows(container, config, address, others):
    container.mount(config)
    assert container.run("serve", "--amqp", address) == {address} | others

"""The real RabbitMQ, with its management, Prometheus, shovel and federation plugins, on loopback."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from signal import SIGKILL

from harness import web
from harness.broker import ROOT, Clients
from harness.ports import free_port

PLUGINS = "rabbitmq_management,rabbitmq_shovel_management,rabbitmq_federation_management,rabbitmq_prometheus"
START_SECONDS = 120


class RabbitMQ(Clients):
    def __init__(self) -> None:
        super().__init__(free_port(), free_port())
        self.metrics_port = free_port()

    def answers(self) -> bool:
        with suppress(OSError):
            return (
                web.send(
                    "GET",
                    f"{self.http_url}/api/health/checks/ready-to-serve-clients",
                    None,
                    web.basic("guest", "guest"),
                ).status
                == 200
            )
        return False


@contextmanager
def running(folder: Path, prefix: Path) -> Iterator[RabbitMQ]:
    """`prefix` is where `scripts/benchmarks/rabbitmq` has installed it."""
    site, names = RabbitMQ(), str(free_port())
    env = os.environ | {"PLUGINS": PLUGINS, "HTTP_PORT": str(site.http_port), "DIST_PORT": str(free_port())}
    env |= {"RABBITMQ_PREFIX": str(prefix), "ERL_EPMD_PORT": names, "METRICS_PORT": str(site.metrics_port)}
    # Erlang would otherwise start a name server that outlives it.
    name_server = [str(prefix / "bin/epmd"), "-address", "127.0.0.1", "-port", names]
    server = [str(ROOT / "scripts/benchmarks/rabbitmq"), str(site.amqp_port), str(folder)]
    with ExitStack() as stack, (folder / "output").open("wb") as log:
        for command in name_server, server:
            process = stack.enter_context(
                subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
            )
            stack.callback(os.killpg, process.pid, SIGKILL)
        deadline = time.monotonic() + START_SECONDS
        while not site.answers():
            assert process.poll() is None and time.monotonic() < deadline, (folder / "output").read_text()
            time.sleep(0.2)
        stack.callback(site.disconnect)
        yield site

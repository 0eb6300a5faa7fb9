"""Standard clients get over a failover by reconnecting. test_faults.py shows it for pika."""

import os
import subprocess
import sys
from pathlib import Path

from celery_tasks import make_app

from harness import PATIENCE, ROOT, eventually

JARS = ":".join(f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "slf4j-nop"))


def test_the_java_client_recovers_by_itself(cluster):
    addresses = ",".join(f"127.0.0.1:{node.amqp_port}" for node in cluster.running())
    command = ["java", "-cp", JARS, Path(__file__).with_name("Failover.java"), "app", "app-pass-word", addresses]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        try:

            def await_confirms():
                counts = (int(line.split()[1]) for line in client.stdout if line.startswith("confirmed"))
                first = next(counts)
                assert any(count > first + 20 for count in counts)

            await_confirms()
            cluster.leader().kill()
            assert "lost\n" in client.stdout
            await_confirms()
            assert client.communicate("\n", 2 * PATIENCE)[0].endswith("received all\n")
        finally:
            client.kill()


def test_celery_goes_on(cluster):
    urls = ";".join(node.url("app") for node in cluster.running())
    command = [sys.executable, "-m", "celery", "--app=celery_tasks", "worker", "--concurrency=1", "--loglevel=info"]
    env, log = os.environ | {"BROKER_URL": urls, "C_FORCE_ROOT": "1"}, cluster.folder / "worker.log"
    folder = ROOT / "integration-tests/clients"
    with subprocess.Popen([*command, f"--logfile={log}"], cwd=folder, env=env) as worker, make_app(urls) as app:
        try:
            tasks = [app.send_task("add", (1, 2), ignore_result=True)]
            eventually(lambda: log.exists() and "succeeded" in log.read_text())
            tasks += [app.send_task("add", (n, n), countdown=2, ignore_result=True) for n in range(5)]
            cluster.leader().kill()
            tasks += [app.send_task("add", (n, n), ignore_result=True) for n in range(5)]
            eventually(lambda: all(f"{task.id}] succeeded" in log.read_text() for task in tasks))
        finally:
            worker.terminate()

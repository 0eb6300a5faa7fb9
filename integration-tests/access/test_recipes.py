"""The recipes of docs/access-control.md, run from the page."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from access_site import code_of, drain

from harness import eventually

HERE = Path(__file__).parent


def recipe(title):
    page = (HERE.parents[1] / "docs/access-control.md").read_text()
    section = page.split(f"\n### {title}\n")[1].split("\n#")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def follow(site, commands, **options):
    output = site.shell(commands, **options)
    site.tokens.update({path.stem: path.read_text().strip() for path in site.folder.glob("*.token")})
    return output


def test_a_shared_team_queue(site):
    set_up, share = recipe("A shared team queue")
    follow(site, set_up)
    site.add_user("outsider", "apps")
    assert code_of(lambda: site.channel("outsider").queue_declare("payments.orders", durable=True)) == 403
    site.channel("alice").queue_declare("payments.orders", durable=True)
    assert "user:checkout" in follow(site, share, over_http=True)

    alice = site.channel("alice")
    alice.exchange_declare("payments.events", "fanout", durable=True)
    alice.queue_bind("payments.orders", "payments.events")
    site.run("group leave payments alice")
    site.channel("bob").basic_publish("payments.events", "", b"event")
    site.run("user delete alice --yes")
    site.channel("checkout").basic_publish("", "payments.orders", b"order")
    assert code_of(lambda: site.channel("checkout").basic_get("payments.orders")) == 403
    assert drain(site.channel("bob"), "payments.orders") == [b"event", b"order"]


def test_several_tenants(site):
    set_up, add_user = recipe("Several tenants")
    follow(site, set_up)
    follow(site, add_user, over_http=True)
    shop = site.channel("acme-shop", "acme")
    shop.queue_declare("orders")
    shop.basic_publish("", "orders", b"order")
    assert site.channel("acme-admin", "acme").basic_get("orders")[1].headers["x-ward-user"] == "acme-shop"

    for user, namespace in [("acme-shop", "globex"), ("acme-shop", "/"), ("globex-admin", "acme")]:
        assert code_of(lambda user=user, namespace=namespace: site.connect(user, namespace)) == 530
    for command in [
        "scope add acme-shop queues:get -n globex",
        "scope add acme-shop queues:get -n '*'",
        "scope add acme-shop users:update",
        "group join globex-apps acme-shop",
        "group join admins acme-shop",
        "token create globex-admin",
        "namespace set acme --max-queues none",
    ]:
        assert "may not" in site.run(command, user="acme-admin", status=1), command
    assert "globex" not in site.run("user list", user="acme-admin")

    # A user with a right outside the tenant is no longer the tenant's to take over.
    site.add_scope("acme-shop", "queues:get in globex")
    assert "a right that they lack" in site.run("token create acme-shop", user="acme-admin", status=1)


def celery_environment(site, user):
    url = f"amqp://{user}:{site.tokens[user]}@127.0.0.1:{site.amqp_port}//"
    return {**os.environ, "BROKER_URL": url, "PYTHONPATH": str(HERE), "PYTHONDONTWRITEBYTECODE": "1"}


@contextmanager
def celery_worker(site, user, name):
    log = site.folder / f"{name}.log"
    command = [
        sys.executable,
        "-m",
        "celery",
        "-A",
        "celery_tasks",
        "worker",
        "--pool=solo",
        "-E",
        "-l",
        "info",
        "-n",
        f"celery@{name}",
        "-Q",
        f"celery,celery-{name}",
    ]
    with log.open("w") as output:
        worker = subprocess.Popen(command, env=celery_environment(site, user), stdout=output, stderr=output)
    try:
        eventually(lambda: " ready." in log.read_text())
        yield
    finally:
        worker.kill()
        worker.wait()
        print(log.read_text())


def run_python(site, user, *arguments):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=celery_environment(site, user), capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.timeout(240)
def test_celery(site):
    [set_up] = recipe("Celery")
    follow(site, set_up)
    own_queue = "00000000-0000-0000-0000-000000000000"
    forbidden = [
        lambda channel: channel.basic_get("celery"),
        lambda channel: channel.basic_consume("celery", print),
        lambda channel: channel.queue_purge("celery"),
        lambda channel: channel.queue_delete("celery"),
        lambda channel: channel.exchange_delete("celery"),
        lambda channel: channel.queue_unbind("celery", "celery", "celery"),
        lambda channel: channel.queue_bind(own_queue, "celery", "celery"),
        lambda channel: channel.queue_bind(own_queue, "celeryev", "#"),
        lambda channel: channel.basic_publish("celery.pidbox", "", b"shutdown"),
        lambda channel: channel.exchange_declare("reply.celery.pidbox"),
    ]
    with celery_worker(site, "worker1", "first"), celery_worker(site, "worker2", "second"):
        assert run_python(site, "sender", "-m", "celery_tasks", "add", "1", "2") == "3\n"
        assert run_python(site, "sender", "-m", "celery_tasks", "chain") == "10\n"
        assert run_python(site, "sender", "-m", "celery_tasks", "retry") == "2 retries\n"
        site.restart()
        assert run_python(site, "sender", "-m", "celery_tasks", "add", "3", "4") == "7\n"
        assert "pong" in run_python(
            site, "worker1", "-m", "celery", "-A", "celery_tasks", "inspect", "ping", "-t", "20", "-d", "celery@first"
        )
        assert site.call("GET", "audit", event="refused") == []

        site.channel("sender").queue_declare(own_queue)
        assert [code_of(lambda call=call: call(site.channel("sender"))) for call in forbidden] == [403] * len(forbidden)

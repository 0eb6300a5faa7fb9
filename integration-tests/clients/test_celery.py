"""A Celery worker and its caller, as a plain member of `apps` with no further set-up."""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import amqp
import pytest
from celery_tasks import make_app

from harness import PATIENCE


@pytest.fixture(scope="module")
def app(make_shared_wardmq):
    broker = make_shared_wardmq().start()
    broker.add_user("shop", "apps")
    command = [sys.executable, "-m", "celery", "--app=celery_tasks", "worker", "--concurrency=1", "--hostname=w@test"]
    env = os.environ | {"BROKER_URL": broker.url("shop"), "C_FORCE_ROOT": "1"}
    with subprocess.Popen([*command, "--task-events"], cwd=Path(__file__).parent, env=env) as worker:
        try:
            with make_app(broker.url("shop")) as app:
                yield app
        finally:
            worker.terminate()


def test_task_gives_its_result(app):
    results = [app.send_task("add", (n, n)) for n in range(20)]
    assert [result.get(PATIENCE) for result in results] == list(range(0, 40, 2))


def test_failure_reaches_the_caller(app):
    with pytest.raises(ValueError, match="as asked"):
        app.send_task("fail").get(PATIENCE)


def test_task_is_retried(app):
    assert app.send_task("flaky").get(PATIENCE) == 2


def test_task_waits_for_its_eta(app):
    eta = datetime.now(UTC) + timedelta(seconds=1)
    assert app.send_task("add", (1, 2), eta=eta).get(PATIENCE) == 3
    assert datetime.now(UTC) >= eta


def test_tasks_that_wait_for_their_eta_do_not_hold_up_others(app):
    """The worker keeps them unacknowledged, and raises its prefetch by one for each."""
    for _ in range(3):
        app.send_task("add", (0, 0), countdown=3600)
    assert app.send_task("add", (2, 3)).get(PATIENCE) == 5


def test_inspect_ping(app):
    app.send_task("add", (0, 0)).get(PATIENCE)
    assert app.control.inspect(["w@test"], timeout=PATIENCE).ping() == {"w@test": {"ok": "pong"}}


def test_py_amqp_can_raise_and_lower_the_prefetch_of_a_running_consumer(wardmq):
    with amqp.Connection(f"127.0.0.1:{wardmq.amqp_port}", "shop", wardmq.add_user("shop", "apps")) as connection:
        channel, held = connection.channel(), []
        channel.queue_declare("q")
        channel.basic_qos(0, 1, False)
        channel.basic_consume("q", callback=held.append)

        def ready_after(prefetch, publish):
            channel.basic_qos(0, prefetch, False)
            for _ in range(publish):
                channel.basic_publish(amqp.Message("m"), routing_key="q")
            return channel.queue_declare("q", passive=True).message_count

        assert ready_after(prefetch=1, publish=3) == 2
        assert ready_after(prefetch=5, publish=0) == 0
        assert ready_after(prefetch=2, publish=1) == 1
        channel.basic_ack(2, multiple=True)
        assert ready_after(prefetch=2, publish=1) == 1

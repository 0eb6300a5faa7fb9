"""`wardmq migrate` from the real RabbitMQ."""

import itertools
import json
import subprocess
import threading
from contextlib import contextmanager

import pika
import pytest
from linking import api, fill, numbers, put_shovel, ready, take, take_until

from harness import eventually

ALL = {"configure": ".*", "write": ".*", "read": ".*"}
PROPERTIES = pika.BasicProperties(
    content_type="text/plain",
    headers={"n": 1, "nested": {"list": [1, "two"]}},
    delivery_mode=2,
    priority=3,
    correlation_id="c",
    reply_to="r",
    message_id="id",
    timestamp=1_700_000_000,
    user_id="app",
)


@pytest.fixture
def old(rabbitmq):
    """RabbitMQ, with the administrator `mover` and the user `app`."""
    for user, tags in ("mover", "administrator"), ("app", ""):
        api(rabbitmq, "PUT", f"users/{user}", {"password": rabbitmq.password(user), "tags": tags}).checked()
        api(rabbitmq, "PUT", f"permissions/%2F/{user}", ALL).checked()
    return rabbitmq


def arguments(old, *flags):
    return ["migrate", "--from", old.http_url.replace("//", "//mover@"), "--password-stdin", *flags]


def migrate(wardmq, old, *flags, status=0):
    done = wardmq.cli(*arguments(old, *flags), "--json", stdin=old.password("mover"), check=False)
    assert done.returncode == status, (done.stdout, done.stderr)
    assert old.password("mover") not in done.stdout + done.stderr + wardmq.log()
    answer = json.loads(done.stdout)
    return answer | {"queues": {each["name"]: each for each in answer["queues"]}}


def declare(old, name, **arguments):
    arguments = {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}
    old.channel("app").queue_declare(name, durable=True, arguments=arguments)


@contextmanager
def publishing(channel, exchange, first):
    """Yields the list of the numbers that have been confirmed."""
    confirmed, stop = [], threading.Event()

    def publish():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(first)):
            channel.basic_publish(exchange, "", str(number).encode(), PROPERTIES)
            confirmed.append(number)

    thread = threading.Thread(target=publish)
    thread.start()
    try:
        yield confirmed
    finally:
        stop.set()
        thread.join()


def test_nothing_is_missing_with_a_publisher_running_throughout(wardmq, old):
    channel, backlog = old.channel("app"), 20_000
    channel.exchange_declare("orders", "fanout", durable=True)
    for kind in "classic", "quorum":
        declare(old, kind, queue_type=kind)
        channel.queue_bind(kind, "orders")
        fill(old, kind, range(backlog))
    with publishing(channel, "orders", backlog) as confirmed:
        plan = migrate(wardmq, old, "--dry-run")
        assert plan["queues"]["classic"]["there"] >= backlog and wardmq.json("queue", "list") == []

        command = [wardmq.binary, *arguments(old)]
        with subprocess.Popen(command, cwd=wardmq.folder, env=wardmq.env, stdin=subprocess.PIPE) as interrupted:
            interrupted.stdin.write(old.password("mover").encode())
            interrupted.stdin.close()
            eventually(lambda: any(each["forwarded"] for each in wardmq.json("shovel", "list")))
            interrupted.kill()
        wardmq.restart()
        here = wardmq.channel("app")

        assert all(each["here"] >= backlog for each in migrate(wardmq, old)["queues"].values())
        early = migrate(wardmq, old, "--finish", status=1)
        assert early["queues"]["quorum"]["problem"] == "messages still arrive in RabbitMQ"
    assert [each.split()[0] for each in migrate(wardmq, old, "--finish", status=1)["clients"]] == ['"app"'] * 3
    old.disconnect()
    end = migrate(wardmq, old, "--finish")
    count = confirmed[-1] + 1
    assert [(each["there"], each["here"]) for each in end["queues"].values()] == [(0, count)] * 2
    assert (end["stage"], wardmq.json("shovel", "list")) == ("finished", [])
    for kind in "classic", "quorum":
        arrived = take(here, kind)
        assert numbers(arrived) == list(range(count))
        arrived[-1][1].headers.pop("x-delivery-count", None)
        assert arrived[-1][1] == PROPERTIES
        assert (arrived[-1][0].exchange, arrived[-1][0].routing_key, ready(old.channel(), kind)) == ("orders", "", 0)


def test_a_stream_is_copied_once_and_other_queues_are_named(wardmq, old):
    declare(old, "log", queue_type="stream")
    fill(old, "log", range(500))
    channel = old.channel("app")
    channel.queue_declare("fleeting", durable=True, auto_delete=True)
    fill(old, "fleeting", [1])
    api(old, "PUT", "vhosts/shop").checked()
    api(old, "PUT", "permissions/shop/mover", ALL).checked()
    old.channel("mover", namespace="shop").queue_declare("q" * 255, durable=True)
    fill(old, "q" * 255, [7], "mover", "shop")

    assert list(migrate(wardmq, old, "-n", "shop")["queues"]) == ["q" * 255]
    assert numbers(take(wardmq.channel("mover", namespace="shop"), "q" * 255)) == [7]
    assert ready(wardmq.channel("app"), "log") == 0
    channel.queue_bind("log", "amq.fanout")
    with publishing(channel, "amq.fanout", 500) as confirmed:
        for _ in range(2):
            migrate(wardmq, old)
    old.disconnect()
    for _ in range(2):
        queues = migrate(wardmq, old, "--finish")["queues"]
        assert queues["log"]["here"] == confirmed[-1] + 1 and "auto-delete" in queues["fleeting"]["left_because"]
    assert ready(old.channel(), "fleeting") == 1


def test_links_that_fetch_from_elsewhere_wait_for_the_finish(wardmq, old, broker):
    put_shovel(old, "inbound", src_uri=broker.url(), src_queue="theirs", dest_queue="ours").checked()
    put_shovel(old, "outbound", src_queue="leaving", dest_uri=broker.url(), dest_queue="arriving").checked()
    eventually(lambda: sorted(each["name"] for each in api(old, "GET", "queues").json()), ["leaving", "ours"])
    assert migrate(wardmq, old)["held_back"] == ['shovel "inbound" in "/"']
    fill(wardmq, "leaving", [1], "app")
    assert take_until(broker.channel(), "arriving", 1) == [1]
    assert "consumers" in migrate(wardmq, old, "--finish", status=1)["queues"]["leaving"]["problem"]
    api(old, "DELETE", "parameters/shovel/%2F/outbound").checked()
    assert migrate(wardmq, old, "--finish")["import"]["not_carried"] == []
    assert [each["name"] for each in wardmq.json("shovel", "list")] == ["inbound", "outbound"]


def test_a_queue_that_cannot_be_drained_is_named_and_keeps_its_messages(wardmq, old):
    declare(old, "held")
    fill(old, "held", range(3))
    holder = old.channel("app")
    holder.basic_qos(prefetch_count=1)
    holder.basic_consume("held", lambda *_: None, exclusive=True)
    assert "exclusive" in migrate(wardmq, old, status=1)["queues"]["held"]["problem"]
    holder.close()
    assert migrate(wardmq, old)["queues"]["held"]["here"] == 3


def test_a_policy_here_that_would_discard_and_a_message_in_a_clients_hands_stop_it(wardmq, old):
    declare(old, "q")
    fill(old, "q", range(50))
    holder = old.channel("app")
    holder.basic_get("q")
    wardmq.cli("policy", "set", "short", ".", "max-length=10", "--yes")
    stuck = migrate(wardmq, old, status=1)["queues"]["q"]
    assert (stuck["there"], "short" in stuck["problem"]) == (49, True)
    wardmq.cli("policy", "delete", "short")
    assert migrate(wardmq, old, "--finish", status=1)["clients"]
    old.disconnect()
    assert migrate(wardmq, old, "--finish")["queues"]["q"]["here"] == 50


def test_a_mistake_is_named_before_anything_changes(wardmq, old, broker):
    api(old, "PUT", "vhosts/shop").checked()
    old.channel(namespace="shop").queue_declare("q", durable=True)
    for words, password, reason in [
        (arguments(old), "wrong", "check the password"),
        (arguments(old), old.password("mover"), 'virtual host "shop"'),
        (arguments(old, "-n", "shpo"), old.password("mover"), "no virtual host"),
        (["migrate", "--from", f"amqp://mover@127.0.0.1:{old.amqp_port}"], "", "management API"),
    ]:
        done = wardmq.cli(*words, stdin=password, check=False)
        assert done.returncode != 0 and reason in done.stderr, done.stderr
    assert "app" not in wardmq.cli("user", "list").stdout
    assert (
        "this broker"
        in broker.cli("migrate", "--from", broker.http_url.replace("//", "//guest:guest@"), check=False).stderr
    )

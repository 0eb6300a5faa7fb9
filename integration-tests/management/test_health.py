"""Each health check looks at what it names."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pika
from management_api import Api

from harness import eventually

IN_SERVICE = [f"health/checks/{name}" for name in ["is-in-service", "ready-to-serve-clients", "virtual-hosts"]]


def test_the_aliveness_test_sends_a_message_and_leaves_nothing(api, as_user):
    monitor = as_user("monitor", "channels:get")
    assert monitor.get("aliveness-test/{v}") == {"status": "ok"}
    flows = api.get("overview")["message_stats"]
    assert (flows["publish"], flows["deliver_get"], api.get("queues")) == (1, 1, [])
    assert as_user("stranger").status("GET", "aliveness-test/{v}") == 401


def test_the_aliveness_test_fails_if_its_message_is_lost(api):
    api.queue("dead")
    api.call("POST", "bindings/{v}/e/amq.fanout/q/dead", {})
    api.policy("none", "^alive", max_length=0, dead_letter_exchange="amq.fanout")
    answer = api.send("GET", "aliveness-test/{v}")
    assert (answer.status_code, answer.json()["reason"]) == (503, "the test message did not arrive")
    assert [(queue["name"], queue["messages"]) for queue in api.get("queues")] == [("dead", 0)]


def test_a_store_that_does_not_sync_is_out_of_service(make_wardmq, request):
    broker = make_wardmq()
    wal = str(broker.data_dir / "messages/wal/0000000001.wal")
    stall = ["-P", wal, "-e", "trace=fdatasync", "-e", "inject=fdatasync:delay_enter=600s:when=10+"]
    broker.start("--dev", wrapper=["strace", "-D", "-f", "-o", str(broker.folder / "trace"), *stall])
    # The broker cannot end while its tracer holds a call back.
    tracer = int(re.search(r"TracerPid:\s*([1-9]\d*)", Path(f"/proc/{broker.pid}/status").read_text())[1])
    request.addfinalizer(lambda: os.kill(tracer, signal.SIGKILL))
    api, channel = Api(broker.http_url), broker.connect().channel()
    channel.queue_declare("jobs", durable=True)
    assert [api.status("GET", check) for check in IN_SERVICE] == [200] * 3

    # Each round takes a sync of its own, and the tenth sync hangs.
    for count in range(1, 11):
        channel.basic_publish("", "jobs", b"m", pika.BasicProperties(delivery_mode=2))
        eventually(lambda: api.get("queues/{v}/jobs")["messages"], count)
        if api.status("GET", IN_SERVICE[0]) != 200:
            break
    with ThreadPoolExecutor(4) as pool:
        checks = [*IN_SERVICE, "aliveness-test/{v}"]
        answers = list(pool.map(lambda check: Api(broker.http_url).send("GET", check), checks))
    assert [(answer.status_code, "has not synced" in answer.text) for answer in answers] == [(503, True)] * 4


def test_a_broker_without_an_amqp_listener_is_not_ready_for_clients(make_wardmq):
    broker = make_wardmq()
    # The harness waits for this port.
    address = f"127.0.0.1:{broker.amqp_port}"
    broker.config_path.write_text(f'[[listener]]\nprotocol = "http"\nbind = "{address}"\n')
    broker.serve_command = lambda: [str(broker.binary), "serve", "--dev"]
    broker.start()
    assert [Api(f"http://{address}").status("GET", check) for check in IN_SERVICE] == [200, 503, 200]


def test_a_node_with_a_quorum_queue_is_critical(api):
    api.queue("classic")
    assert api.status("GET", "health/checks/node-is-quorum-critical") == 200
    api.queue("ledger", queue_type="quorum")
    assert api.status("GET", "health/checks/node-is-quorum-critical") == 503


def test_a_queue_is_in_flow_while_publishers_are_held_back(make_wardmq):
    api = Api(make_wardmq('[memory]\nwatermark = "1 MiB"\n').start("--dev").http_url)
    api.queue("jobs")
    eventually(lambda: api.get("queues/{v}/jobs")["state"], "flow")
    assert [queue["state"] for queue in api.get("queues")] == ["flow"]
    assert [api.status("GET", check) for check in IN_SERVICE] == [200] * 3

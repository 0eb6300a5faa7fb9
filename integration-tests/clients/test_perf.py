"""`wardmq perf` works and checks what it receives. No test here depends on how fast it is."""

import signal
import subprocess

import pytest

from harness import PATIENCE, eventually


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq().start()
    broker.add_user("load", "apps")
    broker.env["AMQP_URL"] = broker.url("load")
    return broker


@pytest.mark.parametrize(
    "shape",
    [
        "--size 200000 --persistent --confirm 8 --prefetch 10 --quorum",
        "--pairs 2 --fanout 3 --consumers 2 --prefetch 1 --headers 2 --message-ids",
        "--bindings 3 --vary-middle --message-ids",
    ],
)
def test_a_stream_reports_its_figures_and_cleans_up(broker, shape):
    figures = broker.json("perf", "stream", "--secs", "1", *shape.split())
    assert "per_s" in figures and figures.get("p50_us", 0) <= figures.get("p99_us", 0)
    assert broker.json("route", "list") == []


def test_counted_scenarios_report_their_figures(broker):
    assert broker.json("perf", "latency", "--count", "20")["p50_us"] > 0
    assert broker.json("perf", "connections", "--count", "5", "--pid", str(broker.pid))["rss_mb"] > 1
    assert "declares a second" in broker.cli("perf", "queues", "--count", "5").stdout


def test_relays_carry_every_message(broker):
    assert broker.json("perf", "floor", "--secs=1", "--pairs=2", "--relays=3", "--headers=2")["delivered"] > 0
    assert broker.json("perf", "floor", "--latency=20")["p50_us"] > 0
    assert broker.json("perf", "floor", "--connections=20")["per_s"] > 0


@pytest.mark.parametrize("window", [1, 100])
def test_relays_that_wait_for_acks_or_sync_carry_every_message(broker, tmp_path, window):
    assert broker.json("perf", "floor", "--secs=1", "--pairs=2", f"--prefetch={window}")["delivered"] > window
    assert broker.json("perf", "floor", "--secs=1", f"--confirm={window}", f"--folder={tmp_path}")["delivered"] > 0
    assert list(tmp_path.iterdir()) == []
    refused = broker.cli("perf", "floor", f"--confirm={window}", f"--folder={tmp_path}/missing", check=False)
    assert refused.returncode == 2 and "cannot write a file in" in refused.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [("--latency=1 --size=64000000", "up to 131072"), ("--pairs=2 --folder=.", "--folder"), ("--pid=1", "--pid")],
)
def test_a_floor_refuses_what_it_cannot_measure(broker, options, words):
    refused = broker.cli("perf", "floor", "--secs=1", *options.split(), check=False)
    assert refused.returncode == 2 and words in refused.stderr


def test_draining_finds_a_message_out_of_place(broker):
    for flags in [], ["--stream"]:
        broker.cli("perf", "fill", "--count", "12500", *flags)
        broker.cli("perf", "drain", "--count", "12500", *flags)

    broker.cli("perf", "fill", "--count", "10")
    channel = broker.channel("load")
    channel.basic_publish("", "load.backlog", channel.basic_get("load.backlog", auto_ack=True)[2])
    failed = broker.cli("perf", "drain", "--count", "10", check=False)
    assert failed.returncode == 1 and "message 2 came after 0" in failed.stderr


def test_a_drain_without_a_fill_leaves_nothing_and_a_namespace_is_not_ignored(broker):
    assert "perf fill` first" in broker.cli("perf", "drain", check=False).stderr
    assert broker.json("queue", "list") == []
    assert "end of --url" in broker.cli("perf", "-n", "other", "latency", check=False).stderr


def test_refusals_are_reported_without_the_password(broker):
    for url, status in (broker.url("load", "not-it-at-all"), 1), ("http://load:not-it-at-all@127.0.0.1", 2):
        failed = broker.cli("perf", "latency", "--url", url, check=False)
        assert failed.returncode == status and "not-it-at-all" not in failed.stderr


def test_a_wrong_port_or_an_unused_authority_is_named(broker):
    http = broker.url("load").replace(f":{broker.amqp_port}", f":{broker.http_port}")
    assert "did not answer in AMQP" in broker.cli("perf", "latency", "--url", http, check=False).stderr
    assert "amqps://" in broker.cli("perf", "latency", "--ca-file", "ca.pem", check=False).stderr


@pytest.mark.parametrize("load", ["stream --secs 100 --pairs 2 --bindings 2 --confirm 1", "queues --count 100000"])
def test_an_interrupted_run_deletes_its_queues(broker, load):
    with subprocess.Popen([broker.binary, "perf", *load.split()], env=broker.env, stderr=subprocess.PIPE) as run:
        try:
            eventually(lambda: len(broker.json("queue", "list")) >= 2)
            run.send_signal(signal.SIGINT)
            assert b"interrupted" in run.communicate(timeout=PATIENCE)[1]
        finally:
            run.kill()
    assert (run.returncode, broker.json("queue", "list"), broker.json("route", "list")) == (1, [], [])

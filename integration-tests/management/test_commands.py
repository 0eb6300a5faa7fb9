"""The commands for queues, exchanges, bindings, policies, messages and clients."""

import shlex
import subprocess

import pytest

from harness import PATIENCE, eventually, refused


@pytest.fixture(params=["socket", "offline", "http"])
def run(request, make_wardmq):
    """Runs a command in each of the three ways. Returns its output, with its errors if it is to fail."""
    broker = make_wardmq().start()
    broker.add_user("ops", "admins")
    if request.param == "offline":
        broker.stop()
    return runner(broker, user="ops" if request.param == "http" else None)


def runner(broker, **login):
    def run(command, status=0, stdin=""):
        done = broker.cli(*shlex.split(command), check=False, stdin=stdin, **login)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + (done.stderr if status else "")

    return run


def table(text):
    return [line.split() for line in text.splitlines()[1:]]


def test_topology_and_messages(run):
    run("queue create 'a/b c' --arg x-max-length=5")
    run("queue create jobs")
    run("exchange create events --type topic")
    run("binding create events queue jobs --key 'order.#'")
    run("binding create events queue jobs --key 'order.#' --arg region=eu")
    run("binding create amq.fanout exchange events")
    assert "inequivalent" in run("queue create jobs --transient", 1)
    assert '{"x-max-length":5}' in run("queue show 'a/b c'")
    assert [row[:2] for row in table(run("exchange list --name eve"))] == [["events", "topic"]]
    assert "order.#" in run("exchange show events") and "order.#" in run("queue show jobs")
    assert len(table(run("binding list"))) == 3 and len(table(run("binding show events queue jobs"))) == 2

    run("publish exchange events --key order.paid first --header n=1 --property correlation-id=007")
    run("publish queue jobs", stdin="two\nlines \x1b[2J")
    assert "reached no queue" in run("publish exchange events --key other lost", 1)
    shown = run("peek jobs --count 5")
    assert all(text in shown for text in ('"correlation_id":"007"', '"n":1', "  first\n", "  lines \\u{1b}[2J"))
    assert [row[:3] for row in table(run("queue list --all --deepest"))][0] == ["/", "jobs", "2"]
    assert run("queue list").split("\n")[0].split()[-2:] == ["OWNER", "TYPE"]
    assert {row[-1] for row in table(run("queue list"))} == {"classic"}

    for destructive in (
        "queue purge jobs",
        "queue delete jobs",
        "exchange delete events",
        "policy set p . max-length=0",
    ):
        assert "--yes" in run(destructive, 1)
    run("queue delete jobs --if-empty --yes", 1)
    run("policy create short ^jobs max-length=1 --priority -2 --yes")
    assert table(run("policy list"))[0][:5] == ["short", "^jobs", "all", "-2", '{"max-length":1}']
    assert "^jobs" in run("policy show short")
    run("policy delete short")
    run("queue purge jobs --yes")
    assert run("peek jobs") == "No message is ready.\n"

    run("binding delete events queue jobs --key 'order.#' --arg region=us", 1)
    run("binding delete events queue jobs --key 'order.#' --arg region=eu")
    run("exchange delete events --if-unused --yes", 1)
    run("binding delete events queue jobs --key 'order.#'")
    run("binding delete amq.fanout exchange events")
    run("exchange delete events --if-unused --yes")
    run("queue delete jobs --yes")
    assert "no queue 'jobs'" in run("queue show jobs", 1)


def test_wrong_usage_and_refusals_say_what_is_wrong(broker):
    broker.add_user("alice", "apps")
    run, as_alice = runner(broker), runner(broker, user="alice")
    run("queue create jobs")
    assert "KEY=VALUE" in run("queue create other --arg ttl", 2)
    assert "correlation_id" in run("publish queue jobs a --property colour=red", 2)
    assert "--key" in run("publish queue jobs a --key k", 2)
    refusal = as_alice("queue purge jobs --yes", 1)
    assert "may not purge queue 'jobs'" in refusal and "WARDMQ_PASSWORD" not in refusal
    assert as_alice("queue list") == "No queues that you may see.\n"


def test_consumers_say_why_they_wait(broker, api):
    api.queue("busy")
    api.queue("single", single_active_consumer=True)
    api.publish("busy", "a", "b")
    channel = broker.channel()
    channel.basic_qos(prefetch_count=1)
    for queue, tag in [("busy", "full"), ("single", "first"), ("single", "second")]:
        channel.basic_consume(queue, lambda *_: None, consumer_tag=tag)
    waits = [(row[1], row[-1]) for row in table(runner(broker)("consumer list"))]
    assert waits == [("full", "acks"), ("first", "messages"), ("second", "turn")]
    assert [consumer["consumer_tag"] for consumer in broker.json("consumer", "list", "busy")] == ["full"]


def test_closing_a_channel_and_then_its_connection(broker, api):
    run = runner(broker)
    api.queue("jobs")
    api.publish("jobs", "a")
    holder, bystander = broker.channel(), broker.channel()
    sibling = holder.connection.channel()
    holder.basic_get("jobs")
    [held] = [channel for channel in broker.json("channel", "list") if channel["messages_unacknowledged"]]
    assert held["name"] in run("channel list --all") and "Pika" in run("connection list")
    number = held["connection_details"]["name"].split()[-1]

    run(f"channel close {number}.9", 1)
    run(f"channel close {number}.1 --reason stuck")
    with refused(406, "stuck"):
        holder.queue_declare("jobs", passive=True)
    assert sibling.queue_declare("jobs", passive=True).method.message_count == 1
    run(f"connection close {number}")
    eventually(lambda: len(broker.json("connection", "list")), 1)
    assert bystander.basic_get("jobs")[2] == b"a"
    run("connection close --user guest --reason 'à bientôt'")
    with refused(320, "à bientôt"):
        bystander.connection.sleep(PATIENCE)


def test_status(broker, api):
    broker.add_user("alice")
    api.queue("jobs")
    shown = runner(broker)("status")
    assert f"as process {broker.pid}" in shown and str(broker.amqp_port) in shown
    assert broker.json("status")["object_totals"]["queues"] == 1
    assert "what you may see" in runner(broker, user="alice")("status")
    broker.stop()
    assert "No broker runs" in runner(broker)("status", 1)


def test_bash_completes_commands(make_wardmq):
    run = runner(make_wardmq())
    ask = 'COMP_WORDS=(wardmq queue pu); COMP_CWORD=2; _wardmq wardmq pu queue; echo "${COMPREPLY[@]}"'
    assert (
        subprocess.run(["bash"], input=run("completions bash") + ask, capture_output=True, text=True).stdout
        == "purge\n"
    )
    assert "purge" in run("completions zsh") and "purge" in run("completions fish")

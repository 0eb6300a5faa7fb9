"""RabbitMQ's own command lines, whose paths are in RABBITMQADMIN_V1 and RABBITMQADMIN_V2."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from harness import PATIENCE, eventually, refused

V1_FORMATS = ("table", "tsv", "long", "kvp", "pretty_json")


def tool(variable, broker, interpreter=(), options=()):
    path = os.environ.get(variable) or pytest.skip(f"{variable} is not set")
    command = [*interpreter, path, "--host", "127.0.0.1", "--port", str(broker.http_port), *options]
    # So that it finds no configuration file and no proxy.
    env = {"HOME": str(broker.folder), "PATH": os.environ["PATH"]}

    def run(words, succeeds=True):
        done = subprocess.run(
            [*command, *shlex.split(words)],
            cwd=broker.folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert (done.returncode == 0) == succeeds, (words, done.stdout, done.stderr)
        assert "Traceback" not in done.stderr and "panicked" not in done.stderr, (words, done.stderr)
        return done.stdout + done.stderr

    return run


@pytest.fixture
def v1(broker):
    return tool("RABBITMQADMIN_V1", broker, interpreter=[sys.executable])


@pytest.fixture
def v2(broker):
    return tool("RABBITMQADMIN_V2", broker, options=["--non-interactive"])


@pytest.fixture
def worker(broker):
    """The channel of the user `worker`, who consumes from `jobs`, beside one of everything else that can be listed."""
    broker.add_user("worker", "admins")
    broker.cli("user", "add", "robot", "--no-password", "--max-channels", "7")
    broker.cli("namespace", "set", "/", "--max-queues", "77")
    broker.cli("policy", "create", "short", "^jobs$", "max-length=9", "--yes")
    channel = broker.channel("worker")
    channel.exchange_declare("events", "topic")
    for kind in ("quorum", "stream"):
        channel.queue_declare(kind, durable=True, arguments={"x-queue-type": kind})
    channel.queue_declare("jobs", durable=True)
    channel.queue_bind("jobs", "events", "order.*")
    channel.basic_publish("events", "order.new", b"job")
    channel.basic_consume("jobs", lambda *_: None, consumer_tag="first")
    return channel


@pytest.mark.parametrize(
    ("listing", "expected"),
    [
        ("list users", "robot"),
        ("list vhosts", "/"),
        ("list permissions", "guest"),
        ("list vhost_limits", "77"),
        ("list nodes name mem_limit disk_free fd_used", "wardmq@"),
        ("list connections name user via user_provided_name", "worker"),
        ("list channels", "worker"),
        ("list consumers", "first"),
        ("list exchanges name type owner policy", "events"),
        ("list queues name messages policy delivery_limit head_message_timestamp", "short"),
        ("list bindings source destination routing_key author", "order.*"),
        ("list policies", "max-length"),
        ("show overview", "4.2"),
    ],
)
def test_v1_lists_in_every_format(v1, worker, listing, expected):
    assert expected in v1(listing)
    for style in V1_FORMATS:
        v1(f"--format {style} {listing}")


def test_v1_changes_everything(v1, broker):
    v1("declare vhost name=shop default_queue_type=quorum tracing=false")
    v1("declare user name=ann password=ann-pass-word tags=management")
    v1("declare permission vhost=shop user=ann configure=.* write=.* read=.*")
    v1("declare vhost_limit vhost=shop name=max-queues value=5")
    v1("-V shop declare exchange name=events type=topic")
    v1("-V shop declare queue name=jobs")
    v1("""-V shop declare queue name=log queue_type=stream arguments='{"x-max-age": "1D"}'""")
    v1("-V shop declare binding source=events destination=jobs routing_key=a")
    v1("""-V shop declare policy name=short pattern=^jobs$ definition='{"max-length": 9}' priority=1""")
    assert "quorum" in v1("-V shop list queues name type")
    for body in ("one", "two"):
        assert "Message published" in v1(
            f"-V shop -u ann -p ann-pass-word publish exchange=events routing_key=a payload={body}"
        )
    assert "one" in v1("-V shop get queue=jobs ackmode=ack_requeue_false")
    v1("-V shop purge queue name=jobs")
    assert "No items" in v1("-V shop get queue=jobs")

    v1("export all.json")
    v1("-V shop export shop.json")
    v1("-V shop delete binding source=events destination_type=queue destination=jobs properties_key=a")
    for what in ("policy name=short", "queue name=jobs", "exchange name=events"):
        v1(f"-V shop delete {what}")
    v1("-V shop import shop.json")
    assert "jobs" in v1("-V shop list bindings")
    for what in ("vhost_limit vhost=shop name=max-queues", "permission vhost=shop user=ann", "vhost name=shop"):
        v1(f"delete {what}")
    v1("import all.json")
    broker.channel("ann", namespace="shop").queue_declare("jobs", passive=True)
    v1("delete user name=ann")
    assert "does not trace" in v1("declare vhost name=traced tracing=true", succeeds=False)


def test_v1_closes_a_connection(v1, worker):
    [connection] = json.loads(v1("--format raw_json list connections"))
    v1(f"close connection name='{connection['name']}'")
    with refused(320):
        worker.connection.sleep(PATIENCE)


def test_v2_lists_and_checks(v2, worker, broker):
    for command, expected in [
        ("show overview", "WardMQ"),
        ("nodes list", "wardmq@"),
        ("vhosts list", "classic"),
        ("vhost_limits list", "77"),
        ("users list", "robot"),
        ("users connections --username worker", "worker"),
        ("user_limits list", "max-channels"),
        ("permissions list", "guest"),
        ("connections list", "worker"),
        ("channels list", "running"),
        ("list consumers", "first"),
        ("queues list", "quorum"),
        ("queues show --name jobs", "short"),
        ("streams list", "stream"),
        ("streams show --name stream", "stream"),
        ("exchanges list", "events"),
        ("bindings list", "order.*"),
        ("policies list", "max-length"),
        ("policies list_in", "short"),
        ("policies list_matching_object --name jobs --type queues", "short"),
        ("policies list_conflicting", ""),
        ("feature_flags list", "stream_queue"),
        ("feature_flags enable --name stream_queue", ""),
        ("feature_flags enable_all", ""),
        ("deprecated_features list", ""),
        ("deprecated_features list_used", ""),
        ("plugins list_all", ""),
        ("health_check local_alarms", ""),
        ("health_check cluster_wide_alarms", ""),
        (f"health_check port_listener --port {broker.amqp_port}", ""),
        ("health_check protocol_listener --protocol amqp091", ""),
    ]:
        assert expected in v2(command), command
    assert "no listener" in v2("health_check port_listener --port 1", succeeds=False)
    assert "no listener" in v2("health_check protocol_listener --protocol mqtt", succeeds=False)
    assert "only copy" in v2("health_check node_is_quorum_critical", succeeds=False)
    v2("connections close_of_user --username worker")
    with refused(320):
        worker.connection.sleep(PATIENCE)


def test_v2_changes_everything(v2, broker):
    v2("vhosts declare --name shop --default-queue-type quorum --description Shop")
    v2("users declare --name ann --password ann-pass-word --tags management")
    v2("users declare --name bob --password bob-pass-word --hashing-algorithm SHA512 --tags monitoring")
    v2("-V shop permissions declare --username ann --configure .* --write .* --read .*")
    v2("user_limits declare --username ann --name max-channels --value 3")
    v2("-V shop vhost_limits declare --name max-queues --value 5")
    v2("-V shop exchanges declare --name events --type topic --durable true")
    v2("-V shop queues declare --name jobs --type quorum --durable true")
    v2("-V shop streams declare --name log --expiration 1D --max-length-bytes 100000")
    binding = "--source events --destination-type queue --destination jobs --routing-key"
    v2(f"-V shop bindings declare {binding} a")
    v2(f"""-V shop bindings declare {binding} 'b #' --arguments '{{"colour": "red"}}'""")
    v2("""-V shop policies declare --name short --pattern ^jobs$ --apply-to queues --definition '{"max-length": 9}'""")
    v2("""-V shop policies patch --name short --definition '{"message-ttl": 900000}'""")
    v2("-V shop policies delete_definition_keys --name short --definition-keys max-length")
    v2("-V shop -u ann -p ann-pass-word publish message --exchange events --routing-key a --payload one")
    assert "one" in v2("-V shop get messages --queue jobs")
    v2("-V shop queues purge --name jobs")
    broker.channel("bob", namespace="shop")

    v2("definitions export --file all.json")
    v2("definitions export --stdout --transformations strip_cmq_keys_from_policies,drop_empty_policies")
    v2("-V shop definitions export_from_vhost --file shop.json")
    v2(f"""-V shop bindings delete {binding} 'b #' --arguments '{{"colour": "red"}}'""")
    v2(f"-V shop bindings delete {binding} a")
    for what in ("policies delete --name short", "queues delete --name jobs", "streams delete --name log"):
        v2(f"-V shop {what}")
    v2("-V shop exchanges delete --name events")
    v2("-V shop queues delete --name jobs --idempotently")
    v2("-V shop definitions import_into_vhost --file shop.json")
    assert "message-ttl" in v2("-V shop policies list_in")
    v2("-V shop vhost_limits delete --name max-queues")
    v2("user_limits delete --username ann --name max-channels")
    v2("-V shop permissions delete --username ann")
    v2("vhosts delete --name shop")
    v2("definitions import --file all.json")
    broker.channel("ann", namespace="shop").queue_declare("jobs", passive=True)
    assert broker.json("user", "show", "ann")["max_channels"] == 3
    v2("users delete --name ann")


def test_v1_sets_parameters_and_operator_policies(v1, broker):
    value = json.dumps({"src-uri": "amqp://", "src-queue": "a", "dest-uri": broker.url(), "dest-queue": "b"})
    v1(f"declare parameter component=shovel name=mover value='{value}'")
    v1("""declare operator_policy name=cap pattern=. definition='{"max-length": 5}'""")
    for layout in V1_FORMATS:
        assert "mover" in v1(f"-f {layout} list parameters") and "cap" in v1(f"-f {layout} list operator_policies")
    v1("delete parameter component=shovel name=mover")
    v1("delete operator_policy name=cap")
    assert broker.json("shovel", "list") == broker.json("policy", "list", "--operator") == []


def test_v2_runs_shovels_federation_and_operator_policies(v2, broker):
    ends = f"--source-uri amqp:// --source-queue a --destination-uri {broker.url()} --destination-queue b"
    v2(f"shovels declare_amqp091 --name mover {ends}")
    v2(f"federation declare_upstream --name both --uri {broker.url()}")
    v2(f"federation declare_upstream_for_exchanges --name up --uri {broker.url()} --exchange-name amq.topic")
    v2(f"federation declare_upstream_for_queues --name jobs --uri {broker.url()} --queue-name b")
    v2("""policies declare --name fx --pattern fanout --apply-to all --definition '{"federation-upstream": "up"}'""")
    v2("""policies declare --name fq --pattern ^a$ --apply-to queues --definition '{"federation-upstream": "jobs"}'""")
    eventually(lambda: [each["status"] for each in broker.json("federation", "status")], ["running"] * 2)
    eventually(lambda: "running" in v2("shovels list_all").lower())
    assert "mover" in v2("shovels list") and "exchange  up" in v2("federation list_all_links")
    for words in "federation list_all_upstreams", "parameters list_all", "parameters list_in --component shovel":
        assert "guest:****@" in v2(words)
    v2("federation delete_upstream --name both")
    v2("parameters clear --component federation-upstream --name jobs")
    v2("shovels delete --name mover")
    assert ([each["name"] for each in broker.json("federation", "list")], broker.json("shovel", "list")) == (["up"], [])

    v2("""operator_policies declare --name cap --pattern ^b$ --apply-to queues --definition '{"max-length": 5}'""")
    v2("""operator_policies patch --name cap --definition '{"message-ttl": 9000}'""")
    v2("operator_policies delete_definition_keys --name cap --definition-keys max-length")
    assert "message-ttl" in v2("operator_policies list")
    assert broker.json("queue", "show", "b")["effective_policy_definition"] == {"message-ttl": 9000}
    v2("operator_policies delete --name cap")
    v2("""global_parameters set --name region --value '{"name": "eu"}'""")
    assert "region" in v2("global_parameters list")
    v2("global_parameters clear --name region")

"""After an import, each queue has the policy that it had in RabbitMQ."""

import json
from pathlib import Path

import pika
import pytest

from harness import eventually, web

HERE = Path(__file__).parent
DROPS = {"max-length": 0}


def policy(name, pattern, priority, definition, apply_to="all"):
    return {"name": name, "pattern": pattern, "priority": priority, "definition": definition, "apply-to": apply_to}


def run_import(wardmq, policies, names=("ledger",), check=True, **more):
    queues = [{"name": name, "arguments": {"x-queue-type": "quorum"} if name == "quorum" else {}} for name in names]
    return wardmq.cli("import", "-", stdin=json.dumps({"queues": queues, "policies": policies} | more), check=check)


@pytest.fixture
def policy_of(wardmq):
    login = web.basic("ops", wardmq.add_user("ops", "admins"))
    return lambda queue: web.send("GET", f"{wardmq.http_url}/api/queues/%2F/{queue}", None, login).json()["policy"]


def depth(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def test_a_higher_policy_with_only_ignored_keys_exempts_a_queue(wardmq, policy_of):
    wardmq.cli("import", HERE / "exempting-policy.json")
    channel = wardmq.channel("ops")
    for queue in ("ledger", "scratch"):
        channel.basic_publish("", queue, b"entry")
    eventually(lambda: depth(channel, "scratch"), 0)
    assert (depth(channel, "ledger"), policy_of("ledger")) == (1, "keep-the-ledger")


def test_a_policy_that_looks_ahead_dead_letters(wardmq, policy_of):
    wardmq.cli("import", HERE / "look-ahead-policy.json")
    assert (policy_of("jobs"), policy_of("jobs.dead")) == ("retire", None)
    channel = wardmq.channel("ops")
    channel.basic_publish("", "jobs", b"job")
    channel.basic_reject(channel.basic_get("jobs")[0].delivery_tag, requeue=False)
    eventually(lambda: depth(channel, "jobs.dead"), 1)


@pytest.mark.parametrize("definition", [{"federation-upstream-set": "all"}, {"alternate-exchange": "spare"}])
def test_a_higher_policy_with_no_key_for_the_queue_keeps_its_place(wardmq, policy_of, definition):
    run_import(wardmq, [policy("drops", ".*", 0, DROPS), policy("higher", "^ledger$", 1, definition)])
    wardmq.restart()
    assert policy_of("ledger") == "higher"


def test_a_policy_that_cannot_be_read_fails_the_import(wardmq):
    done = run_import(
        wardmq, [policy("drops", ".*", 0, DROPS), policy("odd", "(*ANY)l", 1, {"ha-mode": "all"})], check=False
    )
    assert (done.returncode, 'policy "odd"' in done.stderr) == (1, True)
    assert wardmq.json("policy", "list") == []


def test_an_undecided_match_picks_no_policy(wardmq, policy_of):
    too_hard = "a" * 80 + "b"
    policies = [policy("drops", ".*", 0, DROPS), policy("endless", r"^(a|aa)+\1$", 1, DROPS)]
    run_import(wardmq, policies, ["aa", "aab", too_hard])
    assert [policy_of(name) for name in ("aa", "aab", too_hard)] == ["endless", "drops", None]


def test_the_type_of_the_queue_counts(wardmq, policy_of):
    policies = [
        policy("streams", ".*", 4, {"max-age": "1D"}, "streams"),
        policy("mirrored", ".*", 3, {"ha-mode": "all"}),
        policy("classic", ".*", 2, DROPS, "classic_queues"),
        policy("replicated", ".*", 1, {"max-length": 9}, "quorum_queues"),
    ]
    run_import(wardmq, policies, ["ledger", "quorum"])
    assert (policy_of("ledger"), policy_of("quorum")) == ("mirrored", "replicated")


def test_of_equal_priorities_the_first_name_wins(wardmq, policy_of):
    run_import(wardmq, [policy("b", ".*", 0, DROPS), policy("a", ".*", 0, {"queue-mode": "lazy"})])
    assert policy_of("ledger") == "a"


def test_an_operator_policy_keeps_messages_from_being_dropped(wardmq):
    value = {"pattern": ".*", "definition": {"overflow": "reject-publish"}}
    guard = {"component": "operator_policy", "name": "guard", "value": value}
    run_import(wardmq, [policy("short", ".*", 0, {"max-length": 1})], parameters=[guard])
    wardmq.add_user("app", "admins")
    channel = wardmq.channel("app")
    channel.basic_publish("", "ledger", b"first")
    with pytest.raises(pika.exceptions.NackError):
        channel.basic_publish("", "ledger", b"second")
    assert channel.basic_get("ledger")[2] == b"first"

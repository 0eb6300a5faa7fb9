"""Regular expressions match as RabbitMQ's do, and one that backtracks without end never allows."""

from urllib.parse import quote

import pytest

from harness import refused, web

ENDLESS = r"^(a|aa)+\1$"
TOO_HARD = "a" * 80 + "b"


@pytest.fixture
def api(wardmq):
    login = web.basic("ops", wardmq.add_user("ops", "admins"))
    wardmq.add_user("ann")
    return lambda method, path, body=None: web.send(method, f"{wardmq.http_url}/api/{path}", body, login)


def may_declare(wardmq, *names):
    for name in names:
        wardmq.channel("ann").queue_declare(name)


def may_not_declare(wardmq, *names):
    for name in names:
        with refused(403):
            may_declare(wardmq, name)


def test_a_scope_looks_ahead_and_behind(wardmq, api):
    wardmq.cli("scope", "add", "ann", "queues:create", "--on", r"re:^(?!.*secret){user}\..*(?<!\.failed)$")
    wardmq.restart()
    may_declare(wardmq, "ann.jobs")
    may_not_declare(wardmq, "ann.jobs.failed", "ann.secret.jobs", "bob.jobs")


def test_a_permission_looks_behind_and_goes_without_a_trace(wardmq, api):
    permission = {"configure": r".*(?<!\.failed)$", "write": r"^(\w+)\.\1$", "read": r"^\Qa.b\E$"}
    api("PUT", "permissions/%2F/ann", permission).checked()
    longest = "j" * 248
    may_declare(wardmq, "jobs", longest)
    may_not_declare(wardmq, "jobs.failed", f"{longest}.failed")
    api("DELETE", "permissions/%2F/ann").checked()
    assert wardmq.json("scope", "list", "ann") == []


def test_a_topic_permission_looks_ahead_and_refuses_what_it_cannot_decide(wardmq, api):
    api("PUT", "permissions/%2F/ann", {"configure": "", "write": ".*", "read": ""}).checked()
    keys = {"exchange": "amq.topic", "write": ENDLESS + r"|^{username}\.(?!audit)|b$", "read": ""}
    api("PUT", "topic-permissions/%2F/ann", keys).checked()
    wardmq.channel("ann").basic_publish("amq.topic", "ann.orders", b"")
    for key in ("ann.audit", TOO_HARD):
        with refused(403):
            wardmq.channel("ann").basic_publish("amq.topic", key, b"")


@pytest.mark.parametrize("pattern", [f"re:{ENDLESS}|b$", f"not:re:{ENDLESS}"])
def test_an_undecided_allow_gives_nothing(wardmq, api, pattern):
    wardmq.cli("scope", "add", "ann", "queues:create", "--on", pattern)
    may_declare(wardmq, "aab")
    may_not_declare(wardmq, TOO_HARD)


def test_an_undecided_allow_takes_nothing_away(wardmq, api):
    wardmq.cli("scope", "add", "ann", "queues:create", "--on", f"re:{ENDLESS}")
    wardmq.cli("scope", "add", "ann", "queues:create", "--on", "*b")
    may_declare(wardmq, TOO_HARD)


def test_an_undecided_deny_refuses(wardmq, api):
    wardmq.cli("scope", "add", "ann", "queues:create")
    wardmq.cli("scope", "add", "ann", "queues:create", "--deny", "--on", f"re:{ENDLESS}")
    may_declare(wardmq, "aab")
    may_not_declare(wardmq, TOO_HARD)


def test_a_listing_looks_around_and_never_leaves_out_in_silence(wardmq, api):
    for name in ("Jobs", "jobs.failed", TOO_HARD):
        wardmq.channel("ops").queue_declare(name)

    def listing(expression):
        return api("GET", f"queues?use_regex=true&name={quote(expression, safe='')}")

    assert [queue["name"] for queue in listing(r"^jobs(?!\.failed)").checked().json()] == ["Jobs"]
    for expression in (ENDLESS, "(?:(?=a)(?=a)){4000000000}"):
        answer = listing(expression)
        assert (answer.status, "too long to match" in answer.json()["reason"]) == (400, True)

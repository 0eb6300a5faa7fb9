"""A name or pattern with a space or an invisible character at either end is refused, unless it is quoted or escaped."""

import json
import shlex
import signal

import pytest

from harness import eventually, refused, web

NO_BREAK, ZERO_WIDTH, MARK = "\u00a0", "\u200b", "\u200e"
WORDS = "begins or ends with a space"


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq().start()
    broker.add_user("ops", "admins")
    broker.add_user("ann", "apps")
    broker.channel("ann").queue_declare("jobs")
    return broker


def assert_refused(broker, *args, **options):
    before = broker.cli("export").stdout
    done = broker.cli(*args, check=False, **options)
    assert done.returncode != 0
    assert WORDS in done.stderr
    assert broker.cli("export").stdout == before


@pytest.mark.parametrize(
    "command",
    [
        ["scope", "add", "ann", "queues:consume", "--deny", "--on", "orders.* "],
        ["scope", "add", "ann", "queues:consume", "--deny", "--on", f"{NO_BREAK}orders.*"],
        ["scope", "add", "ann", "queues:consume", "--on", "not:re: ^orders"],
        ["scope", "add", "group:apps", "exchanges:publish", "--key", "audit.*\r"],
        ["scope", "add", "ann", f"deny queues:consume on orders.*{ZERO_WIDTH}"],
        ["scope", "add", "corp/eve ", "queues:consume", "--deny"],
        ["grant", "corp/eve ", "consume", "queue", "jobs"],
        ["reserve", "orders.* ", "ann"],
        ["group", "add", f"team{MARK}"],
        ["namespace", "add", f"{MARK}shop"],
        ["token", "create", "ann", "--only", f"queues:consume on not:secret.*{ZERO_WIDTH}"],
        ["policy", "create", "keep", "^ledger$ ", "queue-mode=lazy"],
    ],
    ids=ascii,
)
def test_a_command_is_refused(broker, command):
    assert_refused(broker, *command)


def test_a_user_is_refused(broker):
    assert_refused(broker, "user", "add", f"bob{MARK}", "--password-stdin", stdin="bob-pass-word")


@pytest.mark.parametrize(
    "manifest",
    [
        f"[groups.team]\nscopes = ['deny queues:consume on orders.*{ZERO_WIDTH}']",
        "[[reservations]]\npattern = 'orders.* '\nowner = 'group:apps'",
        "[users.'corp/eve ']\nscopes = ['deny queues:consume']",
    ],
    ids=ascii,
)
def test_a_manifest_is_refused(broker, manifest):
    assert_refused(broker, "apply", "-", stdin=manifest)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("permissions", {"configure": "", "write": "", "read": "^orders "}),
        ("topic-permissions", {"exchange": "amq.topic ", "write": "^a", "read": ""}),
    ],
)
def test_a_permission_is_refused(broker, route, body):
    answer = web.send("PUT", f"{broker.http_url}/api/{route}/%2F/ann", body, web.basic("ops", broker.password("ops")))
    assert (answer.status, WORDS in answer.json()["reason"]) == (400, True)


def test_an_edit_of_the_user_file_is_refused(make_wardmq):
    broker = make_wardmq('[user_store]\nbackend = "file"').start()
    file = broker.data_dir / "users.toml"
    file.write_text(file.read_text() + f"\n[groups.team]\nscopes = ['deny queues:consume on orders.*{ZERO_WIDTH}']\n")
    broker.signal(signal.SIGHUP)
    eventually(lambda: "reload finished" in broker.log())
    assert WORDS in broker.log()
    assert "team" not in broker.cli("group", "list").stdout

    # At a start, nothing tells an edit from what the broker stored.
    start = len(broker.log())
    broker.restart()
    assert WORDS in broker.log()[start:]
    assert '"orders.*\\u{200b}"' in broker.cli("scope", "list", "group:team").stdout
    broker.cli("scope", "add", "group:team", "queues:get")
    broker.cli("scope", "remove", "group:team", "queues:consume", "--deny", "--on", f"orders.*{ZERO_WIDTH}")


@pytest.mark.parametrize(
    ("scope", "listed"), [(["queues:create", "--on", r"a\ "], r'"a\ "'), (['queues:create on "a "'], '"a "')]
)
def test_a_quoted_or_escaped_space_is_meant(wardmq, scope, listed):
    wardmq.add_user("bob")
    wardmq.cli("scope", "add", "bob", *scope)
    wardmq.restart()
    wardmq.channel("bob").queue_declare("a ", durable=True)
    with refused(403):
        wardmq.channel("bob").queue_declare("a")
    assert listed in wardmq.cli("scope", "list", "bob").stdout
    assert '"a "' in wardmq.cli("queue", "list").stdout

    manifest = wardmq.cli("export").stdout
    wardmq.cli("scope", "remove", "bob", *scope)
    wardmq.cli("apply", "-", stdin=manifest)
    assert listed in wardmq.cli("scope", "list", "bob").stdout


def test_the_command_in_a_refusal_works_for_such_a_name(wardmq):
    wardmq.add_user("bob")
    wardmq.cli("scope", "add", "bob", "queues:get")
    with refused(403):
        wardmq.channel("bob").queue_declare("a ")
    wardmq.cli(*shlex.split(wardmq.json("can", "bob", "create", "queue", "a ", check=False)["remedy"])[1:])
    wardmq.channel("bob").queue_declare("a ")


def test_an_import_keeps_what_rabbitmq_had(wardmq):
    wardmq.add_user("bob")
    permission = {"user": "bob", "vhost": "/", "configure": "^a ", "write": "", "read": ""}
    wardmq.cli("import", "-", stdin=json.dumps({"permissions": [permission]}))
    wardmq.channel("bob").queue_declare("a ")

"""A change that is refused leaves nothing behind, and one that is left half made harms nobody when it is finished."""

import re

import pytest
from admin_support import audit_records, fails, request
from half_made import edited_halfway
from test_reload import FILE_BACKEND, edit, hang_up, user_file

from harness import refused
from harness.web import basic, send

PERMISSION = "/api/permissions/%2F/alice"


def call(broker, method, path, body=None, user="boss"):
    return send(method, broker.http_url + path, body, basic(user, broker.password(user)))


@pytest.fixture
def broker(make_wardmq):
    """alice has a permission, and a binding to hand over when she loses it."""
    broker = make_wardmq(FILE_BACKEND).start()
    broker.add_user("boss", "admins")
    broker.add_user("alice")
    broker.add_user("eve", "apps")
    call(broker, "PUT", PERMISSION, {"configure": ".*", "write": ".*", "read": ".*"}).checked()
    channel = broker.channel("alice")
    channel.queue_declare("q", durable=True)
    channel.exchange_declare("x", durable=True)
    channel.queue_bind("q", "x", "k")
    return broker


def scopes(broker, user):
    return [scope["text"] for scope in broker.json("scope", "list", user)]


def resumed(broker):
    return sum(record.get("action") == "change.resume" for record in audit_records(broker))


def leave_half_made(broker, path):
    answer = edited_halfway(broker, lambda: call(broker, "DELETE", path))
    assert answer.status == 400


def finish(broker):
    hang_up(broker)
    broker.cli("group", "add", "next")


@pytest.mark.parametrize("path", [PERMISSION, "/api/users/alice", "/api/vhosts/%2F"])
def test_a_change_that_the_user_store_refuses_never_takes_effect(broker, path):
    before = scopes(broker, "alice"), request(broker, "GET", "routes", user="boss").body
    edit(broker, r"\Z", "# edited\n")
    assert call(broker, "DELETE", path).status == 400
    finish(broker)
    broker.restart(crash=True)
    assert (scopes(broker, "alice"), request(broker, "GET", "routes", user="boss").body) == before
    assert resumed(broker) == 0


def test_a_lost_permission_takes_whichever_scopes_are_left(broker):
    leave_half_made(broker, PERMISSION)
    edit(broker, r'"queues:purge[^"]*",?', "")
    finish(broker)
    assert (call(broker, "GET", PERMISSION).status, scopes(broker, "alice")) == (404, [])


def test_a_change_that_is_stuck_lets_grants_end_and_is_recorded_once(broker):
    broker.cli("grant", "eve", "consume", "queue", "q")
    leave_half_made(broker, PERMISSION)
    broker.cli("revoke", "eve", "consume", "queue", "q")
    with refused(403):
        broker.channel("eve").basic_get("q")
    for _ in range(3):
        fails(broker.cli("group", "add", "team", check=False), "earlier change", "SIGHUP")
    finish(broker)
    assert (resumed(broker), scopes(broker, "alice")) == (1, [])


@pytest.mark.parametrize("path", [PERMISSION, "/api/users/alice"])
def test_whoever_has_taken_the_name_meanwhile_is_spared(broker, path):
    held = scopes(broker, "alice")
    line = re.search(r"\[users\.alice\].*?(scopes = \[.*?\])", user_file(broker).read_text(), re.DOTALL)[1]
    leave_half_made(broker, path)
    renamed = user_file(broker).read_text().replace("users.alice", "users.former")
    user_file(broker).write_text(f"{renamed}\n[users.alice]\n{line}\n")
    finish(broker)
    assert scopes(broker, "alice") == held
    if path == PERMISSION:
        assert scopes(broker, "former") == []
    else:
        fails(broker.cli("user", "show", "former", check=False), "no user")


@pytest.mark.parametrize("author_is_disabled", [False, True])
def test_rights_are_given_only_if_the_user_store_is_as_their_giver_saw_it(broker, author_is_disabled):
    manifest = re.sub(r"\[users\.alice\].*?(?=\n\[|\Z)", "", broker.cli("export").stdout, flags=re.DOTALL)
    manifest = manifest.replace("[users.eve]\n", '[users.eve]\nscopes = ["queues:consume"]\n')
    command = ["apply", "-", "--prune", "--yes"]
    fails(edited_halfway(broker, lambda: broker.cli(*command, stdin=manifest, user="boss", check=False)), "on record")
    if author_is_disabled:
        edit(broker, r"(\[users\.boss\].*?enabled = )true", r"\1false")
    finish(broker)
    assert len(scopes(broker, "eve")) == (0 if author_is_disabled else 1)
    fails(broker.cli("user", "show", "alice", check=False), "no user")

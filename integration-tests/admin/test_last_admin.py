"""Only root may leave the broker without an administrator."""

import json

import pytest
from admin_support import fails, request

from harness.web import basic, send

REFUSAL = "no member of admins"


@pytest.fixture
def broker(wardmq):
    wardmq.add_user("ann", "admins")
    wardmq.cli("user", "delete", "admin", "--yes")
    return wardmq


def is_admin(broker, user):
    return request(broker, "GET", "groups/admins", user=user).status == 200


def test_the_only_admin_cannot_remove_themselves(broker):
    export = broker.cli("export").stdout
    (broker.folder / "demoted.toml").write_text(export.replace('groups = ["admins"]', "groups = []"))
    (broker.folder / "demoted.json").write_text(json.dumps({"users": [{"name": "ann", "tags": ""}]}))
    for command in [
        "group leave admins ann",
        "user disable ann",
        "user delete ann --yes",
        "scope add ann users:update --deny",
        "scope remove group:admins scopes:* -n *",
        "apply demoted.toml",
        "apply demoted.toml --dry-run",
        "import demoted.json",
        "import demoted.json --dry-run",
    ]:
        fails(broker.cli(*command.split(), user="ann", check=False), REFUSAL)
    for method, path, body in [
        ("PUT", "users/ann", {"tags": "", "password_hash": None}),
        ("PUT", "users/ann", {"tags": "administrator"}),  # which removes the password
        ("DELETE", "users/ann", None),
        ("POST", "users/bulk-delete", {"users": ["ann"]}),
    ]:
        answer = send(method, f"{broker.http_url}/api/{path}", body, basic("ann", broker.password("ann")))
        assert answer.status >= 400 and REFUSAL in answer.json()["reason"]
    assert broker.cli("export").stdout == export and is_admin(broker, "ann")

    broker.cli("group", "leave", "admins", "ann")
    assert not is_admin(broker, "ann")


def test_nor_can_a_delegate_remove_them(broker):
    broker.add_user("desk")
    broker.cli("scope", "add", "desk", "users:update")
    fails(broker.cli("user", "disable", "ann", user="desk", check=False), REFUSAL)
    broker.cli("user", "disable", "ann")
    broker.cli("user", "add", "newcomer", "--no-password", user="desk")


def test_the_successor_must_be_able_to_log_in(broker):
    broker.cli("user", "add", "bea", "--group", "admins", "--no-password", user="ann")
    fails(broker.cli("group", "leave", "admins", "ann", user="ann", check=False), REFUSAL)
    broker.cli("user", "passwd", "bea", "--password-stdin", stdin=broker.password("bea"), user="ann")
    assert "no longer in admins" in broker.cli("group", "leave", "admins", "ann", user="ann").stdout
    assert is_admin(broker, "bea") and not is_admin(broker, "ann")


def test_one_change_can_swap_administrators(broker):
    broker.add_user("bea", "apps")
    export = broker.cli("export").stdout
    swapped = export.replace('["admins"]', "[]").replace('["apps"]', '["admins"]')
    (broker.folder / "swapped.toml").write_text(swapped)
    broker.cli("apply", "swapped.toml", user="ann")
    assert is_admin(broker, "bea") and not is_admin(broker, "ann")

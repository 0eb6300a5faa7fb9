"""Setting a password that is set already changes nothing."""

import base64
import hashlib
import json
import signal

import pytest
from admin_support import audit_records, can_log_in, request

from harness import eventually, refused
from harness.web import basic, send

PASSWORD = "till-pass-word"
RABBITMQ_HASH = base64.b64encode(b"salt" + hashlib.sha256(b"salt" + PASSWORD.encode()).digest()).decode()


@pytest.fixture
def broker(make_wardmq):
    broker = make_wardmq("[user_store]\nbackend = 'file'\n").start()
    broker.add_user("boss", "admins")
    return broker


def passwd(broker, password, *flags):
    return broker.cli("user", "passwd", "till", "--password-stdin", *flags, stdin=password).stdout


def put(broker, **body):
    send("PUT", f"{broker.http_url}/api/users/till", body, basic("boss", broker.password("boss"))).checked()


def import_file(broker):
    everything = {"user": "till", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}
    definitions = {"users": [{"name": "till", "tags": "", "password": PASSWORD}], "permissions": [everything]}
    (broker.folder / "till.json").write_text(json.dumps(definitions))
    assert "replaced" not in broker.cli("import", "till.json").stdout


def apply_export(broker):
    (broker.folder / "export.toml").write_text(broker.cli("export").stdout)
    broker.cli("apply", "export.toml")


def reload_with_a_comment(broker):
    with (broker.data_dir / "users.toml").open("a") as file:
        file.write("# deployed again\n")
    broker.signal(signal.SIGHUP)
    eventually(lambda: "reload finished" in broker.log())


def changes(broker):
    return [action for record in audit_records(broker) if (action := record.get("action", "")).startswith("user")]


REPEATS = {
    "passwd": lambda broker: passwd(broker, PASSWORD),
    "passwd --keep-old": lambda broker: passwd(broker, PASSWORD, "--keep-old", "1h"),
    "put": lambda broker: put(broker, password=PASSWORD, tags=""),
    "import": import_file,
    "apply": apply_export,
    "reload": reload_with_a_comment,
}


@pytest.mark.parametrize("repeat", REPEATS.values(), ids=REPEATS)
def test_no_connection_ends_and_nothing_is_recorded(broker, repeat):
    import_file(broker)
    channel, before = broker.channel("till"), changes(broker)
    repeat(broker)
    channel.queue_declare("still-here")
    assert changes(broker) == before
    assert broker.json("user", "show", "till")["old_password_expires"] is None


@pytest.mark.parametrize("again", [{"password": PASSWORD}, {"password_hash": RABBITMQ_HASH}], ids=["clear", "hash"])
def test_changing_tags_leaves_an_imported_password_alone(broker, again):
    put(broker, password_hash=RABBITMQ_HASH, tags="")
    broker.cli("group", "join", "apps", "till")
    channel, before = broker.channel("till"), changes(broker)
    put(broker, tags="shop", **again)
    channel.queue_declare("still-here")
    assert changes(broker) == [*before, "user.tags"]
    assert "$rabbitmq" not in (broker.data_dir / "users.toml").read_text()


def test_a_rotation_can_be_repeated_shortened_and_undone(broker):
    broker.add_user("till", "apps")
    on_the_old = broker.channel("till")
    passwd(broker, "second", "--keep-old", "1h")
    user, before = broker.json("user", "show", "till"), changes(broker)
    assert "has this password already" in passwd(broker, "second", "--keep-old", "1h")
    assert "The old one works until" in passwd(broker, "second")
    assert (broker.json("user", "show", "till"), changes(broker)) == (user, before)

    on_the_second = broker.channel("till", "second")
    assert "Changed the password" in passwd(broker, PASSWORD, "--keep-old", "1h")
    on_the_second.queue_declare("still-here")
    passwd(broker, PASSWORD, "--keep-old", "1s")
    eventually(lambda: can_log_in(broker, "till", "second"), False)
    on_the_old.queue_declare("still-here")

    passwd(broker, "third")
    with refused(320):
        on_the_old.queue_declare("still-here")


def test_someone_who_may_not_set_it_learns_nothing(broker):
    broker.add_user("till", "apps")
    broker.add_user("eve", "apps")
    right, wrong = (
        request(broker, "PUT", "users/till/password", {"password": guess}, user="eve") for guess in (PASSWORD, "wrong")
    )
    assert (right.status, right.body) == (wrong.status, wrong.body)
    assert right.status == 403

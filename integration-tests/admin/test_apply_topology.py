"""Teams, grants, topology and secrets in `export` and `apply`."""

import secrets
import tomllib

import pika
import pytest
from admin_support import audit_records, can_log_in, fails, names

ROSTER = """
[teams.pay]
members = ["alice"]
max_rate = 5000

[teams.ship]
names = ["ship.*", "parcel.*"]
members = ["bob"]
"""
PAY = """
[[exchanges]]
name = "pay.events"
type = "topic"

[[queues]]
name = "pay.work"
arguments = { x-dead-letter-exchange = "", x-dead-letter-routing-key = "pay.dead" }

[[queues]]
name = "pay.dead"

[[bindings]]
source = "pay.events"
queue = "pay.work"
key = "#"

[[policies]]
name = "pay.cap"
as = "group:pay"
pattern = ".*"
definition = { max-length = 100 }

[[grants]]
subject = "group:ship"
actions = ["bind"]
kind = "exchange"
name = "pay.events"
key = "paid.*"

[[grants]]
subject = "bob"
actions = ["get", "publish"]
kind = "queue"
on = "pay.in.*"
as = "group:pay"
"""
SHIP = """
[[queues]]
name = "ship.inbox"

[[bindings]]
source = "pay.events"
queue = "ship.inbox"
key = "#"
"""


def apply(broker, text, *flags, **options):
    path = broker.folder / "git" / "broker.toml"
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return broker.cli("apply", "git/broker.toml", *flags, **options)


def staffed(broker):
    for user in ("alice", "bob"):
        broker.add_user(user)
    apply(broker, ROSTER)
    return broker


@pytest.fixture
def wardmq(wardmq):
    return staffed(wardmq)


def arrives_at_ship(broker):
    for key in ("paid.1", "secret.1"):
        broker.channel("alice").basic_publish("pay.events", key, key.encode())
    inbox = broker.channel("bob")
    return [body for _, _, body in iter(lambda: inbox.basic_get("ship.inbox", True), (None, None, None))]


def test_each_team_applies_its_own_file_and_again_changes_nothing(wardmq):
    fails(apply(wardmq, SHIP, user="bob", check=False), "line 5", "may not bind")
    preview = apply(wardmq, PAY, "--dry-run", user="alice").stdout.splitlines()
    assert wardmq.json("queue", "list") == []
    assert apply(wardmq, PAY, user="alice").stdout.splitlines()[:-1] == preview[:-1]
    apply(wardmq, SHIP, user="bob")
    assert arrives_at_ship(wardmq) == [b"paid.1"]
    made = [record["action"] for record in audit_records(wardmq) if record.get("actor") == "alice" and "rule" in record]
    assert {"grant", "policy.set"} <= set(made)

    channel, changes = wardmq.channel("alice"), len(wardmq.json("audit", "search", "--event", "change"))
    own = wardmq.cli("export", user="alice").stdout
    assert "ship.inbox" not in own and "[users" not in own
    for text in (PAY, own, "[teams.pay]\nmax_rate = 5000\n" + PAY):
        assert apply(wardmq, text, "--prune", "--yes", user="alice").stdout == "Nothing to change.\n"
    assert len(wardmq.json("audit", "search", "--event", "change")) == changes
    channel.queue_declare("pay.dead", passive=True)
    fails(apply(wardmq, '[teams.pay]\nmembers = ["alice", "bob"]', user="alice", check=False), "may not update")


def test_an_export_makes_another_broker_alike_and_its_routes_act_for_the_teams(wardmq, make_wardmq):
    apply(wardmq, PAY, user="alice")
    apply(wardmq, SHIP, user="bob")
    wardmq.channel("alice").queue_declare("pay.passing", auto_delete=True, durable=True)
    exported = wardmq.cli("export").stdout
    assert tomllib.loads(exported)["teams"]["pay"] == {"names": ["pay.*"], "members": ["alice"], "max_rate": 5000}
    assert "pay.passing" not in exported

    other = make_wardmq().start()
    for user in ("alice", "bob"):
        other.add_user(user)
    apply(other, exported)
    assert other.restart(crash=True).cli("export").stdout == exported
    assert {author for route in other.json("route", "list") for author in route["authors"]} == {
        "group:pay",
        "group:ship",
    }
    assert arrives_at_ship(other) == [b"paid.1"]
    assert other.json("queue", "show", "ship.inbox")["policy"] is None

    other.cli("revoke", "group:ship", "bind", "exchange", "pay.events", user="alice")
    assert arrives_at_ship(other) == []
    assert '# Left out: the binding from "pay.events"' in other.cli("export").stdout


def test_what_is_listed_is_made_exact(wardmq):
    apply(wardmq, PAY + SHIP)
    edited = PAY.replace('["get", "publish"]', '["get"]').replace('["bind"]', "[]").replace("= 100", "= 7")
    edited = edited.replace('name = "pay.dead"', 'name = "pay.dead"\nowner = "group:ship"')
    assert "Routes that it suspended" in apply(wardmq, edited).stdout
    assert [grant["actions"] for grant in wardmq.json("grants", "--patterns")] == [["get"]]
    assert wardmq.json("grants", "exchange", "pay.events")["grants"] == []
    assert wardmq.json("grants", "queue", "pay.dead")["owner"] == "group:ship"
    assert wardmq.json("policy", "show", "pay.cap")["definition"] == {"max-length": 7}

    apply(wardmq, '[teams.ship]\nmembers = ["alice"]')
    team = wardmq.json("team", "show", "ship")
    assert (team["members"], [it["pattern"] for it in team["names"]]) == (["alice"], ["ship.*"])


def test_pruning_stays_with_the_owners_in_the_file_and_spares_messages(wardmq):
    apply(wardmq, PAY + SHIP)
    just_one = '[[queues]]\nname = "pay.dead"'
    assert "queue pay.work in /" in apply(wardmq, just_one).stdout.split("kept without --prune")[1]
    channel = wardmq.channel("alice")
    channel.basic_publish("", "pay.work", b"precious")
    before = wardmq.cli("export").stdout
    fails(apply(wardmq, just_one, "--prune", "--yes", check=False), "pay.work", "--delete-messages")
    channel.basic_get("pay.work")
    fails(apply(wardmq, just_one, "--prune", "--yes", check=False), "holds messages")
    fails(apply(wardmq, just_one, "--prune", "--delete-messages", check=False), "with its messages", "--yes")
    assert wardmq.cli("export").stdout == before

    apply(wardmq, just_one, "--prune", "--delete-messages", "--yes")
    left = wardmq.json("export")
    assert [names(left["queues"]), list(left["users"])] == [["pay.dead", "ship.inbox"], ["admin", "alice", "bob"]]
    assert not {"exchanges", "bindings", "policies", "grants"} & set(left)


def test_a_file_of_users_alone_prunes_no_topology_and_no_grant(wardmq):
    apply(wardmq, PAY + SHIP)
    before = wardmq.json("export")
    people = "[users.admin]\ngroups = ['admins']\n[users.alice]\n[users.bob]\n"
    assert apply(wardmq, people + ROSTER, "--prune", "--yes").stdout == "Nothing to change.\n"
    assert wardmq.json("export") == before


def test_pruning_removes_a_binding_that_a_client_made_with_small_numbers(wardmq):
    apply(wardmq, PAY)
    wardmq.channel("alice").queue_bind("pay.dead", "pay.events", "k", arguments={"n": 1})
    assert apply(wardmq, wardmq.cli("export").stdout).stdout == "Nothing to change.\n"
    apply(wardmq, PAY, "--prune", "--yes", user="alice")
    assert [route["key"] for route in wardmq.json("route", "list") if route["kind"] == "binding"] == ["#"]


@pytest.fixture(scope="module")
def untouched(make_shared_wardmq):
    broker = staffed(make_shared_wardmq().start())
    apply(broker, PAY + SHIP)
    broker.cli("user", "set", "alice", "--max-queues", "2")
    before = broker.cli("export").stdout
    yield broker
    assert broker.cli("export").stdout == before


GRANT = '[[grants]]\nsubject = "bob"\nactions = ["get"]\nkind = "queue"\n'
POLICY = '[[policies]]\npattern = "x"\ndefinition = { max-length = 1 }\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[queues]]\nname = "ship.new"', ["may not create"]),
        ('[[queues]]\nname = "ship.inbox"', ["may not create"]),
        ('[[queues]]\nname = "pay.fine"', ["listed twice"]),
        ('[[queues]]\nname = "pay.q "', ["space"]),
        ('[[queues]]\nname = "pay.dead"\narguments = { x-max-length = 1 }', ["inequivalent", "set a policy"]),
        ('[[queues]]\nname = "pay.q"\narguments = { x-max-length = "many" }', ["x-max-length"]),
        ('[[queues]]\nname = "pay.q"\nowner = "alice"', ["ownership for yourself"]),
        ('[[queues]]\nname = "pay.q"\ndurible = true', ["did you mean `durable`"]),
        (
            '[[queues]]\nname = "pay.q"\n'
            'arguments = { x-dead-letter-exchange = "", x-dead-letter-routing-key = "ship.inbox" }',
            ["may not publish"],
        ),
        ('[[queues]]\nnamespace = "nowhere"\nname = "pay.q"', ["may not open"]),
        ('[[exchanges]]\nname = "pay.x"\ntype = "round"', ["round"]),
        ('[[bindings]]\nsource = "pay.events"', ["either a `queue` or an `exchange`"]),
        ('[[bindings]]\nsource = "pay.events"\nqueue = "ship.inbox"\nkey = "#"', ["may not bind"]),
        ('[[bindings]]\nsource = "pay.events"\nqueue = "pay.typo"', ["pay.typo"]),
        (POLICY + 'name = "ship.p"', ["may not update"]),
        (POLICY + 'name = "pay.p"\nas = "group:ship"', ["only members of admins"]),
        (GRANT + 'name = "pay.typo"', ["there is no queue", "`on`"]),
        (GRANT + 'name = "ship.inbox"', ["may not get"]),
        (GRANT + 'on = "ship.*"\nas = "group:ship"', ["may not grant"]),
        (GRANT + 'name = "pay.dead"\nkey = "k"', ["only publish and bind"]),
        (GRANT, ["either a `name`"]),
    ],
)
def test_a_bad_entry_changes_nothing_and_names_its_line(untouched, text, words):
    done = apply(untouched, f'[[queues]]\nname = "pay.fine"\n{text}', user="alice", check=False)
    fails(done, *words)
    assert int(done.stderr.split("line ")[1].split(":")[0]) >= 3


def test_a_limit_refuses_the_file_before_any_of_it_is_made(untouched):
    three = "".join(f'[[queues]]\nname = "pay.{number}"\n' for number in range(3))
    fails(apply(untouched, three, user="alice", check=False), "limit is 2")


def new_token():
    return f"wmq_{secrets.token_hex(6)}_{secrets.token_hex(24)}"


def test_secrets_come_from_files_and_a_rotation_drops_nobody(wardmq):
    text = '[users.app]\ngroups = ["apps"]\npassword_file = "s/password"\ntoken_file = "s/token"'
    folder, tokens = wardmq.folder / "git/s", [new_token(), new_token(), new_token()]
    folder.mkdir()

    def rotate(password, token, *flags):
        (folder / "password").write_bytes(f"\ufeff{password}\r\n".encode())
        (folder / "token").write_text(token + "\n")
        return apply(wardmq, text, *flags).stdout

    output = rotate("first secret", tokens[0])
    channels = [wardmq.channel("app", secret) for secret in ("first secret", tokens[0])]
    assert rotate("first secret", tokens[0]).startswith("Nothing to change.")
    output += rotate("second secret", tokens[1], "--keep-old", "1h")
    assert rotate("second secret", tokens[1]).startswith("Nothing to change.")
    for channel in channels:
        channel.queue_declare("")
    assert wardmq.json("user", "show", "app")["old_password_use"]["count"] == 1

    rotate("third secret", tokens[2])
    works = [can_log_in(wardmq, "app", secret) for secret in ("first secret", "second secret", *tokens, "third secret")]
    assert works == [False, False, False, False, True, True]
    with pytest.raises(pika.exceptions.AMQPError):
        channels[1].queue_declare("")

    written = output + wardmq.cli("export").stdout + wardmq.log() + str(audit_records(wardmq))
    assert not any(secret in written for secret in ["first secret", "s/password", *(it[17:] for it in tokens)])


@pytest.mark.parametrize(
    ("key", "content", "words"),
    [
        ("password_file", None, ["cannot read", "hunter.txt"]),
        ("password_file", b"\n", ["line 2", "empty"]),
        ("password_file", b"hunter2\nhunter3\n", ["line 2", "more than one line"]),
        ("password_file", "hunter2".encode("utf-16"), ["UTF-8"]),
        ("password_file", b"hunter2" * 1000, ["larger than"]),
        ("token_file", b"hunter2", ["line 2", "openssl rand"]),
    ],
)
def test_a_bad_secret_file_changes_nothing_and_is_not_quoted(untouched, key, content, words):
    path = untouched.folder / "git/hunter.txt"
    path.unlink(missing_ok=True) if content is None else path.write_bytes(content)
    done = apply(untouched, f'[users.app]\n{key} = "hunter.txt"', check=False)
    fails(done, *words)
    assert "hunter2" not in done.stderr


def test_a_team_cannot_set_anothers_secret(untouched):
    (untouched.folder / "git/token").write_text(new_token())
    for key in ("password_file", "token_file"):
        fails(apply(untouched, f'[users.bob]\n{key} = "token"', user="alice", check=False), "may not update")

"""What a broker is given at start: the first password, an `apply` file, and its name and addresses."""

import json

import pytest

from harness.cluster import Cluster
from harness.web import basic, send

START = '[start]\nadmin_password_file = "first"\napply_file = "apply.toml"\n'
APPLY = '[users.billing]\ngroups = ["apps"]\npassword_file = "billing"\n[[queues]]\nname = "orders"\n'
IMPOSSIBLE = '[users.late]\n[users.lost]\ngroups = ["nowhere"]\n'


def give(broker, **files):
    for name, text in ({"first": "first-secret\n", "billing": "billing-secret\n", "apply": APPLY} | files).items():
        (broker.folder / {"apply": "apply.toml"}.get(name, name)).write_bytes(text.encode())
    return broker


def logs_in(broker, user, password):
    return broker.cli("whoami", user=user, password=password, check=False).returncode == 0


def audit_text(broker):
    return "".join(path.read_text() for path in sorted((broker.data_dir / "audit").glob("*.jsonl")))


def start_records(broker):
    actions = [json.loads(line).get("action", "") for line in audit_text(broker).splitlines()]
    return [action for action in actions if action.startswith("start.")]


def users(broker):
    return {user["name"] for user in broker.json("user", "list")}


def failed_start(broker):
    done = broker.cli(*broker.serve_command()[1:], check=False)
    assert done.returncode == 1, done
    return done.stderr


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(tmp_path, config=START)
    for node in made.nodes.values():
        give(node)
    yield made
    print(made.logs())
    made.close()


def test_the_first_password_counts_once_however_it_was_saved(make_wardmq):
    broker = give(make_wardmq(START), first="\ufefffirst-secret\r\n\r\n").start()
    assert logs_in(broker, "admin", "first-secret") and not (broker.data_dir / "admin-password").exists()
    give(broker, first="second-secret").restart()
    (broker.folder / "first").unlink()
    assert logs_in(broker.restart(), "admin", "first-secret") and not logs_in(broker, "admin", "second-secret")
    assert start_records(broker) == ["start.admin", "start.apply"]
    assert "-secret" not in broker.log() + audit_text(broker)


def test_a_restart_undoes_no_revocation_and_a_changed_file_or_secret_is_applied(make_wardmq):
    broker = give(make_wardmq(START)).start()
    broker.channel("billing", "billing-secret").queue_declare("its-own")
    broker.cli("user", "passwd", "billing", "--password-stdin", stdin="after-a-leak")
    assert not logs_in(broker.restart(), "billing", "billing-secret")
    assert logs_in(give(broker, billing="rotated-secret").restart(), "billing", "rotated-secret")
    assert users(give(broker, apply="[users.other]").restart()) == {"admin", "billing", "other"}
    assert start_records(broker).count("start.apply") == 3


def test_an_import_does_not_have_the_file_applied_again(make_wardmq):
    broker = give(make_wardmq(START)).start()
    broker.cli("user", "delete", "billing", "--yes")
    url, admin = f"{broker.http_url}/api/definitions", basic("admin", "first-secret")
    assert "wardmq_start_file" not in str(send("GET", url, None, admin).json())
    of_another = {"global_parameters": [{"name": "wardmq_start_file", "value": {}}]}
    assert send("POST", url, of_another, admin).status < 300
    assert users(broker.restart()) == {"admin"}


def test_a_repair_does_not_have_the_file_applied_again(make_wardmq):
    broker = give(make_wardmq(START)).start()
    broker.cli("user", "delete", "billing", "--yes")
    broker.cli("queue", "create", "later")
    broker.kill()
    [wal] = broker.data_dir.rglob("*.wal")
    assert b"wardmq_start_file" in wal.read_bytes()
    wal.write_bytes(wal.read_bytes().replace(b"wardmq_start_file", b"wardmq_start_fill"))
    assert broker.json("repair", "--yes")["lost_changes"]
    assert users(broker.start()) == users(broker.restart()) == {"admin"}
    assert "after a repair" in broker.log()
    assert users(give(broker, apply="[users.other]").restart()) == {"admin", "other"}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"first": "\n"}, "first: the file is empty"),
        ({"first": "a-secret\nb-secret"}, "more than one line"),
        ({"first": "a-secret \n"}, "ends with a space"),
        ({"first": "a-secret" * 200}, "more than 1024 bytes"),
        ({"billing": ""}, "billing: the file is empty"),
        ({"apply": APPLY.replace('"billing"', '"missing"')}, "cannot read"),
        ({"apply": "\n[usres.a]"}, "line 2"),
    ],
)
def test_a_bad_file_is_named_before_anything_is_made(make_wardmq, files, cause):
    broker = give(make_wardmq(START), **files)
    for said in failed_start(broker), broker.cli("config", "check", check=False).stderr:
        assert cause in said and "-secret" not in said
    assert not broker.data_dir.exists()


def test_an_empty_path_is_named(make_wardmq):
    assert "line 2: `apply_file` cannot be empty" in failed_start(make_wardmq('[start]\napply_file = ""'))


def test_a_single_node_does_not_serve_without_a_file_that_it_refuses(make_wardmq):
    broker = give(make_wardmq(START), apply=IMPOSSIBLE)
    assert "nowhere" in failed_start(broker)
    assert users(broker) == {"admin"} and "start.refused" in start_records(broker)
    assert logs_in(give(broker).start(), "billing", "billing-secret")


def test_a_failover_brings_back_no_older_file_and_outlasts_a_refused_one(cluster):
    cluster.start()
    assert logs_in(cluster["n3"], "admin", "first-secret") and logs_in(cluster["n2"], "billing", "billing-secret")

    def lead(name):
        cluster.settle()["n1"].transfer(name)
        return cluster[name]

    give(cluster["n2"], billing="rotated-secret").restart()
    assert logs_in(lead("n2"), "billing", "rotated-secret")
    assert logs_in(lead("n3"), "billing", "rotated-secret")
    give(cluster["n1"], apply=IMPOSSIBLE).restart()
    assert users(lead("n1")) == {"admin", "billing"} and "serves without its file" in cluster["n1"].log()
    assert "without its [start] file" in cluster["n2"].cli("status").stdout
    assert "nowhere" in cluster["n2"].json("status")["start_fault"]
    assert cluster["n2"].json("status", user="billing", password="rotated-secret")["start_fault"] is None
    assert lead("n2").json("status")["start_fault"] is None


MEMBER = {
    "WARDMQ_NODE_NAME": "a",
    "WARDMQ_CLUSTER_MEMBERS": "a=127.0.0.1:1, b=127.0.0.1:2,\nc=127.0.0.1:3,",
    "WARDMQ_CLUSTER_SECRET_FILE": "secret",
}


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({}, None),
        ({"WARDMQ_NODE_NAME": ""}, "set WARDMQ_NODE_NAME"),
        ({"WARDMQ_NODE_NAME": "d"}, "WARDMQ_NODE_NAME: this node's name, d, is not among"),
        ({"WARDMQ_CLUSTER_MEMBERS": ""}, "WARDMQ_CLUSTER_MEMBERS"),
        ({"WARDMQ_CLUSTER_MEMBERS": "a:1,b:2"}, 'WARDMQ_CLUSTER_MEMBERS: "a:1" has no name'),
        ({"WARDMQ_CLUSTER_MEMBERS": "a=x:1,a=y:1"}, "a is listed twice"),
        ({"WARDMQ_CLUSTER_MEMBERS": "a=x"}, 'WARDMQ_CLUSTER_MEMBERS: "x" is no address'),
        ({"WARDMQ_CLUSTER_SECRET_FILE": "gone"}, "WARDMQ_CLUSTER_SECRET_FILE: cannot use"),
        ({"WARDMQ_CLUSTER_BIND": "nonsense"}, "WARDMQ_CLUSTER_BIND"),
        ({"WARDMQ_ADMIN_PASSWORD_FILE": "gone"}, "cannot read gone"),
        ({"WARDMQ_APPLY_FILE": "gone"}, "cannot read gone"),
    ],
)
def test_a_wrong_variable_is_named(make_wardmq, env, cause):
    broker = make_wardmq(env=MEMBER | env)
    (broker.folder / "secret").touch(0o600)
    (broker.folder / "secret").write_text(bytes(range(32)).hex())
    done = broker.cli("config", "check", check=False)
    assert done.returncode == bool(cause) and (cause or "") in done.stderr, done.stderr


def test_variables_beat_the_file_and_place_the_listeners(make_wardmq):
    broker = give(make_wardmq(START, env={"WARDMQ_ADMIN_PASSWORD_FILE": "billing"}))
    broker.env["WARDMQ_AMQP_BIND"] = f"127.0.0.1:{broker.amqp_port}"
    broker.env["WARDMQ_HTTP_BIND"] = f"127.0.0.1:{broker.http_port}"
    broker.serve_command = lambda: [broker.binary, "serve"]
    assert logs_in(broker.start(), "admin", "billing-secret")

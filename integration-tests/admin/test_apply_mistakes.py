"""What `export` and `apply` say about a likely mistake."""

import pytest
from admin_support import fails, names
from test_apply_topology import PAY, apply, staffed


@pytest.fixture(scope="module")
def untouched(make_shared_wardmq):
    broker = staffed(make_shared_wardmq().start())
    apply(broker, PAY)
    before = broker.cli("export").stdout
    yield broker
    assert broker.cli("export").stdout == before


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"queues": []}', ["line 1", "`wardmq import`"]),
        ("[users.a]\n<<<<<<< HEAD\n", ["line 2", "git's mark of a conflict"]),
        ('[queues]\nname = "pay.q"', ["line 1", "two brackets"]),
        ('[[policies]]\npattern = "^pay\\."', ["line 2", "single quotes"]),
        ('[[bindings]]\nrouting_key = "k"', ["line 2", "did you mean `key`"]),
        ("[groups.pay]\nmax_rate = 1", ["line 1", "is a team", "[teams.pay]"]),
        ('[[bindings]]\nsource = "pay.typo"\nqueue = "pay.work"', ["line 1", 'there is no exchange "pay.typo"']),
        ('[[bindings]]\nsource = "pay.events"\nqueue = "pay.typo"', ["line 1", 'there is no queue "pay.typo"']),
        ('[namespaces.new]\ndefault_queue_type = "fast"', ["line 2", "classic, quorum and stream"]),
    ],
)
def test_a_refused_file_says_what_to_do(untouched, text, words):
    fails(apply(untouched, text, check=False), *words)


def test_a_binding_does_not_tell_which_of_another_teams_exchanges_exist(untouched):
    text = '[[queues]]\nname = "ship.q"\n[[bindings]]\nqueue = "ship.q"\nsource = '
    untouched.cli("revoke", "group:ship", "bind", "exchange", "pay.events")
    there, missing = (apply(untouched, text + f'"pay.{it}"', user="bob", check=False) for it in ("events", "typo"))
    apply(untouched, PAY)
    fails(there, "may not bind")
    assert there.stderr == missing.stderr.replace("pay.typo", "pay.events")


GRANT = '[[grants]]\nsubject = "bob"\nactions = ["bind"]\nkind = "exchange"\n'


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (GRANT + 'name = "pay.events"\nkey = "paid.#"', "did you mean paid.*?"),
        (GRANT + 'on = "^pay"\nas = "group:pay"', "write re:^pay"),
        (GRANT + 'on = "pay.*"\nas = "alice"', "did you mean to give it as group:pay?"),
        ('[teams.new]\nnames = ["new.#"]', "did you mean new.*?"),
        ('[[queues]]\nname = "pay.q"\narguments = { x-mesage-ttl = 1 }', "did you mean x-message-ttl?"),
        ('[[queues]]\nname = "pay.q"\narguments = { message-ttl = 1 }', "did you mean x-message-ttl?"),
    ],
)
def test_an_entry_that_would_do_next_to_nothing_gets_a_note(untouched, text, note):
    assert note in apply(untouched, text, "--dry-run").stderr


def test_a_file_without_mistakes_gets_no_note(untouched):
    text = '[[queues]]\nname = "pay.q"\narguments = { x-message-ttl = 1, x-my-label = "a" }'
    assert apply(untouched, PAY + text, "--dry-run").stderr == ""


@pytest.mark.parametrize(
    ("command", "note"),
    [
        ("grant bob bind exchange pay.events --key paid.#", "did you mean paid.*?"),
        ("grant bob get queue --on pay.# --as group:pay", "did you mean pay.*?"),
        ("team add new --names ^new", "write re:^new"),
        ("revoke bob get queue --on pay.* --as alice", "did you mean to give it as group:pay?"),
    ],
)
def test_the_commands_give_the_same_notes(wardmq, command, note):
    apply(staffed(wardmq), PAY)
    assert note in wardmq.cli(*command.split()).stderr


@pytest.mark.parametrize("command", [["export"], ["apply", "-"]])
def test_a_namespace_on_the_command_line_is_refused(untouched, command):
    fails(untouched.cli(*command, "-n", "/", stdin="[groups.new]", check=False), "leave out --namespace", status=2)


def test_in_the_wrong_folder_export_refuses_and_apply_says_that_it_made_the_data_folder(make_wardmq):
    stopped = make_wardmq()
    fails(stopped.cli("export", check=False), "there is no data folder", "--data-dir")
    assert not stopped.data_dir.exists()
    assert "made the data folder" in apply(stopped, "[groups.new]").stderr
    done = stopped.cli("export")
    assert "[groups.new]" in done.stdout and done.stderr == ""


def test_an_export_leaves_out_a_name_that_apply_would_refuse(wardmq):
    apply(staffed(wardmq), PAY)
    channel = wardmq.channel("alice")
    channel.queue_declare("pay.q ", durable=True)
    channel.queue_bind("pay.q ", "pay.events", "k")
    exported = wardmq.cli("export").stdout
    assert '# Left out: queue "pay.q "' in exported
    assert names(wardmq.json("export")["queues"]) == ["pay.dead", "pay.work"]
    assert apply(wardmq, exported).stdout.startswith("Nothing to change.")


def test_an_export_leaves_out_the_bindings_from_such_a_name(wardmq, make_wardmq):
    apply(staffed(wardmq), PAY)
    channel = wardmq.channel("alice")
    channel.exchange_declare("pay.x ", durable=True)
    channel.queue_bind("pay.work", "pay.x ", "k")
    other = make_wardmq()
    apply(other, wardmq.cli("export").stdout)
    assert [it["source"] for it in other.json("export")["bindings"]] == ["pay.events"]


def test_a_route_as_admins_outlasts_the_administrator_who_applied_it(wardmq):
    apply(staffed(wardmq), PAY)
    wardmq.add_user("operator", "admins")
    text = '[[queues]]\nname = "ship.q"\n[[bindings]]\nsource = "pay.events"\nqueue = "ship.q"\nas = "group:admins"'
    wardmq.cli("revoke", "group:ship", "bind", "exchange", "pay.events")
    apply(wardmq, text, user="operator")
    exported = wardmq.json("export")["bindings"]
    wardmq.cli("group", "leave", "admins", "operator")
    assert wardmq.json("route", "list", "--suspended") == []
    assert [it.get("as") for it in exported if it.get("queue") == "ship.q"] == ["group:admins"]

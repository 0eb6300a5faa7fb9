"""`export` and `apply`."""

import re
import tomllib

import pytest
from admin_support import can_log_in, fails, names

from harness import ROOT

DOCUMENTED, OF_A_TEAM, _ = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/git.md").read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def untouched(make_shared_wardmq):
    """For tests that must change nothing."""
    broker = make_shared_wardmq().start()
    before = broker.cli("export").stdout
    yield broker
    assert broker.cli("export").stdout == before


def apply(broker, text, *flags, **options):
    path = broker.folder / "access.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return broker.cli("apply", path.name, *flags, **options)


def test_the_documented_file_is_shown_applied_and_carried_to_another_broker(wardmq, make_wardmq):
    before = wardmq.cli("export").stdout
    preview = apply(wardmq, DOCUMENTED, "--dry-run").stdout.splitlines()
    assert wardmq.cli("export").stdout == before
    assert "+ group:payments: scope deny queues:purge in *" in preview
    assert "~ user:alice: addresses = 10.0.0.0/8" in preview
    assert preview[-1].endswith("kept without --prune: user:admin")

    assert apply(wardmq, DOCUMENTED).stdout.splitlines()[:-2] == preview[:-2]
    assert apply(wardmq, DOCUMENTED).stdout.startswith("Nothing to change.")
    exported = wardmq.restart(crash=True).cli("export").stdout
    ours, theirs = tomllib.loads(DOCUMENTED), tomllib.loads(exported)
    assert theirs["users"]["alice"] == ours["users"]["alice"]
    assert theirs["namespaces"]["staging"] == ours["namespaces"]["staging"]
    assert theirs["reservations"] == ours["reservations"]

    other = make_wardmq()
    apply(other, exported)
    assert other.cli("export").stdout == exported


def test_a_member_can_apply_the_documented_file_of_a_team(wardmq):
    wardmq.add_user("sam")
    apply(wardmq, DOCUMENTED)
    assert "Made 7 changes." in apply(wardmq, OF_A_TEAM, user="sam").stdout
    assert wardmq.json("can", "alice", "publish", "queue", "shipping.in.eu")["allowed"]


def test_root_can_apply_both_documented_files_to_a_fresh_broker(wardmq):
    apply(wardmq, DOCUMENTED)
    assert apply(wardmq, OF_A_TEAM).stderr == ""
    assert {it["owner"] for kind in ("queues", "exchanges") for it in wardmq.json("export")[kind]} == {"group:shipping"}
    assert "- user:sam: member of shipping" in apply(wardmq, "[users.sam]").stdout


def test_a_namespaces_default_queue_type_is_applied_and_exported(wardmq):
    text = '[namespaces.new]\ndefault_queue_type = "quorum"\n[[queues]]\nnamespace = "new"\nname = "q"'
    assert "default_queue_type = quorum" in apply(wardmq, text).stdout
    assert wardmq.json("queue", "show", "q", "-n", "new")["type"] == "quorum"
    exported = wardmq.cli("export").stdout
    assert tomllib.loads(exported)["namespaces"] == {"/": {}, "new": {"default_queue_type": "quorum"}}
    for again in (text, exported):
        assert apply(wardmq, again).stdout.startswith("Nothing to change.")


def test_an_entry_is_made_exact_but_credentials_and_disabling_stay(wardmq):
    password = wardmq.add_user("alice", "apps")
    wardmq.cli("scope", "add", "alice", "queues:get")
    token = wardmq.json("token", "create", "alice")["token"]
    wardmq.cli("user", "disable", "alice")
    assert apply(wardmq, "[users.alice]").stdout.splitlines()[:3] == [
        "- user:alice: member of apps",
        "- user:alice: scope queues:get in /",
        "Made 2 changes.",
    ]
    assert not can_log_in(wardmq, "alice", password)
    apply(wardmq, "[users.alice]\nenabled = true")
    assert can_log_in(wardmq, "alice", password) and can_log_in(wardmq, "alice", token)


def test_pruning_needs_a_yes_and_loses_no_message(wardmq):
    baseline = wardmq.cli("export").stdout
    apply(wardmq, DOCUMENTED)
    wardmq.add_user("bob", "apps")
    channel = wardmq.channel("bob")
    channel.queue_declare("orders")
    channel.basic_publish("", "orders", b"x")

    fails(apply(wardmq, baseline, "--prune", check=False), "- user:bob", "--yes")
    stray = baseline + '[users.alice]\ngroups = ["payments"]'
    fails(apply(wardmq, stray, "--prune", "--yes", check=False), "group:payments", "without listing")
    assert "bob" in names(wardmq.json("user", "list"))

    apply(wardmq, baseline, "--prune", "--yes")
    after, expected = wardmq.json("export"), tomllib.loads(baseline)
    assert list(after.pop("namespaces")) == ["/", "staging"]
    del expected["namespaces"]
    assert after == expected
    wardmq.add_user("operator", "admins")
    assert wardmq.channel("operator").basic_get("orders")[2] == b"x"


def test_a_delegate_exports_and_applies_only_their_part(wardmq):
    apply(wardmq, DOCUMENTED)
    wardmq.add_user("lead")
    wardmq.cli("scope", "add", "lead", "users:get")
    wardmq.cli("scope", "add", "lead", "scopes:*", "-n", "staging")
    part = wardmq.cli("export", user="lead").stdout
    assert "only the part" in part and "queues:purge" not in part
    assert apply(wardmq, part, "--prune", user="lead").stdout == "Nothing to change.\n"
    fails(apply(wardmq, "[groups.payments]", user="lead", check=False), "may not update 'group:payments'")
    apply(wardmq, '[groups.payments]\nmax_bytes = "10 GiB"', user="lead")
    assert wardmq.json("export")["groups"]["payments"]["scopes"] == ["deny queues:purge in *"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[groups.fine]\n[users.a]\ngrups = ["apps"]', ["line 3", "did you mean `groups`"]),
        ('[groups.fine]\n[users.a]\ngroups = ["nope"]', ["line 3", 'no group "nope"']),
        ('[groups.fine]\nscopes = [\n"queues:get",\n"queues:fly",\n]', ["line 4", "unknown action"]),
        ('[groups.fine]\nscopes = ["queues:get in nowhere"]', ["line 2", 'no namespace "nowhere"']),
        ('[groups.fine]\n[users."a:b"]', ["line 2", "cannot hold"]),
        ('[groups.fine]\n[[reservations]]\npattern = "x"\nowner = "nobody"', ["line 2", 'no user "nobody"']),
        ('[[reservations]]\npattern = "x"\nowner = "admin"\n' * 2, ["reserved twice"]),
        ('[users."corp/a"]\ngroups = ["apps"]', ["only have scopes"]),
        ('[users.a]\npassword = "hunter2"', ["line 2", "unknown key `password`"]),
        ("[groups.a]\n[groups.a]", ["line 2", "duplicate"]),
        ("format = 2\nnovelty = 1", ["format 2"]),
        ("# nothing\n", ["lists nothing"]),
        (DOCUMENTED.encode("utf-16"), ["UTF-8"]),
    ],
)
def test_a_bad_file_changes_nothing_and_names_the_cause(untouched, text, words):
    done = apply(untouched, text, check=False)
    fails(done, "access.toml", *words)
    assert "hunter2" not in done.stderr


def test_a_file_as_windows_saves_it_means_the_same(untouched):
    saved = "\ufeff" + DOCUMENTED.replace('"audit"', '"Audit"').replace("\n", "\r\n")
    assert apply(untouched, saved, "--dry-run").stdout == apply(untouched, DOCUMENTED, "--dry-run").stdout

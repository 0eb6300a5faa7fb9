"""People, rights and the broker itself."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from admin_support import can_log_in
from console_support import answer, at, change, column, go, notice, press, row, tick, tools
from playwright.sync_api import expect

from harness import eventually, refused
from harness.cluster import Cluster

ROOT_TOKEN = "a-root-token-for-the-tests-of-the-console"


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq().start_with_root_token(ROOT_TOKEN)
    broker.add_user("operator", "admins")
    for user in ("alice", "bob"):
        broker.add_user(user, "apps")
    return broker


def test_an_administrator_manages_people(broker, visit):
    page = visit("operator", "groups")
    press(page, "Add group")
    change(page, "Add", {"Name": "group:crew"}, "Added the group crew.")
    for said in ("Added queues:consume.", "They had that scope already."):
        press(page, "Add scope")
        change(page, "Add", {"Scope": "queues:consume", "On names": "orders"}, said)
    go(page, "users")
    press(page, "Add user")
    fields = {"Name": "user:dave", "Password": "first one", "Repeat it": "first one", "Groups": "apps, group:crew"}
    change(page, "Add", fields, "Added the user dave.")
    expect(row(page, "Scopes", "queues:consume")).to_contain_text("group:crew")
    press(page, "Change password")
    change(page, "Change", {"New password": "second one", "Repeat it": "second one"}, "Changed the password of dave.")
    press(page, "Set limits")
    change(page, "Save", {"Most bytes": "2 MiB", "Most queues": "7", "Logs in from": "127.0.0.0/8"}, "Saved the limits")
    shown = broker.json("user", "show", "dave")
    assert (shown["max_bytes"], shown["max_queues"], shown["addresses"]) == (2 << 20, 7, ["127.0.0.0/8"])

    channel = broker.channel("dave", "second one")
    channel.queue_declare("daves", durable=True)
    channel.queue_declare("daves.own", exclusive=True)
    broker.cli("token", "create", "dave", "--name", "nightly")
    tick(page)
    expect(column(page, "Queues and exchanges")).to_have_text(["daves", "daves.own"])
    expect(column(page, "Tokens")).to_contain_text(["nightly"])

    page.get_by_role("link", name="crew").click()
    press(page, "Add member")
    change(page, "Add", {"User": "user:dave"}, "They are a member already.")
    press(page, "Remove dave")
    change(page, "Remove", {}, "Removed dave.")
    page.go_back()
    press(page, "Disable")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("exclusive queues.*They own 1 such queue"))
    change(page, "Disable", {}, "Disabled dave.")
    press(page, "Enable")
    change(page, "Enable", {}, "Enabled dave.")
    press(page, "Delete")
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(["queue daves in /"])
    change(page, "Delete", {"Hand what it owns to": "bob"}, "Deleted dave. The new owner of queue daves in / is bob.")

    today = datetime.now(UTC).date()
    page = visit("operator", "audit", timezone_id="UTC")
    page.get_by_label("Search for words").fill(" DAVES  Transfer ")
    expect(column(page, "Audit log", 5)).to_have_text([re.compile('queue daves in /.*"user:bob"')])
    expect(column(page, "Audit log")).to_contain_text(["UTC"])
    for label, value, count in (
        ("Actor", "Operator ", 1),
        ("From", str(today + timedelta(2)), 0),
        ("From", str(today - timedelta(1)), 1),
        ("Actor", "bob", 0),
    ):
        with page.expect_response("**/ward/audit?*"):
            page.get_by_label(label, exact=True).fill(value)
        expect(column(page, "Audit log")).to_have_count(count)
    press(page, "Verify")
    answer(page, "Verify")
    expect(page.get_by_role("dialog")).to_contain_text("whole")


def test_hidden_scopes_are_not_shown_as_none(broker, visit):
    broker.add_user("clerk")
    broker.cli("scope", "add", "clerk", "users:get")
    page = visit("clerk", "group?name=apps")
    expect(page.get_by_role("region", name="Scopes")).to_contain_text("You may not see all of their scopes")
    expect(page.get_by_role("main").get_by_role("button", name=re.compile("Add|Remove|Delete|Set"))).to_have_count(0)


def test_leaving_admins_is_not_shown_as_a_refusal(broker, visit):
    broker.add_user("ann", "admins")
    page = visit("ann", "group?name=admins")
    press(page, "Remove ann from admins")
    change(page, "Remove", {}, "Removed ann.")
    assert "ann" not in broker.json("group", "show", "admins")["members"]


def test_ones_own_password_takes_the_current_one(broker, visit):
    broker.add_user("erin")
    page = visit("erin", "me")
    without = """() => fetch("api/ward/users/erin/password", {
        method: "PUT", body: '{"password": "a new one"}',
        headers: { "X-Ward-Session": localStorage.getItem("wardmq.proof"), "Content-Type": "application/json" },
    }).then(answer => answer.status)"""
    assert page.evaluate(without) == 403
    press(page, "Change password")
    answer(page, "Change", {"Current password": "a guess", "New password": "a new one", "Repeat it": "a new one"})
    expect(page.get_by_role("dialog").get_by_role("alert")).to_have_text("The current password is wrong.")
    answer(page, "Change", {"Current password": broker.password("erin")})
    expect(notice(page)).to_have_text("Changed the password of erin.")
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    assert can_log_in(broker, "erin", "a new one")


def test_tokens(broker, visit):
    broker.cli("token", "create", "bob", "--ttl", "1s", "--name", "brief")
    page = visit("bob", "tokens")
    press(page, "Create token")
    expect(page.get_by_label("For user")).to_have_count(0)
    own = {"Current password": broker.password("bob")}
    answer(page, "Create", own | {"Name": "packer", "Narrowed to": "queues:publish, queues:get on bobs"})
    token = page.get_by_label("Token", exact=True).input_value()
    assert broker.json("whoami", token=token)["only"] == ["queues:publish in *", "queues:get in * on bobs"]
    expect(page.get_by_role("dialog")).not_to_contain_text("allows nothing")
    press(page, "Done")
    expect(page.locator("dialog")).to_have_count(0)
    assert token not in page.content()
    expect(row(page, "Tokens", "packer")).to_contain_text("just now")
    press(row(page, "Tokens", "packer"), "Revoke")
    change(page, "Revoke", {}, "Revoked packer.")

    press(page, "Create token")
    answer(page, "Create", own | {"Narrowed to": "users:update"})
    expect(page.get_by_role("dialog")).to_contain_text("This token allows nothing")
    expect(row(page, "Tokens", "brief")).to_contain_text("expired")

    page = visit("bob", "tokens", secret=broker.json("token", "create", "bob", "--ttl", "2h")["token"])
    press(page, "Create token")
    expect(page.get_by_label("Works for").get_by_role("option")).to_have_text(["1 hour"])

    broker.add_user("viewer")
    broker.cli("scope", "add", "viewer", "users:get", "--on", "bob")
    page = visit("viewer", "tokens")
    expect(row(page, "Tokens", "brief")).to_be_visible()
    expect(page.get_by_role("button", name="Revoke")).to_have_count(0)


def test_check_tells_what_can_still_refuse_a_client(broker, visit):
    broker.add_user("fenced")
    broker.channel("alice").queue_declare("checked")
    broker.cli("grant", "fenced", "consume", "queue", "checked")
    broker.cli("user", "set", "fenced", "--from", "10.1.0.0/16")
    token = broker.json("token", "create", "fenced", "--only", "queues:publish")["id"]
    for user, said in (
        ("operator", f"yes, but.*only from 10.1.0.0/16.*{token} is refused"),
        ("alice", "yes grant to user:fencedA narrowed token or an address rule"),
    ):
        page = visit(user, at("queue", "checked"))
        press(page, "Check")
        answer(page, "Check", {"Can this user": "user:fenced", "Action": "consume"})
        expect(page.get_by_role("dialog")).to_contain_text(re.compile(said))
    answer(page, "Check", {"Action": "purge"})
    expect(page.get_by_text("wardmq grant fenced purge queue checked")).to_be_visible()


def test_a_team_is_set_up_shares_by_pattern_and_grants_what_was_refused(broker, visit):
    for user in ("pia", "shop"):
        broker.add_user(user)
    broker.channel("alice").queue_declare("pay.old")
    admin = visit("operator", "groups")
    press(admin, "Add team")
    change(admin, "Add", {"Name": "pay", "Members": "user:pia"}, "Set up the team pay.")
    press(admin, "Set quota")
    change(admin, "Save", {"Most messages a second": "500"}, "Saved the quota of pay.")
    press(admin, "Reserve names")
    change(admin, "Reserve", {"Pattern": "bill.*"}, "Reserved bill.* for group:pay.")
    press(admin, "Remove the reservation of bill.*")
    change(admin, "Remove", {}, "Removed the reservation of bill.*.")
    go(admin, "sharing")
    press(admin, "Transfer by pattern")
    answer(admin, "Transfer", {"Pattern": "pay.*", "New owner": "group:pay"})
    expect(admin.get_by_role("dialog")).to_contain_text("queue pay.old, from user:alice")
    change(admin, "Transfer", {}, "Transferred 1 queue or exchange to group:pay.")

    page = visit("pia", "group?name=pay")
    expect(page.get_by_role("main")).to_contain_text(re.compile(r"500/s.*pia.*pay\.old"))
    expect(tools(page)).to_have_count(0)
    go(page, "sharing")
    press(page, "Share queues")
    change(page, "Share", {"Pattern": "pay.in.*", "With": "shop", "publish": True}, "Shared pay.in.* with shop.")
    broker.cli("can", "shop", "publish", "queue", "pay.in.cards")

    with refused(403):
        broker.channel("shop").basic_publish("", "pay.old", b"x")
    own = visit("shop", "refusals")
    expect(row(own, "Refusals", "publish queue pay.old")).to_be_visible()
    expect(own.get_by_role("button", name="Grant")).to_have_count(0)
    go(page, "refusals")
    press(page, "Grant shop publish queue pay.old")
    change(page, "Grant", {}, "Granted it to shop.")
    expect(row(page, "Refusals", "pay.old")).to_contain_text("allowed now")
    broker.channel("shop").basic_publish("", "pay.old", b"x")

    with refused(403):
        broker.channel("shop").queue_declare("shops")
    go(admin, "refusals")
    press(admin, "Grant shop create queue shops")
    change(admin, "Grant", {}, "Granted it to shop.")
    broker.channel("shop").queue_declare("shops")

    go(page, "sharing")
    press(row(page, "Pattern grants", "shop"), "Revoke")
    change(page, "Revoke", {}, "Revoked get, publish from user:shop.")
    expect(page.get_by_text("No grants on a pattern.")).to_be_visible()


def test_namespaces_and_quotas(broker, visit):
    page = visit("operator", "namespaces")
    press(page, "Add namespace")
    change(page, "Add", {"Name": "lab", "Mode for writing": "audit", "Stamp": True, "Most bytes": "1 GiB"}, "Added the")
    press(page, "Edit lab")
    change(page, "Save", {"Most queues": "3"}, "Saved the namespace lab.")
    go(page, "quotas")
    press(page, "Set quota of namespace:lab")
    change(page, "Save", {"Most messages a second": "50"}, "Saved the quota of namespace:lab.")
    [lab] = [each for each in broker.json("namespace", "list") if each["name"] == "lab"]
    settings = [lab[key] for key in ("write_mode", "stamp", "max_bytes", "max_queues", "max_rate")]
    assert settings == ["audit", True, 1 << 30, 3, 50]

    channel = broker.channel("alice", namespace="lab")
    channel.queue_declare("trial")
    channel.basic_publish("", "trial", b"x")
    go(page, "audit")
    press(page, "Suggest rights")
    answer(page, "Suggest", {"Namespace": "lab"})
    expect(page.get_by_role("dialog")).to_contain_text("wardmq scope add alice")
    go(page, "namespaces")
    press(page, "Delete lab")
    answer(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("1 queue with 1 message")
    change(page, "Delete", {}, "Deleted the namespace lab.")


def test_export_apply_and_import(broker, visit):
    def choose(label, name, content):
        page.get_by_label(label, exact=True).set_input_files({"name": name, "mimeType": "", "buffer": content})

    page = visit("operator", "files")
    press(page, "Export")
    with page.expect_download() as download:
        answer(page, "Download")
    assert download.value.path().read_text() == broker.cli("export", user="operator").stdout
    press(page, "Close")

    press(page, "Apply a file")
    choose("File", "mq.toml", '[users.filed]\r\npassword_file = "secrets/filed"\r\n'.encode("utf-16"))
    choose("Secrets", "filed", b"from a file\n")
    answer(page, "Apply")
    expect(page.get_by_role("dialog")).to_contain_text("+ user:filed")
    assert not can_log_in(broker, "filed", "from a file")
    change(page, "Apply", {}, "Applied")
    assert broker.json("whoami", user="filed", password="from a file")["name"] == "filed"

    press(page, "Import a file")
    queue = {"name": "imported", "vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
    choose("File", "rabbit.json", json.dumps({"queues": [queue]}).encode("utf-8-sig"))
    answer(page, "Import")
    expect(page.get_by_role("dialog")).to_contain_text("queues: 1 new, 0 existing")
    change(page, "Import", {}, "Imported rabbit.json.")
    broker.cli("queue", "show", "imported")


def test_root_sets_the_log_level_and_tests_a_login(broker, visit):
    page = visit("operator", "broker")
    expect(tools(page)).to_have_count(0)
    page = visit("root", "broker", secret=ROOT_TOKEN)
    press(page, "Change")
    change(page, "Change", {"Level": "warn"}, "The log level is now warn.")
    press(page, "Test a login")
    answer(page, "Test", {"User": "alice", "Password or token": broker.password("alice")})
    expect(page.get_by_role("dialog")).to_contain_text("accepted as alice")


def test_a_clusters_members_are_shown_and_changed(tmp_path, visit):
    cluster = Cluster(tmp_path)
    try:
        leader = cluster.start().leader()
        leader.add_user("operator", "admins")
        page = visit("operator", "cluster", broker=leader)
        assert sorted(column(page, "Members", 3).all_inner_texts()) == ["follower", "follower", "leader"]
        cluster.newcomer("n4").start()
        press(page, "Add member")
        change(page, "Add", {"Name": "n4", "Address": f"127.0.0.1:{cluster.ports['n4']}"}, "n4 is a member")
        cluster.settle()
        press(page, "Remove n4")
        change(page, "Remove", {}, "Removed n4.")
        follower = next(name for name in ("n1", "n2") if cluster[name] is not leader)
        press(page, f"Make leader {follower}")
        answer(page, "Make leader")
        eventually(lambda: cluster[follower].status()["leader"], follower)
    finally:
        cluster.close()

"""A change in OpenLDAP reaches those who are logged in, and the routes of those who are not."""

import time
from contextlib import closing
from signal import SIGCONT, SIGSTOP

import pytest
from access_site import drain
from admin_support import request
from directories import start_chains, through
from edge import Edge, open_site
from logging_in import Client, assert_no_secret_kept, module, refusal
from pika.spec import Basic, Channel
from slapd import GROUPS, PEOPLE, SEARCHER_PASSWORD, WRONG_PASSWORDS_TO_LOCK, password_of

from harness import against_the_clock, eventually
from harness.web import get

DEVELOPERS = f"cn=developers,{GROUPS}"
OFTEN = {"recheck": "200ms", "groups": {"developers": "apps", "readers": "readers"}}
LOCKED = {"pwdAccountLockedTime": "000001010000Z"}


@pytest.fixture(scope="module")
def readers(slapd):
    return slapd.add_group("readers")


@pytest.fixture(scope="module")
def broker(make_shared_wardmq, slapd, readers):
    by_dn = {DEVELOPERS: "apps", readers: "readers"}
    chains = {
        "default": slapd.options(**OFTEN),
        "by-mail": slapd.options(**OFTEN, realm="mail", user_filter="(&(mail={user})(!(title=former)))"),
        "member-of": slapd.options(recheck="200ms", realm="list", group_base=None, groups=by_dn),
    }
    broker = start_chains(make_shared_wardmq, chains)
    broker.cli("group", "add", "readers")
    yield broker
    assert_no_secret_kept(broker)


def developer(slapd, name, **attributes):
    dn = slapd.add_user(name, **attributes)
    slapd.editor.join(DEVELOPERS, dn)
    return dn


def connect(server, name):
    client = Client(server).plain(name, password_of(name))
    client.open()
    return client


def searches(slapd, name):
    return slapd.log().count(f"(&(uid={name})")


def await_rechecks(slapd, name):
    before = searches(slapd, name)
    eventually(lambda: searches(slapd, name) >= before + 2)


def metric(broker, name):
    lines = get(f"{broker.http_url}/metrics", broker.metrics_token)[1].splitlines()
    return sum(int(line.split()[-1]) for line in lines if line.startswith(f"wardmq_{name}{{"))


def test_a_lock_ends_connections_and_console_sessions(broker, slapd):
    developer(slapd, "guessed")
    clients, bystander = [connect(broker, "guessed") for _ in range(3)], connect(broker, "alice")
    begun = request(broker, "POST", "session", {"user": "guessed", "password": password_of("guessed")})
    session = {"Cookie": begun.headers["Set-Cookie"].split(";")[0], "X-Ward-Session": begun.body["proof"]}
    await_rechecks(slapd, "guessed")
    assert request(broker, "GET", "whoami", headers=session).status == 200

    for _ in range(WRONG_PASSWORDS_TO_LOCK):
        with refusal(broker, "wrong password"):
            Client(broker).plain("guessed", "wrong-s3cret")
    for client in clients:
        assert "locked" not in client.expect_end()
    eventually(lambda: request(broker, "GET", "whoami", headers=session).status, 401)
    eventually(lambda: "the account is locked" in broker.log())
    bystander.declare(exclusive=True)


@pytest.mark.parametrize("change", [{"pwdEndTime": "20200101000000Z"}, {"shadowExpire": "1"}, {"pwdReset": "TRUE"}])
def test_an_account_that_expires_or_is_reset_loses_its_connections(broker, slapd, change):
    [name] = change
    dn, client = developer(slapd, name), connect(broker, name)
    slapd.editor.set(dn, **change)
    client.expect_end()


def test_a_deleted_account_loses_its_connections(broker, slapd):
    dn, client = developer(slapd, "leaver"), connect(broker, "leaver")
    slapd.editor.delete(dn)
    client.expect_end()


def test_a_new_account_of_the_same_name_is_another_person(broker, slapd):
    dn, old = developer(slapd, "smith"), connect(broker, "smith")
    # Stopped, the broker cannot see the moment without an account.
    broker.signal(SIGSTOP)
    slapd.editor.delete(dn)
    slapd.add_user("smith")
    broker.signal(SIGCONT)
    old.expect_end()
    new = connect(broker, "smith")
    await_rechecks(slapd, "smith")
    new.declare(exclusive=True)


def test_an_account_must_go_on_matching_the_user_filter(broker, slapd):
    dn = developer(slapd, "mover", mail="m@example.org")
    client = through(broker, "by-mail").plain("m@example.org", password_of("mover"))
    client.open()
    await_rechecks(slapd, "mover")
    client.declare(exclusive=True)
    slapd.editor.set(dn, title="former")
    client.expect_end()


@pytest.mark.parametrize("chain", ["default", "member-of"])
def test_a_changed_group_changes_the_rights_of_an_open_connection(broker, slapd, readers, chain):
    name = f"reader-{chain}"
    team = slapd.add_group(f"team-{chain}", developer(slapd, name))
    slapd.editor.join(readers, team)
    broker.add_user(f"owner-{chain}", "apps")
    broker.channel(f"owner-{chain}").queue_declare(chain, durable=True)
    broker.cli("grant", "group:readers", "consume", "queue", chain)
    client = through(broker, chain).plain(name, password_of(name))
    client.open()
    client.call(Basic.Consume(queue=chain))

    slapd.editor.leave(readers, team)
    assert isinstance(ending := client.read_command().method, Channel.Close) and ending.reply_code == 403
    client.send(Channel.CloseOk())

    def may_read():
        client.call(Channel.Open())
        client.send(Basic.Get(queue=chain))
        if isinstance(client.read_command().method, Basic.GetEmpty):
            return True
        client.send(Channel.CloseOk())
        return False

    assert not may_read()
    slapd.editor.join(readers, team)
    eventually(may_read)


@pytest.mark.parametrize("name", ["deleted", "filtered"])
def test_the_routes_of_a_user_who_has_logged_out_follow_the_directory(make_wardmq, slapd, readers, name):
    options = slapd.options(**OFTEN, user_filter="(&(uid={user})(!(title=former)))")
    broker = start_chains(make_wardmq, {"default": options})
    broker.cli("group", "add", "readers")
    broker.add_user("shop", "admins")
    shop, dn = broker.channel("shop"), developer(slapd, name)
    shop.exchange_declare("events", "fanout", durable=True)
    broker.cli("grant", "group:readers", "bind", "exchange", "events")
    slapd.editor.join(readers, dn)
    with broker.connect(name, password_of(name)) as connection:
        channel = connection.channel()
        channel.queue_declare("inbox", durable=True)
        channel.queue_bind("inbox", "events")
    broker.restart()
    shop = broker.channel("shop")

    def arrives():
        shop.basic_publish("events", "", b"news")
        return bool(drain(shop, "inbox"))

    slapd.editor.set(dn, **LOCKED)
    await_rechecks(slapd, name)
    assert arrives()
    slapd.editor.leave(readers, dn)
    eventually(arrives, False)
    slapd.editor.join(readers, dn)
    eventually(arrives)
    if name == "deleted":
        slapd.editor.delete(dn)
    else:
        slapd.editor.set(dn, title="former")
    eventually(arrives, False)


def test_a_user_is_asked_about_once_and_on_a_kept_connection(make_wardmq, make_slapd):
    slapd = make_slapd()
    broker, started = start_chains(make_wardmq, {"default": slapd.options(**OFTEN)}), time.monotonic()
    clients = [connect(broker, "alice") for _ in range(20)]
    eventually(lambda: searches(slapd, "alice") >= 10)
    assert searches(slapd, "alice") <= (time.monotonic() - started) / 0.2 + 2
    assert slapd.log().count('BIND dn="uid=alice,ou=people,dc=example,dc=org" method') == len(clients)
    # Besides the logins: the probe at start, the editor, and one for each task that re-checks.
    assert slapd.log().count("ACCEPT") <= len(clients) + 4


@against_the_clock
def test_an_outage_ends_nothing_until_the_grace_has_passed(make_wardmq, make_slapd, slack):
    slapd, grace = make_slapd(), 3 * slack
    broker = start_chains(make_wardmq, {"default": slapd.options(**OFTEN, recheck_grace=f"{grace}s")})
    broker.add_user("watcher", "admins")
    broker.metrics_token = broker.json("token", "create", "watcher")["token"]
    client = connect(broker, "alice")
    slapd.stop()
    eventually(lambda: metric(broker, "recheck_users_in_grace"), 1)
    client.declare(exclusive=True)
    restarted = time.monotonic()
    slapd.start()
    eventually(lambda: metric(broker, "recheck_users_in_grace"), 0)

    slapd.stop()
    client.expect_end()
    assert time.monotonic() - restarted >= grace


def test_it_holds_behind_the_edge_proxy(make_wardmq, slapd, tmp_path):
    site = open_site(make_wardmq)
    with closing(Edge(tmp_path / "edge", site, module("ldap", **slapd.options(**OFTEN, realm="sso")))) as proxy:
        (proxy.folder / "searcher").write_text(SEARCHER_PASSWORD)
        proxy.start()
        site.add_user("owner", "apps")
        site.channel("owner").queue_declare("public.news", durable=True)
        site.cli("grant", "group:apps", "consume", "queue", "public.news")
        dns = {name: developer(slapd, name) for name in ["far-locked", "far-moved"]}
        locked, moved = (connect(proxy, name) for name in dns)
        moved.call(Basic.Consume(queue="public.news"))
        await_rechecks(slapd, "far-moved")
        moved.sync()

        slapd.editor.set(dns["far-locked"], **LOCKED)
        locked.expect_end()
        slapd.editor.leave(DEVELOPERS, dns["far-moved"])
        assert moved.read_command().method.reply_code in (320, 403, 530)


def test_a_deny_reaches_an_absent_users_route_and_outlasts_the_account(make_wardmq, slapd):
    blocked, dn = slapd.add_group("blocked"), developer(slapd, "denied")
    options = {"recheck": "200ms", "groups": {"developers": "apps", "blocked": "blocked"}}
    broker = start_chains(
        make_wardmq, {"default": slapd.options(**options), "other": slapd.options(**options, user_base=GROUPS)}
    )
    broker.add_user("shop", "admins")
    broker.cli("exchange", "create", "events", "--type", "fanout")
    broker.cli("group", "add", "blocked")
    broker.cli("scope", "add", "group:blocked", "exchanges:bind", "--deny")
    broker.cli("grant", "corp/denied", "bind", "exchange", "events")
    with broker.connect("denied", password_of("denied")) as connection:
        channel = connection.channel()
        channel.queue_declare("inbox", durable=True)
        channel.queue_bind("inbox", "events")
    slapd.editor.join(blocked, dn)
    eventually(lambda: len(broker.json("route", "list", "--suspended")), 1)
    slapd.editor.delete(dn)
    eventually(lambda: 'groups="blocked"' in broker.log())
    await_rechecks(slapd, "denied")
    assert len(broker.json("route", "list", "--suspended")) == 1


def test_a_deny_outlasts_an_account_that_is_deleted_while_logged_in(make_wardmq, slapd):
    dn = developer(slapd, "barred")
    slapd.editor.join(slapd.add_group("barring"), dn)
    options = slapd.options(recheck="200ms", groups={"developers": "apps", "barring": "barring"})
    broker = start_chains(make_wardmq, {"default": options})
    broker.cli("exchange", "create", "events", "--type", "fanout")
    broker.cli("group", "add", "barring")
    broker.cli("grant", "corp/barred", "bind", "exchange", "events")
    channel = broker.channel("barred", password_of("barred"))
    channel.queue_declare("inbox", durable=True)
    channel.queue_bind("inbox", "events")
    broker.cli("scope", "add", "group:barring", "exchanges:bind", "--deny")
    slapd.editor.delete(dn)
    eventually(lambda: "the user no longer exists" in broker.log())
    await_rechecks(slapd, "barred")
    assert len(broker.json("route", "list", "--suspended")) == 1


def test_a_namesake_is_not_taken_for_the_user(broker, slapd):
    slapd.add_user("twin", mail="twin@example.org")
    unit = slapd.editor.add(f"ou=lab,{PEOPLE}", "organizationalUnit")
    slapd.editor.add(f"uid=twin,{unit}", "inetOrgPerson", cn="-", sn="-", mail="lab@example.org", userPassword="other")
    with refusal(broker, "another entry has the same name"):
        through(broker, "by-mail").plain("lab@example.org", "other")

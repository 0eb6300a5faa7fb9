"""The console in headless Chromium."""

import re
from urllib.parse import urlencode

import pytest
from admin_support import can_log_in, names
from playwright.sync_api import expect

from harness import eventually, refused

MARKUP = '<img src=x onerror="document.title=1">&amp; #?/%'


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq().start()
    broker.add_user("operator", "admins")
    for user in ("alice", "bob"):
        broker.add_user(user, "apps")
    channel = broker.channel("alice")
    channel.exchange_declare("events", "topic")
    channel.queue_declare("orders")
    channel.queue_bind("orders", "events", "order.*")
    broker.channel("bob").queue_declare("bobs")
    return broker


def at(page, name):
    return f"{page}?{urlencode({'namespace': '/', 'name': name})}"


def row(page, table, text):
    return page.get_by_role("table", name=table).get_by_role("row").filter(has_text=text)


def press(scope, name):
    scope.get_by_role("button", name=name).click()


def answer(page, action, fields=None):
    """Fills in the open dialog and submits it."""
    dialog = page.get_by_role("dialog")
    for label, value in (fields or {}).items():
        dialog.get_by_label(re.compile("^" + label)).fill(value)
    dialog.get_by_role("button", name=action, exact=True).click()


def tab_to(page, target):
    for _ in range(40):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"the keyboard does not reach {target}")


def test_signing_in_and_out(broker, visit):
    broker.add_user("carol")
    page = visit(at="tokens")
    page.get_by_label("User").fill("carol")
    page.get_by_label("Password").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_have_text("Login refused.")
    page.get_by_label("Password").fill(broker.password("carol"))
    press(page, "Sign in")
    expect(page.get_by_role("heading", level=1)).to_have_text("Tokens")
    assert page.evaluate("document.cookie") == ""
    page.reload()
    press(page, "Sign out")
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    assert page.context.cookies() == []

    page = visit("carol")
    broker.cli("user", "disable", "carol")
    expect(page.get_by_role("status")).to_contain_text("session has ended")


def test_each_person_sees_only_what_they_may(visit):
    page = visit("bob", "queues")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Overview", "Queues", "Exchanges", "Connections", "Tokens"]
    )
    expect(page.get_by_role("table").get_by_role("link")).to_have_text(["bobs"])
    for hidden in (at("queue", "orders"), "audit", "user?name=alice"):
        page.goto(page.url.split("#")[0] + "#/" + hidden)
        expect(page.get_by_role("alert")).to_contain_text("may not get")
        expect(page.get_by_role("table")).to_have_count(0)


def test_an_owner_shares_a_queue_by_keyboard_and_sees_why(broker, visit):
    page = visit("alice", "queues")
    tab_to(page, page.get_by_role("link", name="orders"))
    page.wait_for_event("response", lambda response: "/api/queues" in response.url)
    page.keyboard.press("Enter")
    share = page.get_by_role("button", name="Share this queue")
    tab_to(page, share)
    page.keyboard.press("Enter")
    page.keyboard.type("nobody")
    for key in ("Tab", "Space", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text('no user "nobody"')
    page.keyboard.press("Shift+Tab")
    page.keyboard.type("bob\n")
    expect(row(page, "Who can do what", "user:bob").get_by_role("cell")).to_have_text(
        ["user:bob", "publish", "grant to user:bob"]
    )
    expect(share).to_be_focused()
    expect(row(page, "Routes", "order.*")).to_contain_text("live")
    bob = broker.channel("bob")
    bob.basic_publish("", "orders", b"x")

    page.get_by_label("Can this user").fill("bob")
    page.get_by_label("do this").select_option("consume")
    press(page, "Check")
    expect(page.get_by_text("wardmq grant bob consume queue orders")).to_be_visible()

    press(row(page, "Grants", "user:bob"), "Revoke")
    answer(page, "Revoke")
    expect(page.get_by_text("It is not shared with anyone.")).to_be_visible()
    with refused(403):
        bob.basic_publish("", "orders", b"x")


def test_a_grantee_gets_only_their_buttons_and_a_transfer_hands_them_over(broker, visit):
    broker.channel("alice").queue_declare("lent")
    broker.cli("grant", "bob", "get,purge", "queue", "lent")
    bob = visit("bob", at("queue", "lent"))
    expect(bob.get_by_role("main").get_by_role("button")).to_have_text(["Purge", "Check"])

    alice = visit("alice", at("queue", "lent"))
    press(alice, "Transfer")
    answer(alice, "Transfer", {"New owner": "bob"})
    expect(alice.get_by_role("main").get_by_role("button")).to_have_count(0)
    bob.reload()
    press(bob, "Delete")
    answer(bob, "Delete")
    expect(bob.get_by_role("heading", level=1)).to_have_text("Queues")
    assert "lent" not in names(broker.json("grants"))


def test_charts_follow_the_queue(broker, visit):
    channel = broker.channel("alice")
    channel.queue_declare("moving")
    page = visit("alice", at("queue", "moving"))
    depth = page.get_by_role("region", name="Queued messages")
    expect(depth).to_contain_text("Ready 0")
    for _ in range(7):
        channel.basic_publish("", "moving", b"x")
    expect(depth).to_contain_text("Ready 7")
    expect(depth.get_by_role("img")).to_have_attribute("aria-label", re.compile("at most 7$"))
    expect(depth.locator("path.series-0")).to_have_attribute("d", re.compile(r"^M[\d.]+ 100h0.*L100 12\.5$"))
    expect(page.get_by_role("region", name="Message rates")).not_to_contain_text("Published 0/s")

    press(page, "Purge")
    page.keyboard.press("Enter")
    assert channel.queue_declare("moving", passive=True).method.message_count == 7
    press(page, "Purge")
    answer(page, "Purge")
    expect(depth).to_contain_text("Ready 0")


def test_names_and_bodies_stay_text(broker, visit):
    channel = broker.channel("alice")
    for name in (MARKUP + "\u202e", ".."):
        channel.queue_declare(name)
    channel.basic_publish("", MARKUP + "\u202e", f"<script>alert(1)</script>\n{MARKUP}".encode())
    page = visit("alice", "queues")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(rf"Queue {MARKUP}\u{{202e}}")
    press(page, "Peek")
    expect(page.locator("pre")).to_have_text(f"<script>alert(1)</script>\n{MARKUP}")
    expect(page.locator("main img, dialog img, body script")).to_have_count(0)
    assert channel.queue_declare(MARKUP + "\u202e", passive=True).method.message_count == 1

    page.goto(f"{broker.http_url}/#/{at('queue', '..')}")
    expect(page.get_by_role("alert")).to_contain_text("cannot be part of a URL")


def test_long_lists_are_paged_and_filtered(broker, visit):
    broker.add_user("many", "apps")
    channel = broker.channel("many")
    for number in range(55):
        channel.queue_declare(f"many.{number:02}")
    page = visit("many", "queues")
    links = page.get_by_role("table").get_by_role("link")
    expect(links).to_have_count(50)
    press(page, "Next")
    expect(links).to_have_text([f"many.{number}" for number in range(50, 55)])
    page.get_by_label("Filter by name").fill("many.07")
    expect(links).to_have_text(["many.07"])


def test_an_administrator_manages_people(broker, visit):
    page = visit("operator", "groups")
    press(page, "Add group")
    answer(page, "Add", {"Name": "team"})
    press(page, "Add scope")
    answer(page, "Add", {"Scope": "queues:consume", "On names": "orders"})
    expect(row(page, "Scopes", "queues:consume")).to_contain_text("orders")

    page.get_by_role("link", name="Users").click()
    press(page, "Add user")
    answer(page, "Add", {"Name": "dave", "Password": "first one", "Repeat it": "first one", "Groups": "apps, team"})
    press(page, "Change password")
    answer(page, "Change", {"New password": "second one", "Repeat it": "second one"})
    expect(page.get_by_text("Changed the password.")).to_be_visible()
    assert can_log_in(broker, "dave", "second one")
    broker.cli("can", "dave", "consume", "queue", "orders")

    page.get_by_role("link", name="team").click()
    press(row(page, "Members", "dave"), "Remove")
    answer(page, "Remove")
    expect(page.get_by_text("No stored user is a member.")).to_be_visible()
    page.go_back()
    press(page, "Disable")
    answer(page, "Disable")
    expect(page.get_by_role("button", name="Enable")).to_be_visible()
    assert not broker.json("user", "show", "dave")["enabled"]
    press(page, "Delete")
    answer(page, "Delete")
    expect(row(page, "Users", "alice")).to_be_visible()
    expect(row(page, "Users", "dave")).to_have_count(0)

    page.get_by_role("link", name="Audit log").click()
    page.get_by_label("Text").fill("user.delete")
    press(page, "Search")
    expect(page.get_by_role("table").get_by_role("row")).to_have_text(
        ["TimeEventActorActionTargetRule", re.compile("operator.*user dave")]
    )


def test_a_token_is_shown_once_and_revoked(broker, visit):
    page = visit("bob", "tokens")
    press(page, "Create token")
    answer(page, "Create", {"Narrowed to": "queues:publish, queues:get on bobs"})
    token = page.get_by_role("textbox", name=re.compile("^Token")).input_value()
    assert broker.json("whoami", token=token)["only"] == ["queues:publish in *", "queues:get in * on bobs"]
    press(page, "Done")
    expect(page.locator("dialog")).to_have_count(0)
    assert token not in page.content()
    press(page, "Revoke")
    answer(page, "Revoke")
    eventually(lambda: broker.json("token", "list", "bob"), [])


def test_a_connection_is_listed_and_closed(broker, visit):
    connection = broker.connect("bob", client_properties={"connection_name": "packer"})
    page = visit("operator", "connections")
    press(row(page, "Connections", "packer"), "Close")
    answer(page, "Close")
    with refused(320):
        connection.sleep(30)


def test_every_page_fits_a_phone(broker, visit):
    page = visit("operator", viewport={"width": 340, "height": 700})
    lists = ["overview", "queues", "exchanges", "connections", "users", "groups", "tokens", "audit", "me"]
    for address in [*lists, at("queue", "orders"), at("exchange", "events"), "user?name=alice", "group?name=admins"]:
        page.goto(f"{broker.http_url}/#/{address}")
        expect(page.locator("main .panel").first).to_be_visible()
        expect(page.get_by_text("Loading…")).to_have_count(0)
        expect(page.get_by_role("alert").first).to_be_empty()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, address


def test_the_theme_follows_the_system_until_one_is_chosen(visit):
    def is_dark(page):
        return int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128

    assert not is_dark(visit(color_scheme="light"))
    page = visit(color_scheme="dark")
    assert is_dark(page)
    press(page, "Theme")
    page.reload()
    expect(page.get_by_role("button", name="Theme: light")).to_be_visible()
    assert not is_dark(page)

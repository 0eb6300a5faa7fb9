"""What all pages share: signing in, lists, dialogs, staying fresh, and their look."""

import re
import signal

import pytest
from console_support import answer, at, change, column, depth, go, notice, press, row, tab_to, tick, tools
from playwright.sync_api import expect

from harness import refused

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
    expect(page.get_by_text("Your session has ended")).to_be_visible()


def test_each_person_sees_only_what_they_may_and_browsing_is_refused_nothing(broker, visit):
    page = visit("bob", "queues")
    links = page.get_by_role("navigation").get_by_role("link")
    pages = "Overview, Queues, Exchanges, Routes, Shovels and federation, Refusals, Sharing, Tokens, Quotas"
    expect(links).to_have_text(pages.split(", "))
    expect(column(page, "Queues")).to_have_text(["bobs"])
    for address in [link.get_attribute("href")[2:] for link in links.all()] + ["me", at("queue", "bobs")]:
        go(page, address)
        expect(page.get_by_role("alert")).to_be_empty()
        expect(page.get_by_role("main")).not_to_contain_text(re.compile("orders|alice"))
    for hidden in (at("queue", "orders"), at("queue", "never made"), "audit"):
        go(page, hidden)
        expect(page.get_by_role("main")).to_contain_text("may not see")
    assert broker.json("audit", "search", "--event", "refused", "--actor", "bob") == []
    go(page, "user?name=alice")
    expect(page.get_by_role("alert")).to_contain_text("may not get")


def test_the_navigation_follows_rights_and_a_narrowed_token(broker, visit):
    broker.add_user("rising")
    page = visit("rising")
    users = page.get_by_role("navigation").get_by_role("link", name="Users")
    expect(users).to_have_count(0)
    broker.cli("group", "join", "admins", "rising")
    expect(users).to_be_visible()

    token = broker.json("token", "create", "operator", "--only", "queues:get")["token"]
    page = visit("operator", "tokens", secret=token)
    expect(page.get_by_role("navigation")).not_to_contain_text(re.compile("Users|Audit|Namespaces|Export|Connections"))
    expect(tools(page)).to_have_count(0)
    go(page, at("queue", "orders"))
    expect(page.get_by_text("Owned by")).to_be_visible()
    expect(tools(page)).to_have_count(0)


def test_an_owner_shares_a_queue_by_keyboard_and_sees_why(broker, visit):
    page = visit("alice", "queues")
    tab_to(page, page.get_by_role("link", name="orders"))
    with page.expect_response(lambda response: "/api/queues" in response.url):
        tick(page)
    page.keyboard.press("Enter")
    share = page.get_by_role("button", name="Share this queue")
    tab_to(page, share)
    page.keyboard.press("Enter")
    page.keyboard.type("nobody")
    for key in ("Tab", "Tab", "Space", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text('no user "nobody"')
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Shift+Tab")
    page.keyboard.type("bob\n")
    holder = row(page, "Who can do what", "user:bob").get_by_role("cell")
    expect(holder).to_have_text(["user:bob", "get, publish", "grant to user:bob"])
    expect(share).to_be_focused()
    bob = broker.channel("bob")
    bob.basic_publish("", "orders", b"x")

    press(row(page, "Grants", "user:bob"), "Revoke")
    change(page, "Revoke", {}, "Revoked get, publish from user:bob.")
    expect(page.get_by_text("It is not shared with anyone.")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_be_focused()
    with refused(403):
        bob.basic_publish("", "orders", b"x")


def test_names_and_bodies_stay_text(broker, visit):
    channel = broker.channel("alice")
    for name in (MARKUP + "\u202e", ".."):
        channel.queue_declare(name)
    channel.basic_publish("", MARKUP + "\u202e", f"<script>alert(1)</script>\n{MARKUP}".encode())
    page = visit("alice", "queues")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(rf'Queue "{MARKUP}\u{{202e}}"')
    page.get_by_role("link", name="Messages").click()
    expect(page.locator("pre")).to_have_text(f"<script>alert(1)</script>\n{MARKUP}")
    expect(page.locator("main img, body script")).to_have_count(0)
    go(page, at("queue", ".."))
    expect(page.get_by_role("alert")).to_contain_text("cannot be part of a URL")


def test_lists_sort_filter_page_and_keep_that_in_the_address(broker, visit):
    broker.add_user("many", "apps")
    channel = broker.channel("many")
    for number in range(55):
        channel.queue_declare(f"many.{number:02}")
    channel.basic_publish("", "many.31", b"x")
    page = visit("many", "queues")
    names = column(page, "Queues")
    expect(names).to_have_count(50)
    press(page, "Ready")
    expect(names.first).to_have_text("many.31")
    press(page, "Name")
    page.get_by_label("Filter queues").fill("MANY ")
    expect(page).to_have_url(re.compile("filter=MANY"))
    press(page, "Next")
    last = [f"many.{number}" for number in range(50, 55)]
    expect(names).to_have_text(last)
    page.get_by_role("link", name="many.52").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Queue many.52")
    page.go_back()
    expect(names).to_have_text(last)
    expect(page.get_by_label("Filter queues")).to_have_value("MANY ")
    page.get_by_label("Filter queues").fill("nothing")
    expect(page.get_by_text('Nothing matches "nothing".')).to_be_visible()
    expect(page.get_by_label("Filter queues")).to_be_focused()

    page = visit("operator", "users?sort=-name&filter=APPS+enabled")
    expect(column(page, "Users")).to_have_text(["many", "bob", "alice"])


def test_a_dialog_holds_still_while_its_change_is_under_way(broker, visit):
    channel, held = broker.channel("alice"), []
    channel.queue_declare("slow")
    channel.basic_publish("", "slow", b"x")
    page = visit("alice", at("queue", "slow"))
    press(page, "Purge")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert depth(channel, "slow") == 1

    page.route("**/contents", lambda route: held.append(route))
    press(page, "Purge")
    with page.expect_request("**/contents"):
        answer(page, "Purge")
    expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_visible()
    held[0].continue_()
    expect(notice(page)).to_have_text("Purged slow.")
    press(page, "Publish")
    expect(notice(page)).to_be_empty()


def test_a_frozen_broker_is_reported_and_a_page_opened_meanwhile_recovers(broker, visit):
    page = visit("bob")
    # The real patience would add six seconds.
    page.evaluate("() => { const real = AbortSignal.timeout; AbortSignal.timeout = ms => real(ms / 6); }")
    broker.signal(signal.SIGSTOP)
    try:
        go(page, at("queue", "bobs"))
        expect(page.get_by_role("alert")).to_contain_text("The broker does not answer")
    finally:
        broker.signal(signal.SIGCONT)
    expect(page.get_by_text("Owned by")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_empty()


def test_an_alarm_stands_on_every_page(make_wardmq, visit):
    full = make_wardmq("[memory]\nwatermark = 1048576").start()
    full.add_user("anyone")
    page = visit("anyone", broker=full)
    for address in ("overview", "tokens"):
        go(page, address)
        expect(page.get_by_role("region", name="Alarms")).to_contain_text("Memory alarm. All publishers are blocked.")


def test_every_page_fits_a_phone(broker, visit):
    page = visit("operator", viewport={"width": 340, "height": 700})
    press(page, "Menu")
    listed = [link.get_attribute("href")[2:] for link in page.get_by_role("navigation").get_by_role("link").all()]
    assert len(listed) == 18
    single = [at("queue", "orders"), at("exchange", "events"), at("messages", "orders"), "user?name=alice"]
    for address in [*listed, *single, "group?name=admins", "me", "channels", "consumers", "cluster"]:
        go(page, address)
        expect(page.get_by_role("alert")).to_be_empty()
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, address


def test_the_theme_follows_the_system_until_one_is_chosen(visit):
    def is_dark(page):
        return int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128

    assert not is_dark(visit(color_scheme="light"))
    page = visit(color_scheme="dark")
    assert is_dark(page)
    press(page, "Theme:")
    page.reload()
    expect(page.get_by_role("button", name="Theme: light")).to_be_visible()
    assert not is_dark(page)

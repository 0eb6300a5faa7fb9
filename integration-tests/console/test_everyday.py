"""A page offers what works, and says what is so."""

import json
import re

import pika
import pytest
from console_support import answer, at, change, depth, go, notice, press, row, tick, tools
from playwright.sync_api import expect

from harness import eventually

BACKLOG = 10_000


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq().start()
    broker.add_user("operator", "admins")
    broker.add_user("alice")
    broker.add_user("bob", "apps")
    broker.cli("team", "add", "shop", "--member", "alice")
    return broker


def fact(page, label):
    return page.locator(f"dt:text-is('{label}') + dd")


class SlowMove:
    """Holds each step of a move until the test lets it go, and has the broker move only one batch in it."""

    def __init__(self, broker, visit, name):
        self.channel, self.name = broker.connect("bob").channel(), name
        for queue in (name, f"{name}.to"):
            self.channel.queue_declare(queue)
        for _ in range(BACKLOG):
            self.channel.basic_publish("", name, b"x")
        eventually(lambda: depth(self.channel, name), BACKLOG)
        self.page, self.held, self.is_slow = visit("bob", at("queue", name)), [], True
        self.page.route(
            "**/api/ward/move/**", lambda route: self.held.append(route) if self.is_slow else route.continue_()
        )
        self.dialog = self.page.get_by_role("dialog")
        self.stop = self.dialog.get_by_role("button", name="Stop")
        press(self.page, "Move")

    def step(self, then_slowly=True):
        # Playwright hands over a request only during a call.
        eventually(lambda: self.page.evaluate("true") and len(self.held), 1)
        route, self.is_slow = self.held.pop(), then_slowly
        route.continue_(post_data=json.dumps(route.request.post_data_json | {"seconds": 0}))

    def depths(self):
        return [depth(self.channel, queue) for queue in (self.name, f"{self.name}.to")]


def test_a_long_move_is_stopped_and_loses_nothing(broker, visit):
    move = SlowMove(broker, visit, "long")
    answer(move.page, "Move", {"To queue": "long.to"})
    move.stop.focus()
    move.step()
    expect(move.dialog).to_contain_text("so far")
    expect(move.stop).to_be_focused()
    move.dialog.get_by_label("At most").fill("1")
    move.stop.click()
    move.step()
    expect(notice(move.page)).to_contain_text("Stopped.")
    left, moved = move.depths()
    assert left > 0 and moved > 0 and left + moved == BACKLOG
    expect(notice(move.page)).to_contain_text(f"Moved {moved:,} messages.")
    assert move.held == []


def test_a_stop_does_not_outlast_a_move_that_failed(broker, visit):
    move = SlowMove(broker, visit, "again")
    answer(move.page, "Move", {"To queue": "mistyped"})
    move.stop.click()
    move.step()
    expect(move.dialog.get_by_role("alert")).to_contain_text("mistyped")
    expect(move.stop).to_have_count(0)
    answer(move.page, "Move", {"To queue": "again.to"})
    move.step()
    expect(move.dialog).to_contain_text("so far")
    expect(move.stop).to_be_enabled()
    move.step(then_slowly=False)
    expect(notice(move.page)).to_have_text(f"Moved {BACKLOG:,} messages.")
    assert move.depths() == [0, BACKLOG]


def test_the_connections_of_one_user_are_closed(broker, visit):
    broker.add_user("carol", "apps")
    broker.add_user("caroline", "apps")
    theirs, other = [broker.connect("carol") for _ in range(2)], broker.connect("caroline")
    page = visit("operator", "user?name=carol")
    expect(fact(page, "Connections")).to_have_text("2 open")
    press(page, "Close connections")
    change(page, "Close", {"Reason": "new release & more"}, "Closed the connections of carol.")
    for connection in theirs:
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match=r"320.*new release & more"):
            connection.channel()
    assert other.channel().is_open
    tick(page)
    expect(fact(page, "Connections")).to_contain_text("none")
    expect(tools(page).filter(has_text="Close connections")).to_have_count(0)


def test_closing_connections_is_offered_only_where_it_is_allowed(broker, visit):
    for user in ("helpdesk", "near", "far", "unseen", "unrelated"):
        broker.add_user(user, "apps")
    broker.cli("scope", "add", "helpdesk", "users:get")
    for right, user in (("get", "near"), ("close", "near"), ("get", "far"), ("close", "unseen")):
        broker.cli("scope", "add", "helpdesk", f"connections:{right}", "--on", user)
    connections = {user: broker.connect(user) for user in ("near", "far", "unseen", "unrelated")}
    page = visit("helpdesk")
    for user, offered in (("near", 1), ("far", 0), ("unrelated", 0), ("unseen", 1)):
        go(page, f"user?name={user}")
        expect(tools(page).filter(has_text="Close connections")).to_have_count(offered)
    press(page, "Close connections")
    change(page, "Close", {}, "Closed any connections of unseen.")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        connections["unseen"].channel()


def test_a_member_is_told_the_teams_names_and_gives_a_size_with_a_unit(broker, visit):
    page = visit("alice", "exchanges")
    name = page.get_by_role("dialog").get_by_label("Name", exact=True)
    press(page, "Add exchange")
    expect(name).to_have_accessible_description("Your names: shop.*")
    page.keyboard.press("Escape")
    go(page, "queues")
    press(page, "Add stream")
    expect(name).to_have_accessible_description("Your names: shop.*")
    answer(page, "Add", {"Name": "shop.log", "Most bytes": "plenty"})
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("is not a size")
    change(page, "Add", {"Most bytes": "10 GiB"}, "Added the stream shop.log.")
    assert broker.json("queue", "show", "shop.log")["arguments"]["x-max-length-bytes"] == 10 << 30


@pytest.mark.parametrize("kind", ["exchange", "queue"])
def test_whoever_may_only_bind_can_do_so_from_that_page(broker, visit, kind):
    alice, bob = broker.channel("alice"), broker.channel("bob")
    shared, own = f"shop.{kind}", f"bobs.for.{kind}"
    source, destination = (shared, own) if kind == "exchange" else (own, shared)
    sender, receiver = (alice, bob) if kind == "exchange" else (bob, alice)
    sender.exchange_declare(source, "fanout")
    receiver.queue_declare(destination)
    broker.cli("grant", "bob", "bind", kind, shared)
    page = visit("bob", at(kind, shared))
    press(page, "Add binding")
    change(
        page, "Bind", {"Destination" if kind == "exchange" else "Exchange": own}, f"Bound {destination} to {source}."
    )
    sender.basic_publish(source, "", b"x")
    assert depth(receiver, destination) == 1


def test_a_refusal_names_an_owner_only_where_there_can_be_one(broker, visit):
    broker.channel("bob").queue_declare("private")
    assert broker.cli("queue", "create", "outside", user="alice", check=False).returncode == 1
    assert broker.cli("peek", "private", user="alice", check=False).returncode == 1
    page = visit("alice", "refusals")
    expect(row(page, "Refusals", "create queue outside")).to_contain_text("An administrator can run")
    expect(row(page, "Refusals", "private")).to_contain_text("Ask its owner")


def test_deleting_a_user_says_that_their_routes_go_on(broker, visit):
    broker.add_user("leaver", "apps")
    channel = broker.channel("leaver")
    channel.exchange_declare("left", durable=True)
    channel.queue_declare("left", durable=True)
    channel.queue_bind("left", "left")
    channel.connection.close()
    page = visit("operator", "user?name=leaver")
    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("routes go on working, and pass to the heir")
    change(page, "Delete", {}, "Deleted leaver.")
    go(page, at("queue", "left"))
    expect(page.get_by_role("row").filter(has_text="Unbind")).to_contain_text(re.compile(r"group:admins.*live"))


def test_the_status_tells_how_long_the_broker_has_run(visit):
    page = visit("operator", "broker")
    expect(fact(page, "Running for")).to_have_text(re.compile(r"^(less than a minute|\d+ minutes?)$"))
    spell = "async uptime => (await import('./console/lib/format.js')).duration(uptime)"
    assert page.evaluate(spell, (2 * 86_400 + 61) * 1000) == "2 days, 1 minute"


def test_the_command_line_marks_a_missing_destination_as_the_console_does(broker, visit):
    broker.channel("bob").queue_declare("orphan", arguments={"x-dead-letter-exchange": "nowhere"})
    expect(row(visit("bob", "routes"), "Routes", "orphan")).to_contain_text("no destination")
    assert re.search(r"queue:orphan .* no destination ", broker.cli("route", "list").stdout)
    (route,) = (each for each in broker.json("route", "list") if each["source"] == "queue:orphan")
    assert (route["state"], route["destination_missing"]) == ("live", True)

"""Queues, exchanges, messages and routes, as their owners work with them."""

import re

import pika
import pytest
from console_support import answer, at, change, column, depth, go, notice, press, row, tick, tools
from playwright.sync_api import expect

from harness import eventually, refused


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq('[metrics]\nhistory_interval = "1s"').start()
    broker.add_user("operator", "admins")
    for user in ("alice", "bob"):
        broker.add_user(user, "apps")
    return broker


def test_an_owner_builds_a_topology_and_sends_a_message_through_it(broker, visit):
    page = visit("alice", "queues")
    for said in ("Added the queue built.", "The queue built was there already."):
        go(page, "queues")
        press(page, "Add queue")
        change(page, "Add", {"Name": "built", "Type": "quorum", "Most messages": "5"}, said)
    expect(page.get_by_role("main")).to_contain_text("x-max-length = 5")
    go(page, "exchanges")
    press(page, "Add exchange")
    change(page, "Add", {"Name": "hub"}, "Added the exchange hub.")
    for said in ("Bound built to hub.", "That binding was there already."):
        press(page, "Add binding")
        change(page, "Bind", {"Destination": "built", "Binding key": "a/b.#"}, said)
    for key, said in (("other", "reached no queue"), ("a/b.c", "Published a message to hub.")):
        press(page, "Publish")
        change(page, "Publish", {"Routing key": key, "Body": "héllo", "Headers": "id=1234567890123456789\nby=me"}, said)
    _, properties, body = broker.channel("alice").basic_get("built", auto_ack=True)
    assert (properties.headers, body.decode()) == ({"id": 1234567890123456789, "by": "me"}, "héllo")

    press(page, "Unbind")
    change(page, "Unbind", {}, "Unbound built from hub.")
    expect(page.get_by_text("No bindings or other routes.")).to_be_visible()
    press(page, "Delete")
    change(page, "Delete", {}, "Deleted the exchange hub in namespace /.")
    expect(page.get_by_text("No exchanges that you may see.")).to_be_visible()


def test_messages_are_browsed_page_by_page_exactly_and_without_a_delivery(broker, visit):
    channel, long = broker.channel("alice"), "x" + "é" * 3000
    channel.queue_declare("browsed", arguments={"x-max-priority": 2})
    for number in range(44):
        channel.basic_publish("", "browsed", f"body {number}".encode())
    first = pika.BasicProperties(priority=2, headers={"id": 1234567890123456789})
    channel.basic_publish("", "browsed", long.encode(), first)

    page = visit("alice", at("messages", "browsed"))
    expect(page.get_by_text("1–20 of 45").first).to_be_visible()
    message = page.get_by_role("article", name="Message 1", exact=True)
    expect(message).to_contain_text("id = 1234567890123456789")
    expect(message.locator("pre")).to_have_text(long[:1000])
    with page.expect_download() as download:
        press(message, "Download")
    assert download.value.path().read_text() == long
    press(message, "Show all")
    expect(page.get_by_role("dialog").locator("pre")).to_have_text(long)
    press(page, "Done")
    for shown in ("21–40 of 45", "41–45 of 45"):
        page.get_by_role("button", name="Next").first.click()
        expect(page.get_by_text(shown).first).to_be_visible()
    expect(page.locator("pre")).to_have_text([f"body {number}" for number in range(39, 44)])
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    press(page, "Previous")
    expect(page.locator("pre").first).to_have_text("body 19")

    broker.cli("peek", "browsed")
    shown = broker.json("queue", "show", "browsed")
    assert (shown["messages_ready"], shown["message_stats"]["deliver_get"]) == (45, 0)
    assert not channel.basic_get("browsed")[0].redelivered


def test_messages_are_moved_and_dead_letters_sent_back(broker, visit):
    channel = broker.channel("alice")
    channel.queue_declare("work", arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed"})
    for name in ("failed", "parked"):
        channel.queue_declare(name)
    for _ in range(5):
        channel.basic_publish("", "work", b"x")
        channel.basic_reject(channel.basic_get("work")[0].delivery_tag, requeue=False)
    eventually(lambda: depth(channel, "failed"), 5)
    page = visit("alice", at("queue", "failed"))
    press(page, "Move")
    change(page, "Move", {"To queue": "parked", "At most": "2"}, "Moved 2 messages.")
    press(page, "Publish")
    change(page, "Publish", {"Body": "never died"}, "Published a message to failed.")
    press(page, "Send dead letters back")
    change(page, "Send back", {}, "Moved 3 messages. 1 message stayed.")
    assert [depth(channel, name) for name in ("work", "failed", "parked")] == [3, 1, 2]


def test_waiting_dead_letters_are_shown_counted_and_purged(broker, visit):
    broker.channel("bob").exchange_declare("morgue", "fanout")
    broker.cli("grant", "alice", "publish", "exchange", "morgue")
    channel = broker.channel("alice")
    channel.queue_declare("stuck", arguments={"x-dead-letter-exchange": "morgue", "x-max-length": 1})
    broker.cli("revoke", "alice", "publish", "exchange", "morgue")
    for body in (b"one", b"two", b"three"):
        channel.basic_publish("", "stuck", body)
    page = visit("alice", "queues")
    expect(row(page, "Queues", "stuck")).to_contain_text("2 dead letters wait")
    page.get_by_role("region", name="Alarms").get_by_role("link", name="See which").click()
    expect(row(page, "Routes", "stuck")).to_contain_text("suspended2 waiting")
    page.get_by_role("link", name="stuck").click()
    page.get_by_role("link", name="Dead letters that wait 2").click()
    expect(page.locator("pre")).to_have_text(["one", "two"])
    page.go_back()
    press(page, "Purge")
    text = "1 message and 2 waiting dead letters from the queue stuck in namespace /"
    expect(page.get_by_role("dialog")).to_contain_text(text)
    change(page, "Purge", {}, "Purged stuck.")
    assert broker.json("queue", "show", "stuck")["dead_letters_waiting"] == 0
    press(page, "Delete")
    change(page, "Delete", {}, "Deleted the queue stuck")
    expect(page.get_by_role("region", name="Alarms", include_hidden=True)).to_be_empty()


def test_the_picture_follows_messages_across_teams_as_far_as_one_may_see(broker, visit):
    alice, bob = broker.channel("alice"), broker.channel("bob")
    alice.exchange_declare("news", "topic")
    broker.cli("grant", "bob", "bind", "exchange", "news")
    bob.exchange_declare("relay", "fanout")
    bob.exchange_bind("relay", "news", "sport.#")
    bob.queue_declare("behind")
    bob.queue_bind("behind", "relay")
    page = visit("alice", at("exchange", "news"))
    picture = page.get_by_role("group", name="Picture of the routes")
    expect(picture).to_contain_text("sport.# relay exchange")
    expect(picture).not_to_contain_text(re.compile("behind|user:bob"))

    broker.cli("grant", "alice", "get", "exchange", "relay")
    tick(page)
    expect(picture).to_contain_text(re.compile("relay exchange · user:bob.*behind queue$"))
    press(row(page, "Grants", "user:bob"), "Revoke")
    answer(page, "Revoke")
    expect(page.get_by_role("dialog")).to_contain_text("binding from exchange:news to exchange:relay")
    change(page, "Revoke", {}, "1 route is now suspended.")
    expect(picture).to_contain_text("sport.# suspended")
    press(page, "Unbind")
    change(page, "Unbind", {}, "Unbound relay from news.")


def test_a_queues_page_stays_true(broker, visit):
    channel = broker.channel("alice")
    channel.exchange_declare("bin", "fanout")
    channel.queue_declare("fresh", arguments={"x-dead-letter-exchange": "bin"})
    broker.cli("grant", "bob", "get", "queue", "fresh")
    page = visit("alice", at("queue", "fresh"))
    expect(row(page, "Routes", "bin")).to_contain_text("live")
    press(row(page, "Grants", "user:bob"), "Revoke")
    broker.cli("grant", "bob", "purge", "queue", "fresh")
    change(page, "Revoke", {}, "Revoked get from user:bob. They still have a grant of purge.")

    channel.exchange_delete("bin")
    broker.cli("grant", "bob", "bind", "queue", "fresh")
    for _ in range(7):
        channel.basic_publish("", "fresh", b"x")
    expect(row(page, "Routes", "bin")).to_contain_text("no destination")
    expect(row(page, "Grants", "user:bob")).to_contain_text("bind")
    chart = page.get_by_role("region", name="Queued messages")
    expect(chart).to_contain_text("Ready 7")
    expect(chart.locator("path.series-0")).to_have_attribute("d", re.compile(r"100\.00 12\.50(h0)?$"))
    channel.queue_delete("fresh")
    tick(page)
    expect(page.get_by_text("There is no such queue")).to_be_visible()
    expect(tools(page)).to_have_count(0)


def test_only_what_would_be_allowed_is_offered(broker, visit):
    channel = broker.channel("alice")
    channel.queue_declare("lent")
    channel.queue_declare("mine.alone", exclusive=True)
    broker.cli("grant", "bob", "get,purge", "queue", "lent")
    bob = visit("bob", at("queue", "lent"))
    expect(tools(bob)).to_have_text(["Purge"])
    press(bob, "Check")
    expect(bob.get_by_label("Can this user")).to_have_count(0)
    answer(bob, "Check", {"Action": "purge"})
    expect(bob.get_by_role("dialog")).to_contain_text("yes grant to user:bob")
    press(bob, "Close")
    broker.cli("grant", "bob", "grant", "queue", "lent")
    tick(bob)
    expect(tools(bob)).to_have_text(["Purge", "Share this queue"])
    expect(bob.get_by_role("button", name="Transfer")).to_have_count(0)

    alice = visit("alice", at("queue", "mine.alone"))
    expect(tools(alice)).to_have_text(["Publish", "Share this queue"])
    go(alice, at("queue", "lent"))
    press(alice, "Transfer")
    change(alice, "Transfer", {"New owner": "user:bob"}, "Transferred lent to user:bob.")
    expect(tools(alice)).to_have_count(0)


def test_consume_alone_lets_a_colleague_find_the_queue_and_its_owner_see_them(broker, visit):
    channel = broker.channel("alice")
    channel.queue_declare("inbox")
    channel.basic_publish("", "inbox", b"for bob")
    broker.cli("grant", "bob", "consume", "queue", "inbox")
    bob = visit("bob", "queues")
    row(bob, "Also shared with you", "inbox").get_by_role("link").click()
    expect(tools(bob)).to_have_text(["Messages", "Move", "Send dead letters back"])
    tools(bob).first.click()
    expect(bob.locator("pre")).to_have_text("for bob")

    connection = broker.connect("bob", client_properties={"connection_name": "Packer"})
    connection.channel().basic_consume("inbox", print)
    alice = visit("alice", at("queue", "inbox"))
    expect(column(alice, "Consumers")).to_have_text(["bob"])
    expect(alice.get_by_role("region", name="Consumers")).not_to_contain_text("127.0.0.1")

    page = visit("operator", at("queue", "inbox"))
    row(page, "Consumers", "bob").get_by_role("link").click()
    expect(page.get_by_role("main")).to_contain_text("Packer")
    press(page, "Close channel 1")
    change(page, "Close", {}, "Closed channel 1 of bob.")
    go(page, "connections?filter=BOB+packer")
    expect(column(page, "Connections", 4)).to_have_text(["Packer"])
    press(page, "Close")
    change(page, "Close", {"Reason": "moving house"}, "Closed the connection of bob")
    with refused(320, "moving house"):
        for _ in range(300):
            connection.sleep(0.1)


def test_a_stream_is_made_read_from_an_offset_and_loses_a_reader(broker, visit):
    page = visit("alice", "queues")
    press(page, "Add stream")
    change(page, "Add", {"Name": "log", "Keep messages for": "7D"}, "Added the stream log.")
    expect(tools(page)).to_have_text(["Messages", "Publish", "Delete", "Share this queue"])
    channel = broker.channel("alice")
    for number in range(5):
        channel.basic_publish("", "log", f"entry {number}".encode())
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("log", print, consumer_tag="tail", arguments={"x-stream-automatic-offset-tracking": True})
    channel.close()
    tick(page)
    press(row(page, "Named readers", "tail"), "Forget")
    change(page, "Forget", {}, "Forgot the reader tail.")
    page.get_by_role("link", name="Messages").click()
    page.get_by_label("Start at").fill("3")
    page.keyboard.press("Enter")
    expect(page.locator("pre")).to_have_text(["entry 3", "entry 4"])
    expect(page.get_by_role("heading", name="Offset 3")).to_be_visible()


def test_a_shovel_is_added_restarted_changed_and_deleted(broker, visit):
    channel = broker.channel("alice")
    for name in ("from", "to", "other"):
        channel.queue_declare(name, durable=True)
    channel.basic_publish("", "from", b"x")
    page = visit("alice", "links")
    press(page, "Add shovel")
    change(page, "Add", {"Name": "mover", "Source": "from", "Destination": "to"}, "Added mover.")
    eventually(lambda: depth(channel, "to"), 1)
    press(page, "Restart")
    change(page, "Restart", {}, "Restarted mover.")
    press(page, "Edit")
    definition = page.get_by_label("Definition").input_value().replace('"to"', "other")
    change(page, "Save", {"Definition": definition}, "Saved mover.")
    expect(row(page, "Shovels", "mover")).to_contain_text("queue other")

    broker.cli("grant", "bob", "get", "queue", "from")
    watcher = visit("bob", "links")
    expect(row(watcher, "Shovels", "mover")).to_be_visible()
    expect(row(watcher, "Shovels", "mover").get_by_role("button")).to_have_count(0)
    press(page, "Delete")
    change(page, "Delete", {}, "Deleted mover.")
    assert broker.json("shovel", "list") == []


def test_policies_and_federation(broker, make_wardmq, visit):
    upstream = make_wardmq().start()
    password = upstream.add_user("relay", "admins")
    for side, user in ((upstream, "relay"), (broker, "alice")):
        side.channel(user).exchange_declare("far", "fanout", durable=True)
    page = visit("operator", "links")
    press(page, "Add upstream")
    uri = f"amqp://relay@127.0.0.1:{upstream.amqp_port}"
    change(page, "Add", {"Name": "paris", "URI": uri, "Password": password}, "Added paris.")
    assert password not in page.content()

    go(page, "policies")
    policy = {"Name": "fetch", "Pattern": "^far$", "Applies to": "exchanges", "Sets": "federation-upstream=paris"}
    press(page, "Add policy")
    change(page, "Add", policy, "Added the policy fetch.")
    press(page, "Add policy")
    answer(page, "Add", policy)
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("of that name already")
    press(page, "Cancel")
    press(page, "Edit")
    change(page, "Save", {"Priority": "3"}, "Saved the policy fetch.")
    press(page, "Add operator policy")
    answer(page, "Add", {"Name": "cap", "Pattern": "^none$", "Sets": "max-length=9"})
    expect(page.get_by_role("dialog")).to_contain_text("can discard messages")
    change(page, "Add", {}, "Added the operator policy cap.")
    expect(row(page, "Operator policies", "cap")).to_contain_text("max-length = 9")

    go(page, "links")
    expect(row(page, "Federation links", "far")).to_contain_text("running")
    press(page, "Restart")
    change(page, "Restart", {}, "Restarted the link of far.")
    go(page, "policies")
    press(page, "Delete fetch")
    answer(page, "Delete")
    expect(notice(page)).to_have_text("Deleted the policy fetch.")


def test_a_chart_opens_with_the_brokers_history(broker, visit):
    channel = broker.channel("alice")
    channel.queue_declare("past")
    for _ in range(9):
        channel.basic_publish("", "past", b"x")
    page = visit("alice")
    history = """async () => {
        const headers = { "X-Ward-Session": localStorage.getItem("wardmq.proof") };
        const { samples } = await (await fetch("api/ward/history?namespace=/&queue=past", { headers })).json();
        return samples.at(-1)?.ready;
    }"""
    eventually(lambda: page.evaluate(history), 9)
    channel.queue_purge("past")
    go(page, at("queue", "past"))
    chart = page.get_by_role("region", name="Queued messages")
    expect(chart).to_contain_text("Ready 0")
    expect(chart.get_by_role("img")).to_have_attribute("aria-label", re.compile("at most 9$"))

"""`audit suggest` gives rights that work."""

import uuid

import pika
from access_site import code_of, drain


def test_the_suggested_commands_allow_what_was_seen_and_no_more(site):
    site.add_user("alice", "apps")
    site.add_user("bob")
    odd = "-it's $(touch run) *"
    site.channel("alice").queue_declare("orders", durable=True)
    site.run("exchange create events")
    site.run("grant alice publish exchange events")

    def work():
        site.channel("alice").queue_declare(odd)
        bob = site.channel("bob")
        bob.queue_declare("orders", durable=True)
        bob.basic_publish("", "orders", b"m", pika.BasicProperties(headers={"CC": [odd]}))
        own = bob.queue_declare("", exclusive=True).method.queue
        bob.queue_bind(own, "events", "key")
        site.channel("alice").basic_publish("events", "key", b"event")
        assert (drain(bob, odd), drain(bob, own)) == ([b"m"], [b"event"])

    site.run("namespace set / --mode audit")
    work()
    script = site.run("audit suggest")
    assert script.splitlines() == [
        r"wardmq reserve -- '-it'\''s $(touch run) \*' alice",
        "wardmq reserve orders alice",
        "wardmq scope add bob queues:create --on 'amq.gen-*'",
        r"wardmq grant bob publish,consume queue --on='-it'\''s $(touch run) \*' --as alice",
        "wardmq grant bob publish queue --on orders --as alice",
        "wardmq grant bob bind exchange events",
    ]
    site.shell(script)
    assert (site.run("audit suggest"), (site.folder / "run").exists()) == ("# Nothing to suggest.\n", False)
    site.run("namespace set / --mode enforce")
    site.restart()
    work()
    assert code_of(lambda: site.channel("bob").basic_get("orders")) == 403


def call(site, order):
    """Both sides declare the exchange. The answer goes to a queue with a new name, which has gone by the end."""
    channels = {user: site.channel(user) for user in order}
    for channel in channels.values():
        channel.exchange_declare("rpc", "topic")
    server, client, replies = channels["server"], channels["client"], f"reply_{uuid.uuid4().hex}"
    server.queue_declare("requests")
    server.queue_bind("requests", "rpc", "#")
    client.queue_declare(replies)
    client.basic_publish("rpc", "add", replies.encode())
    [address] = drain(server, "requests")
    server.basic_publish("", address.decode(), b"answer")
    assert drain(client, replies) == [b"answer"]
    client.queue_delete(replies)


def test_they_work_in_the_other_order_with_new_names_and_on_another_broker(make_site):
    for groups in (["apps"], []):
        first, second = make_site(), make_site()
        for site in (first, second):
            for user in ("server", "client"):
                site.add_user(user, *groups)
        first.run("namespace set / --mode audit")
        call(first, ["server", "client"])
        first.restart()
        script = first.run("audit suggest")
        assert "'reply_*'" in script
        for site in (first, second):
            site.shell(script)
            site.run("namespace set / --mode enforce")
            for order in (["client", "server"], ["server", "client"]):
                call(site, order)
                assert code_of(lambda site=site: site.channel("client").basic_get("requests")) == 403
                site.restart()
        assert first.run("audit suggest") == "# Nothing to suggest.\n"


def test_a_queue_and_an_exchange_of_one_name_get_the_queues_owner(make_site):
    def work(site, order):
        for user in order:
            site.channel(user).exchange_declare("jobs", durable=True)
        for user in reversed(order):
            site.channel(user).queue_declare("jobs", durable=True)
        site.channel("worker").queue_bind("jobs", "jobs", "key")
        site.channel("sender").basic_publish("jobs", "key", b"job")
        assert drain(site.channel("worker"), "jobs") == [b"job"]

    first, second = make_site(), make_site()
    for site in (first, second):
        for user in ("sender", "worker"):
            site.add_user(user, "apps")
    first.run("namespace set / --mode audit")
    work(first, ["sender", "worker"])
    first.restart()
    script = first.run("audit suggest")
    assert "wardmq transfer exchange worker --on jobs" in script.splitlines()
    for site in (first, second):
        site.shell(script)
        site.run("namespace set / --mode enforce")
        work(site, ["worker", "sender"])
        assert [it["owner"] for it in site.call("GET", "resources") if it["name"] == "jobs"] == ["user:worker"] * 2
        assert code_of(lambda site=site: site.channel("sender").basic_get("jobs")) == 403
    assert first.run("audit suggest") == "# Nothing to suggest.\n"

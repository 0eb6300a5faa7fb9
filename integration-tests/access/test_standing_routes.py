"""Bindings, dead-letter targets and alternate exchanges act with the current rights of their authors."""

import pika
import pytest
from access_site import code_of, drain

from harness import eventually


@pytest.fixture
def alice(site):
    """Owns the fanout exchange `events`, on which bob may bind. Bob owns the queue `inbox`."""
    for user in ("alice", "bob", "carol"):
        site.add_user(user, "apps")
    channel = site.channel("alice")
    channel.exchange_declare("events", "fanout", durable=True)
    site.channel("bob").queue_declare("inbox", durable=True)
    site.grant("bob", "bind", "exchange", "events")
    site.add_scope("alice", "queues:consume")
    return channel


def arrivals(site, *keys, queue="inbox"):
    channel = site.channel("alice")
    for key in keys or ["m"]:
        channel.basic_publish("events", key, key.encode())
    return [body.decode() for body in drain(channel, queue)]


def routes(site):
    return [(route["kind"], *route["authors"], route["state"]) for route in site.call("GET", "routes")]


def test_a_binding_is_suspended_listed_audited_and_revived(site, alice):
    site.channel("bob").queue_bind("inbox", "events")
    assert arrivals(site) == ["m"]
    site.run("revoke bob bind exchange events", user="alice")
    assert (arrivals(site), routes(site)) == ([], [("binding", "bob", "suspended")])
    site.restart()
    assert arrivals(site) == []
    site.grant("bob", "bind", "exchange", "events")
    assert (arrivals(site), routes(site)) == (["m"], [("binding", "bob", "live")])

    def first_and_last():
        events = [(each["event"], each["target"]) for each in site.call("GET", "audit", actor="bob", text="route-")]
        return events[:1] + events[-1:]

    eventually(first_and_last, [("route-suspended", "events"), ("route-resumed", "events")])
    site.run("user disable bob")
    assert arrivals(site) == []


def test_a_key_rule_on_bind_is_checked_for_each_message(site, alice):
    site.add_scope("bob", "deny exchanges:bind key secret.*")
    site.channel("bob").queue_bind("inbox", "events", "#")
    assert arrivals(site, "a", "secret.a", "b") == ["a", "b"]


def test_a_binding_keeps_the_narrowing_of_its_token_but_outlives_the_token(site, alice):
    token = site.new_token("bob", only=["queues:bind", "exchanges:bind key a"])
    site.connect("bob", secret=token["token"]).channel().queue_bind("inbox", "events")
    site.run(f"token revoke {token['id']}")
    site.restart()
    assert arrivals(site, "a", "b") == ["a"]


def test_giving_the_queue_to_admins_borrows_nothing(site, alice):
    site.channel("bob").queue_bind("inbox", "events")
    site.grant("bob", "*", "queue", "inbox")
    site.run("transfer queue inbox group:admins", user="bob")
    site.run("revoke bob bind exchange events")
    assert (arrivals(site), routes(site)) == ([], [("binding", "bob", "suspended")])


def test_only_someone_who_could_have_made_a_suspended_binding_revives_it(site, alice):
    site.channel("bob").queue_bind("inbox", "events", "key")
    site.grant("carol", "bind", "queue", "inbox")
    site.run("revoke bob bind exchange events")
    site.channel("carol").queue_bind("inbox", "events", "key")
    assert (arrivals(site), routes(site)) == ([], [("binding", "bob", "suspended")])
    site.grant("carol", "bind", "exchange", "events")
    site.channel("carol").queue_bind("inbox", "events", "key")
    assert (arrivals(site), routes(site)) == (["m"], [("binding", "bob", "carol", "live")])


def test_the_owner_of_an_exchange_can_remove_anothers_binding(site, alice):
    site.channel("bob").queue_bind("inbox", "events", "key")
    alice.queue_unbind("inbox", "events", "key")
    assert routes(site) == []


@pytest.mark.parametrize(
    ("arguments", "target"),
    [
        ({"x-dead-letter-exchange": "events"}, "exchange events"),
        ({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}, "queue dead"),
    ],
)
def test_dead_letters_wait_while_their_route_is_suspended(site, alice, arguments, target):
    alice.queue_declare("dead", durable=True)
    alice.queue_bind("dead", "events")

    def declare():
        site.channel("bob").queue_declare("work", durable=True, arguments=arguments)

    assert code_of(declare) == 403
    site.run(f"grant bob publish {target}")
    declare()
    site.run(f"revoke bob publish {target}")
    bob = site.channel("bob")
    bob.basic_publish("", "work", b"m", pika.BasicProperties(delivery_mode=2))
    bob.basic_reject(bob.basic_get("work")[0].delivery_tag, requeue=False)
    eventually(lambda: [route["waiting"] for route in site.call("GET", "routes", state="suspended")] == [1])
    site.restart()
    alice = site.channel("alice")
    assert drain(alice, "dead") == []
    site.run(f"grant bob publish {target}")
    eventually(lambda: drain(alice, "dead") == [b"m"])


def test_an_alternate_exchange_that_appears_later_is_checked_at_each_use(site, alice):
    bob = site.channel("bob")
    bob.exchange_declare("front", arguments={"alternate-exchange": "back"})
    alice.exchange_declare("back", "fanout")
    alice.queue_declare("kept")
    alice.queue_bind("kept", "back")
    bob.basic_publish("front", "", b"refused")
    site.grant("bob", "publish", "exchange", "back")
    bob.basic_publish("front", "", b"allowed")
    assert drain(alice, "kept") == [b"allowed"]
    assert code_of(lambda: site.channel("carol").exchange_declare("x", arguments={"alternate-exchange": "back"})) == 403


@pytest.mark.parametrize("heir", ["group:admins", "carol"])
def test_deleting_a_user_loses_no_flow_and_gains_no_reach(site, alice, heir):
    site.add_scope("bob", "deny exchanges:bind key secret")
    bob = site.channel("bob")
    bob.queue_declare("cut", durable=True)
    bob.queue_declare("work", durable=True, arguments={"x-dead-letter-exchange": "", "x-message-ttl": 0})
    for queue in ("inbox", "cut"):
        bob.queue_bind(queue, "events")
    site.add_scope("bob", "deny queues:bind on cut")
    site.run(f"user delete bob --transfer-to {heir} --yes")
    site.restart()
    assert site.call("GET", "resource", kind="queue", name="inbox")["owner"].endswith(heir)
    assert (arrivals(site, "a", "secret"), arrivals(site, queue="cut")) == (["a"], [])

    # Through the default exchange, a dead letter goes to whichever queue its key names.
    site.add_user("root-like", "admins")
    admin = site.channel("root-like")
    admin.queue_declare("private")
    admin.queue_bind("work", "amq.fanout")
    admin.queue_purge("inbox")
    for queue in ("private", "inbox"):
        admin.basic_publish("amq.fanout", queue, b"dead")
    eventually(lambda: drain(admin, "inbox") == [b"dead"])
    assert drain(admin, "private") == []


@pytest.mark.parametrize("header", ["CC", "BCC"])
def test_an_exchange_binding_needs_publish_for_every_key_of_a_message(site, alice, header):
    alice.exchange_declare("orders", "direct")
    alice.queue_declare("all")
    for key in ("open", "secret"):
        alice.queue_bind("all", "orders", key)
    site.add_scope("bob", "exchanges:publish on orders key open")
    bob = site.channel("bob")
    bob.exchange_declare("own", "fanout")
    bob.exchange_bind("orders", "own")
    bob.basic_publish("own", "open", b"refused", pika.BasicProperties(headers={header: ["secret"]}))
    bob.basic_publish("own", "open", b"allowed")
    assert drain(alice, "all") == [b"allowed"]


@pytest.mark.parametrize(("kind", "action"), [("queue", "consume"), ("exchange", "bind")])
def test_a_creator_cannot_divert_what_they_could_not_take(site, alice, kind, action):
    site.run("reserve team.* alice")
    site.add_scope("bob", f"{kind}s:publish on team.*")
    site.channel("bob").exchange_declare("own", "fanout")
    arguments = {"x-dead-letter-exchange" if kind == "queue" else "alternate-exchange": "own"}

    def declare():
        getattr(site.channel("bob"), f"{kind}_declare")("team.jobs", arguments=arguments)

    assert code_of(declare) == 403
    site.add_scope("bob", f"{kind}s:{action} on team.*")
    assert code_of(declare) == 200


def test_dead_letters_wait_for_a_suspended_binding_of_their_exchange(site, alice):
    site.channel("bob").queue_bind("inbox", "events")
    alice.queue_declare("work", arguments={"x-dead-letter-exchange": "events", "x-message-ttl": 0})
    site.run("revoke bob bind exchange events")
    alice.basic_publish("", "work", b"m")
    eventually(lambda: sum(route["waiting"] for route in site.call("GET", "routes")) == 1)
    site.grant("bob", "bind", "exchange", "events")
    eventually(lambda: drain(alice, "inbox") == [b"m"])


def test_importing_an_older_export_revives_no_suspended_route(site, alice):
    site.add_scope("group:apps", "exchanges:publish on amq.fanout")
    bob = site.channel("bob")
    bob.queue_bind("inbox", "events")
    bob.queue_declare("jobs", durable=True, arguments={"x-dead-letter-exchange": "amq.fanout"})
    site.add_scope("bob", "policies:update")
    policy = {"pattern": "^inbox$", "definition": {"dead-letter-exchange": "amq.fanout"}, "apply-to": "queues"}
    site.call("PUT", "/api/policies/%2F/p", policy, token=site.tokens["bob"])
    exported = site.call("GET", "/api/definitions/%2F")
    site.run("user disable bob")
    before = routes(site)
    assert [route[1:] for route in before] == [("bob", "suspended")] * 3
    site.call("POST", "/api/definitions/%2F", exported)
    assert routes(site) == before


def test_an_inherited_route_without_a_key_is_revived_by_a_repeat(site, alice):
    arguments = {"x-dead-letter-exchange": "", "x-message-ttl": 0}
    bob = site.channel("bob")
    bob.queue_declare("work")
    bob.queue_declare("retry", durable=True, arguments=arguments)
    bob.queue_bind("retry", "events")
    site.run("user delete bob --yes")
    site.add_user("ops", "admins")
    site.restart()
    ops = site.channel("ops")
    ops.queue_declare("work")
    ops.basic_publish("events", "work", b"again")
    eventually(lambda: any(route["waiting"] for route in site.call("GET", "routes")))
    ops.queue_declare("retry", durable=True, arguments=arguments)
    eventually(lambda: drain(ops, "work"), [b"again"])

"""Whoever is delivered a request may answer it."""

import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pika
import pytest
from access_site import Consumer, code_of, drain

from harness import eventually

MAX_REPLY_RIGHTS = 1024


@pytest.fixture
def caller(site):
    """Owns `replies`, and may publish to the worker's durable `requests`."""
    for user in ("caller", "worker", "victim"):
        site.add_user(user, "apps")
    site.channel("worker").queue_declare("requests", durable=True)
    site.grant("caller", "publish", "queue", "requests")
    channel = site.channel("caller")
    channel.queue_declare("replies")
    return channel


def ask(channel, reply_to="replies"):
    channel.basic_publish("", "requests", b"?", pika.BasicProperties(reply_to=reply_to, delivery_mode=2))


def answer(site, queue="replies", user="worker"):
    return code_of(lambda: site.channel(user).basic_publish("", queue, b"!"))


@pytest.mark.parametrize(
    "receive", [drain, lambda channel, queue: Consumer(channel, queue).wait_for(1)], ids=["get", "consume"]
)
def test_delivery_gives_publish_and_nothing_else_until_it_is_revoked(site, caller, receive):
    ask(caller)
    assert answer(site) == 403
    assert receive(site.channel("worker"), "requests") == [b"?"]
    assert (answer(site), drain(caller, "replies")) == (200, [b"!"])
    assert (code_of(lambda: site.channel("worker").basic_get("replies")), answer(site, user="victim")) == (403, 403)
    assert "reply right" in site.run("can worker publish queue replies")
    site.run("revoke worker reply queue replies", user="caller")
    assert answer(site) == 403


def test_a_request_from_before_a_revocation_gives_nothing(site, caller):
    caller.queue_declare("lasting", durable=True)
    ask(caller, "lasting")
    worker = site.channel("worker")
    worker.basic_nack(worker.basic_get("requests")[0].delivery_tag, requeue=True)
    assert answer(site, "lasting") == 200
    site.run("revoke worker reply queue lasting", user="caller")
    site.restart()
    assert (drain(site.channel("worker"), "requests"), answer(site, "lasting")) == ([b"?"], 403)
    ask(site.channel("caller"), "lasting")
    assert (drain(site.channel("worker"), "requests"), answer(site, "lasting")) == ([b"?"], 200)


def test_dead_lettering_an_old_request_does_not_make_it_new(site, caller):
    worker = site.channel("worker")
    worker.queue_delete("requests")
    worker.queue_declare("requests", arguments={"x-dead-letter-exchange": ""})
    site.grant("caller", "publish", "queue", "requests")
    ask(caller)
    held = worker.basic_get("requests")[0].delivery_tag
    site.run("revoke worker reply queue replies", user="caller")
    worker.basic_reject(held, requeue=False)
    eventually(lambda: drain(worker, "requests"), [b"?"])
    assert answer(site) == 403


def test_a_queue_gives_only_so_many_reply_rights(make_site, tmp_path):
    secret = tmp_path / "jwt.secret"
    secret.write_text("the-issuers-secret-of-32-bytes-or-more")
    site = make_site(f"""
        [access]
        read = "off"
        [[login.default]]
        module = "token"
        flag = "sufficient"
        [[login.default]]
        module = "jwt"
        flag = "sufficient"
        realm = "sso"
        issuer = "i"
        audience = "a"
        secret_file = "{secret}"
    """)
    site.add_user("caller", "apps")
    caller = site.channel("caller")
    for queue in ("requests", "replies"):
        caller.queue_declare(queue)
    for _ in range(8):
        ask(caller)

    def look_as(worker):
        """Returns a function that tries to reply."""
        claims = {"iss": "i", "aud": "a", "sub": str(worker), "exp": int(time.time()) + 600}
        token = jwt.encode(claims, secret.read_text())
        status, seen = site.request("POST", "/api/queues/%2F/requests/get", {"count": 1, "ackmode": "peek"}, token)
        assert (status, len(seen)) == (200, 1)
        reply = {"routing_key": "replies", "payload": "!"}
        return lambda: site.request("POST", "/api/exchanges/%2F/amq.default/publish", reply, token)[0] == 200

    with ThreadPoolExecutor(8) as pool:
        *_, last = pool.map(look_as, range(MAX_REPLY_RIGHTS))
    assert (last(), look_as(MAX_REPLY_RIGHTS)()) == (True, False)
    site.run("revoke sso/0 reply queue replies")
    assert look_as(MAX_REPLY_RIGHTS)()


def test_a_queue_that_the_publisher_does_not_own_gives_nothing(site, caller):
    site.channel("victim").queue_declare("private")
    site.grant("caller", "*", "queue", "private")
    ask(caller, "private")
    ask(caller, "not yet")
    site.channel("victim").queue_declare("not yet")
    assert drain(site.channel("worker"), "requests") == [b"?", b"?"]
    assert (answer(site, "private"), answer(site, "not yet")) == (403, 403)


def test_a_deny_beats_a_reply_right(site, caller):
    site.add_scope("worker", "deny queues:publish on replies")
    ask(caller)
    assert (drain(site.channel("worker"), "requests"), answer(site)) == ([b"?"], 403)


@pytest.mark.parametrize("worker_is_first", [False, True])
@pytest.mark.parametrize(("declarer", "expected"), [("caller", 200), ("victim", 403)])
def test_after_a_restart_it_holds_only_for_the_same_owner(site, caller, declarer, expected, worker_is_first):
    ask(caller)
    site.restart()
    steps = [lambda: site.channel(declarer).queue_declare("replies"), lambda: drain(site.channel("worker"), "requests")]
    for step in reversed(steps) if worker_is_first else steps:
        assert step()
    assert answer(site) == expected


def test_direct_reply_to_needs_no_right(site, caller):
    replies = Consumer(caller, "amq.rabbitmq.reply-to")
    ask(caller, "amq.rabbitmq.reply-to")
    _, request, _ = site.channel("worker").basic_get("requests", auto_ack=True)
    assert (answer(site, request.reply_to), replies.wait_for(1)) == (200, [b"!"])


def test_a_direct_reply_arrives_once_however_often_its_address_is_named(site, caller):
    channels = [caller, site.channel("caller")]
    consumers = [Consumer(channel, "amq.rabbitmq.reply-to") for channel in channels]
    for channel in channels:
        ask(channel, "amq.rabbitmq.reply-to")
    worker = site.channel("worker")
    addresses = [worker.basic_get("requests", auto_ack=True)[1].reply_to for _ in channels]
    for body in (b"first", b"second"):
        worker.basic_publish("", addresses[0], body, pika.BasicProperties(headers={"CC": addresses * 3}))
    assert [consumer.wait_for(2) for consumer in consumers] == [[b"first", b"second"]] * 2


def test_a_delayed_request_does_not_bring_back_a_revoked_reply_right(site, caller):
    worker = site.channel("worker")
    caller.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    site.grant("worker", "bind", "exchange", "later")
    worker.queue_bind("requests", "later")
    caller.basic_publish("", "requests", b"now", pika.BasicProperties(reply_to="replies"))
    assert drain(worker, "requests") == [b"now"]
    caller.basic_publish("later", "", b"later", pika.BasicProperties(reply_to="replies", headers={"x-delay": 1500}))
    site.run("revoke worker reply queue replies")
    eventually(lambda: drain(worker, "requests"), [b"later"])
    assert code_of(lambda: worker.basic_publish("", "replies", b"!")) == 403


@pytest.fixture
def second(site, caller):
    """The worker, who holds a reply right, may publish to `onward`, from which `second` takes."""
    site.add_user("second", "apps")
    site.channel("second").queue_declare("onward", durable=True)
    site.grant("worker", "publish", "queue", "onward")
    ask(caller)
    return site


def pass_on(site):
    site.channel("worker").basic_publish("", "onward", b"?", pika.BasicProperties(reply_to="replies"))
    assert drain(site.channel("second"), "onward") == [b"?"]


def test_a_reply_right_is_passed_on_with_its_request_but_undoes_no_revocation(second):
    pass_on(second)
    assert answer(second, user="second") == 403
    drain(second.channel("worker"), "requests")
    pass_on(second)
    assert answer(second, user="second") == 200
    second.run("revoke second reply queue replies")
    pass_on(second)
    assert answer(second, user="second") == 403


def test_a_reply_right_is_passed_on_while_the_caller_is_not_back_yet(second):
    second.restart()
    drain(second.channel("worker"), "requests")
    pass_on(second)
    second.channel("caller").queue_declare("replies")
    assert answer(second, user="second") == 200


def test_a_revocation_outlasts_a_transient_queue(site, caller):
    ask(caller)
    worker = site.channel("worker")
    worker.basic_nack(worker.basic_get("requests")[0].delivery_tag, requeue=True)
    site.run("revoke worker reply queue replies")
    site.restart()
    assert drain(site.channel("worker"), "requests") == [b"?"]
    site.channel("caller").queue_declare("replies")
    assert answer(site) == 403


@pytest.mark.parametrize("leaves_first", [False, True])
def test_a_member_gets_no_reply_right_from_their_own_request(site, caller, leaves_first):
    site.call("POST", "groups", {"name": "team"})
    site.run("group join team worker")
    site.run("transfer queue replies group:team")
    worker = site.channel("worker")
    ask(worker)
    steps = [lambda: drain(worker, "requests"), lambda: site.run("group leave team worker")]
    for step in reversed(steps) if leaves_first else steps:
        assert step()
    assert answer(site) == 403


def test_a_revocation_holds_for_the_owners_next_queue_of_that_name(second):
    drain(second.channel("worker"), "requests")
    second.channel("worker").basic_publish("", "requests", b"?", pika.BasicProperties(reply_to="replies"))
    second.run("revoke worker reply queue replies")
    second.channel("caller").queue_delete("replies")
    second.channel("caller").queue_declare("replies")
    assert (drain(second.channel("worker"), "requests"), answer(second)) == ([b"?"], 403)

"""Credentials that end, and connection.update-secret."""

import time

import pytest
from logging_in import JWT_SECRET, Client, assert_no_secret_kept, jwt_module, module, refusal, start
from logging_in import shared_secret_token as token
from pika.spec import Basic, Channel, Connection

from harness import PATIENCE, against_the_clock, refused

SHORT = 3  # seconds that a credential lasts


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    chain = [module("token"), jwt_module(secret_file="secret"), module("password")]
    broker = start(make_shared_wardmq, *chain, files={"secret": JWT_SECRET})
    yield broker
    assert_no_secret_kept(broker)


def opened(broker, name, secret):
    client = Client(broker).plain(name, secret)
    client.open()
    return client


@against_the_clock
def test_idle_connections_end_when_their_credentials_do_and_renewed_ones_stay(broker, slack):
    name, short = f"rotating{slack}", SHORT * slack
    old = broker.add_user(name, "apps")
    on_old_password, renewed = opened(broker, name, old), opened(broker, name, old)
    started = time.time()
    broker.cli("user", "passwd", name, "--password-stdin", "--keep-old", f"{short}s", stdin="new-s3cret")
    renewed.call(Connection.UpdateSecret("new-s3cret", "rotation"), 0)
    during_rotation = opened(broker, name, old)
    short_token = broker.json("token", "create", name, "--ttl", f"{short}s")["token"]
    clients = [on_old_password, during_rotation, opened(broker, "", short_token), opened(broker, "", token("a", short))]

    for client in clients:
        client.expect_end()
        assert time.time() >= started + short - 1  # expiries are kept in whole seconds
    renewed.sync()
    for secret in [old, short_token]:
        with refusal(broker):
            Client(broker).plain(name, secret)


@against_the_clock
def test_a_busy_connection_ends_too(broker, slack):
    expiry = time.time() + SHORT * slack
    channel = broker.channel("-", token("busy", SHORT * slack))
    queue = channel.queue_declare("", exclusive=True).method.queue
    with refused(320, "expired"):
        while time.time() < expiry + PATIENCE:
            sent = time.time()
            channel.basic_publish("", queue, b"m")
            assert sent < expiry + 1, "a message was accepted after the expiry"
            channel.connection.sleep(0.005)
    assert time.time() >= expiry


@against_the_clock
def test_update_secret_renews_in_place(broker, slack):
    connection = broker.connect("-", token("renewing", SHORT * slack))
    channel = connection.channel()
    queue = channel.queue_declare("", exclusive=True).method.queue
    deliveries = channel.consume(queue, auto_ack=True)
    connection.update_secret(token("renewing"), "refresh")
    connection.sleep(SHORT * slack)
    channel.basic_publish("", queue, b"still here")
    assert next(deliveries)[2] == b"still here"

    connection.update_secret(token("renewing", 2 * slack), "a renewal can also bring the end nearer")
    with refused(320, "expired"):
        connection.sleep(PATIENCE)


@pytest.mark.parametrize("case", ["another user", "the stored namesake", "expired", "nonsense"])
def test_a_bad_renewal_ends_the_connection(broker, case):
    secret = {"another user": token("bob"), "expired": token("ann", -5), "nonsense": "wrong-s3cret"}.get(case)
    client = opened(broker, "ann", token("ann"))
    client.send(Connection.UpdateSecret(secret or broker.add_user("ann", "apps"), "refresh"), 0)
    assert client.expect(Connection.Close, 0).method.reply_code == 530


def test_rights_are_checked_again_before_the_reply(broker):
    opened(broker, "", token("owner")).declare("jobs")
    broker.cli("grant", "group:apps", "consume", "queue", "jobs")
    broker.cli("scope", "add", "sso/worker", "queues:create")
    worker = opened(broker, "", token("worker"))
    worker.call(Basic.Consume(queue="jobs"))
    worker.send(Connection.UpdateSecret(token("worker", groups=[]), "left the team"), 0)
    first, second = worker.read_command().method, worker.read_command().method
    assert isinstance(first, Channel.Close) and first.reply_code == 403
    assert isinstance(second, Connection.UpdateSecretOk)


def test_a_replaced_password_ends_its_connections_and_no_others(broker):
    on_password = opened(broker, "replaced", broker.add_user("replaced", "apps"))
    on_token = opened(broker, "", broker.json("token", "create", "replaced")["token"])
    broker.cli("user", "passwd", "replaced", "--password-stdin", stdin="new-s3cret")
    on_password.expect_end()
    on_token.sync()


def test_a_token_that_is_larger_than_a_frame_renews_a_login(make_wardmq):
    broker = start(make_wardmq, jwt_module(secret_file="secret"), files={"secret": JWT_SECRET})
    large = token("alice", groups=["dev", *(f"group-{number:020}" for number in range(300))])
    assert len(large) > 11_000
    connection = broker.connect("alice", large, frame_max=8192)
    connection.update_secret(large, "renewal")
    connection.channel().queue_declare("jobs")

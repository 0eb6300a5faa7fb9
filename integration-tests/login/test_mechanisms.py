"""Every mechanism but EXTERNAL, and the modules for stored users, addresses and anonymous clients."""

import base64
import time

import pytest
from logging_in import Client, assert_no_secret_kept, listeners, module, refusal, start, table, whoami
from pika.spec import Queue
from scramp import ScramClient
from wire import entry, longstr

from harness import eventually, free_port

SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
MECHANISMS = [*SCRAM, "PLAIN", "AMQPLAIN", "LOGIN", "OAUTHBEARER", "ANONYMOUS"]
ROOT_TOKEN = "root-s3cret-0123456789"
UNUSUAL = "🔑 Ⅸ,=\u00ad s3cret"


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    chain = [
        module("network", "requisite", allow=["127.0.0.*", "127.0.1.0/24"], deny=["127.0.0.66"]),
        module("network", allow=["127.0.1.*"], user="till"),
        module("token"),
        module("password"),
        module("anonymous", user="visitor"),
    ]
    files, flags = {"root": ROOT_TOKEN}, ["--root-tokens", "root"]
    broker = start(make_shared_wardmq, listeners(*MECHANISMS), *chain, files=files, flags=flags)
    broker.add_user("alice", "apps")
    yield broker
    assert_no_secret_kept(broker)


def scram(broker, mechanism, name, password):
    """With scramp, which raises unless the server proves itself too."""
    theirs, said = ScramClient([mechanism], name, password), []

    def answer(challenge):
        said.append(challenge)
        if len(said) == 1:
            theirs.set_server_first(challenge)
            return theirs.get_client_final()
        theirs.set_server_final(challenge)
        return ""

    client = Client(broker).sasl(mechanism, theirs.get_client_first(), answer)
    assert len(said) == 2
    return client


def test_the_listener_offers_its_own_mechanisms_and_anonymous_is_off_by_default(broker, wardmq):
    assert Client(broker).plain("alice", broker.password("alice")).offered == MECHANISMS
    assert Client(wardmq).greet().mechanisms == b"PLAIN AMQPLAIN"
    with refusal(wardmq, "ANONYMOUS is not offered"):
        Client(wardmq).sasl("ANONYMOUS", "")


def test_amqplain_and_login(broker):
    password = broker.password("alice")
    fields = entry(b"LOGIN", b"S" + longstr(b"alice")) + entry(b"PASSWORD", b"S" + longstr(password.encode()))
    Client(broker).sasl("AMQPLAIN", fields).assert_is("alice")
    Client(broker).sasl("LOGIN", "", {"Username:": "alice", "Password:": password}.get).assert_is("alice")
    with refusal(broker, "the password is empty"):
        Client(broker).sasl("LOGIN", "alice", lambda _: "")


def test_plain_takes_any_password_and_no_other_identity(broker):
    broker.cli("user", "add", "emoji", "--group", "apps", "--password-stdin", stdin=UNUSUAL)
    assert broker.connect("emoji", UNUSUAL).is_open
    with refusal(broker, "asked to act as someone else"):
        Client(broker).sasl("PLAIN", f"admin\0emoji\0{UNUSUAL}")


@pytest.mark.parametrize("mechanism", SCRAM)
def test_scram_with_an_independent_client(broker, mechanism):
    scram(broker, mechanism, "alice", broker.password("alice")).assert_is("alice")
    with refusal(broker, "wrong password"):
        scram(broker, mechanism, "alice", "wrong-s3cret")
    with refusal(broker, "no such user"):
        scram(broker, mechanism, "nobody", "wrong-s3cret")


@pytest.mark.parametrize("messages", [["n,,"], ["n,a,"], ["n,,n=alice,r=abc", ""]])
def test_malformed_scram_is_refused(broker, messages):
    with refusal(broker, "SCRAM-SHA-256: "):
        Client(broker).sasl(SCRAM[0], messages[0], lambda _: messages[1])


def test_scram_verifiers_come_with_the_mechanism_and_decoys_outlast_a_restart(make_wardmq):
    broker = start(make_wardmq)
    password = broker.add_user("alice", "apps")
    broker.config_path.write_text(listeners(SCRAM[0], "PLAIN"))
    broker.restart()
    with refusal(broker, "no SCRAM verifier yet"):
        scram(broker, SCRAM[0], "alice", password)
    Client(broker).plain("alice", password)

    def salt_and_rounds(name):
        challenges = []
        with refusal(broker):
            Client(broker).sasl(SCRAM[0], f"n,,n={name},r=abc", lambda said: challenges.append(said) or "")
        _, salt, rounds = challenges[0].split(",")
        return base64.b64decode(salt[2:]), rounds

    decoy = salt_and_rounds("nobody")
    broker.cli("user", "passwd", "alice", "--password-stdin", stdin="second-s3cret")
    broker.cli("user", "passwd", "alice", "--password-stdin", "--keep-old", "1h", stdin="third-s3cret")
    broker.restart()
    real = salt_and_rounds("alice")
    assert salt_and_rounds("nobody") == decoy
    assert (len(real[0]), real[1]) == (len(decoy[0]), decoy[1])
    for password in ["second-s3cret", "third-s3cret"]:
        scram(broker, SCRAM[0], "alice", password).assert_is("alice")


def test_a_token_works_in_every_form_until_it_is_revoked(broker):
    made = broker.json("token", "create", "alice")
    token = made["token"]
    last_used = lambda: {row["id"]: row["last_used"] for row in broker.json("token", "list")}[made["id"]]  # noqa: E731
    assert last_used() is None
    clients = [Client(broker).plain("alice", token), Client(broker).plain("", token)]
    clients.append(Client(broker).sasl("OAUTHBEARER", f"n,a=alice,\x01auth=Bearer {token}\x01\x01"))
    for client in clients:
        client.assert_is("alice")
    assert whoami(broker, secret=token)["name"] == "alice"
    eventually(lambda: last_used() is not None)
    with refusal(broker, "belongs to another user"):
        Client(broker).plain("admin", token)
    with refusal(broker, "exactly one bearer token"):
        Client(broker).sasl("OAUTHBEARER", f"n,,\x01auth=Bearer {token}\x01auth=Bearer other\x01\x01")
    with refusal(broker, "(a token)"):
        Client(broker).plain(token, "")

    broker.cli("token", "revoke", made["id"])
    for client in clients:
        client.expect_end()
    with refusal(broker, "no such token"):
        Client(broker).plain("", token)
    assert_no_secret_kept(broker, token)


def test_a_narrowed_token_has_fewer_rights(broker):
    broker.channel("alice").queue_declare("narrow")
    client = Client(broker).plain("", broker.json("token", "create", "alice", "--only", "queues:publish")["token"])
    client.open()
    client.publish("narrow")
    client.channel_error(403, Queue.Purge(queue="narrow"))
    assert broker.channel("alice").basic_get("narrow")[2] == b"m"


def test_a_root_token_passes_even_a_gate(broker):
    client = Client(broker, source="127.0.0.66").plain("", ROOT_TOKEN)
    client.open()
    client.declare("by-root")
    broker.cli("group", "add", "by-root", token=ROOT_TOKEN)
    with refusal(broker):
        Client(broker).plain("guest", "guest")


def test_a_gate_and_a_trusted_range(broker):
    for source, reason in [("127.0.0.66", "is denied"), ("127.0.2.1", "is not allowed")]:
        with refusal(broker, f"{source} {reason}"):
            Client(broker, source).plain("alice", broker.password("alice"))
    broker.cli("scope", "add", "network/till", "queues:create")
    Client(broker, "127.0.1.7").plain("guest", "guest").assert_is("network/till")


def test_a_user_can_be_bound_to_addresses(broker):
    broker.cli("user", "add", "bound", "--from", "127.0.0.8/30", "--password-stdin", stdin="bound-s3cret")
    for secret in ["bound-s3cret", broker.json("token", "create", "bound")["token"]]:
        Client(broker, "127.0.0.9").plain("bound", secret)
        with refusal(broker, "may not come from this address"):
            Client(broker, "127.0.0.12").plain("bound", secret)


def test_the_anonymous_user_has_only_what_it_is_given(broker):
    alice = broker.channel("alice")
    alice.queue_declare("news")
    alice.basic_publish("", "news", b"extra")
    broker.cli("grant", "anonymous/visitor", "consume", "queue", "news")
    visitor = Client(broker).sasl("ANONYMOUS", "")
    visitor.open()
    assert visitor.get("news").body == b"extra"
    visitor.channel_error(403, Queue.Declare(queue="mine"))


def test_every_refusal_is_the_same_and_none_comes_early(make_wardmq):
    broker = start(make_wardmq, settings="")
    password = broker.add_user("off")
    broker.cli("user", "disable", "off")
    for name, reason in [("nobody", "no such user"), ("admin", "wrong password"), ("off", "disabled")]:
        started = time.monotonic()
        with refusal(broker, "login refused", name.replace("nobody", "(unknown user)"), reason):
            Client(broker).plain(name, password)
        assert time.monotonic() - started >= 0.25


def test_passwords_in_the_clear_beyond_loopback_draw_a_warning(make_wardmq):
    def check(bind, mechanism):
        listener = table("listener", protocol="amqp", bind=f"{bind}:{free_port()}", mechanisms=[mechanism])
        done = make_wardmq(listener).cli("config", "check")
        return done.stdout + done.stderr

    assert "in the clear" in check("0.0.0.0", "PLAIN")
    assert "in the clear" not in check("0.0.0.0", SCRAM[0]) + check("127.0.0.1", "PLAIN")

"""The mechanism GSSAPI and the module `kerberos`, with MIT's KDC, and MIT's and the JDK's clients."""

import time
from contextlib import closing

import pytest
from kdc import HOME, PARTNER, Kdc
from logging_in import QUICK_REFUSALS, Client, listeners, module, refusal

from harness import against_the_clock


@pytest.fixture
def kdc(tmp_path_factory):
    with closing(Kdc(tmp_path_factory.mktemp("kdc"))) as made:
        made.start()
        yield made


@pytest.fixture
def make_broker(make_wardmq, kdc):
    def make(keytab=None, **options):
        options = {"keytab": keytab or kdc.keytab("keytab", "amqp"), "groups": {HOME: "apps"}} | options
        config = QUICK_REFUSALS + listeners("GSSAPI", "PLAIN") + module("kerberos", **options) + module("password")
        return make_wardmq(config, env={"KRB5_KTNAME": str(kdc.folder / "stranger"), "KRB5_CONFIG": "/nonexistent"})

    return make


def log_in(broker, answer, waits=False):
    """A client that `waits` sends no initial response."""
    first = b"" if waits else answer(b"")
    return Client(broker).sasl("GSSAPI", first, answer, decode=bytes)


@pytest.mark.parametrize(("library", "types"), [("mit", "aes256-cts"), ("mit", "aes128-cts"), ("java", "aes256-cts")])
def test_a_ticket_logs_in(make_broker, kdc, library, types):
    broker = make_broker(kdc.keytab("keytab", "host", "amqp", types=types)).start()
    log_in(broker, kdc.client(library=library)).assert_is("kerberos/alice")
    log_in(broker, kdc.client(library=library), waits=True).assert_is("kerberos/alice")


def test_an_instance_and_another_realm_are_other_users(make_broker, kdc):
    broker = make_broker().start()
    log_in(broker, kdc.client("alice/admin")).assert_is("kerberos/alice/admin")
    with refusal(broker, PARTNER, "not in `trusted_realms`"):
        log_in(broker, kdc.client(f"alice@{PARTNER}"))
    trusting = make_broker(trusted_realms=[PARTNER], groups={PARTNER: "apps"}).start()
    log_in(trusting, kdc.client(f"alice@{PARTNER}")).assert_is(f"kerberos/alice@{PARTNER}")


def test_only_the_services_keys_in_the_named_keytab_count(make_broker, kdc):
    broker = make_broker(kdc.keytab("keytab", "amqp", "host")).start()
    with refusal(broker, "no keytab opens this ticket for host/localhost"):
        log_in(broker, kdc.client(service="host"))
    kdc.keytab("stranger", "amqp")
    with refusal(broker, "no keytab opens this ticket for amqp/localhost", "key version 3"):
        log_in(broker, kdc.client())


def test_a_ticket_from_before_a_change_of_key_still_works(make_broker, kdc):
    kdc.keytab("keytab", "amqp")
    early = kdc.client()
    tokens = [early(b"")]
    broker = make_broker().start()
    log_in(broker, lambda challenge: tokens.pop() if tokens else early(challenge)).assert_is("kerberos/alice")
    log_in(broker, kdc.client()).assert_is("kerberos/alice")


def test_a_recorded_login_cannot_be_replayed_even_after_a_restart(make_broker, kdc):
    broker, answer, recorded = make_broker().start(), kdc.client(), []

    def recording(challenge):
        recorded.append(answer(challenge))
        return recorded[-1]

    def replay():
        responses = iter(recorded)
        with refusal(broker, "replayed"):
            log_in(broker, lambda _: next(responses))

    log_in(broker, recording).assert_is("kerberos/alice")
    replay()
    broker.restart()
    replay()


def test_a_client_that_does_not_authenticate_the_server_is_refused(make_broker, kdc):
    broker = make_broker().start()
    with refusal(broker, "mutual authentication"):
        log_in(broker, kdc.client(flags=["one-way"]))


@against_the_clock
def test_the_connection_ends_with_the_ticket(make_broker, kdc, slack):
    broker = make_broker().start()
    issued = int(time.time())
    client = log_in(broker, kdc.client(lifetime=f"{4 * slack}s"))
    client.assert_is("kerberos/alice")
    assert "expired" in client.expect_end()
    assert time.time() >= issued + 4 * slack - 1


def test_config_check_finds_a_mistake(make_broker, make_wardmq, kdc):
    for broker, fault in [
        (make_broker("absent"), "No such file"),
        (make_broker("broker.toml"), "this is not a keytab"),
        (make_broker(service="mqtt"), 'no key for the service "mqtt"'),
        (make_broker(kdc.keytab("camellia", "amqp", types="camellia256-cts-cmac")), "of the type aes256-cts"),
        (make_broker(groups={"staff": "apps"}), "neither the keytab's realm"),
        (make_wardmq(listeners("GSSAPI")), "GSSAPI needs the module `kerberos`"),
    ]:
        done = broker.cli("config", "check", check=False)
        assert done.returncode != 0 and fault in done.stderr

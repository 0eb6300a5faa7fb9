"""The module `pam`, with Debian's PAM modules."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from logging_in import QUICK_REFUSALS, Client, Refused, assert_no_secret_kept, module, refusal, whoami
from machine import UNIX, Machine, password
from pika.exceptions import ChannelClosedByBroker, ProbableAccessDeniedError
from pika.spec import Queue

from harness import eventually

# Edits of the first account in the shadow file, which is alice's.
EXPIRED = ("shadow", ":7:::", ":7::1:")
PASSWORD_TOO_OLD = ("shadow", ":19000:0::", ":19000:0:1:")


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "machine")


@pytest.fixture
def make_broker(make_wardmq, machine):
    def make(**options):
        options = {"groups": {"staff": "apps"}, "recheck": "200ms", "timeout": "30s"} | options
        chain = module("pam", **options) + module("token") + module("password")
        return make_wardmq(QUICK_REFUSALS + chain, binary=machine.binary)

    return make


def log_in(broker, user, **options):
    return Client(broker, **options).plain(user, password(user))


def test_an_account_logs_in_with_its_groups(make_broker):
    broker = make_broker().start()
    log_in(broker, "alice").assert_is("pam/alice")
    assert whoami(broker, "bob", password("bob"))["name"] == "pam/bob"
    with pytest.raises(ProbableAccessDeniedError, match="'pam/bob' may not open"):
        broker.connect("bob")
    with refusal(broker, "pam: auth: Authentication failure"):
        Client(broker).plain("alice", "wrong-s3cret")
    with refusal(broker, "pam: auth: "):
        log_in(broker, "carol")
    assert_no_secret_kept(broker)


def test_the_primary_group_and_a_groups_second_name_count(make_broker, machine):
    machine.append("group", "people:x:100:\n")
    log_in(make_broker(groups={"people": "apps"}).start(), "bob").assert_is("pam/bob")


def test_a_group_that_cannot_be_found_refuses_the_login(make_broker):
    broker = make_broker(groups={"staff": "apps", "banned": "banned"}).start()
    with refusal(broker, "pam is unavailable", "the system has no group", "banned"):
        log_in(broker, "alice")


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (EXPIRED, "Your account has expired"),
        (PASSWORD_TOO_OLD, "new one required"),
        (("shadow", "alice:", "alice:!"), "Authentication failure"),
        (("shadow", "alice:", "alice::19000:0::7:::\nwas:"), "Authentication failure"),
        (("pam.d/wardmq", "auth required", "auth sufficient pam_rootok.so\nauth required"), "without asking"),
        (("pam.d/wardmq", "pam_unix.so", "pam_absent.so"), "Module is unknown"),
    ],
)
def test_login_test_shows_pams_reason(make_broker, machine, edit, reason):
    broker = make_broker()
    command = ("login", "test", "alice", "--password-stdin")
    assert "Accepted as pam/alice" in broker.cli(*command, stdin=password("alice")).stdout
    machine.edit(*edit)
    done = broker.cli(*command, stdin=password("alice"), check=False)
    assert done.returncode != 0 and reason in done.stdout


@pytest.mark.parametrize(
    ("options", "fault"), [({"service": "absent"}, "/etc/pam.d/absent"), ({"servce": "x"}, "did you mean `service`")]
)
def test_config_check_finds_a_mistake(make_broker, options, fault):
    done = make_broker(**options).cli("config", "check", check=False)
    assert done.returncode != 0 and fault in done.stderr


def test_a_service_that_is_removed_does_not_fall_back_to_other(make_broker, machine):
    machine.write("pam.d/other", UNIX)
    broker = make_broker().start()
    (machine.etc / "pam.d/wardmq").unlink()
    with refusal(broker, "pam is unavailable", "/etc/pam.d/wardmq"):
        log_in(broker, "alice")


def test_a_token_and_an_empty_password_never_reach_pam(make_broker, machine):
    asked = machine.folder / "asked"
    recorder = machine.script("record", f'echo "$PAM_USER" >>"{asked}"')
    machine.write("pam.d/wardmq", f"auth optional pam_exec.so {recorder}\n{UNIX}")
    broker = make_broker().start()
    broker.add_user("billing", "apps")
    Client(broker).plain("billing", broker.json("token", "create", "billing")["token"]).assert_is("billing")
    with pytest.raises(Refused):
        Client(broker).plain("bob", "")
    log_in(broker, "alice")
    assert asked.read_text() == "alice\n"


@pytest.mark.parametrize("edit", [EXPIRED, ("passwd", "alice:", "gone:"), ("passwd", ":1000:", ":2000:")])
def test_losing_the_account_ends_its_connections_alone(make_broker, machine, edit):
    broker = make_broker(groups={"users": "apps"}).start()
    alice, bob = log_in(broker, "alice"), log_in(broker, "bob")
    alice.assert_is("pam/alice")
    machine.edit(*edit)
    assert "no longer valid" in alice.expect_end()
    bob.assert_is("pam/bob")


def test_a_new_group_reaches_an_open_connection(make_broker, machine):
    broker = make_broker(groups={"users": "apps", "staff": "admins"}).start()
    broker.channel("alice").queue_declare("alices", durable=True)
    connection = broker.connect("bob")

    def purge():
        try:
            connection.channel().queue_purge("alices")
        except ChannelClosedByBroker as error:
            return error.reply_code
        return 200

    assert purge() == 403
    machine.edit("group", ":alice", ":alice,bob")
    eventually(purge, 200)
    machine.edit("group", ",bob", "")
    eventually(purge, 403)


def test_rules_by_address_hold_at_login_and_at_each_recheck(make_broker, machine):
    machine.write("access.conf", "+:ALL:127.0.0.2 127.0.0.3\n-:ALL:ALL\n")
    machine.append("pam.d/wardmq", "account required pam_access.so accessfile=/etc/access.conf\n")
    broker = make_broker().start()
    with refusal(broker, "pam: account: Permission denied"):
        log_in(broker, "alice")
    staying, leaving = (log_in(broker, "alice", source=source) for source in ("127.0.0.2", "127.0.0.3"))
    staying.assert_is("pam/alice")
    leaving.assert_is("pam/alice")
    machine.edit("access.conf", " 127.0.0.3", "")
    leaving.expect_end()
    assert isinstance(staying.call(Queue.Declare(queue="", exclusive=True)), Queue.DeclareOk)


def test_a_hung_pam_module_holds_up_neither_other_logins_nor_a_stop(make_broker, machine):
    hung = machine.folder / "hung"
    hung.touch()
    wait = f'echo >>"{hung}"; for _ in $(seq 600); do [ -e "{hung}" ] && sleep 0.2; done'
    script = machine.script("hang", f'if [ "$PAM_USER" = bob ]; then {wait}; fi')
    machine.write("pam.d/wardmq", f"auth optional pam_exec.so {script}\n{UNIX}")
    broker = make_broker(timeout="120s").start()
    with ThreadPoolExecutor(40) as pool:
        try:
            waiting = [pool.submit(log_in, broker, "bob") for _ in range(40)]
            eventually(hung.read_text, "\n" * 4)
            log_in(broker, "alice").assert_is("pam/alice")
            assert not any(attempt.done() for attempt in waiting) and hung.read_text() == "\n" * 4
            assert broker.stop() == 0
        finally:
            hung.unlink()

"""wardmq login test, and mistakes in a chain."""

import json

import pytest
from logging_in import module

CHAINS = (
    module("network", "requisite", "staff", allow=["10.*"])
    + module("token", chain="staff")
    + module("password", chain="staff")
    + module("anonymous", chain="staff", user="visitor")
)


def trial(broker, secret, *options, **how):
    return broker.cli("login", "test", "alice", "--password-stdin", *options, stdin=secret, check=False, **how)


@pytest.mark.parametrize("running", [False, True], ids=["offline", "running"])
def test_each_modules_answer_is_shown(make_wardmq, running):
    broker = make_wardmq(CHAINS)
    password = broker.add_user("alice")
    if running:
        broker.start()

    def answers(secret, *options):
        done = trial(broker, secret, "--chain", "staff", "--json", *options)
        return done.returncode, [row["answer"] for row in json.loads(done.stdout)["modules"]]

    assert answers(password, "--from", "10.1.2.3") == (0, ["accept", "ignore", "accept", "not asked"])
    assert answers("wrong", "--from", "10.1.2.3") == (1, ["accept", "ignore", "reject", "ignore"])
    assert answers(password) == (1, ["reject", "not asked", "not asked", "not asked"])
    assert "Accepted as alice" in trial(broker, password).stdout
    assert "Refused: password: wrong password" in trial(broker, "wrong").stdout
    assert "did you mean `staff`?" in trial(broker, password, "--chain", "stuff").stderr
    visitor = broker.json("login", "test", "--anonymous", "--chain", "staff", "--from", "10.1.2.3")
    assert visitor["identity"]["name"] == "anonymous/visitor"


def test_not_even_an_administrator_may_guess_through_it(wardmq):
    wardmq.add_user("boss", "admins")
    done = trial(wardmq, "guess", user="boss")
    assert (done.returncode, done.stdout) == (1, "")
    assert "only root" in done.stderr


def test_a_misspelt_option_is_named_with_its_line(make_wardmq):
    done = make_wardmq(module("password") + module("network", alow=["10.*"])).cli("config", "check", check=False)
    assert done.returncode == 1
    assert "broker.toml, line 7" in done.stderr and "did you mean `allow`?" in done.stderr

"""The TOTP example's binary: a custom module in a whole broker."""

import base64
import time

from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from logging_in import QUICK_REFUSALS, Client, assert_no_secret_kept, module, refusal

from harness import BINARY

KEY = b"a-totp-s3cret-of-20b"
CHAIN = module("totp", "required", secrets_file="totp.secrets") + module("password", "required")


def test_a_password_and_a_code_log_in_once(make_wardmq):
    broker = make_wardmq(QUICK_REFUSALS + CHAIN, binary=BINARY.with_name("wardmq-with-totp"))
    encoded = base64.b32encode(KEY).decode()
    (broker.folder / "totp.secrets").write_text(f"alice {encoded}\n")
    password = broker.add_user("alice", "apps")
    broker.start()
    code = TOTP(KEY, 6, SHA1(), 30).generate(time.time()).decode()

    with refusal(broker, "totp: wrong code"):
        Client(broker).plain("alice", password)
    with refusal(broker, "password: wrong password"):
        Client(broker).plain("alice", "wrong-s3cret" + code)
    broker.cli("login", "test", "alice", "--password-stdin", stdin=password + code)
    Client(broker).plain("alice", password + code).assert_is("alice")
    with refusal(broker, "the code was used already"):
        Client(broker).plain("alice", password + code)
    assert_no_secret_kept(broker, encoded)


def test_the_stock_binary_does_not_know_the_module(make_wardmq):
    done = make_wardmq(CHAIN).cli("config", "check", check=False)
    assert done.returncode == 1 and 'unknown module "totp"' in done.stderr

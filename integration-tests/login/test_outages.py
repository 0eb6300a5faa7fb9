"""Each backend down, and hanging."""

import pytest
from logging_in import ISSUER, Client, assert_no_secret_kept, module, refusal, start
from web_servers import SigningKey, broken_port

from harness import PATIENCE

BACKENDS = {
    "ldap": ("ldap", "url", "ldap", {"user_base": "dc=example"}),
    "starttls": ("ldap", "url", "ldap", {"user_base": "dc=example", "starttls": True}),
    "ldaps": ("ldap", "url", "ldaps", {"user_base": "dc=example"}),
    "http": ("http", "url", "http", {}),
    "jwks": ("jwt", "jwks_url", "http", {"issuer": ISSUER, "audience": "wardmq"}),
}


@pytest.mark.parametrize("hanging", [False, True], ids=["down", "hanging"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_login_is_refused_and_the_log_names_the_backend(make_wardmq, backend, hanging):
    name, option, scheme, options = BACKENDS[backend]
    with broken_port(hanging) as held:
        url = f"{scheme}://127.0.0.1:{held.getsockname()[1]}"
        broken = module(name, realm="corp", timeout="1s" if hanging else f"{PATIENCE}s", **{option: url}, **options)
        broker = start(make_wardmq, broken, module("password"))
        cause = "timed out" if hanging else "Connection refused"
        with refusal(broker, "ERROR", "login module unavailable", f"module={name}", "realm=corp", url, cause):
            Client(broker).plain("ann", SigningKey("k").token("ann") if name == "jwt" else "s3cret")

        if hanging:
            abandoned, _ = held.accept()
            abandoned.settimeout(PATIENCE)
            with abandoned:
                while abandoned.recv(4096):  # until the broker closes its end
                    pass
        else:
            Client(broker).plain("alice", broker.add_user("alice", "apps")).assert_is("alice")
    assert_no_secret_kept(broker)

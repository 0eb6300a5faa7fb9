"""A secret that is sent as the user name is written nowhere, by the broker or by a proxy."""

import pytest
from edge import Client, Closed, add_user, audit

from harness.web import basic, send

SECRETS = ["correct horse battery", "c2VjcmV0/c2VjcmV0", "0123456789abcdef0123456789abcdef"]


@pytest.mark.parametrize("secret", SECRETS)
def test_only_a_known_users_name_is_logged(broker, proxy, secret):
    user = f"user{SECRETS.index(secret)}"
    token = add_user(broker, user, "apps")
    for server in [broker, proxy]:
        for password in [user, token]:
            with pytest.raises(Closed, match=r"^403"):
                Client(server, password, name=secret)
    with pytest.raises(Closed, match=r"^403"):
        Client(broker, token, acting_as=secret)
    for password in ["", user, token]:
        assert send("GET", f"{broker.http_url}/api/whoami", None, basic(secret, password)).status == 401
    with pytest.raises(Closed, match=r"^403"):
        Client(broker, "a wrong password", name=user)

    refusals = audit(broker, "--event", "login-refused")
    assert secret not in f"{refusals}{broker.log()}{proxy.log()}{proxy.get('/metrics')}"
    assert {user, "(unknown user)"} <= {record["actor"] for record in refusals}
    assert "(unknown user)" in proxy.log()

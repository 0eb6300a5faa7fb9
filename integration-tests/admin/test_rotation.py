"""A rotation shows who still uses the old password."""

from admin_support import request

from harness import eventually
from harness.web import basic, send


def test_the_connections_on_the_old_password_are_listed_until_they_go(wardmq):
    wardmq.add_user("operator", "admins")
    wardmq.add_user("app", "apps")
    old = wardmq.connect("app", client_properties={"connection_name": "billing-7"})
    changed = wardmq.cli("user", "passwd", "app", "--password-stdin", "--keep-old", "1h", stdin="new one", user="app")
    assert "still use the old password: 1" in changed.stdout and "billing-7" in changed.stdout

    wardmq.connect("app", "new one")
    assert sorted(each["old_password"] for each in wardmq.json("connection", "list")) == [False, True]
    page = send("GET", f"{wardmq.http_url}/metrics", None, basic("operator", wardmq.password("operator")))
    assert 'wardmq_old_password_connections{namespace="/"} 1' in page.content.decode()

    wardmq.add_user("desk")
    wardmq.cli("scope", "add", "desk", "users:get")
    assert request(wardmq, "GET", "users/app", user="desk").body["old_password_use"] == {"count": 1, "connections": []}
    old.close()
    eventually(lambda: "No connection uses the old password." in wardmq.cli("user", "show", "app").stdout)

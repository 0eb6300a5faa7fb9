"""Chains that are valid, and do not do what their author meant."""

from logging_in import JWT_SECRET, jwt_module, module, shared_secret_token, start

from harness import free_port, web


def test_a_chain_that_nothing_uses_and_a_gate_that_comes_too_late_draw_warnings(make_wardmq):
    config = (
        module("password") + module("network", "requisite", allow=["10.0.0.0/8"]) + module("token", chain="defualt")
    )
    said = make_wardmq(config).cli("config", "check").stderr
    assert 'no listener uses the login chain "defualt"' in said and "`network` comes last" in said


def test_a_trial_names_a_group_that_does_not_exist(make_wardmq):
    broker = start(make_wardmq, jwt_module(secret_file="secret").replace("apps", "aps"), files={"secret": JWT_SECRET})
    said = broker.cli("login", "test", "ann", "--password-stdin", stdin=shared_secret_token("ann")).stdout
    assert "no such groups" in said and "  aps" in said


def test_a_source_that_nobody_can_log_in_through_shows_in_the_metrics(make_wardmq):
    broker = start(make_wardmq, module("http", realm="corp", url=f"http://127.0.0.1:{free_port()}"), flags=["--dev"])
    assert web.send("GET", f"{broker.http_url}/api/ward/whoami", headers=web.basic("ann", "pw")).status == 401
    page = web.send("GET", f"{broker.http_url}/metrics", headers=web.basic("guest", "guest")).content.decode()
    assert 'wardmq_login_outages_total{chain="default",module="1",realm="corp"} 1' in page

"""The limits on the sum of regular expressions. Each namespace has its own."""

import pytest

from harness import web

# A little over 2 MiB by the estimate, and quick to compile.
HEAVY = "a{4096}"


@pytest.fixture
def set_policy(wardmq):
    login = web.basic("ops", wardmq.add_user("ops", "admins"))

    def put(namespace, name, pattern):
        body = {"pattern": pattern, "definition": {"max-length": 5}}
        return web.send("PUT", f"{wardmq.http_url}/api/policies/{namespace}/{name}", body, login)

    for namespace in ["full", "other"]:
        wardmq.cli("namespace", "add", namespace)
    return put


@pytest.mark.parametrize(
    ("pattern", "fitting", "reason"), [(HEAVY, 31, "64 MiB of compiled"), ("^(?!amq)", 8, "8 policies whose pattern")]
)
def test_the_policies_of_a_namespace_share_a_limit(wardmq, set_policy, pattern, fitting, reason):
    for number in range(fitting):
        set_policy("full", f"p{number}", pattern).checked()
    set_policy("full", "plain", "^plain").checked()
    wardmq.restart()
    for name in ["more", "plain"]:
        refusal = set_policy("full", name, pattern)
        assert refusal.status == 400 and reason in refusal.json()["reason"]
    assert len(wardmq.json("policy", "list", "--namespace", "full")) == fitting + 1
    set_policy("full", "p0", f"{pattern}b").checked()
    set_policy("other", "more", pattern).checked()


def test_the_scopes_of_a_namespace_share_a_limit_whoever_holds_them(wardmq, set_policy):
    rights = [f"queues:{action}" for action in ["get", "publish", "consume", "purge", "delete"]]

    def give(holder, namespace, check=True):
        return wardmq.cli("scope", "add", holder, *rights, "--on", f"re:{HEAVY}", "--namespace", namespace, check=check)

    for number in range(52):
        wardmq.cli("group", "add", f"g{number}")
    for number in range(51):
        give(f"group:g{number}", "full")
    wardmq.restart()
    assert 'namespace "full" can take 512 MiB' in give("group:g51", "full", check=False).stderr
    give("group:g51", "other")
    wardmq.cli("scope", "remove", "group:g0", *rights, "--on", f"re:{HEAVY}", "--namespace", "full")
    give("group:g51", "full")


def test_a_token_has_a_limit_of_its_own(wardmq):
    wardmq.add_user("ann")
    refusal = wardmq.cli("token", "create", "ann", "--only", f"queues:get on re:{HEAVY}", check=False)
    assert "a token can take 1 MiB" in refusal.stderr
    wardmq.cli("token", "create", "ann", "--only", "queues:get on re:^a{10}")

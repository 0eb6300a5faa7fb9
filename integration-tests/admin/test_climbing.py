"""Someone who may administer users, scopes and namespaces still cannot hand out or take over what they lack."""

import pytest
import requests
from admin_support import fails

from harness import PATIENCE

CLIMBING = "right that they lack"
SETUP = """
[namespaces.lab]

[groups.readers]
scopes = ["queues:consume on secret.*"]
[groups.owners]
[groups.grantees]
[groups.heirs]
[groups.muzzled]
scopes = ["deny queues:consume on secret.*"]
[groups.harmless]
scopes = ["queues:get on public.*"]

[users.clerk]
groups = ["muzzled"]
scopes = ["users:*", "scopes:* in *", "namespaces:*", "queues:* on public.*", "queues:grant on secret.*"]
[users.owner]
groups = ["apps"]
addresses = ["127.0.0.1"]
[users.dormant]
enabled = false
groups = ["readers"]
[users.friend]
scopes = ["deny queues:purge in lab"]

[[reservations]]
pattern = "vault.*"
owner = "group:heirs"
"""


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    broker = make_shared_wardmq().start()
    broker.cli("apply", "-", stdin=SETUP)
    for user in ("clerk", "owner"):
        broker.cli("user", "passwd", user, "--password-stdin", stdin=broker.password(user))
    channel = broker.channel("owner")
    for queue in ("secret.a", "secret.b"):
        channel.queue_declare(queue)
    broker.cli("transfer", "queue", "secret.b", "group:owners")
    broker.cli("grant", "group:grantees", "consume", "queue", "secret.a")
    return broker


def state(broker):
    return [broker.cli(*line.split()).stdout for line in ("export", "grants", "token list")]


@pytest.fixture(scope="module")
def untouched(broker):
    return state(broker)


@pytest.mark.parametrize(
    "line",
    [
        "scope add clerk queues:purge",
        "scope add friend queues:consume --on secret.*",
        "scope add friend queues:get --on public.* -n *",
        "scope add friend queues:get exchanges:delete --on public.*",
        "scope add friend users:impersonate",
        "scope add friend queues:proxy --on public.*",
        "scope remove group:muzzled queues:consume --on secret.* --deny",
        "group leave muzzled clerk",
        "group delete muzzled",
        "group join admins clerk",
        "group join readers friend",
        "group join owners friend",
        "group join grantees friend",
        "group join heirs friend",
        "user add puppet --group readers --password-stdin",
        "user passwd admin --password-stdin",
        "user passwd owner --password-stdin",
        "user enable dormant",
        "user set owner --from-anywhere",
        "user set owner --from 10.0.0.0/8",
        "token create owner",
        "token create owner --only queues:consume",
        "user delete owner --transfer-to clerk --yes",
        "group delete owners --transfer-to friend",
        "group delete heirs --transfer-to clerk",
        "reserve secret.* clerk",
        "reserve vault.* clerk",
        "reservation remove vault.*",
        "grant friend consume queue secret.a",
        "transfer queue secret.a clerk",
        "namespace set / --mode off",
        "namespace set / --read-mode audit",
        "namespace delete lab --yes",
    ],
)
def test_by_a_command(broker, untouched, line):
    fails(broker.cli(*line.split(), user="clerk", stdin="new-password", check=False), CLIMBING)
    assert state(broker) == untouched


@pytest.mark.parametrize(
    "entries",
    [
        '[users.puppet]\nscopes = ["queues:consume on secret.*"]',
        '[users.puppet]\ngroups = ["readers"]',
        '[groups.new]\nscopes = ["queues:purge"]\n[users.puppet]\ngroups = ["new"]',
        '[groups.readers]\n[users.puppet]\ngroups = ["readers"]',
        '[users."corp/puppet"]\nscopes = ["queues:purge"]',
        "[groups.muzzled]",
        '[users.dormant]\nenabled = true\ngroups = ["readers"]',
        '[users.owner]\ngroups = ["apps"]',
        '[namespaces."/"]\nwrite_mode = "off"',
        '[[reservations]]\npattern = "vault.*"\nowner = "clerk"',
    ],
)
def test_by_a_file(broker, untouched, entries):
    for flags in ([], ["--dry-run"]):
        done = broker.cli("apply", "-", *flags, stdin=f"[groups.allowed]\n{entries}", user="clerk", check=False)
        fails(done, CLIMBING, "line ")
    assert state(broker) == untouched


@pytest.mark.parametrize("limits", [["--only", "queues:publish"], ["--ttl", "1h"]])
def test_by_a_lesser_token_of_ones_own(broker, limits):
    created = broker.json("token", "create", "owner", *limits)
    for line in ("token create owner", "token create owner --ttl 2h", "user passwd owner --password-stdin"):
        fails(broker.cli(*line.split(), token=created["token"], stdin="new-password", check=False), "may not")
    broker.cli("token", "revoke", created["id"])


@pytest.mark.parametrize("tag", ["management", "policymaker"])
def test_by_a_tag_that_a_later_permission_would_bring_to_life(broker, untouched, tag):
    url, body = f"{broker.http_url}/api/users/friend", {"tags": tag, "password_hash": None}
    refusal = requests.put(url, json=body, auth=("clerk", broker.password("clerk")), timeout=PATIENCE)
    assert refusal.status_code == 401
    assert CLIMBING in refusal.json()["reason"]
    assert state(broker) == untouched


def test_by_a_lax_mode_that_would_outlast_the_brokers(make_wardmq):
    broker = make_wardmq('[access]\nmode = "audit"\n').start()
    broker.add_user("clerk")
    broker.cli("scope", "add", "clerk", "namespaces:*")
    fails(broker.cli("namespace", "set", "/", "--mode", "audit", user="clerk", check=False), CLIMBING)
    broker.cli("namespace", "set", "/", "--stamp", "on", user="clerk")
    broker.cli("scope", "add", "clerk", "queues:*", "exchanges:*")
    broker.cli("namespace", "set", "/", "--mode", "audit", user="clerk")


def test_what_one_holds_can_be_handed_out(broker, untouched):
    for line in (
        "user add temp --group harmless --password-stdin",
        "scope add temp queues:consume --on public.news",
        "scope add temp queues:delete --deny",
        "token create temp",
        "user passwd temp --password-stdin",
        "user delete temp --yes",
    ):
        broker.cli(*line.split(), user="clerk", stdin="new-password")
    assert state(broker) == untouched

"""The ldap module against Samba's Active Directory."""

import shutil

import pytest
from directories import explain, groups_of, start_chains, through
from domain import DISABLED, DOMAIN, NORMAL_ACCOUNT, PASSWORD, USERS, WRONG_PASSWORDS_TO_LOCK, Controller
from logging_in import Client, assert_no_secret_kept, refusal

from harness import eventually

OPS, LAB = f"CN=Ops,{USERS}", f"OU=Lab,{DOMAIN}"
BY_DN = {f"cn=domain users,{USERS}": "apps", OPS: "admins"}
BY_NAME = {"domain users": "apps", "ops": "admins"}
CHAINS = {
    "default": {"groups": BY_DN},
    "by-name": {"group_base": USERS, "groups": BY_NAME},
    # A search from the root is answered with references to the other partitions.
    "searched": {"group_base": DOMAIN, "group_filter": "(member={dn})", "groups": BY_DN},
}
GROUP_CHAINS = list(CHAINS)
CHAINS["filtered"] = {"user_filter": "(&(sAMAccountName={user})(department=mq))", "groups": BY_DN}
CHAINS["starttls"] = {"url": "ldap://127.0.0.1", "starttls": True, "groups": BY_DN}
CHAINS["clear"] = {"url": "ldap://127.0.0.1", "ca_file": None}


@pytest.fixture(scope="module")
def options(controller, authority):
    controller.add_user("wardmq")
    controller.add_group("Ops")
    controller.editor.add(LAB, "organizationalUnit")
    controller.editor.set(DOMAIN, lockoutThreshold=WRONG_PASSWORDS_TO_LOCK)
    usual = {"realm": "corp", "url": controller.url, "ca_file": authority.pem, "name_attribute": "sAMAccountName"}
    usual |= {"bind_dn": "wardmq@corp.example", "bind_password_file": "searcher", "user_base": DOMAIN}
    return lambda **changes: {key: value for key, value in (usual | changes).items() if value is not None}


@pytest.fixture(scope="module")
def broker(make_shared_wardmq, options):
    chains = {name: options(**changes) for name, changes in CHAINS.items()}
    broker = start_chains(make_shared_wardmq, chains, {"searcher": PASSWORD})
    yield broker
    assert_no_secret_kept(broker)


@pytest.fixture
def watchful(make_wardmq, options):
    return start_chains(make_wardmq, {"default": options(groups=BY_DN, recheck="200ms")}, {"searcher": PASSWORD})


def groups(broker, name):
    """They must be the same, whichever way they are found."""
    found = [groups_of(broker, name, PASSWORD, chain) for chain in GROUP_CHAINS]
    assert found == found[:1] * len(found)
    return found[0]


def test_the_primary_group_counts_and_so_do_those_that_it_is_in(broker, controller):
    dn = controller.add_user("primary")
    assert groups(broker, "primary") == ["apps"]
    team = controller.add_group("Team", dn)
    controller.editor.join(OPS, team)
    controller.editor.set(dn, primaryGroupID=int.from_bytes(controller.editor.get(team, "objectSid")[-4:], "little"))
    controller.editor.leave(f"CN=Domain Users,{USERS}", dn)
    assert groups(broker, "primary") == ["admins"]


def test_nested_groups_count_wherever_they_lie(broker, controller):
    inner = controller.add_group(r"Inner\, Süd (1)", controller.add_user("nested"), under=LAB)
    outer = controller.add_group("Outer", inner, under=LAB)
    controller.editor.join(inner, outer)
    controller.editor.join(OPS, outer)
    assert groups(broker, "nested") == ["admins", "apps"]


def test_a_namesake_gains_nothing(broker, controller):
    controller.add_group("Ops", controller.add_user("intern"), under=LAB)
    assert groups(broker, "intern") == ["apps"]


def test_every_form_of_a_name_is_one_user(broker, controller):
    controller.add_user("ann", userPrincipalName="ann.lee@corp.example")
    for name in ["ANN", "ann.lee@corp.example", "ann@CORP.example", r"CORP\ann", r"corp\Ann", r"corp.example\ann"]:
        Client(broker).plain(name, PASSWORD).assert_is("corp/ann")
    for name in [r"OTHER\ann", "ann@other.example", "ann@CORP", r"\ann", "CORP\\", r"CORP\a*", r"*\ann"]:
        with refusal(broker, "ldap: no such user"):
            Client(broker).plain(name, PASSWORD)


def test_no_form_of_a_name_gets_round_the_user_filter(broker, controller):
    dn = controller.add_user("sam", userPrincipalName="sam@corp.example")
    for name in ["sam", "sam@corp.example", r"CORP\sam"]:
        with refusal(broker, "ldap: no such user"):
            through(broker, "filtered").plain(name, PASSWORD)
    controller.editor.set(dn, department="mq")
    through(broker, "filtered").plain(r"CORP\sam", PASSWORD).assert_is("corp/sam")


def test_a_bind_needs_tls(broker, controller):
    controller.add_user("tess")
    through(broker, "starttls").plain("tess", PASSWORD).assert_is("corp/tess")
    assert "strongerAuthRequired" in explain(broker, "tess", PASSWORD, "--chain", "clear")


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("disabled", {"userAccountControl": NORMAL_ACCOUNT | DISABLED}, "the account is disabled"),
        ("expired", {"accountExpires": 132_000_000_000_000_000}, "the account has expired"),
        ("reset", {"pwdLastSet": 0}, "must be changed"),
        ("locked", None, "the account is locked"),
        ("deleted", None, "no such user"),
    ],
)
def test_an_account_that_is_shut_loses_its_connections_and_cannot_log_in(watchful, controller, name, change, reason):
    dn = controller.add_user(name)
    client = Client(watchful).plain(name, PASSWORD)
    client.assert_is(f"corp/{name}")
    if name == "locked":
        for _ in range(WRONG_PASSWORDS_TO_LOCK):
            with refusal(watchful):
                Client(watchful).plain(name, "wrong-s3cret")
    elif name == "deleted":
        controller.editor.delete(dn)
    else:
        controller.editor.set(dn, **change)
    client.expect_end()
    eventually(lambda: ("no longer exists" if name == "deleted" else reason) in watchful.log())
    assert reason in explain(watchful, name, PASSWORD)


def test_a_change_of_a_nested_group_reaches_a_connection(watchful, controller):
    night = controller.add_group("Night", controller.add_user("owl"))
    client = Client(watchful).plain("owl", PASSWORD)
    client.open()
    controller.editor.join(OPS, night)
    eventually(lambda: 'groups="admins,apps"' in watchful.log())
    client.declare(exclusive=True)


def test_a_second_controller_takes_over_logins_and_rechecks(make_wardmq, controller, options, authority, tmp_path):
    dn = controller.add_user("roamer")
    # A copy stands for a replica, which would take Kerberos, DNS and RPC to join.
    controller.stop()
    shutil.copytree(controller.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.sock", "ldap*i", "msg.*"))
    controller.start()
    second = Controller(tmp_path / "copy", "127.0.0.2", authority)
    try:
        chain = options(url=[controller.url, second.url], groups=BY_DN, recheck="200ms")
        broker = start_chains(make_wardmq, {"default": chain}, {"searcher": PASSWORD})
        client = Client(broker).plain("roamer", PASSWORD)
        client.open()
        with refusal(broker, "wrong password"):
            Client(broker).plain("roamer", "wrong-s3cret")
        assert [each.editor.get(dn, "badPwdCount") for each in (controller, second)] == [b"1", b"0"]

        controller.stop()
        Client(broker).plain("roamer", PASSWORD).assert_is("corp/roamer")
        client.declare(exclusive=True)
        second.editor.set(dn, userAccountControl=NORMAL_ACCOUNT | DISABLED)
        client.expect_end()
    finally:
        second.stop()
        controller.stop()
        controller.start()


def test_a_user_may_be_in_more_groups_than_one_page_or_range_holds(broker, controller):
    dn = controller.add_user("joiner")
    # Distribution groups, since Windows lets nobody log in with over 1,015 security groups.
    many = [controller.editor.add(f"CN=many-{each},{LAB}", "group", member=dn, groupType=2) for each in range(1600)]
    controller.editor.join(OPS, many[-1])
    assert groups(broker, "joiner") == ["admins", "apps"]

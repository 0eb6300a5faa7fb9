"""Which groups the ldap module finds in OpenLDAP. It finds them all, or refuses."""

import pytest
from directories import explain, groups_of, start_chains
from slapd import GROUPS, SUFFIX, password_of

LAB = f"ou=lab,{GROUPS}"
FAR = f"ou=far,{SUFFIX}"
BY_DN = {"group_base": None, "groups": {f"CN=Ops, {GROUPS}": "admins"}}
CHAINS = {
    "default": {},
    "alias": {"group_attribute": "commonName"},
    "direct": {"nested_groups": False},
    "by-dn": {"groups": {f"cn=ops,{GROUPS}": "admins", f"cn=ops,{LAB}": "apps"}},
    "member-of": BY_DN,
    "member-of-direct": BY_DN | {"nested_groups": False},
    "posix": {"group_filter": "(memberUid={user})", "groups": {"unix": "apps"}},
    "deep": {"groups": {"testers": "apps"}},
    "referring": {"group_base": FAR},
    "misspelt": {"group_attribute": "cm"},
    "misspelt-list": BY_DN | {"group_attribute": "memberOff"},
    "hidden-list": BY_DN | {"group_attribute": "employeeType"},
}


@pytest.fixture(scope="module")
def broker(make_shared_wardmq, slapd):
    slapd.editor.add(LAB, "organizationalUnit")
    slapd.add_group("ops", slapd.add_user("operator"))
    slapd.add_group("ops", slapd.add_user("intern"), under=LAB)
    chains = {name: slapd.options(**{"groups": {"OPS": "admins"}} | changes) for name, changes in CHAINS.items()}
    return start_chains(make_shared_wardmq, chains)


def groups(broker, name, chain="default"):
    return groups_of(broker, name, password_of(name), chain)


def refusal_of(broker, name, chain):
    return explain(broker, name, password_of(name), "--chain", chain).partition("Refused:")[2]


@pytest.mark.parametrize("chain", ["default", "alias", "member-of"])
def test_a_group_counts_in_any_spelling_and_its_namesake_never(broker, chain):
    assert groups(broker, "operator", chain) == ["admins"]
    assert groups(broker, "intern", chain) == []


def test_a_second_name_does_not_make_a_group_another(broker, slapd):
    slapd.editor.set(slapd.add_group("chess", slapd.add_user("player")), cn=["chess", "ops"])
    assert groups(broker, "player") == []
    assert groups(broker, "operator") == ["admins"]


def test_a_deeper_group_is_mapped_by_its_dn(broker, slapd):
    assert groups(broker, "intern", "by-dn") == ["apps"]
    testers = slapd.add_group("testers", slapd.add_user("tester"), under=LAB)
    assert f'if it means "{testers}", write that DN' in refusal_of(broker, "tester", "deep")


def test_groups_within_groups_count_even_in_a_circle(broker, slapd):
    inner = slapd.add_group("inner", slapd.add_user("nested"), under=LAB)
    outer = slapd.add_group("outer", inner)
    slapd.editor.join(inner, outer)
    slapd.editor.join(f"cn=ops,{GROUPS}", outer)
    chains = ["default", "member-of", "direct", "member-of-direct"]
    assert [groups(broker, "nested", chain) for chain in chains] == [["admins"], ["admins"], [], []]
    assert groups(broker, "operator", "member-of-direct") == ["admins"]


def test_posix_groups(broker, slapd):
    slapd.editor.add(f"cn=unix,{GROUPS}", "posixGroup", gidNumber="1", memberUid="operator")
    assert groups(broker, "operator", "posix") == ["apps"]


def test_a_reference_among_the_groups_refuses(broker, slapd):
    slapd.editor.add(FAR, "organizationalUnit")
    assert groups(broker, "operator", "referring") == []
    slapd.editor.add(f"ou=away,{FAR}", ["referral", "extensibleObject"], ref="ldap://127.0.0.1:1/ou=away")
    assert "some groups may be at" in refusal_of(broker, "operator", "referring")


@pytest.mark.parametrize(
    ("chain", "reason"),
    [("misspelt", "shows no cm"), ("misspelt-list", "memberOff cannot be read"), ("hidden-list", "insufficientAccess")],
)
def test_an_attribute_that_cannot_be_read_refuses(broker, chain, reason):
    assert reason in refusal_of(broker, "operator", chain)


def crowd(slapd, name):
    """The user is in 600 groups, which is past OpenLDAP's limit for one answer. Returns the last."""
    dn = slapd.add_user(name)
    return [slapd.add_group(f"many-{number}", dn) for number in range(600)][-1]


def test_groups_come_in_pages(broker, slapd):
    slapd.editor.join(f"cn=ops,{GROUPS}", crowd(slapd, "joiner"))
    assert groups(broker, "joiner") == groups(broker, "joiner", "member-of") == ["admins"]


def test_a_limit_on_all_pages_refuses_and_says_what_to_raise(make_wardmq, make_slapd):
    slapd = make_slapd(paged_limit="500")
    crowd(slapd, "joiner")
    broker = start_chains(make_wardmq, {"default": slapd.options(groups={"many-0": "apps"})})
    assert "size.prtotal" in refusal_of(broker, "joiner", "default")

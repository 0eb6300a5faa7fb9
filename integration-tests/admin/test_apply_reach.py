"""Whose rights an applied route acts with, how far `--prune` reaches, and how large a team's file may be."""

import json

import pytest
from admin_support import fails, names
from test_apply_topology import PAY, SHIP, apply, arrives_at_ship, staffed


@pytest.fixture
def wardmq(wardmq):
    staffed(wardmq)
    apply(wardmq, PAY)
    return wardmq


def authors_at_ship(broker):
    return [route["authors"] for route in broker.json("route", "list") if "ship." in json.dumps(route)]


def entries(table, count, lines):
    return "".join(f"[[{table}]]\n{lines.replace('@', str(number))}\n" for number in range(count))


# Each ends with the entry of a route that is the shipping team's business, and comes with the grant that it needs.
ROUTES = {
    "binding": (
        '[[exchanges]]\nname = "pay.other"\ntype = "fanout"\n[[queues]]\nname = "ship.q"\n'
        '[[bindings]]\nsource = "pay.other"\nqueue = "ship.q"\n',
        ("bind", "exchange", "pay.other"),
    ),
    "dead letters": (
        '[[queues]]\nname = "ship.q"\n'
        'arguments = { x-dead-letter-exchange = "", x-dead-letter-routing-key = "pay.dead" }\n',
        ("publish", "queue", "pay.dead"),
    ),
    "alternate exchange": (
        '[[exchanges]]\nname = "ship.x"\ntype = "direct"\narguments = { alternate-exchange = "pay.events" }\n',
        ("publish", "exchange", "pay.events"),
    ),
}
each_route = pytest.mark.parametrize(("text", "right"), ROUTES.values(), ids=ROUTES)


def granting(subject, right):
    return '[[grants]]\nsubject = "{}"\nactions = ["{}"]\nkind = "{}"\nname = "{}"\n'.format(subject, *right)


@each_route
def test_an_administrators_route_acts_for_its_owner_or_is_refused(wardmq, text, right):
    wardmq.add_user("operator", "admins")
    before = wardmq.cli("export").stdout
    for user in (None, "operator"):
        fails(apply(wardmq, text, user=user, check=False), "line", "group:ship lacks the rights", 'as = "group:admins"')
    assert wardmq.cli("export").stdout == before

    apply(wardmq, text + granting("group:ship", right), user="operator")
    assert authors_at_ship(wardmq) == [["group:ship"]]
    assert len(wardmq.json("revoke", "group:ship", *right)["suspended_routes"]) == 1


@each_route
@pytest.mark.parametrize("author", ["group:admins", "user:bob"])
def test_as_names_another_author_and_an_export_carries_it(wardmq, make_wardmq, text, right, author):
    fails(apply(wardmq, text + 'as = "bob"', check=False), "user:bob lacks the rights")
    apply(wardmq, f'{text}as = "{author}"\n' + granting("bob", right))
    exported = wardmq.cli("export").stdout
    assert f'as = "{author}"' in exported and "Left out" not in exported

    other = make_wardmq().start()
    apply(other, exported)
    assert other.cli("export").stdout == exported
    other.cli("revoke", "bob", *right)
    assert len(other.json("route", "list", "--suspended")) == (author == "user:bob")


def test_a_members_as_gives_a_route_no_rights(wardmq):
    apply(wardmq, SHIP + 'as = "group:admins"', user="bob")
    assert arrives_at_ship(wardmq) == [b"paid.1"]
    assert len(wardmq.json("revoke", "group:ship", "bind", "exchange", "pay.events")["suspended_routes"]) == 1


def test_listing_a_team_or_its_members_prunes_none_of_its_queues(wardmq):
    apply(wardmq, SHIP + '[[queues]]\nname = "ship.old"')
    people = "[users.admin]\ngroups = ['admins']\n[users.alice]\n[users.bob]\n"
    teams = '[teams.pay]\nmembers = ["alice"]\n[teams.ship]\nmembers = ["bob"]\n'
    apply(wardmq, people + teams + SHIP, "--prune", "--yes")
    left = wardmq.json("export")
    assert names(left["queues"]) == ["pay.dead", "pay.work", "ship.inbox"]
    assert (len(left["grants"]), names(left["policies"])) == (2, ["pay.cap"])


def test_a_queue_that_was_given_away_does_not_bring_its_new_owner_into_the_pruning(wardmq):
    wardmq.cli("queue", "create", "ship.gift", user="bob")
    wardmq.cli("transfer", "queue", "ship.gift", "group:pay", user="bob")
    text = '[[queues]]\nname = "ship.gift"\n'
    assert apply(wardmq, text, "--prune", "--yes").stdout == "Nothing to change.\n"
    assert "- queue pay.work" in apply(wardmq, text + 'owner = "group:pay"', "--prune", "--dry-run").stdout


@pytest.mark.parametrize(
    ("place", "pruned"),
    [('name = "pay.dead"', ["pay.dead"]), ('on = "pay.out.*"\nas = "group:pay"', ["pay.in.*"])],
    ids=["name", "pattern"],
)
def test_a_file_of_grants_prunes_only_those_on_the_same_resource_or_with_the_same_as(wardmq, place, pruned):
    for queue in ("pay.dead", "pay.work"):
        wardmq.cli("grant", "bob", "get", "queue", queue)
    wardmq.cli("grant", "alice", "get", "queue", "--on", "ship.*", "--as", "group:ship")
    before = wardmq.json("export")
    apply(wardmq, f'[[grants]]\nsubject = "group:ship"\nactions = ["get"]\nkind = "queue"\n{place}', "--prune", "--yes")
    after = wardmq.json("export")
    assert [it.get("name") or it["on"] for it in before["grants"] if it not in after["grants"]] == pruned
    assert before | {"grants": []} == after | {"grants": []}


@pytest.mark.parametrize("place", ['name = "pay.events"', 'on = "pay.*"\nas = "group:pay"'], ids=["name", "pattern"])
def test_a_key_tells_grants_apart_and_no_actions_revoke_them_all(wardmq, place):
    def keys():
        return sorted(
            it["key"] for it in wardmq.json("export")["grants"] if it["subject"] == "user:bob" and "key" in it
        )

    grant = f'[[grants]]\nsubject = "bob"\nkind = "exchange"\n{place}\n'
    for key in "abc":
        output = apply(wardmq, f'{grant}actions = ["publish"]\nkey = "{key}"', user="alice").stdout
    assert "for the keys a" in output.split("kept without --prune")[1]
    apply(wardmq, grant + 'actions = []\nkey = "b"', user="alice")
    assert keys() == ["a", "c"]
    apply(wardmq, grant + "actions = []", user="alice")
    assert keys() == []


def test_a_members_file_has_at_most_20000_entries(wardmq):
    one = '[[bindings]]\nsource = "pay.events"\nqueue = "pay.work"\nkey = "#"\n'
    assert apply(wardmq, one * 20_000, user="alice").stdout == "Nothing to change.\n"
    fails(apply(wardmq, one * 20_001, user="alice", check=False), "over 20000", "split it")
    assert apply(wardmq, one * 20_001).stdout == "Nothing to change.\n"


def test_a_members_file_has_at_most_16_mib_of_regular_expressions(wardmq):
    revoking = "subject = 'bob'\nactions = []\nkind = 'queue'\nas = 'group:pay'\non = 're:^pay@$'"
    assert apply(wardmq, entries("grants", 100, revoking), user="alice").stdout.startswith("Nothing to change.")
    many = entries("grants", 2000, revoking)
    fails(apply(wardmq, many, user="alice", check=False), "over 16 MiB", "use globs")
    assert apply(wardmq, many).stdout.startswith("Nothing to change.")


def test_the_entry_that_passes_the_limit_on_keyed_grants_is_named(wardmq):
    keyed = 'subject = "bob"\nactions = ["publish"]\nkind = "queue"\nname = "pay.dead"\nkey = "k@"'
    fails(apply(wardmq, entries("grants", 1100, keyed), user="alice", check=False), "line 6001:", "1000")
    assert "Made 1000 changes." in apply(wardmq, entries("grants", 1000, keyed), user="alice").stdout

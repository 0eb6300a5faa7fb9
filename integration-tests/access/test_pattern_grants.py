"""Grants on a pattern, and grants that are narrowed to routing keys."""

import json
import shlex

import pytest
from access_site import Consumer, code_of, drain

DEAD_LETTERS = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "pay.dead"}


@pytest.fixture
def site(site):
    for user in ("alice", "carol", "bob"):
        site.add_user(user)
    site.add_user("eve", "apps")
    site.run("team add pay --member alice --member carol")
    return site


def share(site, words, user="alice", **options):
    return site.run(f"{words} --as group:pay", user=user, **options)


def owner_of(site, kind, name):
    return site.call("GET", "resource", kind=kind, name=name)["owner"]


def declare(site, user, name, **options):
    return code_of(lambda: site.channel(user).queue_declare(name, **options))


def publish(site, user, exchange, key):
    return code_of(lambda: site.channel(user).basic_publish(exchange, key, key.encode()))


def test_it_covers_what_the_owner_owns_now_or_later_and_nothing_else(site):
    site.channel("eve").queue_declare("eve.in")
    site.channel("alice").queue_declare("pay.early.in")
    assert code_of(lambda: site.connect("bob")) == 530
    share(site, "grant bob publish queue --on '*.in'")
    alice = site.channel("alice")
    for name in ("pay.late.in", "pay.out"):
        alice.queue_declare(name)
    alice.exchange_declare("pay.x.in")

    assert [publish(site, "bob", "", name) for name in ("pay.early.in", "pay.late.in")] == [200, 200]
    assert [publish(site, "bob", "", name) for name in ("pay.out", "eve.in")] == [403, 403]
    assert publish(site, "bob", "pay.x.in", "") == 403
    assert code_of(lambda: site.channel("bob").basic_get("pay.late.in")) == 403
    assert declare(site, "bob", "free.in") == 403

    assert "covers only what stays" in site.broker.cli("transfer", "queue", "pay.late.in", "eve").stderr
    assert publish(site, "bob", "", "pay.late.in") == 403


@pytest.mark.parametrize("backend", ["", '[user_store]\nbackend = "file"\n'])
def test_the_grantee_may_start_first_also_after_a_crash(make_site, backend):
    site = make_site(backend)
    for user in ("alice", "bob"):
        site.add_user(user)
    site.run("team add pay --member alice")
    share(site, "grant bob publish queue --on 'pay.in.*'")
    for _ in range(2):
        assert code_of(lambda: site.channel("bob").queue_declare("pay.in.eu", passive=True)) == 404
        assert declare(site, "bob", "pay.in.eu") == 200
        assert owner_of(site, "queue", "pay.in.eu") == "group:pay"
        assert publish(site, "bob", "", "pay.in.eu") == 200
        assert code_of(lambda: site.channel("bob").queue_delete("pay.in.eu")) == 403
        assert drain(site.channel("alice"), "pay.in.eu") == [b"pay.in.eu"]
        site.restart(crash=True)


def test_what_stands_against_creating_also_stops_a_grantee(site):
    share(site, "grant bob publish queue --on 'pay.*'")
    site.run("reserve 'pay.other.*' eve")
    site.run("scope add bob queues:create --on 'pay.a' --deny")
    site.run("scope add group:pay queues:create --on 'pay.b' --deny")
    assert [declare(site, "bob", name) for name in ("pay.other.q", "pay.a", "pay.b", "pay.c")] == [403, 403, 403, 200]
    assert declare(site, "bob", "pay.locked", exclusive=True) == 403
    site.tokens["narrow"] = site.new_token("bob", only=["queues:publish"])["token"]
    narrow = site.connect("bob", secret=site.tokens["narrow"]).channel()
    assert code_of(lambda: narrow.queue_declare("pay.d")) == 403
    # A scope for looking is no grant.
    site.add_user("monitor")
    site.run("scope add monitor queues:get")
    assert declare(site, "monitor", "pay.e") == 403


def test_a_dead_letter_route_that_a_grantee_declares_waits_for_the_owner(site):
    share(site, "grant bob publish queue --on 'pay.*'")
    share(site, "grant bob consume queue --on pay.dead")
    arguments = DEAD_LETTERS | {"x-max-length": 0}
    assert [declare(site, "bob", "pay.dead"), declare(site, "bob", "pay.work", arguments=arguments)] == [200, 200]
    assert publish(site, "carol", "", "pay.work") == 200
    assert [route["waiting"] for route in site.call("GET", "routes", state="suspended")] == [1]
    assert drain(site.channel("bob"), "pay.dead") == []

    assert declare(site, "alice", "pay.work", arguments=arguments) == 200
    assert Consumer(site.channel("alice"), "pay.dead").wait_for(1) == [b"pay.work"]


def test_a_binding_that_a_grantee_declares_waits_for_the_owner_and_loses_none_of_their_messages(site):
    share(site, "grant bob consume queue --on 'pay.*'")
    share(site, "grant bob get exchange --on 'pay.*'")
    share(site, "grant bob publish exchange --on pay.open")
    bob = site.channel("bob")
    bob.queue_declare("pay.q")
    for exchange in ("pay.secret", "pay.open"):
        bob.exchange_declare(exchange, "fanout")
    bob.queue_bind("pay.q", "pay.secret")
    assert code_of(lambda: site.channel("bob").queue_bind("pay.q", "pay.open")) == 403
    publish(site, "alice", "pay.secret", "before")
    site.channel("alice").queue_bind("pay.q", "pay.secret")
    publish(site, "alice", "pay.secret", "after")
    assert drain(bob, "pay.q") == [b"after"]


def test_a_revocation_ends_consumers_and_suspends_routes_at_once(site):
    share(site, "grant eve consume queue --on 'pay.*'")
    share(site, "grant eve bind exchange --on 'pay.*' --key 'a.*'")
    alice, eve = site.channel("alice"), site.channel("eve")
    alice.queue_declare("pay.q")
    alice.exchange_declare("pay.x", "fanout")
    eve.queue_declare("inbox")
    eve.queue_bind("inbox", "pay.x")
    consumer = Consumer(site.channel("eve"), "pay.q")

    assert "queue:inbox" in share(site, "revoke eve bind exchange --on 'pay.*' --dry-run")
    for key in ("a.1", "b.1"):
        publish(site, "alice", "pay.x", key)
    assert "queue:inbox" in share(site, "revoke eve bind exchange --on 'pay.*'", user="carol")
    publish(site, "alice", "pay.x", "a.2")
    assert drain(eve, "inbox") == [b"a.1"]
    share(site, "revoke eve consume queue --on 'pay.*'")
    assert consumer.wait_for_close() == 403
    assert site.call("GET", "pattern-grants") == []


def test_keys_from_scopes_grants_and_pattern_grants_add_up(site):
    site.channel("alice").exchange_declare("pay.x", "topic", durable=True)
    site.run("grant bob publish exchange pay.x --key 'a.*'", user="alice")
    site.run("grant bob publish exchange pay.x --key 'from.{user}'", user="alice")
    share(site, "grant bob publish exchange --on 'pay.*' --key 'b.*'")
    site.run("scope add bob exchanges:publish --key 'c.*'")
    site.run("scope add bob exchanges:publish --key 'a.secret' --deny")
    keys = ["a.1", "b.1", "c.1", "from.bob", "d.1", "from.eve", "a.secret"]
    site.restart(crash=True)
    assert [publish(site, "bob", "pay.x", key) for key in keys] == [200] * 4 + [403] * 3

    assert "for the keys a.*" in site.run("can bob publish exchange pay.x --key a.1")
    assert "--key d.1" in site.run("can bob publish exchange pay.x --key d.1", status=1)
    [holder] = [it for it in json.loads(site.run("who-can publish exchange pay.x --json")) if "bob" in it["subject"]]
    assert all(pattern in holder["keys"] for pattern in ("a.*", "b.*", "c.*"))

    site.run("revoke bob publish exchange pay.x --key 'a.*'", user="alice")
    assert [publish(site, "bob", "pay.x", key) for key in ("a.1", "from.bob")] == [403, 200]
    site.run("revoke bob publish exchange pay.x", user="alice")
    assert [publish(site, "bob", "pay.x", key) for key in ("from.bob", "b.1")] == [403, 200]


def test_a_holder_of_some_keys_cannot_pass_on_more(site):
    site.channel("alice").exchange_declare("pay.x", "topic")
    site.run("grant bob grant exchange pay.x")
    site.run("grant bob publish exchange pay.x --key 'a.*'")
    assert "a right that they lack" in site.run("grant eve publish exchange pay.x --key '*'", user="bob", status=1)


def test_can_and_who_can_answer_ahead_of_the_declaration(site):
    no = site.run("can bob publish queue pay.new", user="alice", status=1)
    site.run(no.split("to allow it: wardmq ")[1], user="alice")
    yes = site.run("can bob publish queue pay.new", user="alice")
    assert "from group:pay" in yes and "once it is declared" in yes
    assert "yes" in site.run("can bob create queue pay.new")
    assert "user:bob" in site.run("who-can publish queue pay.new", user="alice")
    assert "pay.new" in site.run("whoami", user="bob")
    assert "group:pay" not in site.run("can bob publish queue pay.other", user="bob", status=1)
    assert "pay.new" not in site.run("grants", user="eve")


@pytest.mark.parametrize(
    ("user", "command", "words"),
    [
        (None, "grant bob get queue --on 'pay.*'", "root owns nothing"),
        ("eve", "grant bob get queue --on 'pay.*' --as group:pay", "may not grant"),
        ("eve", "grant bob get queue --on 'pay.*' --as alice", "may not grant"),
        ("eve", "grant bob get queue --on 'pay.*' --as nobody", "may not grant"),
        ("eve", "revoke bob get queue --on 'pay.*' --as group:pay", "may not grant"),
        ("alice", "grant bob get queue --on 'pay.*' -n other", "may not open"),
        ("alice", "grant bob get queue --on 'pay.*' -n '*'", "one namespace"),
        ("alice", "grant pay get queue --on 'x.*'", "write group:pay"),
        ("alice", "grant bob consume queue --on 'pay.*' --key a", "only publish and bind"),
        ("alice", "grant bob get queue --on 'pay.* '", "space"),
        ("alice", "grant bob get queue --on 're:(?!a)b'", "look ahead"),
        ("alice", f"grant bob get queue --on {'a' * 513}", "512 bytes"),
        ("alice", "revoke bob reply queue --on 'pay.*'", "one queue"),
    ],
)
def test_a_grant_that_cannot_be_given_names_the_cause(site, user, command, words):
    site.run("namespace add other")
    assert words in site.run(command, user=user, status=1)
    assert "pattern_grants" not in site.run("export") and site.call("GET", "pattern-grants") == []


def test_nobody_climbs_by_a_pattern(site):
    site.run("scope add alice queues:consume --on 'pay.secret*' --deny")
    assert "a right that they lack" in share(site, "grant bob consume queue --on 'pay.*'", status=1)
    share(site, "grant bob consume queue --on 'pay.public*'")
    site.tokens["narrow"] = site.new_token("carol", only=["queues:* on pay.a*"])["token"]
    share(site, "grant bob consume queue --on 'pay.*'", user="narrow", status=1)

    share(site, "grant carol consume queue --on 'pay.*'", user="carol")
    assert [grant["subject"] for grant in site.call("GET", "pattern-grants")] == ["user:bob"]

    site.add_user("desk")
    site.run("scope add desk users:update")
    assert "queues:consume in / on pay.public*" in site.run("token create bob", user="desk", status=1)


def test_it_outlasts_the_member_who_gave_it_and_is_listed_when_they_leave(site):
    share(site, "grant bob publish queue --on 'pay.in.*'")
    assert "pay.in.*" in site.run("group leave pay alice")
    site.run("user delete alice --yes")
    assert declare(site, "bob", "pay.in.q") == 200
    site.run("user delete bob --yes")
    site.add_user("bob", may_open=True)
    assert publish(site, "bob", "", "pay.in.q") == 403


def test_a_deleted_owners_grants_stay_on_what_they_owned_and_reach_nothing_of_the_heirs(site):
    site.channel("eve").queue_declare("eves", durable=True)
    site.channel("alice").queue_declare("pay.secret", durable=True)
    site.run("grant bob consume queue --on '*'", user="eve")
    consumer = Consumer(site.channel("bob"), "eves")
    site.run("user delete eve --transfer-to group:pay --yes")
    publish(site, "alice", "", "eves")
    assert consumer.wait_for(1) == [b"eves"]
    assert code_of(lambda: site.channel("bob").basic_get("pay.secret")) == 403


@pytest.mark.parametrize(("count", "code"), [(256, 200), (257, 403)])
def test_a_deleted_owners_grants_end_if_there_are_over_256(site, count, code):
    site.channel("eve").queue_declare("eves.0", durable=True)
    entry = '[[grants]]\nsubject = "bob"\nactions = ["consume"]\nkind = "queue"\nas = "eve"\non = "eves.{}"\n'
    site.call("POST", "apply", {"toml": "".join(map(entry.format, range(count)))})
    site.add_scope("bob", "channels:get")
    assert code_of(lambda: site.channel("bob").basic_get("eves.0")) == 200
    site.run("user delete eve --yes")
    assert code_of(lambda: site.channel("bob").basic_get("eves.0")) == code


def test_an_owner_can_give_only_so_many(site):
    body = {"kind": "queue", "subject": "bob", "as": "group:pay", "actions": ["get", "publish", "consume", "bind"]}
    for number in range(50):
        site.call("POST", "resource/grant", body | {"on": f"pay.{number}.*"})
    assert "200 grants with a wildcard" in share(site, "grant bob get queue --on 'pay.more.*'", status=1)
    share(site, "grant bob get queue --on pay.one")
    share(site, "grant eve get queue --on 'pay.more.*'")


def test_a_pattern_grant_is_audited_and_goes_with_its_namespace(site):
    site.run("namespace add staging")
    site.run("team add pay -n staging")
    share(site, "grant bob get queue --on 'pay.*' -n staging")
    [record] = site.call("GET", "audit", actor="alice", event="change")
    assert (record["action"], record["target"], record["details"]["as"]) == ("grant", "pay.*", "group:pay")
    site.run("namespace delete staging --yes")
    site.run("namespace add staging")
    assert site.call("GET", "pattern-grants", namespace="staging") == []


def test_a_member_who_forgets_as_is_told(site):
    done = site.broker.cli(*shlex.split("grant bob get queue --on pay.a*"), token=site.tokens["alice"])
    assert "give it as group:pay" in done.stderr
    site.run("grant bob get queue --on 'pay.b*' --as pay", user="alice")
    assert declare(site, "bob", "pay.a") == 403 and declare(site, "bob", "pay.b") == 200

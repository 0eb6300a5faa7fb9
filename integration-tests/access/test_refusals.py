"""What a refusal says, and `wardmq refusals`."""

import json
import uuid

import pika
import pytest
from access_site import code_of


@pytest.fixture
def site(site):
    for user in ("alice", "bob", "carol", "eve"):
        site.add_user(user)
    site.run("team add pay --member alice")
    site.run("team add ship --member bob --member carol")
    site.run("team add other --member eve")
    alice = site.channel("alice")
    alice.queue_declare("pay.q", durable=True)
    alice.exchange_declare("pay.x", "topic", durable=True)
    return site


def refusals(site, user=None, options=""):
    return json.loads(site.run(f"refusals --json {options}", user=user))["refusals"]


def text_of(call):
    with pytest.raises(pika.exceptions.ChannelClosedByBroker) as refused:
        call()
    return refused.value.reply_text


def test_a_refusal_names_an_action_and_tells_the_owner_only_to_those_who_may_look(site):
    def passive(name):
        return text_of(lambda: site.channel("bob").queue_declare(name, passive=True))

    assert "may not get queue 'pay.q'" in passive("pay.q")
    assert passive("pay.q") == passive("pay.z").replace("pay.z", "pay.q")
    assert "group:pay" not in text_of(lambda: site.channel("bob").basic_get("pay.q"))
    site.run("grant bob get queue pay.q")
    assert text_of(lambda: site.channel("bob").basic_get("pay.q")).endswith("its owner is 'group:pay'")
    assert "its owner is 'group:pay'" in site.run("queue purge pay.q --yes", user="bob", status=1)


ATTEMPTS = {
    "consume": lambda channel: channel.basic_get("pay.q"),
    "declare what exists": lambda channel: channel.queue_declare("pay.q", durable=True),
    "declare first": lambda channel: channel.queue_declare("pay.new"),
    "find missing": lambda channel: channel.exchange_declare("pay.new", passive=True),
    "publish another key": lambda channel: channel.basic_publish("pay.x", "b.1", b""),
    "one-off name": lambda channel: channel.queue_declare(f"pay.reply_{uuid.uuid4().hex}", auto_delete=True),
}


@pytest.mark.parametrize("attempt", ATTEMPTS.values(), ids=ATTEMPTS)
def test_the_owner_gets_one_line_with_a_command_that_works(site, attempt):
    site.run("grant bob publish exchange pay.x --key 'a.*'")
    for _ in range(3):
        assert code_of(lambda: attempt(site.channel("bob"))) == 403
    site.restart()
    [refusal] = refusals(site, "alice")
    assert (refusal["user"], refusal["count"], refusal["allowed_now"]) == ("bob", 3, False)
    assert refusal["remedy"] in site.run("refusals", user="alice")
    site.run(refusal["remedy"].removeprefix("wardmq "), user="alice")
    assert code_of(lambda: attempt(site.channel("bob"))) != 403
    assert [it["allowed_now"] for it in refusals(site, "alice")] == [True]


def test_who_sees_a_refusal(site):
    for name in ("pay.q", "pay.z"):
        code_of(lambda name=name: site.channel("bob").basic_get(name))
    seen = {user: len(refusals(site, user)) for user in ("alice", "bob", "carol", "eve", None)}
    assert seen == {"alice": 2, "bob": 2, "carol": 2, "eve": 0, None: 2}
    assert refusals(site, options="-n elsewhere") == refusals(site, options="--since 2999-01-01") == []

    missing, existing = (json.dumps(it | {"last": None}) for it in refusals(site, "bob"))
    assert existing == missing.replace("pay.z", "pay.q") and "group:pay" not in existing

    site.tokens["narrow"] = site.new_token("bob", only=["queues:get"])["token"]
    assert refusals(site, "narrow") == []
    site.run("user delete bob --yes")
    site.add_user("bob")
    assert refusals(site, "bob") == []


def test_a_strangers_refusals_do_not_tell_whether_a_name_with_a_random_part_exists(site):
    existing, missing = "pay.a_9f86d081884c", "pay.z_9f86d081884c"
    site.channel("alice").queue_declare(existing, durable=True)
    for name in (existing, missing):
        assert code_of(lambda name=name: site.channel("bob").basic_get(name)) == 403
    shown = {it["name"]: json.dumps(it | {"last": None}) for it in refusals(site, "bob")}
    assert shown[existing] == shown[missing].replace("pay.z", "pay.a")


def test_a_refusal_that_no_right_would_lift_gives_its_reason(site):
    narrow = site.connect("alice", secret=site.new_token("alice", only=["queues:get"])["token"]).channel()
    assert code_of(lambda: narrow.basic_get("pay.q")) == 403
    [refusal] = refusals(site, "alice")
    assert (refusal["allowed_now"], refusal["remedy"]) == (False, None)
    assert "because the token is narrowed" in site.run("refusals", user="alice")

    site.add_user("new")
    assert code_of(lambda: site.connect("new")) == 530
    assert "new: open namespace /" in site.run("refusals", user="new")

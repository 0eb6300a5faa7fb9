import sys

import pytest
from frameworks import OSLO_USERS, start_oslo
from recipe_stage import APPS, reading_or_removing


@pytest.mark.parametrize("first", ["servers", "api"])
def test_rpc(stage, first):
    stage.follow("oslo.messaging", OSLO_USERS)
    stage.assert_works_across_a_restart(start_oslo(stage, first))

    [replies] = [queue["name"] for queue in stage.queues("reply_*")]
    stage.assert_forbidden(
        "api",
        *reading_or_removing("compute"),
        *reading_or_removing("compute.compute1"),
        ("queue_bind", replies, "compute", "#"),
        ("queue_bind", replies, "compute_fanout"),
        ("queue_declare", "compute.compute3"),
        ("exchange_delete", "compute"),
        ("basic_publish", "compute", "notifications.info", b"forged"),
    )
    stage.assert_forbidden("compute1", *reading_or_removing(replies), ("queue_declare", "reply_mine"))


@pytest.mark.parametrize("first", ["notifier", "listener"])
def test_notifications(stage, first):
    stage.follow("oslo.messaging notifications", ["compute1", "billing"])
    app = [sys.executable, APPS / "oslo_app.py"]
    notifier = stage.start("compute1", *app, "notifier")
    if first == "notifier":
        notifier.do("notify 0")
    listener = stage.start("billing", *app, "listener")
    stage.wait_for_consumers("notifications.info", 1)
    if first == "notifier":
        listener.expect("got started 0")

    def work():
        stage.wait_for_consumers("notifications.info", 1)
        number = next(stage.numbers)
        notifier.do(f"notify {number}")
        listener.expect(f"got started {number}")

    stage.assert_works_across_a_restart(work)

    # The two recipes share a team and an exchange.
    stage.follow("oslo.messaging", OSLO_USERS)
    stage.channel("compute1").queue_declare("compute")
    stage.assert_forbidden(
        "billing",
        ("basic_publish", "compute", "notifications.info", b"forged"),
        ("basic_publish", "", "notifications.info", b"forged"),
        ("queue_purge", "notifications.info"),
        ("queue_delete", "notifications.info"),
        ("basic_get", "compute"),
    )
    stage.assert_forbidden("api", ("basic_get", "notifications.info"))

    # The listener may declare bindings, but one that the team has not made carries no calls.
    billing = stage.channel("billing")
    billing.queue_declare("notifications.calls")
    billing.queue_bind("notifications.calls", "compute", "compute")
    stage.channel("api").basic_publish("compute", "compute", b"call")
    assert billing.basic_get("notifications.calls") == (None, None, None)

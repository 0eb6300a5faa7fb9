"""Starts the frameworks that several tests use.

Each function starts both sides, `first` ahead of the other. It returns a function that waits until they are connected
and then checks a round of work.
"""

import sys

from recipe_stage import APPS

from harness import eventually

CELERY = [sys.executable, "-m", "celery", "--app=celery_app"]
CELERY_USERS = ["worker1", "worker2", "sender", "monitor"]
DRAMATIQ_USERS = ["mailer", "shop"]
OSLO_USERS = ["compute1", "compute2", "api"]


def start_celery(stage, first):
    def wait_for_workers():
        stage.wait_for_consumers("celery", 2)
        stage.wait_for_consumers("celery-worker?", 2)
        stage.wait_for_consumers("celery@*.celery.pidbox", 2)

    sender = stage.start("sender", sys.executable, APPS / "celery_app.py")
    early = next(stage.numbers)
    if first == "sender":
        sender.do(f"add {early}", "sent")
    for user in ("worker1", "worker2"):
        options = ["--pool=solo", "--task-events", f"--hostname=celery@{user}", f"--queues=celery,celery-{user}"]
        stage.start(user, *CELERY, "worker", *options)
    wait_for_workers()
    if first == "sender":
        sender.expect(f"add {early}: {early + 1}")

    def work():
        wait_for_workers()
        number = next(stage.numbers)
        sender.do(f"add {number}", number + 1)
        sender.do(f"chain {number}", number + 111)
        sender.do(f"retry {number}", "celery@worker1 celery@worker2 celery@worker1")
        # With the workers named, it ends as soon as both have answered.
        ping = ["inspect", "ping", "--timeout=30", "--destination=celery@worker1,celery@worker2"]
        stage.start("monitor", *CELERY, *ping).expect("2 nodes online.")

    return work


def start_dramatiq(stage, first):
    shop = stage.start("shop", sys.executable, APPS / "dramatiq_app.py")
    early = next(stage.numbers)
    if first == "shop":
        shop.do(f"send {early}")
    command = [sys.executable, "-m", "dramatiq", "dramatiq_app", "--processes=1", "--threads=1"]
    mailer = stage.start("mailer", *command, dramatiq_restart_delay="200")
    stage.wait_for_consumers("mail.outgoing*", 2)
    if first == "shop":
        mailer.expect(f"mailed {early}")

    def dead_letters():
        return stage.queues("mail.outgoing.XQ")[0]["messages"]

    def work():
        stage.wait_for_consumers("mail.outgoing*", 2)
        for order in ("send", "delay", "retry"):
            number = next(stage.numbers)
            shop.do(f"{order} {number}")
            mailer.expect(f"mailed {number}")
        before = dead_letters()
        shop.do(f"fail {number}")
        eventually(dead_letters, before + 1)

    return work


def start_oslo(stage, first):
    def wait_for_servers():
        stage.wait_for_consumers("compute", 2)
        stage.wait_for_consumers("compute.compute?", 2)
        stage.wait_for_consumers("compute_fanout_*", 2)

    app = [sys.executable, APPS / "oslo_app.py"]
    api = stage.start("api", *app, "client")
    if first == "api":
        # No queue takes these yet, but they declare both exchanges.
        api.do("cast 0")
        api.do("fanout 0")
    servers = [stage.start(user, *app, "server", user) for user in ("compute1", "compute2")]
    wait_for_servers()
    has_called = False

    def work():
        nonlocal has_called
        wait_for_servers()
        if has_called:
            stage.wait_for_consumers("reply_*", 1)
        has_called = True
        number = next(stage.numbers)
        api.do(f"call {number}", number * 2)
        for server in ("compute1", "compute2"):
            api.do(f"call-{server} {number}", server)
        api.do(f"cast {number}")
        eventually(lambda: any(server.has_said(f"got cast {number}") for server in servers))
        api.do(f"fanout {number}")
        for server in servers:
            server.expect(f"got fanout {number}")

    return work

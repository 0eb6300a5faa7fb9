"""`wardmq audit suggest` finds rights that a framework can work with, from one run in one start order."""

import pytest
from frameworks import CELERY_USERS, DRAMATIQ_USERS, OSLO_USERS, start_celery, start_dramatiq, start_oslo


@pytest.mark.timeout(360)
@pytest.mark.parametrize(
    ("start", "users", "recorded", "other"),
    [
        pytest.param(start_oslo, OSLO_USERS, "servers", "api", id="oslo-servers"),
        pytest.param(start_oslo, OSLO_USERS, "api", "servers", id="oslo-api"),
        pytest.param(start_dramatiq, DRAMATIQ_USERS, "mailer", "shop", id="dramatiq-mailer"),
        pytest.param(start_dramatiq, DRAMATIQ_USERS, "shop", "mailer", id="dramatiq-shop"),
        pytest.param(start_celery, CELERY_USERS, "workers", "sender", id="celery-workers"),
    ],
)
def test_the_suggested_rights_work(make_stage, start, users, recorded, other):
    def stage_with_apps():
        stage = make_stage()
        for user in users:
            stage.add_user(user, "apps")
        return stage

    watched = stage_with_apps()
    watched.run("namespace set / --mode audit")
    start(watched, recorded)()
    watched.end_programs()
    # The restart writes out the log, and removes what is not durable.
    watched.restart()
    script = watched.run("audit suggest")
    print(script)
    watched.shell(script)
    assert "Nothing to suggest" in watched.run("audit suggest")
    watched.run("namespace set / --mode enforce")
    watched.assert_works_across_a_restart(start(watched, other))
    watched.end_programs()

    for first in (recorded, other):
        fresh = stage_with_apps()
        fresh.shell(script)
        start(fresh, first)()
        fresh.assert_nothing_was_refused()
        fresh.end_programs()

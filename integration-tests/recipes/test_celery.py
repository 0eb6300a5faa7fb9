import pytest
from frameworks import CELERY_USERS, start_celery
from recipe_stage import reading_or_removing

RESULTS = "00000000-0000-0000-0000-000000000000"


@pytest.mark.parametrize("first", ["workers", "sender"])
def test_celery(stage, first):
    stage.follow("Celery", CELERY_USERS)
    stage.assert_works_across_a_restart(start_celery(stage, first))

    stage.channel("sender").queue_declare(RESULTS)
    stage.assert_forbidden(
        "sender",
        *reading_or_removing("celery"),
        ("exchange_delete", "celery"),
        ("queue_unbind", "celery", "celery", "celery"),
        ("queue_bind", RESULTS, "celery", "celery"),
        ("queue_bind", RESULTS, "celeryev", "#"),
        ("basic_publish", "celeryev", "task.succeeded", b"forged"),
        ("basic_publish", "celery.pidbox", "", b"shutdown"),
        ("basic_publish", "", "celery@worker1.celery.pidbox", b"shutdown"),
        ("queue_declare", "celery@worker3.celery.pidbox"),
    )
    stage.channel("monitor").queue_declare("celeryev.mine")
    stage.assert_forbidden(
        "monitor",
        *reading_or_removing("celery"),
        ("basic_publish", "", "celery", b"task"),
        ("queue_bind", "celeryev.mine", "celery", "celery"),
        ("basic_get", RESULTS),
    )
    stage.assert_forbidden("worker1", *reading_or_removing(RESULTS), ("basic_publish", "", RESULTS, b"unasked"))

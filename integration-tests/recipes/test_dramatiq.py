import pytest
from frameworks import DRAMATIQ_USERS, start_dramatiq
from recipe_stage import reading_or_removing


@pytest.mark.parametrize("first", ["mailer", "shop"])
def test_dramatiq(stage, first):
    stage.follow("Dramatiq", DRAMATIQ_USERS)
    stage.assert_works_across_a_restart(start_dramatiq(stage, first))

    for queue in ("mail.outgoing", "mail.outgoing.DQ", "mail.outgoing.XQ"):
        stage.assert_forbidden("shop", *reading_or_removing(queue))
    for user in DRAMATIQ_USERS:
        stage.assert_forbidden(user, ("queue_declare", "default"))

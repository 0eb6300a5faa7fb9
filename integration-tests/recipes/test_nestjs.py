import itertools
import shutil

import pytest
from recipe_stage import APPS, reading_or_removing

from harness import ROOT


@pytest.mark.parametrize("first", ["biller", "shop"])
def test_nestjs(stage, first):
    stage.follow("NestJS", ["biller", "shop"])
    # Node looks for a module's imports beside it.
    app = shutil.copy(APPS / "nest.mjs", stage.folder)
    (stage.folder / "node_modules").symlink_to(ROOT / "target/recipes/npm/node_modules")

    shop = stage.start("shop", "node", app, "client")
    if first == "shop":
        shop.do("emit 0")
    biller = stage.start("biller", "node", app)
    stage.wait_for_consumers("billing.requests", 1)
    if first == "biller":
        shop.do("emit 0")
    biller.expect("billed 0")
    connections = itertools.count(1)

    def work():
        # The client fails a request that is made while it reconnects.
        shop.expect(f"connection {next(connections)}")
        number = next(stage.numbers)
        shop.do(f"emit {number}")
        biller.expect(f"billed {number}")
        shop.do(f"send {number}", number * 2)

    stage.assert_works_across_a_restart(work)

    stage.assert_forbidden("shop", *reading_or_removing("billing.requests"), ("queue_declare", "billing.other"))
    stage.channel("biller").queue_declare("billing.internal")
    stage.assert_forbidden("shop", ("basic_publish", "", "billing.internal", b"request"))
    stage.assert_forbidden("biller", ("queue_declare", "shop.requests"))

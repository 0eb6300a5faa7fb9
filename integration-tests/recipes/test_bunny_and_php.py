import pytest
from recipe_stage import APPS, reading_or_removing


@pytest.mark.parametrize("first", ["storefront", "mailer"])
def test_bunny_and_php_amqplib(stage, first):
    stage.follow("Bunny and php-amqplib", ["storefront", "mailer"])
    storefront = stage.start("storefront", "php", APPS / "storefront.php")
    if first == "storefront":
        storefront.do("order.placed 0")
    mailer = stage.start("mailer", "ruby", APPS / "mailer.rb")

    def work():
        stage.wait_for_consumers("mail.orders", 1)
        number = next(stage.numbers)
        storefront.do(f"order.placed {number}")
        mailer.expect(f"got order.placed {number}")

    stage.assert_works_across_a_restart(work)

    stage.channel("mailer").queue_bind("mail.orders", "shop.events", "#")
    storefront.do("card.stored 0")
    storefront.do("order.paid 0")
    mailer.expect("got order.paid 0")
    assert not mailer.has_said("card.stored")

    stage.assert_forbidden(
        "mailer",
        ("basic_publish", "shop.events", "order.placed", b"forged"),
        ("exchange_delete", "shop.events"),
    )
    stage.assert_forbidden(
        "storefront", *reading_or_removing("mail.orders"), ("basic_publish", "", "mail.orders", b"direct")
    )

import pytest
from access_site import drain
from recipe_stage import APPS

JARS = ":".join(f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "slf4j-simple"))


@pytest.mark.parametrize("first", ["pricer", "screen"])
def test_the_java_client(stage, first):
    stage.follow("The Java client", ["pricer", "screen"])
    programs = {}
    for user in sorted(["pricer", "screen"], key=lambda user: user != first):
        role = "watch" if user == "screen" else "publish"
        programs[user] = stage.start(user, "java", "-cp", JARS, APPS / "Prices.java", role)
        programs[user].expect("ready")

    def deliver(price):
        """Returns the name of the queue that it came through."""
        programs["pricer"].do(f"retail.tea {price}")
        programs["screen"].expect(f"got retail.tea {price}")
        [queue] = stage.queues("amq.gen-*")
        return queue["name"]

    old_queue = deliver(3)
    stage.restart()
    for program in programs.values():
        program.expect("recovered")
    assert deliver(4) != old_queue
    stage.assert_nothing_was_refused()

    screen = stage.channel("screen")
    own_queue = screen.queue_declare("", exclusive=True).method.queue
    screen.queue_bind(own_queue, "prices.updates", "#")
    programs["pricer"].do("wholesale.tea 1")
    programs["pricer"].do("retail.tea 5")
    assert drain(screen, own_queue) == [b"5"]

    stage.assert_forbidden(
        "screen",
        ("basic_publish", "prices.updates", "retail.tea", b"0"),
        ("exchange_delete", "prices.updates"),
    )
    stage.assert_forbidden("pricer", ("basic_publish", "", own_queue, b"direct"))

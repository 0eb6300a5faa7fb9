"""Federation and shovels between WardMQ and the real RabbitMQ, each way."""

import pytest
from federation_cases import (  # noqa: F401
    test_a_loop_delivers_each_message_once_on_each_side,
    test_a_queue_fetches_only_for_a_consumer,
    test_an_exchange_fetches_what_its_bindings_match,
)
from linking import api, expect_shovel, federate, fill, link_states, numbers, put_shovel, shovel, take

from harness import eventually


@pytest.fixture(params=["from-rabbitmq", "from-wardmq"])
def sides(request, broker, rabbitmq):
    return (broker, rabbitmq) if request.param == "from-rabbitmq" else (rabbitmq, broker)


@pytest.fixture
def down(sides):
    return sides[0]


@pytest.fixture
def up(sides):
    return sides[1]


def test_a_shovel_fetches_and_sends(down, up):
    put_shovel(down, "pull", src_uri=up.url(), src_queue="first", dest_queue="second").checked()
    put_shovel(down, "push", src_queue="second", dest_uri=up.url(), dest_queue="third").checked()
    for name in "pull", "push":
        expect_shovel(down, name, "running")
    fill(up, "first", range(3000))
    assert numbers(take(up.channel(), "third", 3000)) == list(range(3000))


def test_each_route_has_rabbitmqs_fields(broker, rabbitmq):
    answers = []
    for site in rabbitmq, broker:
        site.channel().exchange_declare("events", "topic", durable=True)
        put_shovel(site, "s", src_queue="a", dest_exchange="events", dest_exchange_key="k").checked()
        federate(site, site.url(), "events", "exchanges", exchange="amq.topic")
        api(site, "PUT", "operator-policies/%2F/cap", {"pattern": "^a$", "definition": {"max-length": 9}}).checked()
        eventually(lambda site=site: (shovel(site, "s").get("state"), link_states(site)), ("running", ["running"]))
        paths = ["shovels", "federation-links", "parameters/shovel", "operator-policies", "global-parameters"]
        answers.append({path: set(api(site, "GET", path).json()[0]) for path in paths})
    theirs, ours = answers
    erlangs_own = {"local_connection", "local_channel"}
    assert {path: theirs[path] - ours[path] - erlangs_own for path in theirs} == {path: set() for path in theirs}

import itertools
import os

import pika
import pytest
from management_api import Api

NUMBERS = itertools.count()


@pytest.fixture
def broker(make_wardmq):
    return make_wardmq().start("--dev")


@pytest.fixture
def api(broker):
    return Api(broker.http_url)


@pytest.fixture
def as_user(broker):
    """Adds a user with these scopes in `/`, each as the arguments of `wardmq scope add`."""

    def add(name, *scopes):
        password = broker.add_user(name)
        for scope in scopes:
            broker.cli("scope", "add", name, *scope.split())
        return Api(broker.http_url, name, password)

    return add


@pytest.fixture(scope="module")
def ports(make_shared_wardmq):
    """AMQP and HTTP. RABBITMQ_PORTS=5672,15672 runs the tests that take `either` against a local RabbitMQ."""
    if given := os.environ.get("RABBITMQ_PORTS"):
        return [int(port) for port in given.split(",")]
    broker = make_shared_wardmq().start("--dev")
    return broker.amqp_port, broker.http_port


@pytest.fixture
def either(ports):
    """The API of either broker, in a fresh namespace."""
    api = Api(f"http://127.0.0.1:{ports[1]}", vhost=f"shapes-{os.getpid()}-{next(NUMBERS)}")
    if "RABBITMQ_PORTS" in os.environ:
        api.call("PUT", "vhosts/{v}")
        yield api
        api.call("DELETE", "vhosts/{v}")
    else:
        api.call("POST", "ward/namespaces", {"name": api.vhost})
        yield api


@pytest.fixture
def channel(ports, either):
    """A channel in the namespace of `either`."""
    named = {"connection_name": "checkout"}
    connection = pika.BlockingConnection(
        pika.ConnectionParameters("127.0.0.1", ports[0], either.vhost, client_properties=named)
    )
    yield connection.channel()
    if connection.is_open:
        connection.close()

import pytest
from support import OTHER_BROKER, Broker

from harness import Wardmq


@pytest.fixture(scope="session")
def dev_broker(tmp_path_factory):
    broker = Wardmq(tmp_path_factory.mktemp("conformance")).start("--dev")
    broker.add_user("member", "apps")
    broker.cli("scope", "add", "member", "exchanges:publish", "exchanges:bind", "--on", "amq.*")
    yield broker
    broker.close()
    assert "panicked at" not in broker.log()


@pytest.fixture(params=["other"] if OTHER_BROKER else ["admin", "member"])
def role(request):
    """Each case runs as --dev's administrator and as a plain member of `apps`, or else once against AMQP_URL."""
    return request.param


@pytest.fixture
def b(request, role):
    """The broker. Whatever a case opens or names through it is removed afterwards."""
    url = OTHER_BROKER or request.getfixturevalue("dev_broker").url("guest" if role == "admin" else role)
    broker = Broker(url)
    yield broker
    broker.clean_up()


@pytest.fixture
def w(b):
    """A raw connection, logged in, with channel 1 open."""
    return b.wire()

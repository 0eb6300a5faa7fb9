import pytest
from disk_site import CONFIG, Site
from management_api import Api
from support import Broker


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    started = make_shared_wardmq().start("--dev")
    started.add_user("shop", "apps")
    started.add_user("other", "apps")
    return started


@pytest.fixture
def b(broker):
    """The conformance suite's shorthands, for a member of `apps`."""
    shorthands = Broker(broker.url("shop"))
    yield shorthands
    shorthands.clean_up()


@pytest.fixture
def api(broker):
    return Api(broker.http_url)


@pytest.fixture(params=["classic", "quorum"])
def kind(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["stop", "crash"])
def site(request, make_wardmq):
    return Site(make_wardmq(CONFIG).start(), request.param)

import pytest

pytest.register_assert_rewrite("access_site")

from access_site import Site  # noqa: E402

from harness import BINARY  # noqa: E402


@pytest.fixture
def make_site(make_wardmq):
    """`binary` names another binary of the workspace."""
    return lambda config="", binary=BINARY.name: Site(make_wardmq(config, binary=BINARY.with_name(binary)))


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture(scope="module")
def shared_site(make_shared_wardmq):
    return Site(make_shared_wardmq())

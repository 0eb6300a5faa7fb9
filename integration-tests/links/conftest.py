import pytest


@pytest.fixture
def near(make_wardmq):
    return make_wardmq().start("--dev")


@pytest.fixture
def far(make_wardmq):
    return make_wardmq().start("--dev")

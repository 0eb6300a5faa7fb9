import os
from pathlib import Path
from urllib.parse import quote

import pytest
from linking import api

from harness.rabbitmq import running


@pytest.fixture(scope="session")
def one_rabbitmq(tmp_path_factory):
    prefix = os.environ.get("RABBITMQ_PREFIX") or pytest.skip("scripts/test-rabbitmq runs this")
    with running(tmp_path_factory.mktemp("rabbitmq"), Path(prefix)) as site:
        yield site


@pytest.fixture
def rabbitmq(one_rabbitmq):
    """With nothing but an empty virtual host `/` and the user guest."""
    yield one_rabbitmq
    one_rabbitmq.disconnect()
    for kind, kept in ("vhosts", None), ("users", "guest"):
        for name in {each["name"] for each in api(one_rabbitmq, "GET", kind).json()} - {kept}:
            api(one_rabbitmq, "DELETE", f"{kind}/{quote(name, safe='')}").checked()
    api(one_rabbitmq, "PUT", "vhosts/%2F").checked()


@pytest.fixture
def broker(make_wardmq):
    return make_wardmq().start("--dev")

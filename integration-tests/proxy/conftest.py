import itertools

import pytest
from edge import Edge, open_site


@pytest.fixture(scope="module")
def broker(make_shared_wardmq):
    return open_site(make_shared_wardmq)


@pytest.fixture
def make_edge(tmp_path):
    """Makes proxies that are not started yet."""
    made, numbers = [], itertools.count()

    def make(*arguments, **options):
        made.append(Edge(tmp_path / f"edge{next(numbers)}", *arguments, **options))
        return made[-1]

    yield make
    for proxy in made:
        proxy.close()
    for proxy in made:
        print(proxy.log()[-4000:])
        assert "panicked at" not in proxy.log()
        assert "wmq_" not in proxy.log() and "eyJ" not in proxy.log()
        assert not proxy.data_dir.exists()


@pytest.fixture
def proxy(make_edge, broker):
    return make_edge(broker).start()

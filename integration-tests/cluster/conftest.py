import itertools

import pytest
from faults import build_shim

from harness.cluster import Cluster


def clusters(folder):
    made, numbers = [], itertools.count()

    def make(*arguments, **options):
        made.append(Cluster(folder / f"c{next(numbers)}", *arguments, **options))
        return made[-1]

    yield make
    for cluster in made:
        cluster.close()
    for cluster in made:
        print(cluster.logs())
        assert all("panicked at" not in node.log() for node in cluster.nodes.values())


@pytest.fixture
def make_cluster(tmp_path):
    """Makes clusters that are not started yet."""
    yield from clusters(tmp_path)


@pytest.fixture(scope="module")
def make_shared_cluster(tmp_path_factory):
    yield from clusters(tmp_path_factory.mktemp("shared"))


@pytest.fixture
def cluster(make_cluster):
    """Three running nodes, with the user `app`."""
    started = make_cluster().start()
    started["n1"].add_user("app", "apps")
    return started


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    """The environment that loads shim.c into a node."""
    return build_shim(tmp_path_factory.mktemp("shim"))

import itertools

import pytest

pytest.register_assert_rewrite(
    "disk_site",
    "edge",
    "faults",
    "federation_cases",
    "harness",
    "history",
    "linking",
    "management_api",
    "support",
    "wire",
)

from harness import Wardmq  # noqa: E402


def brokers(folder):
    made, numbers = [], itertools.count()

    def make(config="", **options):
        made.append(Wardmq(folder / f"w{next(numbers)}", config, **options))
        return made[-1]

    yield make
    for broker in made:
        broker.close()
    for broker in made:
        print(broker.log()[-4000:])
        assert "panicked at" not in broker.log()


@pytest.fixture
def make_wardmq(tmp_path):
    """Makes brokers that are not started yet, from the text of their broker.toml."""
    yield from brokers(tmp_path)


@pytest.fixture(scope="module")
def make_shared_wardmq(tmp_path_factory):
    """The same, for fixtures that serve a whole module."""
    yield from brokers(tmp_path_factory.mktemp("shared"))


@pytest.fixture
def wardmq(make_wardmq):
    """A running broker with the default configuration."""
    return make_wardmq().start()

import pytest

pytest.register_assert_rewrite("directories")

from authority import Authority  # noqa: E402
from slapd import Slapd  # noqa: E402


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def stranger(tmp_path_factory):
    """An authority that nothing in the test trusts, or that has issued nothing in it."""
    return Authority(tmp_path_factory.mktemp("stranger"), "Another CA")


@pytest.fixture(scope="module")
def slapd(tmp_path_factory, authority):
    server = Slapd(tmp_path_factory.mktemp("slapd"), *authority.server())
    yield server
    server.stop()


@pytest.fixture
def make_slapd(tmp_path_factory, authority):
    made = []

    def make(*certificate_and_key, **options):
        made.append(Slapd(tmp_path_factory.mktemp("slapd"), *(certificate_and_key or authority.server()), **options))
        return made[-1]

    yield make
    for server in made:
        server.stop()

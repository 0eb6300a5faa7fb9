import pytest

pytest.register_assert_rewrite("logging_in")

from authority import Authority  # noqa: E402


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def stranger(tmp_path_factory):
    """An authority that nothing in the test trusts, or that has issued nothing in it."""
    return Authority(tmp_path_factory.mktemp("stranger"), "Another CA")

import pytest
from authority import Authority
from domain import Controller, provision

# They need Samba and namespaces of their own, which scripts/test-directory provides.
collect_ignore = ["test_active_directory.py"]


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def controller(tmp_path_factory, authority):
    folder = tmp_path_factory.mktemp("dc")
    provision(folder)
    server = Controller(folder, "127.0.0.1", authority)
    yield server
    server.stop()

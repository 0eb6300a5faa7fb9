from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("stress_support")

from edge import SSO, Edge, open_site, sso  # noqa: E402
from stress_support import Front  # noqa: E402

from harness.usage import allow_all_descriptors  # noqa: E402


@pytest.fixture(params=["broker", "proxy"])
def make_front(request, make_wardmq, tmp_path):
    """Starts a broker, or a proxy before one. `config` and `open_files` (soft:hard) are for whichever clients reach."""
    hard = allow_all_descriptors()

    def make(config="", open_files=f"1024:{hard}"):
        wrapper = ["prlimit", f"--nofile={open_files}"]
        if request.param == "broker":
            broker = open_site(make_wardmq, config, wrapper)
            return Front(broker, broker, sso("alice"), stack)
        broker = open_site(make_wardmq)
        proxy = Edge(tmp_path / f"edge-{broker.folder.name}", broker, SSO + config)
        stack.callback(check_log, proxy)
        stack.callback(proxy.close)
        return Front(proxy.start(wrapper=wrapper), broker, sso("alice"), stack)

    make.is_proxy = request.param == "proxy"
    with ExitStack() as stack:
        yield make


def check_log(proxy):
    print(proxy.log()[-4000:])
    assert "panicked at" not in proxy.log()

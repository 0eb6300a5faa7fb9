"""The whole conformance suite, through a proxy, as a stored member of `apps`."""

import os
import re
import subprocess
import sys

import pytest
from edge import add_user, token

from harness import ROOT


@pytest.mark.timeout(900)
def test_the_suite_passes(broker, proxy):
    broker.cli("scope", "add", "edge", "queues:proxy", "exchanges:proxy")
    add_user(broker, "member", "apps")
    broker.cli("scope", "add", "member", "exchanges:publish", "exchanges:bind", "--on", "amq.*")
    url = proxy.url("member", token(broker, "member", "--via", "edge"))
    command = [sys.executable, "-m", "pytest", "--quiet", ROOT / "integration-tests/conformance"]
    done = subprocess.run(command, env=os.environ | {"AMQP_URL": url}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:]
    passed = int(re.search(r"(\d+) passed", done.stdout)[1])
    assert 100 < passed <= proxy.metric("connections_total")

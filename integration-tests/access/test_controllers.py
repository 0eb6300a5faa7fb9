"""The custom controllers of examples/controllers, in their own binary."""

import pytest
from access_site import Consumer, code_of

from harness import eventually

CONFIG = """
[access.mac]
controller = "quarantine"
file = "{file}"

[access.dac]
controller = "teammates"
groups = ["payments"]
actions = ["get", "consume"]
"""


@pytest.fixture
def quarantined(tmp_path):
    file = tmp_path / "quarantined.txt"
    file.write_text("")
    return file


@pytest.fixture
def site(make_site, quarantined):
    site = make_site(CONFIG.format(file=quarantined), binary="wardmq-controllers")
    site.run("group add payments")
    site.add_user("alice", "apps", "payments")
    site.add_user("bob", "apps", "payments")
    site.add_user("carol", "apps")
    site.channel("alice").queue_declare("orders")
    return site


def test_a_custom_mac_controller_moves_the_revision_and_refuses_when_it_errs(site, quarantined):
    consumer = Consumer(site.channel("alice"), "orders")
    quarantined.write_text("alice\n")
    assert consumer.wait_for_close() == 403
    assert "in quarantine" in site.run("can alice consume queue orders", status=1)
    assert code_of(lambda: site.channel("carol").queue_declare("own")) == 200
    quarantined.unlink()
    eventually(lambda: code_of(lambda: site.channel("carol").queue_purge("own")) == 403)


def test_a_custom_dac_controller_adds_to_ownership(site):
    consumer = Consumer(site.channel("bob"), "orders")
    site.channel("alice").basic_publish("", "orders", b"m")
    assert consumer.wait_for(1) == [b"m"]
    assert code_of(lambda: site.channel("bob").queue_purge("orders")) == 403
    assert code_of(lambda: site.channel("carol").basic_get("orders")) == 403
    site.run("group leave payments alice")
    assert consumer.wait_for_close() == 403

"""A change that takes away the right to see its page is still reported as made."""

import pytest
from playwright.sync_api import expect


@pytest.fixture
def broker(wardmq):
    wardmq.add_user("ann", "admins")
    return wardmq


def test_leaving_admins_is_not_shown_as_a_refusal(broker, visit):
    page = visit("ann", "group?name=admins")
    page.get_by_role("button", name="Remove ann from admins").click()
    page.get_by_role("dialog").get_by_role("button", name="Remove").click()
    expect(page.get_by_role("status")).to_contain_text("Removed ann.")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert broker.json("group", "show", "admins")["members"] == ["admin"]

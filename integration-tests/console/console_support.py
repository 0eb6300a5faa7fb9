"""What a person does in the console."""

import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect


def at(page, name, **state):
    return f"{page}?{urlencode({'namespace': '/', 'name': name, **state})}"


def go(page, address):
    """Opens another page, and waits until it is drawn."""
    page.evaluate(
        """address => new Promise(done => {
            if (location.hash === address) done();
            addEventListener("hashchange", () => done(), { once: true });
            location.hash = address;
        })""",
        f"#/{address}",
    )
    expect(page.get_by_role("main")).to_have_attribute("aria-busy", "false")


def tick(page):
    """Brings the next refresh forward, as a return to the tab does."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def row(page, table, text):
    return page.get_by_role("table", name=table, exact=True).get_by_role("row").filter(has_text=text)


def column(page, table, number=1):
    return page.get_by_role("table", name=table, exact=True).locator(f"td:nth-child({number})")


def press(scope, name):
    scope.get_by_role("button", name=re.compile(rf"^{re.escape(name)}( |$)")).click()


def tools(page):
    """The controls beside the page's title."""
    return page.locator("main > .head > .tools > *")


def notice(page):
    return page.locator(".notice")


def fill(page, fields):
    dialog = page.get_by_role("dialog")
    expect(dialog).to_be_visible()
    for summary in dialog.locator("details:not([open]) summary").all():
        summary.click()
    for label, value in fields.items():
        if isinstance(value, bool):
            dialog.get_by_role("checkbox", name=re.compile(f"^{label}")).set_checked(value)
        elif (control := dialog.get_by_label(label, exact=True)).evaluate("it => it.tagName") == "SELECT":
            control.select_option(value)
        else:
            control.fill(value)


def answer(page, action, fields=None):
    """Fills in the open dialog and submits it."""
    fill(page, fields or {})
    page.get_by_role("dialog").get_by_role("button", name=action, exact=True).click()


def change(page, action, fields, said):
    """As `answer`, and waits for the notice."""
    answer(page, action, fields)
    expect(notice(page).or_(page.get_by_role("dialog").get_by_role("alert").filter(has_text="."))).to_contain_text(
        [said]
    )
    expect(page.get_by_role("dialog")).to_have_count(0)


def tab_to(page, target):
    for _ in range(60):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"the keyboard does not reach {target}")


def depth(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import PATIENCE

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    executable = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert executable, "put chromium on PATH, or name it in CHROMIUM"
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE)


@pytest.fixture
def visit(browser, broker):
    """Opens the console in a fresh profile, signed in if given a user. No script may fail or break the policy."""
    contexts, faults = [], []

    def open_console(user=None, at="", secret=None, broker=broker, **options):
        contexts.append(browser.new_context(locale="en-US", **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: faults.append(error))
        # A refusal by the API is logged as a resource that failed to load.
        page.on(
            "console", lambda said: said.type == "error" and "/api/" not in said.location["url"] and faults.append(said)
        )
        page.on("request", lambda sent: sent.url.startswith(broker.http_url) or faults.append(sent.url))
        page.goto(f"{broker.http_url}/#/{at}")
        if user:
            page.get_by_label("User").fill(user)
            page.get_by_label("Password").fill(secret or broker.password(user))
            page.keyboard.press("Enter")
            expect(page.get_by_role("main")).to_have_attribute("aria-busy", "false")
        return page

    yield open_console
    for context in contexts:
        context.close()
    assert faults == []

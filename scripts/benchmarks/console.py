#!/usr/bin/env python3
"""Measures how long the console takes to draw a page on a broker with many queues, in Chromium. Prints JSON.

target/venv/bin/python scripts/benchmarks/console.py target/release/wardmq
"""

import argparse
import json
import shutil
import statistics
import sys
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "integration-tests"))

from harness import Wardmq  # noqa: E402

PAGES = [
    "overview",
    "queues",
    "queues?sort=-messages_ready",
    "queues?filter=q.777",
    "queue?namespace=/&name=q.7",
    "tokens",
]
RUNS, IMPORTED_AT_ONCE = 3, 10_000
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# From a change of the address until the page is drawn.
TIME_TO_DRAW = """address => new Promise(done => {
    const [main, start] = [document.querySelector("main"), performance.now()];
    new MutationObserver(() => main.ariaBusy === "false" && done(performance.now() - start))
        .observe(main, { attributeFilter: ["aria-busy"] });
    location.hash = address;
})"""


def populate(broker: Wardmq, count: int) -> None:
    broker.add_user("operator", "admins")
    broker.add_user("member")
    for start in range(0, count, IMPORTED_AT_ONCE):
        numbers = range(start, min(count, start + IMPORTED_AT_ONCE))
        queues = [{"name": f"q.{number}", "vhost": "/", "durable": True} for number in numbers]
        broker.cli("import", "-", stdin=json.dumps({"queues": queues}))
    broker.cli("grant", "member", "get", "queue", "q.7")


def measure(browser: Browser, broker: Wardmq, user: str) -> dict[str, int]:
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{broker.http_url}/#/quotas")
        page.get_by_label("User").fill(user)
        page.get_by_label("Password").fill(broker.password(user))
        page.keyboard.press("Enter")
        page.locator("main[aria-busy=false]").wait_for()
        times: dict[str, list[float]] = {address: [] for address in PAGES}
        for address in PAGES * RUNS:
            times[address].append(page.evaluate(TIME_TO_DRAW, f"#/{address}"))
            assert page.get_by_role("alert").inner_text() == "", address
        return {address: round(statistics.median(each)) for address, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--queues", type=int, default=100_000)
    options = parser.parse_args()
    with Wardmq.temporary(options.binary) as broker, sync_playwright() as playwright:
        populate(broker.start(), options.queues)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        print(json.dumps({f"{user}_ms": measure(browser, broker, user) for user in ("operator", "member")}, indent=2))


if __name__ == "__main__":
    main()

"""Makes the console's pictures for the docs, from a broker on loopback with a minute of light traffic.

Run it after scripts/test, which builds the binary and installs what this needs:

    PYTHONPATH=integration-tests target/venv/bin/python scripts/console-screenshots.py
"""

import math
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from harness import ROOT, Wardmq

IMAGES = ROOT / "docs/images"
QUEUES = {"orders": 1.0, "invoices": 0.5, "emails": 0.3, "refunds": 0.1}
TRAFFIC_SECONDS = 62
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def populate(broker: Wardmq) -> None:
    broker.add_user("operator", "admins")
    broker.add_user("shop", "apps")
    broker.add_user("packer")
    broker.cli("group", "add", "analytics")
    channel = broker.channel("shop")
    channel.exchange_declare("events", "topic", durable=True)
    for queue in QUEUES:
        channel.queue_declare(queue, durable=True)
        channel.queue_bind(queue, "events", f"{queue}.*")
        broker.cli("grant", "packer", "consume", "queue", queue)


def make_traffic(broker: Wardmq) -> None:
    """Orders come in waves, and are packed at a steady pace."""
    shop, packer = broker.connect("shop").channel(), broker.channel("packer")
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < TRAFFIC_SECONDS:
        for queue, share in QUEUES.items():
            for _ in range(round(share * (30 + 20 * math.sin(elapsed / 5)))):
                shop.basic_publish("events", f"{queue}.new", b"{}")
            for _ in range(round(share * 24)):
                if method := packer.basic_get(queue)[0]:
                    packer.basic_ack(method.delivery_tag)
        time.sleep(0.25)


def sign_in(browser: Browser, broker: Wardmq, user: str, address: str) -> Page:
    page = browser.new_page(viewport={"width": 1200, "height": 800}, locale="en-US")
    page.goto(f"{broker.http_url}/#/{address}")
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(broker.password(user))
    page.keyboard.press("Enter")
    page.get_by_role("navigation").wait_for()
    return page


def take_pictures(browser: Browser, broker: Wardmq) -> None:
    overview = sign_in(browser, broker, "operator", "overview")
    queue = sign_in(browser, broker, "shop", "queue?namespace=/&name=orders")
    make_traffic(broker)
    overview.screenshot(path=IMAGES / "console.png")

    queue.emulate_media(color_scheme="dark")
    queue.get_by_role("button", name="Share this queue").click()
    queue.keyboard.type("group:analytics")
    queue.get_by_role("checkbox", name="get").check()
    queue.screenshot(path=IMAGES / "console-share.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        broker = Wardmq(Path(folder))
        try:
            populate(broker.start())
            take_pictures(playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE), broker)
        finally:
            broker.close()


if __name__ == "__main__":
    main()

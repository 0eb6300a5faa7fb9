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
TRAFFIC_SECONDS = 58
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def populate(broker: Wardmq) -> None:
    """A shop whose events go to its own queues, to shipping, and to analytics, who have lost their grant."""
    broker.add_user("operator", "admins")
    for user, team in (("shop-api", "shop"), ("packer", "shipping"), ("reports", "analytics")):
        broker.add_user(user)
        broker.cli("team", "add", team, "--member", user)
    shop = broker.channel("shop-api")
    shop.exchange_declare("shop.events", "topic", durable=True)
    shop.queue_declare("shop.failed", durable=True)
    for topic in QUEUES:
        to_failed = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "shop.failed"}
        shop.queue_declare(f"shop.{topic}", durable=True, arguments=to_failed if topic == "orders" else None)
        shop.queue_bind(f"shop.{topic}", "shop.events", f"{topic}.*")
        broker.cli("grant", "packer", "get,consume", "queue", f"shop.{topic}")
    for user, team, key in (("packer", "shipping", "returns.*"), ("reports", "analytics", "#")):
        broker.cli("grant", f"group:{team}", "bind", "exchange", "shop.events")
        channel = broker.channel(user)
        channel.queue_declare(f"{team}.inbox", durable=True)
        channel.queue_bind(f"{team}.inbox", "shop.events", key)
    broker.cli("revoke", "group:analytics", "bind", "exchange", "shop.events")


def make_traffic(broker: Wardmq) -> None:
    """Orders come in waves, and are packed at a steady pace."""
    shop, packer = broker.connect("shop-api").channel(), broker.channel("packer")
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < TRAFFIC_SECONDS:
        for queue, share in QUEUES.items():
            for _ in range(round(share * (30 + 20 * math.sin(elapsed / 5)))):
                shop.basic_publish("shop.events", f"{queue}.new", b"{}")
            for _ in range(round(share * 24)):
                if method := packer.basic_get(f"shop.{queue}")[0]:
                    packer.basic_ack(method.delivery_tag)
        time.sleep(0.25)


def sign_in(browser: Browser, broker: Wardmq, user: str, address: str) -> Page:
    page = browser.new_page(viewport={"width": 1280, "height": 860}, locale="en-US")
    page.goto(f"{broker.http_url}/#/{address}")
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(broker.password(user))
    page.keyboard.press("Enter")
    page.locator("main .panel h2").first.wait_for()
    return page


def take_pictures(browser: Browser, broker: Wardmq) -> None:
    make_traffic(broker)
    sign_in(browser, broker, "operator", "overview").screenshot(path=IMAGES / "console.png")
    exchange = sign_in(browser, broker, "operator", "exchange?namespace=/&name=shop.events")
    exchange.screenshot(path=IMAGES / "console-routes.png")

    queue = sign_in(browser, broker, "shop-api", "queue?namespace=/&name=shop.orders")
    queue.emulate_media(color_scheme="dark")
    queue.get_by_role("button", name="Share this queue").click()
    queue.keyboard.type("group:analytics")
    queue.get_by_role("checkbox", name="consume").check()
    queue.screenshot(path=IMAGES / "console-share.png")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        broker = Wardmq(Path(folder), '[metrics]\nhistory_interval = "2s"')
        try:
            populate(broker.start())
            take_pictures(playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE), broker)
        finally:
            broker.close()


if __name__ == "__main__":
    main()

"""The recipes of docs/access-control.md, run from the page."""

import re
from pathlib import Path

from access_site import code_of, drain

HERE = Path(__file__).parent


def recipe(title):
    page = (HERE.parents[1] / "docs/access-control.md").read_text()
    section = page.split(f"\n### {title}\n")[1].split("\n#")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def follow(site, commands, **options):
    output = site.shell(commands, **options)
    site.tokens.update({path.stem: path.read_text().strip() for path in site.folder.glob("*.token")})
    return output


def test_a_shared_team_queue(site):
    set_up, share = recipe("A shared team queue")
    follow(site, set_up)
    site.add_user("outsider", "apps")
    assert code_of(lambda: site.channel("outsider").queue_declare("payments.orders", durable=True)) == 403
    site.channel("alice").queue_declare("payments.orders", durable=True)
    assert "user:checkout" in follow(site, share, over_http=True)

    alice = site.channel("alice")
    alice.exchange_declare("payments.events", "fanout", durable=True)
    alice.queue_bind("payments.orders", "payments.events")
    site.run("group leave payments alice")
    site.channel("bob").basic_publish("payments.events", "", b"event")
    site.run("user delete alice --yes")
    site.channel("checkout").basic_publish("", "payments.orders", b"order")
    assert code_of(lambda: site.channel("checkout").basic_get("payments.orders")) == 403
    assert drain(site.channel("bob"), "payments.orders") == [b"event", b"order"]


def test_several_tenants(site):
    set_up, add_user = recipe("Several tenants")
    follow(site, set_up)
    follow(site, add_user, over_http=True)
    shop = site.channel("acme-shop", "acme")
    shop.queue_declare("orders")
    shop.basic_publish("", "orders", b"order")
    assert site.channel("acme-admin", "acme").basic_get("orders")[1].headers["x-ward-user"] == "acme-shop"

    for user, namespace in [("acme-shop", "globex"), ("acme-shop", "/"), ("globex-admin", "acme")]:
        assert code_of(lambda user=user, namespace=namespace: site.connect(user, namespace)) == 530
    for command in [
        "scope add acme-shop queues:get -n globex",
        "scope add acme-shop queues:get -n '*'",
        "scope add acme-shop users:update",
        "group join globex-apps acme-shop",
        "group join admins acme-shop",
        "token create globex-admin",
        "namespace set acme --max-queues none",
    ]:
        assert "may not" in site.run(command, user="acme-admin", status=1), command
    assert "globex" not in site.run("user list", user="acme-admin")

    # A user with a right outside the tenant is no longer the tenant's to take over.
    site.add_scope("acme-shop", "queues:get in globex")
    assert "a right that they lack" in site.run("token create acme-shop", user="acme-admin", status=1)

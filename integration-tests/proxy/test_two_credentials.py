"""The client's credential and the proxy's each expire, and are renewed, on their own."""

import time

import pytest
from edge import Client, Closed, add_user, sso, token, token_id
from pika.spec import Basic

from harness import PATIENCE, against_the_clock, eventually

LIFE = 5  # seconds


class Flow:
    """Numbered messages, out and back in on one connection. Any frame that the client did not ask for fails it."""

    def __init__(self, client, queue):
        self.client, self.queue, self.count = client.consume(queue), queue, 0

    def until(self, is_done):
        deadline = time.monotonic() + PATIENCE
        while not is_done():
            assert time.monotonic() < deadline
            self.count += 1
            body = str(self.count).encode().ljust(9000)
            self.client.publish(self.queue, body)
            assert self.client.expect(Basic.Deliver).body == body
            assert self.client.inbox == []
            time.sleep(0.03)


@pytest.mark.parametrize("renewed", [(), ("client",), ("proxy",), ("client", "proxy"), ("proxy", "client")], ids=str)
@against_the_clock
def test_both_are_about_to_expire(broker, make_edge, renewed, slack):
    """Only renewing both keeps the connection."""
    proxy = make_edge(broker, secret=token(broker, "edge", f"--ttl={LIFE * slack}s"))
    lasting = token(broker, "edge")
    proxy.start()
    end = int(time.time()) + LIFE * slack
    flow = Flow(Client(proxy, sso("alice", until=end)), f"public.{'-'.join(renewed)}{slack}")
    for party in renewed:
        flow.until(lambda start=flow.count: flow.count > start + 2)
        if party == "client":
            flow.client.renew(sso("alice"))
        else:
            proxy.set_secret(lasting)
        flow.until(lambda party=party: proxy.metric(f'renewals_total{{party="{party}"}}') == 1)
    if len(renewed) == 2:
        flow.until(lambda: time.time() > end + 1.5)
    else:
        with pytest.raises(Closed, match=r"^320.*expired"):
            flow.until(lambda: time.time() > end + 3)


def test_a_bad_secret_file_disturbs_nobody_and_a_good_one_frees_the_old_secret(broker, make_edge):
    old = token(broker, "edge")
    proxy = make_edge(broker, secret=old).start()
    flows = [Flow(Client(proxy, sso("alice")), f"public.rotation{number}") for number in range(3)]
    proxy.set_secret("mistyped")
    flows[0].until(lambda: proxy.metric("credential_stale") == 1)
    Client(proxy, sso("bob")).sock.close()
    eventually(lambda: proxy.metric("connections"), 3)

    proxy.set_secret(broker.tokens["edge"])
    flows[0].until(lambda: proxy.metric('renewals_total{party="proxy"}') == 3)
    broker.cli("token", "revoke", token_id(old))
    for flow in flows:
        flow.until(lambda flow=flow, start=flow.count: flow.count > start + 1)
    eventually(lambda: proxy.metric("credential_stale"), 0)


def test_revoking_either_ends_the_connection(broker, make_edge):
    own = token(broker, "edge")
    proxy = make_edge(broker, secret=own).start()
    add_user(broker, "courier", "apps")
    first, second = (token(broker, "courier", "--via=edge") for _ in range(2))
    revoked, renewed = Client(proxy, first), Client(proxy, first)
    renewed.renew(second)
    broker.cli("token", "revoke", token_id(first))
    with pytest.raises(Closed, match=r"^320.*revoked"):
        revoked.read_command()
    renewed.exchange_one("public.courier")

    broker.cli("token", "revoke", token_id(own))
    with pytest.raises(Closed, match=r"^320.*revoked"):
        renewed.read_command()
    with pytest.raises(Closed):
        Client(proxy, second)
    eventually(lambda: proxy.get("/health/ready"), (503, "the broker refuses the proxy's credential\n"))
    with pytest.raises(Closed, match=r"^320.*cannot log in"):
        Client(proxy, second)
    proxy.set_secret(broker.tokens["edge"])
    eventually(lambda: proxy.get("/health/ready")[0], 200)
    Client(proxy, second)


def test_a_client_renews_only_as_itself_and_with_its_new_groups(broker, proxy):
    for name in ["one", "two"]:
        add_user(broker, name, "apps")
    one, two = (token(broker, name, "--via=edge") for name in ["one", "two"])
    forged = f"sso/alice\0{broker.tokens['edge']}"
    for secret, renewal in [(sso("alice"), sso("bob")), (sso("alice"), "wrong"), (sso("alice"), forged), (one, two)]:
        with pytest.raises(Closed, match=r"^530.*new secret was refused"):
            Client(proxy, secret).renew(renewal)

    client = Client(proxy, sso("alice"))
    client.declare("public.before")
    client.renew(sso("alice", "nothing"))
    with pytest.raises(Closed, match=r"^403"):
        client.declare("public.after")

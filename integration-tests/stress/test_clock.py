"""The wall clock jumps. libfaketime moves it for the broker's process alone, and leaves the monotonic clock be."""

import time
from pathlib import Path

import pika
import pytest
from edge import JWT_SECRET, SSO, STORED, sso
from pika.exceptions import AMQPConnectionError
from pika.spec import Basic
from storage_support import connect, depth

from harness import PATIENCE, against_the_clock, eventually, refused

HOUR, DAY = 3600, 86_400
JUMPS = pytest.mark.parametrize("jump", [30 * DAY, -30 * DAY], ids=["forwards", "backwards"])


class Site:
    def __init__(self, wardmq, library):
        self.wardmq, self.offset_file = wardmq, wardmq.folder / "clock"
        (wardmq.folder / "jwt.secret").write_text(JWT_SECRET)
        settings = ["DONT_FAKE_MONOTONIC=1", "NO_CACHE=1", "DISABLE_SHM=1", f"TIMESTAMP_FILE={self.offset_file}"]
        self.wrapper = ["env", f"LD_PRELOAD={library}", *(f"FAKETIME_{setting}" for setting in settings)]
        self.set_clock(0)
        self.start()

    def start(self):
        self.wardmq.start("--dev", wrapper=self.wrapper)

    def set_clock(self, offset):
        draft = self.offset_file.with_suffix(".new")
        draft.write_text(f"{offset:+d}\n")
        draft.replace(self.offset_file)


@pytest.fixture
def make_site(make_wardmq):
    libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    assert libraries, "libfaketime is missing; run scripts/install-test-tools"
    return lambda config="": Site(make_wardmq(SSO + STORED + config), libraries[0])


def start_lifetimes(channel, name, milliseconds):
    """A message that expires into `name`, one that is delayed on its way there, and a queue that expires unused."""
    channel.queue_declare(name, durable=True)
    expiring = {"x-message-ttl": milliseconds, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": name}
    channel.queue_declare(f"{name}.ttl", durable=True, arguments=expiring)
    channel.basic_publish("", f"{name}.ttl", b"expired", pika.BasicProperties(delivery_mode=2))
    channel.exchange_declare(name, "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"})
    channel.queue_bind(name, name)
    delayed = pika.BasicProperties(delivery_mode=2, headers={"x-delay": milliseconds})
    channel.basic_publish(name, "", b"delayed", delayed)
    channel.queue_declare(f"{name}.unused", durable=True, arguments={"x-expires": milliseconds})


def queues(wardmq):
    return {queue["name"]: queue["messages"] for queue in wardmq.json("queue", "list")}


WAITING = {"long": 0, "long.ttl": 1, "long.unused": 0}
ENDED = {"short": 2, "short.ttl": 0}


@JUMPS
def test_lifetimes_and_delays_go_by_the_time_that_has_passed(make_site, jump):
    site = make_site()
    channel = site.wardmq.channel()
    start_lifetimes(channel, "long", HOUR * 1000)
    start_lifetimes(channel, "short", 1000)
    site.set_clock(jump)
    eventually(lambda: queues(site.wardmq), WAITING | ENDED)

    channel.basic_publish("", "short.ttl", b"after the jump")
    eventually(lambda: queues(site.wardmq)["short"], 3)
    *_, last = (channel.basic_get("short", auto_ack=True)[1] for _ in range(3))
    assert abs(last.headers["x-death"][0]["time"].timestamp() - (time.time() + jump)) < DAY


@JUMPS
def test_a_restart_does_not_take_an_earlier_jump_for_time_that_has_passed(make_site, jump):
    site = make_site()
    site.set_clock(jump)
    eventually(lambda: "the system's clock has jumped" in site.wardmq.log())
    channel = site.wardmq.channel()
    start_lifetimes(channel, "long", HOUR * 1000)
    start_lifetimes(channel, "short", 1000)
    site.wardmq.kill()
    site.start()
    eventually(lambda: queues(site.wardmq), WAITING | ENDED)


def test_while_the_broker_is_stopped_only_a_clock_that_moves_forwards_counts(make_site):
    site = make_site()
    channel = site.wardmq.channel()
    start_lifetimes(channel, "long", HOUR * 1000)
    start_lifetimes(channel, "short", 1000)
    site.wardmq.kill()
    site.set_clock(-30 * DAY)
    site.start()
    eventually(lambda: queues(site.wardmq), WAITING | ENDED)
    assert site.wardmq.stop() == 0
    site.set_clock(-30 * DAY + 2 * HOUR)
    site.start()
    eventually(lambda: queues(site.wardmq)["long"], 2)


@JUMPS
@against_the_clock
def test_heartbeats_timeouts_and_the_throttle_are_unaffected(make_site, jump, slack):
    site = make_site('[throttle]\nfree_failures = 0\nmax_delay = "300ms"\nrefusal_time = "1ms"\n')
    wardmq = site.wardmq
    holder = connect(wardmq)
    holder.declare("q")
    holder.publish("q")
    tag = holder.get("q", no_ack=False).method.delivery_tag
    silent, lively = wardmq.connect(heartbeat=1), wardmq.connect(heartbeat=2 * slack)
    for number in range(3):
        with pytest.raises(AMQPConnectionError):
            wardmq.connect("nobody", f"guess{number}")
        lively.sleep(0)

    site.set_clock(jump)
    started = time.monotonic()
    with pytest.raises(AMQPConnectionError):
        wardmq.connect("nobody", "another guess")
    assert time.monotonic() - started >= 0.3, "the failures were forgotten"
    while "missed heartbeats" not in wardmq.log():
        assert time.monotonic() < started + PATIENCE
        lively.sleep(0.1)
    lively.channel()
    with pytest.raises(AMQPConnectionError):
        silent.channel()
    holder.send(Basic.Ack(tag))
    assert depth(holder, "q") == 0


@pytest.mark.parametrize("kind", ["token", "jwt"])
def test_credentials_expire_by_the_wall_clock(make_site, kind):
    site = make_site()
    wardmq = site.wardmq
    wardmq.cli("user", "add", "alice", "--no-password", "--group", "apps")
    secret = sso("alice") if kind == "jwt" else wardmq.json("token", "create", "alice", "--ttl", "1h")["token"]
    channel = wardmq.channel("", secret)
    site.set_clock(DAY)
    with refused(320, "expired"):
        channel.queue_declare("q")
    with pytest.raises(AMQPConnectionError, match="403"):
        wardmq.connect("", secret)
    site.set_clock(0)
    wardmq.channel("", secret).queue_declare("q")
    wardmq.cli("audit", "verify")
